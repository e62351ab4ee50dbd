//! Guesses from the text of a tool call what it looks up, and what it may change.

use std::collections::BTreeSet;

use gatework_core::record::{ToolKind, ToolUse};

/// What these programs do depends on the workspace, so each agent must run them for itself.
const LOCAL_PROGRAMS: &[&str] = &[
    "awk", "cargo", "cat", "cd", "chmod", "cp", "diff", "echo", "find", "gatework", "git", "go",
    "grep", "head", "ls", "make", "mkdir", "mv", "mypy", "nl", "npm", "npx", "pnpm", "printf",
    "pwd", "pytest", "rg", "rm", "ruff", "sed", "sleep", "tail", "test", "touch", "tree", "tsc",
    "wc", "which", "yarn",
];
/// With one of these, a request to a web address may change something.
const WRITING_FLAGS: &[&str] = &[
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "-XPOST",
    "-XPUT",
    "-XPATCH",
    "-XDELETE",
    "-d",
    "-F",
    "-T",
    "--data",
    "--data-raw",
    "--data-binary",
    "--json",
    "--form",
];
const DATABASE_CLIENTS: &[&str] = &["psql", "mysql", "redis-cli", "pg_restore", "mongosh"];

/// Returns what a call looks up, in a form that is equal for calls that look up the same thing. It
/// is None for work on the agent's own files, which includes running one of the plan's `checks`.
pub fn lookup_of(tool: &ToolUse, checks: &BTreeSet<String>) -> Option<(ToolKind, String)> {
    let text = Vec::from_iter(tool.text.split_whitespace()).join(" ");
    if tool.kind == ToolKind::Query {
        return Some((ToolKind::Query, text.to_lowercase()));
    }
    let is_download = tool.kind == ToolKind::Url
        || programs(&text).any(|program| matches!(program, "curl" | "wget"));
    if is_download
        && !is_writing(tool)
        && let Some((scheme, rest)) = urls(&text).next()
    {
        let page = rest.split('#').next()?;
        return Some((ToolKind::Url, format!("{scheme}://{page}")));
    }
    // The `1` of `2>&1` looks like a program.
    let is_local = |program| LOCAL_PROGRAMS.contains(&program) || program.parse::<u8>().is_ok();
    if programs(&text).all(is_local) || checks.iter().any(|check| text.contains(check)) {
        return None;
    }
    Some((tool.kind, text))
}

/// Returns the servers whose state a command may change.
pub fn resources_of(tool: &ToolUse) -> BTreeSet<String> {
    let mut resources = BTreeSet::new();
    for (scheme, rest) in urls(&tool.text) {
        if !scheme.starts_with("http") || is_writing(tool) {
            let host = rest.split(['/', '?']).next().unwrap_or(rest);
            resources.insert(format!("{scheme}://{host}"));
        }
    }
    if resources.is_empty() {
        resources.extend(database_of(&tool.text));
    }
    resources
}

/// Names the database client that a command runs, with the host that it connects to.
fn database_of(command: &str) -> Option<String> {
    let words: Vec<_> = words(command).collect();
    let client = words.iter().find(|word| DATABASE_CLIENTS.contains(word))?;
    let host_option = words
        .windows(2)
        .find(|pair| matches!(pair[0], "-h" | "--host"));
    let host = host_option.map_or("localhost", |pair| pair[1]);
    Some(format!("{client} at {host}"))
}

fn is_writing(tool: &ToolUse) -> bool {
    tool.kind == ToolKind::Command && words(&tool.text).any(|word| WRITING_FLAGS.contains(&word))
}

/// Lists the first word of each command in a line, after any variables that it sets.
fn programs(line: &str) -> impl Iterator<Item = &str> {
    line.split(['&', '|', ';']).filter_map(|command| {
        let mut words = command.split(' ');
        words.find(|word| !word.is_empty() && !word.contains('='))
    })
}

/// Lists each URL as its scheme and what follows `://`, without any credentials.
fn urls(text: &str) -> impl Iterator<Item = (&str, &str)> {
    words(text).filter_map(|word| {
        let (before, rest) = word.split_once("://")?;
        let scheme = before.rsplit('=').next()?;
        let authority = rest.split('/').next()?;
        let host_start = authority.rfind('@').map_or(0, |at| at + 1);
        let rest = &rest[host_start..];
        (scheme != "file" && !rest.is_empty()).then_some((scheme, rest))
    })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "'\"`()<>|;".contains(c))
        .filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(text: &str) -> ToolUse {
        ToolUse {
            kind: ToolKind::Command,
            text: text.into(),
            started: 0,
            millis: 0,
        }
    }

    fn lookup(text: &str) -> Option<String> {
        let checks = ["./check".into()].into();
        lookup_of(&command(text), &checks).map(|(_, text)| text)
    }

    fn resources(text: &str) -> Vec<String> {
        resources_of(&command(text)).into_iter().collect()
    }

    #[test]
    fn a_page_is_the_same_lookup_whichever_program_reads_it() {
        for text in [
            "curl -s 'https://me:pw@a.test/x#top' | head",
            "wget -qO- https://a.test/x",
        ] {
            assert_eq!(lookup(text).unwrap(), "https://a.test/x");
        }
    }

    #[test]
    fn the_spacing_of_a_command_does_not_matter() {
        assert_eq!(lookup("gh  api users").unwrap(), "gh api users");
    }

    #[test]
    fn work_on_the_agents_own_files_is_no_lookup() {
        for text in ["cd src && ls 2>&1 | wc -l", "A=1 cargo test", "./check -v"] {
            assert_eq!(lookup(text), None, "{text}");
        }
    }

    #[test]
    fn a_web_server_is_a_resource_only_if_the_request_may_change_it() {
        assert_eq!(resources("curl https://a.test/x"), [""; 0]);
        assert_eq!(
            resources("curl -X POST https://a.test/x"),
            ["https://a.test"]
        );
    }

    #[test]
    fn a_database_url_names_a_resource_without_its_credentials() {
        assert_eq!(
            resources("DB=postgres://me:pw@db:5432/app ./migrate"),
            ["postgres://db:5432"]
        );
    }

    #[test]
    fn a_database_client_names_a_resource_by_its_host() {
        assert_eq!(
            resources("psql -h staging -c 'drop table t'"),
            ["psql at staging"]
        );
    }
}
