//! Reads the user's own settings, which hold for all of their repositories.

use std::path::{Path, PathBuf};

use super::definition::read_text;
use super::reader::{EXTENSION_PREFIX, Reader};
use super::{Access, Diagnostics, Limits};
use crate::environment::{CONFIG_VARIABLE, Environment, user_folder};
use crate::record::Digest;

pub(super) const KEYS: &[&str] = &["access", "limits", "memory", EXTENSION_PREFIX];
pub(super) const MEMORY_KEYS: &[&str] = &["share"];

#[derive(Debug, Default)]
pub struct UserConfig {
    pub access: Access,
    pub limits: Limits,
    /// Whether what one repository's goals learn reaches the agents of every other.
    pub shares_memory: bool,
}

impl UserConfig {
    /// Returns where the settings of whoever has this environment are, or would be.
    pub fn file(environment: &Environment) -> Option<PathBuf> {
        named_file(environment).or_else(|| usual_file(environment))
    }

    /// Returns the folder in which all the daemons that are under these settings count their agents and
    /// their spending. Another file of settings has other limits, and so a folder of its own.
    pub fn limits_folder(environment: &Environment) -> Option<PathBuf> {
        let real_path = |file: PathBuf| file.canonicalize().unwrap_or(file);
        let usual = usual_file(environment).map(real_path);
        let name = match named_file(environment).map(real_path) {
            Some(named) if Some(&named) != usual.as_ref() => {
                Digest::of([named.as_os_str().as_encoded_bytes()]).short()
            }
            _ => "default".into(),
        };
        let state = user_folder(environment, "XDG_STATE_HOME", ".local/state")?;
        Some(state.join("gatework/limits").join(name))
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
            limits: Limits::from_yaml(reader, fields.get("limits")),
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

fn usual_file(environment: &Environment) -> Option<PathBuf> {
    let folder = user_folder(environment, "XDG_CONFIG_HOME", ".config")?;
    let [usual, other] = ["yaml", "yml"].map(|end| folder.join(format!("gatework/config.{end}")));
    Some(if other.exists() && !usual.exists() {
        other
    } else {
        usual
    })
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
    fn limits_are_read_with_their_units() {
        let limits = Limits {
            agents: 3,
            usd_per_day: Some(2.5),
            disk: 500 << 20,
        };
        let config = read(b"limits: {agents: 3, usd_per_day: $2.50, disk: 500MiB}");
        assert_eq!(config.unwrap().limits, limits);
    }

    #[test]
    fn eight_agents_run_at_once_unless_the_settings_say_otherwise() {
        assert_eq!(read(b"limits: {disk: 0}").unwrap().limits.agents, 8);
    }

    #[test]
    fn a_bad_limit_is_told_what_is_expected() {
        for (limit, expected) in [
            ("agents: 0", "a whole number from 1 to 10000, not `0`"),
            ("agents: 2.5", "a whole number"),
            ("usd_per_day: -1", "expected dollars"),
            ("usd_per_day: NaN", "expected dollars"),
            ("disk: 5", "a size with a unit"),
            ("disk: -1GiB", "a size with a unit"),
            ("agent: 1", "did you mean `agents`"),
        ] {
            let error = read(format!("limits: {{{limit}}}").as_bytes()).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn only_another_file_of_settings_has_limits_of_its_own() {
        let folder_with = |file: &str| {
            let variables = [("HOME", "/no/home"), (CONFIG_VARIABLE, file)];
            let environment = variables.map(|(name, value)| (name.into(), value.into()));
            UserConfig::limits_folder(&environment.into()).unwrap()
        };
        let usual = folder_with("");
        assert_eq!(folder_with("/no/home/.config/gatework/config.yaml"), usual);
        assert_ne!(folder_with("/no/home/work.yaml"), usual);
    }

    #[test]
    fn a_named_file_must_exist() {
        let environment = Environment::from([(CONFIG_VARIABLE.into(), "/no/such.yaml".into())]);
        let error = UserConfig::read(&environment).unwrap_err().to_string();
        assert!(error.contains("can't read /no/such.yaml"), "{error}");
    }
}
