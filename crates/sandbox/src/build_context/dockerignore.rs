//! Reads a `.dockerignore`. Unlike in git, each pattern starts at the top of the context.

use gatework_core::pipeline::glob::PathSet;

use super::folder::{is_whole_context, with_content};

pub struct DockerIgnore(Vec<IgnoreRule>);

struct IgnoreRule {
    paths: PathSet,
    is_exception: bool,
}

impl DockerIgnore {
    /// A line that can name no file of the context is skipped.
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let rules = lines.map(str::trim).filter_map(|line| {
            let exception = line.strip_prefix('!');
            let pattern = exception.unwrap_or(line).trim();
            if is_whole_context(pattern) {
                return None;
            }
            Some(IgnoreRule {
                paths: with_content(pattern).ok()?,
                is_exception: exception.is_some(),
            })
        });
        Self(rules.collect())
    }

    /// The last rule that matches decides.
    pub fn ignores(&self, path: &[u8]) -> bool {
        let rule = self.0.iter().rfind(|rule| rule.paths.matches(path));
        rule.is_some_and(|rule| !rule.is_exception)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_to_docker() {
        let text =
            "# a\r\n\r\n.\r\n/build/\r\n*.md\r\n! README*.md\r\nREADME-old.md \r\n**/*.pyc\r\ntmp*";
        let rules = DockerIgnore::parse(text);
        for ignored in ["build/x", "a.md", "README-old.md", "a/b/c.pyc", "tmp1/x"] {
            assert!(rules.ignores(ignored.as_bytes()), "{ignored}");
        }
        for kept in ["# a", "src/build/x", "docs/a.md", "README.md", "main.py"] {
            assert!(!rules.ignores(kept.as_bytes()), "{kept}");
        }
    }
}
