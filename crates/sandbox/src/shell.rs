//! Shell commands that every backend runs inside its sandboxes.

use std::path::Path;

use gatework_core::environment::Environment;

/// The command that runs `script` in `/bin/sh`, with `arguments` as `$1` and onwards.
pub fn script_command(script: &str, arguments: &[String]) -> Vec<String> {
    let mut command = words(&["/bin/sh", "-c", script, "sh"]);
    command.extend_from_slice(arguments);
    command
}

/// The command that runs a check's `argv`, and then kills whatever that left running.
pub fn check_command(argv: &[String]) -> Vec<String> {
    const SCRIPT: &str =
        r#"exec 2>&1; umask 022; (exec "$@"); status=$?; kill -9 -1 2>/dev/null; exit $status"#;
    script_command(SCRIPT, argv)
}

/// Makes owned words of literal ones, so that a command can be extended.
pub fn words(literals: &[&str]) -> Vec<String> {
    literals.iter().map(ToString::to_string).collect()
}

/// Writes a path as a word of a command, or as the value of a variable.
pub fn path_text(path: &Path) -> String {
    path.display().to_string()
}

/// Writes each variable as `NAME=value`.
pub fn assignments(variables: &Environment) -> Vec<String> {
    variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect()
}

/// Counts the processes that the kernel has killed in one container for using too much memory.
#[derive(Default)]
pub struct OomKills {
    count: u64,
}

impl OomKills {
    /// This script prints the count, under either version of cgroups.
    pub const SCRIPT: &str = r#"for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ -r $file ] && while read -r key count; do [ "$key" = oom_kill ] && echo "$count"; done < $file
done; :"#;

    /// Takes what the script printed, and returns whether the count has risen.
    pub fn update(&mut self, printed: &str) -> bool {
        let before = self.count;
        self.count = printed.trim().parse().unwrap_or(before);
        self.count > before
    }
}
