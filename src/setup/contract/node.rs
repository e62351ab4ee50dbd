//! Drafts the contract of a Node project, for npm, pnpm or Yarn.

use gatework_core::environment::Environment;
use gatework_core::pipeline::glob::escape;
use gatework_core::text::shell_word;
use serde_json::Value;

use super::ContractDraft;
use crate::setup::discovery::outside_paths;
use crate::setup::project::Project;
use crate::setup::{find_on_path, pattern};

/// `prepare` installs a package manager here, since Node 25 and later have no corepack.
const TOOLS_FOLDER: &str = "/gatework/home/node-tools";
const SETTINGS: &str = "{package-lock.json,npm-shrinkwrap.json,pnpm-lock.yaml,pnpm-workspace.yaml,yarn.lock,.npmrc,.yarnrc,.yarnrc.yml,.pnpmfile.cjs}";
const RUNNER_SETTINGS: &str = "**/{package.json,.mocharc.*,.babelrc,babel.config.*,jest.config.*,vite.config.*,vitest.config.*,vitest.workspace.*}";

#[derive(Clone, Copy, PartialEq)]
enum PackageManager {
    Npm,
    Pnpm,
    YarnClassic,
    Yarn,
}

pub fn draft(project: &Project, environment: &Environment, use_image: bool) -> ContractDraft {
    // A member of a workspace is installed from the workspace's top.
    let top = project
        .with_ancestors()
        .find(is_workspace)
        .unwrap_or(project.clone());
    let needs_only_node = top.folder == project.folder && tests_need_only_node(project);
    let manager = if needs_only_node {
        PackageManager::Npm
    } else {
        PackageManager::of(&top)
    };
    let program = manager.program();
    let mut draft = ContractDraft {
        intent: "The test script of package.json passes.",
        approval: vec![
            RUNNER_SETTINGS.into(),
            format!("**/{SETTINGS}"),
            "!**/node_modules".into(),
        ],
        tools: vec!["node", "npm"],
        env: vec![("CI", "true".into())],
        prepare_inputs: top.patterns(&["**/package.json", SETTINGS, ".yarn", "patches"]),
        // Install scripts run here, because they may need source files, which `prepare` doesn't see.
        warm: Some(manager.rebuild_command().into()),
        ..ContractDraft::default()
    };
    let linked = outside_paths(&top, &manifest_of(&top)["dependencies"].to_string());
    draft
        .prepare_inputs
        .extend(linked.iter().map(|path| escape(path)));
    if manager != PackageManager::Npm {
        if !use_image && manager.is_installed(&top, environment) {
            draft.tools.push(program);
        } else {
            draft.path.push(format!("{TOOLS_FOLDER}/bin"));
            let package = shell_word(&manager.package(&top));
            draft.prepare.push(format!(
                "npm install --global --prefix {TOOLS_FOLDER} {package}"
            ));
        }
    }
    if top.folder != project.folder {
        draft.prepare.push(format!(
            "cd {}",
            shell_word(&format!("/gatework/view/{}", top.folder))
        ));
    }
    if needs_only_node {
        draft.prepare.extend([
            "# The tests need no devDependencies. Delete the next line once they do.".into(),
            "npm pkg delete devDependencies".into(),
        ]);
    }
    draft
        .prepare
        .push(manager.install_command(&top, needs_only_node));

    if scripts_in_ci(project).any(|script| script == "build") {
        draft.add_check("build", format!("{program} run build"));
    }
    let test = match test_script_of(project) {
        Some(TestScript::Own(script)) if script == "test" => format!("{program} test"),
        Some(TestScript::Own(script)) => format!("{program} run {}", shell_word(&script)),
        Some(TestScript::OfMembers) => manager.command_for_members().into(),
        None => {
            let manifest = project.repository_path("package.json");
            draft.notes.push(format!(
                "{manifest} has no `test` script, so the gate will fail until it has one."
            ));
            format!("{program} test")
        }
    };
    draft.add_check("tests", test);
    draft
}

