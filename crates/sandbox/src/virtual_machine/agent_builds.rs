//! Gets Claude Code or Codex for Linux, in the version that the user has. Their makers publish each
//! build as a package on npm.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use gatework_core::environment::Environment;
use gatework_core::pipeline::Adapter;
use gatework_core::text::last_words;
use walkdir::WalkDir;

use super::VirtualMachine;
use super::shared_folder::SharedFolder;
use crate::ProgressCallback;

const USUAL_REGISTRY: &str = "https://registry.npmjs.org";
const REGISTRY_VARIABLES: [&str; 2] = ["NPM_CONFIG_REGISTRY", "npm_config_registry"];
/// These make curl quiet but for errors, and give up on a download that stalls for a minute.
const CURL_OPTIONS: &str =
    "--fail --silent --show-error --location --connect-timeout 30 --speed-limit 1 --speed-time 60";

impl VirtualMachine {
    /// Returns a file that the virtual machine can read and run, which stands for the user's `program`.
    /// This blocks, and may take long.
    pub(crate) fn agent_program(
        &self,
        adapter: Adapter,
        program: &Path,
        environment: &Environment,
        progress: ProgressCallback<'_>,
    ) -> Result<PathBuf> {
        let version = version_of(program, environment)?;
        let (name, archive) = self.package(adapter, &version)?;
        let entry = format!("{name}-{version}-{}", self.architecture);
        let folder = SharedFolder::of(environment)?.entry(&entry, |folder| {
            progress(format!("fetching {name} {version} for Linux"));
            let registry = REGISTRY_VARIABLES
                .iter()
                .find_map(|name| environment.get(*name));
            let registry = registry.map_or(USUAL_REGISTRY, |url| url.trim_end_matches('/'));
            download(&format!("{registry}/{archive}"), name, folder, environment)
                .with_context(|| format!("can't fetch {archive} from npm"))
        })?;
        Ok(folder.join(name))
    }

    /// The name of the program's file, and the path of its archive in the registry.
    fn package(&self, adapter: Adapter, version: &str) -> Result<(&'static str, String)> {
        let system = match self.architecture.as_str() {
            "aarch64" => "linux-arm64",
            "x86_64" => "linux-x64",
            other => bail!("there is no build for {other}"),
        };
        Ok(match adapter {
            Adapter::Claude => {
                let package = format!("claude-code-{system}");
                let archive = format!("@anthropic-ai/{package}/-/{package}-{version}.tgz");
                ("claude", archive)
            }
            Adapter::Codex => {
                let archive = format!("@openai/codex/-/codex-{version}-{system}.tgz");
                ("codex", archive)
            }
            Adapter::Acp | Adapter::Script => bail!("gatework knows of no build for Linux"),
        })
    }
}

/// Claude Code prints `2.1.0 (Claude Code)`, and Codex prints `codex-cli 0.1.0`.
fn version_of(program: &Path, environment: &Environment) -> Result<String> {
    let printed = run(Command::new(program).arg("--version"), environment)?;
    let is_version = |word: &&str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-".contains(c);
        word.starts_with(|c: char| c.is_ascii_digit())
            && word.contains('.')
            && word.chars().all(is_allowed)
    };
    let version = printed.split_whitespace().find(is_version);
    let version = version.with_context(|| format!("{} tells no version", program.display()))?;
    Ok(version.into())
}

/// Puts the program of this name from an archive into `folder`. Every Mac has curl and tar, and its curl
/// trusts the certificates that the system does.
fn download(url: &str, name: &str, folder: &Path, environment: &Environment) -> Result<()> {
    let unpacked = tempfile::tempdir_in(folder)?;
    let archive = unpacked.path().join("archive.tgz");
    let mut curl = Command::new("curl");
    curl.args(CURL_OPTIONS.split(' ')).args(["--url", url]);
    run(curl.arg("--output").arg(&archive), environment)?;
    let mut tar = Command::new("tar");
    tar.arg("-xf").arg(&archive).arg("-C").arg(unpacked.path());
    run(&mut tar, environment)?;

    let mut entries = WalkDir::new(unpacked.path()).into_iter().flatten();
    let program = entries.find(|entry| {
        entry.file_name() == name && entry.file_type().is_file() && is_for_linux(entry.path())
    });
    let program = program.with_context(|| format!("it has no `{name}` for Linux"))?;
    Ok(fs::rename(program.path(), folder.join(name))?)
}

fn is_for_linux(file: &Path) -> bool {
    let mut start = [0; 4];
    let read = File::open(file).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *b"\x7fELF"
}

/// Returns what the command printed.
fn run(command: &mut Command, environment: &Environment) -> Result<String> {
    let name = command.get_program().display().to_string();
    let command = command.env_clear().envs(environment).current_dir("/");
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("can't run {name}"))?;
    ensure!(
        output.status.success(),
        "{name} failed ({})",
        last_words(&String::from_utf8_lossy(&output.stderr))
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    /// A home with a program that prints this version, and a registry with one archive. That holds a
    /// file for Linux at `member`.
    fn home_with(printed: &str, archive: &str, member: &str) -> TempDir {
        let home = tempfile::tempdir().unwrap();
        let script = format!(
            r"printf '#!/bin/sh\necho \047{printed}\047' > program; chmod +x program
            mkdir -p $(dirname {member}) registry/$(dirname {archive})
            printf '\177ELF fetched' > {member}; tar -czf registry/{archive} package"
        );
        let mut shell = Command::new("sh");
        let made = shell.args(["-ec", &script]).current_dir(&home).status();
        assert!(made.unwrap().success());
        home
    }

    fn fetch(home: &TempDir, adapter: Adapter) -> Result<Vec<u8>> {
        let path = home.path().display();
        let environment = Environment::from([
            ("HOME".into(), path.to_string()),
            ("PATH".into(), std::env::var("PATH").unwrap()),
            (
                "NPM_CONFIG_REGISTRY".into(),
                format!("file://{path}/registry/"),
            ),
        ]);
        let machine = VirtualMachine {
            architecture: "aarch64".into(),
        };
        let program = home.path().join("program");
        let file = machine.agent_program(adapter, &program, &environment, &|_| {})?;
        Ok(fs::read(file)?)
    }

    #[test]
    fn claude_is_fetched_once_in_the_users_version() {
        let archive = "@anthropic-ai/claude-code-linux-arm64/-/claude-code-linux-arm64-2.1.7.tgz";
        let home = home_with("2.1.7 (Claude Code)", archive, "package/claude");
        assert_eq!(fetch(&home, Adapter::Claude).unwrap(), b"\x7fELF fetched");
        fs::remove_dir_all(home.path().join("registry")).unwrap();
        assert_eq!(fetch(&home, Adapter::Claude).unwrap(), b"\x7fELF fetched");
    }

    #[test]
    fn codex_is_found_deep_in_its_package() {
        let archive = "@openai/codex/-/codex-0.9.0-linux-arm64.tgz";
        let member = "package/vendor/aarch64-unknown-linux-musl/codex/codex";
        let home = home_with("codex-cli 0.9.0", archive, member);
        assert_eq!(fetch(&home, Adapter::Codex).unwrap(), b"\x7fELF fetched");
    }

    #[test]
    fn a_failed_download_leaves_nothing_behind() {
        let home = home_with("codex-cli 0.9.0", "other.tgz", "package/codex");
        let error = fetch(&home, Adapter::Codex).unwrap_err();
        assert!(error.to_string().contains("codex-0.9.0-linux-arm64.tgz"));
        let kept = fs::read_dir(home.path().join(".cache/gatework/lent"));
        assert_eq!(kept.unwrap().count(), 0);
    }
}
