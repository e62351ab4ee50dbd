//! Splits the daemon's unified diff into its files.

use gatework_core::record::Digest;
use serde::Serialize;

const FILE_START: &str = "diff --git ";

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct ChangedFile {
    /// A name with odd characters is quoted, as git quotes it.
    pub path: String,
    /// Only a renamed file has this.
    pub old_path: Option<String>,
    pub kind: ChangeKind,
    /// A mode is given only if it changes, or if the file is added or deleted.
    pub old_mode: Option<String>,
    pub new_mode: Option<String>,
    /// Submodules and very large files count as binary too.
    pub is_binary: bool,
    pub added: usize,
    pub removed: usize,
    /// The file's diff from its first `@@` on. The page splits it only once the file is opened.
    pub hunks: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Deleted,
    #[default]
    Modified,
    Renamed,
}

impl ChangedFile {
    pub fn parse_all(patch: &str) -> Vec<Self> {
        let mut files = Vec::new();
        // Every line of content starts with a sign or a space, so none can pass for a file's start.
        for line in patch.split_inclusive('\n') {
            if let Some(names) = line.strip_prefix(FILE_START) {
                files.push(Self {
                    path: path_in(names.trim_end_matches('\n')),
                    ..Self::default()
                });
            } else if let Some(file) = files.last_mut() {
                if file.hunks.is_empty() && !line.starts_with("@@") {
                    file.read_header_line(line.trim_end());
                } else {
                    file.push_hunk_line(line);
                }
            }
        }
        files
    }

    /// The line includes its sign and its line feed.
    pub fn push_hunk_line(&mut self, line: &str) {
        self.added += usize::from(line.starts_with('+'));
        self.removed += usize::from(line.starts_with('-'));
        self.hunks.push_str(line);
    }

    /// Identifies this diff of the file. A diff says nothing of a binary file's content, so that
    /// counts as changed by each of the node's `attempts`.
    pub fn version(&self, attempts: u32) -> String {
        let content = if self.is_binary {
            &attempts.to_string()
        } else {
            &self.hunks
        };
        let parts = [
            self.path.as_str(),
            self.old_path.as_deref().unwrap_or_default(),
            self.old_mode.as_deref().unwrap_or_default(),
            self.new_mode.as_deref().unwrap_or_default(),
            content,
        ];
        Digest::of(parts).to_string()
    }

    fn read_header_line(&mut self, line: &str) {
        if let Some(mode) = line.strip_prefix("new file mode ") {
            self.kind = ChangeKind::Added;
            self.new_mode = Some(mode.into());
        } else if let Some(mode) = line.strip_prefix("deleted file mode ") {
            self.kind = ChangeKind::Deleted;
            self.old_mode = Some(mode.into());
        } else if let Some(mode) = line.strip_prefix("old mode ") {
            self.old_mode = Some(mode.into());
        } else if let Some(mode) = line.strip_prefix("new mode ") {
            self.new_mode = Some(mode.into());
        } else if line.starts_with("Binary files ") {
            self.is_binary = true;
        }
    }
}

/// The two names differ only in their `a/` and `b/`, so the second starts just past the middle.
fn path_in(names: &str) -> String {
    let second = names.get(names.len() / 2 + 1..).unwrap_or(names);
    second.replacen("b/", "", 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_one(patch: &str) -> ChangedFile {
        let [file] = ChangedFile::parse_all(patch).try_into().unwrap();
        file
    }

    #[test]
    fn a_name_may_look_like_two_names() {
        assert_eq!(parse_one("diff --git a/x b/é  b/x b/é \n").path, "x b/é ");
    }

    #[test]
    fn a_quoted_name_stays_quoted() {
        let file = parse_one("diff --git \"a/x\\012y\" \"b/x\\012y\"\n");
        assert_eq!(file.path, r#""x\012y""#);
    }

    #[test]
    fn content_that_looks_like_a_header_is_content() {
        let hunks = "@@ -1 +1,2 @@\n--- a/y\r\n+++ b/y\n+diff --git a/y b/y\n";
        let file = parse_one(&format!("diff --git a/x b/x\n--- a/x\n+++ b/x\n{hunks}"));
        assert_eq!((file.added, file.removed), (2, 1));
        assert_eq!(file.hunks, hunks);
    }

    #[test]
    fn only_a_binary_file_gets_a_new_version_with_each_attempt() {
        let binary = parse_one("diff --git a/x b/x\nBinary files a/x and b/x differ\n");
        assert_ne!(binary.version(1), binary.version(2));
        let text = parse_one("diff --git a/x b/x\n@@ -1 +1 @@\n-a\n+b\n");
        assert_eq!(text.version(1), text.version(2));
    }
}