pub enum TestScript {
    Own(String),
    /// Each member of the workspace has its own.
    OfMembers,
}

/// The script that `npm init` writes counts as none, because it always fails.
pub fn test_script_of(project: &Project) -> Option<TestScript> {
    let manifest = manifest_of(project);
    let is_real = |name: &str| {
        let script = manifest["scripts"][name].as_str();
        script.is_some_and(|script| !script.contains("no test specified"))
    };
    let for_tests =
        pattern(r"^((test|unit)s?([-:_](ci|unit|node|only|run|all))?|(ci|unit)[-:_]tests?)$");
    let in_ci: Vec<&str> = scripts_in_ci(project)
        .filter(|script| for_tests.is_match(script))
        .collect();
    let plain_first = in_ci
        .iter()
        .filter(|script| **script == "test")
        .chain(&in_ci);
    match plain_first
        .chain(&["test", "test:unit", "tests"])
        .find(|script| is_real(script))
    {
        Some(script) => Some(TestScript::Own(script.to_string())),
        None => is_workspace(project).then_some(TestScript::OfMembers),
    }
}

/// Whether the project has no dependency but linters and the like, which its tests never use.
fn tests_need_only_node(project: &Project) -> bool {
    let manifest = manifest_of(project);
    let Some(TestScript::Own(script)) = test_script_of(project) else {
        return false;
    };
    let names_in = |key: &str| {
        manifest[key]
            .as_object()
            .into_iter()
            .flat_map(|table| table.keys())
    };
    let for_development: Vec<String> = names_in("devDependencies")
        .map(|name| regex::escape(name))
        .collect();
    if for_development.is_empty()
        || names_in("dependencies").next().is_some()
        || is_workspace(project)
    {
        return false;
    }
    let any_name = for_development.join("|");
    let plain_node = pattern(r"^node [^;&|]*$");
    let named = pattern(&format!(r"[ =]({any_name})([ /]|$)"));
    let scripts = ["pre", "", "post"].map(|when| &manifest["scripts"][format!("{when}{script}")]);
    let mut commands = scripts
        .iter()
        .filter_map(|script| script.as_str())
        .flat_map(|it| it.split("&&"));
    let import = pattern(&format!(
        r#"(from|import|require)\s*\(?['"]({any_name})['"/]"#
    ));
    let code = pattern(r"\.[cm]?[jt]sx?$");
    let aside =
        pattern(r"(^|/)(\.|bench|example|docs?/|types/)|\.config\.|\.(test-d|d|tst)\.[cm]?ts$");
    let mut files = project
        .files()
        .filter(|file| code.is_match(file) && !aside.is_match(file));
    commands.all(|command| plain_node.is_match(command.trim()) && !named.is_match(command))
        && !scripts_in_ci(project).any(|script| script == "build")
        && !files.any(|file| import.is_match(&project.read(file)))
}

/// Lists the project's scripts that CI runs.
fn scripts_in_ci<'a>(project: &Project<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    let manifest = manifest_of(project);
    let runs = project
        .ci_commands()
        .filter(|words| ["npm", "pnpm", "yarn"].contains(&words[0].as_str()));
    runs.filter_map(|words| {
        words[1..]
            .iter()
            .find(|word| *word != "run" && !word.starts_with('-'))
    })
    .map(String::as_str)
    .filter(move |script| manifest["scripts"][*script].is_string())
}

fn manifest_of(project: &Project) -> Value {
    serde_json::from_str(&project.read("package.json")).unwrap_or_default()
}

fn is_workspace(project: &Project) -> bool {
    project.read("pnpm-workspace.yaml").contains("packages:")
        || !manifest_of(project)["workspaces"].is_null()
}

