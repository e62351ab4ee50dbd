//! Finds the programs that a sandbox's `tools` name, and lends them to it.
//!
//! What is on a PATH is often only a version manager's stand-in, which needs the user's home. So a
//! sandbox gets the installation that the stand-in would run in the repository.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gatework_core::environment::{Environment, locate};
use gatework_core::pipeline::SandboxSpec;
use gatework_core::record::Digest;
use gatework_core::sync::lock;
use gatework_core::text::last_words;

use crate::SandboxRequest;
use crate::confinement::tools::installation_of;
use crate::host::is_in_system_folder;

/// `status` asks often, and a version manager takes a tenth of a second to answer.
const MAX_AGE: Duration = Duration::from_secs(60);
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// For each tool, this command prints the folder whose `bin` has the tool and its companions.
const TOOLCHAIN_QUERIES: &[(&str, &[&str])] = &[
    ("cargo", &["rustc", "--print", "sysroot"]),
    ("rustc", &["rustc", "--print", "sysroot"]),
    ("go", &["go", "env", "GOROOT"]),
    (
        "node",
        &["node", "-p", "path.resolve(process.execPath, '../..')"],
    ),
    (
        "python3",
        &["python3", "-Ic", "import sys; print(sys.base_prefix)"],
    ),
    (
        "python",
        &["python", "-Ic", "import sys; print(sys.base_prefix)"],
    ),
];

#[derive(Default)]
pub struct NamedTools {
    cache: Mutex<HashMap<Digest, (Instant, LentTools)>>,
}

#[derive(Clone, Default)]
struct LentTools {
    mounts: BTreeSet<PathBuf>,
    /// These folders come before the system's on the PATH.
    before_system: Vec<PathBuf>,
    /// These come last, since a tool's own folder may hold other programs, such as its own Python.
    after_system: Vec<PathBuf>,
}

impl NamedTools {
    /// Returns the request's sandbox with the mounts and the PATH that its tools need. A version
    /// manager is asked in `root`.
    pub async fn lend(&self, request: &SandboxRequest, root: &Path) -> Result<SandboxSpec> {
        let variables = request
            .environment
            .iter()
            .flat_map(|(name, value)| [name, value]);
        let key = Digest::of([
            Digest::of(&request.spec.tools),
            Digest::of(variables),
            Digest::of([root.as_os_str().as_encoded_bytes()]),
        ]);
        lock(&self.cache).retain(|_, (found, _)| found.elapsed() < MAX_AGE);
        let cached = lock(&self.cache).get(&key).map(|(_, tools)| tools.clone());
        if let Some(tools) = cached {
            return Ok(tools.added_to(&request.spec));
        }
        let mut tools = LentTools::default();
        for name in &request.spec.tools {
            tools.add(name, request, root).await?;
        }
        let spec = tools.added_to(&request.spec);
        lock(&self.cache).insert(key, (Instant::now(), tools));
        Ok(spec)
    }

    pub fn forget(&self) {
        lock(&self.cache).clear();
    }
}

impl LentTools {
    async fn add(&mut self, name: &str, request: &SandboxRequest, root: &Path) -> Result<()> {
        // A toolchain brings its companions, as Node brings npm.
        if self
            .before_system
            .iter()
            .any(|bin| bin.join(name).is_file())
        {
            return Ok(());
        }
        let program = find_tool(name, request, root).await?;
        let folder = program.parent().unwrap_or(&program).to_path_buf();
        let installation = installation_of(&program, &request.environment);
        let outside_system = installation
            .into_iter()
            .filter(|path| !is_in_system_folder(path));
        self.mounts.extend(outside_system);

        let system = Environment::from([("PATH".into(), SandboxSpec::SYSTEM_PATH.into())]);
        let of_system = locate(name, root, &system).into_iter().next();
        let is_toolchain = TOOLCHAIN_QUERIES.iter().any(|(tool, _)| *tool == name);
        match of_system {
            Some(usual) if usual.canonicalize().ok() == program.canonicalize().ok() => {}
            None if !is_toolchain => self.after_system.push(folder),
            _ => self.before_system.push(folder),
        }
        Ok(())
    }

