//! Says which git is new enough.

use anyhow::{Result, ensure};

/// An older `git update-ref --stdin` holds back its replies, so a landing would wait for ever.
pub const OLDEST_GIT: &str = "2.33.1";

/// Fails if a line such as `git version 2.43.0` names too old a git.
pub fn check_git_version(line: &str) -> Result<()> {
    let version = numbers_in(line);
    ensure!(
        version.is_empty() || version >= numbers_in(OLDEST_GIT),
        "{line} is too old, since gatework needs {OLDEST_GIT}"
    );
    Ok(())
}

fn numbers_in(text: &str) -> Vec<u32> {
    let parts = text.split(|c: char| !c.is_ascii_digit());
    parts.filter_map(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_of_a_version_is_compared_as_a_number() {
        for old in ["2.33.0", "2.9.5", "2.30.1 (Apple Git-130)"] {
            assert!(check_git_version(&format!("git version {old}")).is_err());
        }
        for new in ["2.33.1", "2.100.0", "3.0.0", "2.39.5 (Apple Git-154)"] {
            assert!(check_git_version(&format!("git version {new}")).is_ok());
        }
    }
}