/// Returns the name and the version in `packageManager`.
fn declared_manager(project: &Project) -> Option<(String, String)> {
    let manifest = manifest_of(project);
    let (name, version) = manifest["packageManager"].as_str()?.split_once('@')?;
    let without_hash = version.split('+').next()?;
    Some((name.into(), without_hash.into()))
}

impl PackageManager {
    fn of(project: &Project) -> Self {
        let (name, version) = declared_manager(project).unwrap_or_default();
        let is_modern_yarn =
            project.has(".yarnrc.yml") || project.read("yarn.lock").contains("__metadata:");
        match name.as_str() {
            "npm" => Self::Npm,
            "pnpm" => Self::Pnpm,
            "yarn" if version.starts_with("1.") => Self::YarnClassic,
            "yarn" => Self::Yarn,
            _ if project.has("pnpm-lock.yaml") || project.has("pnpm-workspace.yaml") => Self::Pnpm,
            _ if is_modern_yarn => Self::Yarn,
            _ if project.has("yarn.lock") => Self::YarnClassic,
            _ => Self::Npm,
        }
    }

    fn program(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Pnpm => "pnpm",
            Self::YarnClassic | Self::Yarn => "yarn",
        }
    }

    /// Corepack's stand-ins don't count. Nor does the old Yarn, unless it can hand over to a committed one.
    fn is_installed(self, project: &Project, environment: &Environment) -> bool {
        let found =
            find_on_path(self.program(), environment).and_then(|file| file.canonicalize().ok());
        let is_real = found.is_some_and(|file| !file.to_string_lossy().contains("corepack"));
        is_real && (self != Self::Yarn || project.read(".yarnrc.yml").contains("yarnPath"))
    }

    /// Names the manager's package, in the version that the project asks for or that reads its lock file.
    fn package(self, project: &Project) -> String {
        let declared = declared_manager(project).map(|(_, version)| version);
        let lock = project.read("pnpm-lock.yaml");
        let lock_version = pattern(r"lockfileVersion: \W?(\d+)").captures(&lock);
        let (name, usual) = match (self, lock_version.as_ref().map(|found| &found[1])) {
            (Self::Npm, _) => ("npm", "latest"),
            (Self::Pnpm, Some("5")) => ("pnpm", "7"),
            (Self::Pnpm, Some("6")) => ("pnpm", "8"),
            (Self::Pnpm, _) => ("pnpm", "10"),
            (Self::YarnClassic, _) => ("yarn", "1"),
            (Self::Yarn, _) => ("@yarnpkg/cli-dist", "4"),
        };
        format!("{name}@{}", declared.as_deref().unwrap_or(usual))
    }

    /// This runs no install scripts. In CI, pnpm and Yarn keep to a lock file by themselves.
    fn install_command(self, project: &Project, is_manifest_edited: bool) -> String {
        let is_locked = project.has("package-lock.json") || project.has("npm-shrinkwrap.json");
        let arguments = match self {
            Self::Npm if is_locked && !is_manifest_edited => "ci --ignore-scripts --no-audit",
            Self::Npm => "install --ignore-scripts --no-audit",
            Self::Pnpm => "install --ignore-scripts",
            Self::YarnClassic => "install --frozen-lockfile --ignore-scripts",
            Self::Yarn => "install --mode=skip-build",
        };
        format!("{} {arguments}", self.program())
    }

    fn rebuild_command(self) -> &'static str {
        match self {
            Self::Npm | Self::YarnClassic => "npm rebuild",
            Self::Pnpm => "pnpm rebuild",
            Self::Yarn => "yarn rebuild",
        }
    }

    fn command_for_members(self) -> &'static str {
        match self {
            // The old Yarn fails at a member with no such script, and npm can read its workspaces.
            Self::Npm | Self::YarnClassic => "npm test --workspaces --if-present",
            Self::Pnpm => "pnpm --recursive --if-present run test",
            Self::Yarn => "yarn workspaces foreach --all run test",
        }
    }
}