    fn added_to(&self, spec: &SandboxSpec) -> SandboxSpec {
        let mut spec = spec.clone();
        for path in &self.mounts {
            if !path
                .ancestors()
                .skip(1)
                .any(|outer| self.mounts.contains(outer))
            {
                spec.mounts.push(path.display().to_string());
            }
        }
        let path = spec
            .env
            .get("PATH")
            .map_or(SandboxSpec::SYSTEM_PATH, String::as_str);
        let mut folders: Vec<PathBuf> = path.split(':').map(PathBuf::from).collect();
        let system = folders
            .iter()
            .position(|folder| is_in_system_folder(folder));
        let system = system.unwrap_or(folders.len());
        folders.splice(system..system, self.before_system.clone());
        folders.extend_from_slice(&self.after_system);
        let texts: Vec<_> = folders
            .iter()
            .map(|folder| folder.to_string_lossy())
            .collect();
        spec.env.insert("PATH".into(), texts.join(":"));
        spec
    }
}

/// Returns the program that runs when the submitter types this name.
async fn find_tool(name: &str, request: &SandboxRequest, root: &Path) -> Result<PathBuf> {
    let environment = &request.environment;
    let candidates = locate(name, Path::new("/"), environment);
    let query = TOOLCHAIN_QUERIES.iter().find(|(tool, _)| *tool == name);
    let mut problem = None;
    if let Some((_, query)) = query.filter(|_| !candidates.is_empty()) {
        match ask(query, environment, root).await {
            Ok(folder) if folder.join("bin").join(name).is_file() => {
                return Ok(folder.join("bin").join(name));
            }
            answer => problem = answer.err(),
        }
    }
    // No sandbox sees the checkout, and so none sees a virtual environment in it.
    let is_visible =
        |file: &&PathBuf| !request.secret.iter().any(|secret| file.starts_with(secret));
    let Some(found) = candidates.iter().find(is_visible) else {
        bail!(
            "the sandbox's `tools` name `{name}`, which is not on your PATH; \
             install it{}, or give the sandbox an `image` that has it",
            where_to_get(name)
        );
    };
    let Some(manager) = version_manager_of(found) else {
        return Ok(found.clone());
    };
    let real = match problem {
        Some(problem) => Err(problem),
        None => ask(&[&manager, "which", name], environment, root).await,
    };
    real.with_context(|| {
        format!("{manager} has no `{name}` for this repository, and the sandbox's `tools` name it")
    })
}

/// Names the manager if the program is one of its stand-ins. Each manager has a command `which`.
fn version_manager_of(program: &Path) -> Option<String> {
    let folder = program.parent()?;
    if folder.ends_with("shims") {
        let manager = folder.parent()?.file_name()?.to_string_lossy();
        return Some(manager.trim_start_matches('.').into());
    }
    let is_proxy = program.ends_with("cargo") || program.ends_with("rustc");
    (is_proxy && folder.join("rustup").is_file()).then(|| "rustup".into())
}

/// Runs a command that prints an absolute path.
async fn ask(words: &[&str], environment: &Environment, root: &Path) -> Result<PathBuf> {
    let name = words[0];
    let program = locate(name, Path::new("/"), environment).into_iter().next();
    let mut command = tokio::process::Command::new(
        program.with_context(|| format!("`{name}` is not on your PATH"))?,
    );
    command
        .args(&words[1..])
        .env_clear()
        .envs(environment)
        // A question must not start the download of a toolchain.
        .env("RUSTUP_AUTO_INSTALL", "0")
        .current_dir(root)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = tokio::time::timeout(QUERY_TIMEOUT, command.output())
        .await
        .map_err(|_| anyhow!("`{name}` gave no answer"))??;
    let path = PathBuf::from(String::from_utf8_lossy(&output.stdout).trim());
    ensure!(
        output.status.success() && path.is_absolute(),
        "{}",
        last_words(&String::from_utf8_lossy(&output.stderr))
    );
    Ok(path)
}

fn where_to_get(tool: &str) -> &'static str {
    match tool {
        "cargo" | "rustc" => " from https://rustup.rs",
        "go" => " from https://go.dev/dl",
        "node" | "npm" => " from https://nodejs.org",
        "pnpm" => " with `npm install --global pnpm`",
        "yarn" => " with `npm install --global yarn`",
        _ => " with your system's package manager",
    }
}
