//! Reads the user's own settings, which hold for all of their repositories.

use std::path::{Path, PathBuf};

use super::definition::read_text;
use super::reader::{EXTENSION_PREFIX, Reader};
use super::{Access, Diagnostics};
use crate::environment::{CONFIG_VARIABLE, Environment, user_folder};

pub(super) const KEYS: &[&str] = &["access", "memory", EXTENSION_PREFIX];
pub(super) const MEMORY_KEYS: &[&str] = &["share"];

#[derive(Debug, Default)]
pub struct UserConfig {
    pub access: Access,
    /// Whether what one repository's goals learn reaches the agents of every other.
    pub shares_memory: bool,
}

impl UserConfig {
    /// Returns where the settings of whoever has this environment are, or would be.
    pub fn file(environment: &Environment) -> Option<PathBuf> {
        named_file(environment).or_else(|| {
            let folder = user_folder(environment, "XDG_CONFIG_HOME", ".config")?;
            let [usual, other] =
                ["yaml", "yml"].map(|end| folder.join(format!("gatework/config.{end}")));
            Some(if other.exists() && !usual.exists() {
                other
            } else {
                usual
            })
        })
    }

    /// A file that the environment names must exist. The one in the usual place need not.
    pub fn read(environment: &Environment) -> Result<Self, Diagnostics> {
        let file = Self::file(environment)
            .filter(|file| named_file(environment).is_some() || file.is_symlink() || file.exists());
        let Some(file) = file else {
            return Ok(Self::default());
        };
        let load = |_: &str| read_text(&file).map(or_empty_mapping);
        let mut reader = Reader::new(&load, Some(Path::new("/")));
        let config = Self::from_yaml(&mut reader, &file.to_string_lossy());
        reader.finish(config)
    }

    fn from_yaml(reader: &mut Reader, file: &str) -> Option<Self> {
        let root = reader.file(file, None)?;
        let fields = reader.fields(&root, "the settings", KEYS)?;
        let memory = fields
            .get("memory")
            .and_then(|value| reader.fields(value, "`memory`", MEMORY_KEYS));
        let share = memory.and_then(|memory| reader.flag(memory.get("share")));
        Some(Self {
            access: Access::from_yaml(reader, fields.get("access")),
            shares_memory: share.unwrap_or(false),
        })
    }
}

/// Unlike a pipeline, the settings may have nothing in them.
fn or_empty_mapping(text: String) -> String {
    let is_blank = |line: &str| line.is_empty() || line.starts_with('#');
    if text.lines().map(str::trim).all(is_blank) {
        return "{}".into();
    }
    text
}

fn named_file(environment: &Environment) -> Option<PathBuf> {
    let path = environment.get(CONFIG_VARIABLE)?;
    (!path.is_empty()).then(|| path.into())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn read(content: &[u8]) -> Result<UserConfig, String> {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("gatework")).unwrap();
        fs::write(folder.path().join("gatework/config.yaml"), content).unwrap();
        let path = folder.path().display().to_string();
        let environment = Environment::from([("XDG_CONFIG_HOME".into(), path)]);
        UserConfig::read(&environment).map_err(|mistakes| format!("{:?}", mistakes.listed))
    }

    #[test]
    fn a_file_is_read_however_it_was_saved() {
        let text = "access:\r\n  read: ~/notes/\r\n  hosts: [Example.com]\r\nmemory: {share: yes}";
        let utf16 = format!("\u{feff}{text}");
        let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for content in [text.as_bytes(), &utf16] {
            let config = read(content).unwrap();
            assert_eq!(
                config.access.phrases(),
                ["read ~/notes", "reach example.com"]
            );
            assert!(config.shares_memory);
        }
    }

    #[test]
    fn a_file_of_comments_sets_nothing() {
        assert_eq!(read(b"# later\n").unwrap().access, Access::default());
    }

    #[test]
    fn each_mistake_is_named() {
        let error = read(b"acess: 1\naccess: {read: notes, hosts: 'https://a.test'}").unwrap_err();
        for expected in ["did you mean `access`", "bad path `notes`", "bad host"] {
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_named_file_must_exist() {
        let environment = Environment::from([(CONFIG_VARIABLE.into(), "/no/such.yaml".into())]);
        let error = UserConfig::read(&environment).unwrap_err().to_string();
        assert!(error.contains("can't read /no/such.yaml"), "{error}");
    }
}
