//! Drafts the contract of a project that is built with make, CMake or Meson.

use gatework_core::text::shell_word;
use indexmap::IndexSet;

use super::{ContractDraft, texts, with_arguments};
use crate::setup::makefile::Makefile;
use crate::setup::pattern;
use crate::setup::project::Project;

const INTENT: &str = "The project builds, and its tests pass.";
/// More compilers at once could pass the sandbox's limit on memory.
const JOBS: &str = "-j 4";
/// A user often has these outside the system's folders.
const TOOLS_IN_RECIPES: [&str; 5] = ["python3", "node", "go", "cargo", "cmake"];

pub fn make_draft(project: &Project) -> ContractDraft {
    let makefile = Makefile::of(project);
    let mut draft = ContractDraft {
        intent: INTENT,
        approval: texts(&["**/{GNUmakefile,Makefile,makefile,*.mk}"]),
        tools: with_compilers(project, &["make"]),
        ..ContractDraft::default()
    };
    let in_ci = project
        .ci_commands()
        .filter(|words| words[0] == "make")
        .flatten();
    let mut in_ci = in_ci.filter(|word| pattern(r"^(check|(unit.?)?tests?)$").is_match(word));
    let in_ci = in_ci.find(|target| makefile.rule(target).is_some());
    let Some(target) = in_ci.map(String::as_str).or(makefile.test_target()) else {
        if project.has("configure.ac") {
            return with_autotools(draft, project);
        }
        draft.add_check("tests", "make test");
        return draft;
    };
    let rule = makefile.rule(target);
    let recipe = rule.as_ref().map_or("", |rule| rule.recipe);
    let words: Vec<&str> = recipe.split(|c: char| !c.is_alphanumeric()).collect();
    draft
        .tools
        .extend(TOOLS_IN_RECIPES.iter().filter(|tool| words.contains(tool)));
    // A target that depends on nothing may expect the default one to have been made.
    if rule.is_some_and(|rule| rule.needs.is_empty()) && makefile.rule("all").is_some() {
        draft.add_check("build", "make all");
    }
    draft.add_check("tests", format!("make {target}"));
    draft
}

fn with_autotools(mut draft: ContractDraft, project: &Project) -> ContractDraft {
    draft
        .approval
        .push("**/{configure,configure.ac,Makefile.am,Makefile.in}".into());
    let mut configure = String::from("sh configure");
    if !project.has("configure") {
        draft.tools.push("autoreconf");
        configure = format!("autoreconf --install && {configure}");
    }
    draft.add_check("build", format!("{configure} && make {JOBS}"));
    draft.add_check("tests", "make check");
    draft
}

/// `name` tells the project's build folder from those of others.
pub fn cmake_draft(project: &Project, name: &str) -> ContractDraft {
    // CMake records both paths, and an agent has its copy of both at the same places.
    let source = shell_word(format!("/gatework/view/{}", project.folder).trim_end_matches('/'));
    let build = format!("/gatework/home/build/{name}");
    let mut options = cmake_test_options(project);
    if project.has_text(r"(^|/)CMakeLists\.txt$|\.cmake$", "FetchContent") {
        options.push("-DFETCHCONTENT_UPDATES_DISCONNECTED=ON".into());
    }
    let configure = with_arguments(&format!("cmake -S {source} -B {build}"), &options);
    let compile = format!("{configure} && cmake --build {build} {JOBS}");
    let mut draft = ContractDraft {
        intent: INTENT,
        approval: texts(&["**/{CMakeLists.txt,*.cmake}"]),
        tools: with_compilers(project, &["cmake", "ctest", "make"]),
        warm: Some(compile.clone()),
        ..ContractDraft::default()
    };
    draft.add_check("build", compile);
    draft.add_check(
        "tests",
        format!("ctest --test-dir {build} --output-on-failure --no-tests=error"),
    );
    draft
}

/// Turns on each option that has the tests built, and takes those that CI sets for tests.
fn cmake_test_options(project: &Project) -> Vec<String> {
    let for_tests = pattern(r"(?i)^(\w+_)?(build|enable|with)?_?(unit_?)?test(s|ing)?$");
    let for_more = pattern(
        r"(?i)fuzz|bench|perf|cuda|cover|sanit|valgrind|install|extra|slow|long|disable|skip|no_",
    );
    let declared = pattern(r"(?i)option\s*\(\s*(\w+)");
    let text = project.read("CMakeLists.txt");
    let declared = declared
        .captures_iter(&text)
        .filter_map(|found| found.get(1));
    let mut names: Vec<&str> = declared.map(|name| name.as_str()).collect();
    names.retain(|name| for_tests.is_match(name) && !for_more.is_match(name));
    // Of several such options, the shortest is the one for the tests as a whole.
    let mut names: IndexSet<&str> = names
        .into_iter()
        .min_by_key(|name| name.len())
        .into_iter()
        .collect();

    let is_on = pattern(r"(?i)^-D(\w+)(:BOOL)?=(ON|1|TRUE|YES)$");
    let in_ci = project
        .checkout
        .all_ci_commands()
        .filter(|words| words[0] == "cmake")
        .flatten();
    let in_ci = in_ci.filter_map(|word| Some(is_on.captures(word)?.get(1)?.as_str()));
    names.extend(
        in_ci
            .filter(|name| for_tests.is_match(name) && !for_more.is_match(name))
            .take(1),
    );
    names.iter().map(|name| format!("-D{name}=ON")).collect()
}

/// The build folder is in the view, where gatework finds Meson's JUnit report. It ignores itself.
pub fn meson_draft(project: &Project) -> ContractDraft {
    let setup = with_arguments("meson setup build-gate", &meson_test_options(project));
    let compile =
        format!("test -f build-gate/build.ninja || {setup}\nmeson compile -C build-gate {JOBS}");
    let mut draft = ContractDraft {
        intent: INTENT,
        approval: texts(&["**/{meson.build,meson.options,meson_options.txt,*.wrap}"]),
        tools: with_compilers(project, &["meson", "ninja"]),
        warm: Some(compile.clone()),
        ..ContractDraft::default()
    };
    draft.add_check("build", compile);
    draft.add_check("tests", "meson test -C build-gate --print-errorlogs");
    draft
}

fn meson_test_options(project: &Project) -> Vec<String> {
    let text = project.read("meson.options") + &project.read("meson_options.txt");
    let option = pattern(
        r"option\s*\(\s*'((?:(?:build|enable|with)[-_])?(?:unit[-_]?)?tests?)'[^)]*?type\s*:\s*'(boolean|feature)'",
    );
    let turned_on = option.captures_iter(&text).map(|found| {
        let value = if &found[2] == "feature" {
            "enabled"
        } else {
            "true"
        };
        format!("-D{}={value}", &found[1])
    });
    turned_on.collect()
}

fn with_compilers(project: &Project, tools: &[&'static str]) -> Vec<&'static str> {
    let mut tools = tools.to_vec();
    if project.has_match(r"\.c$") {
        tools.push("cc");
    }
    if project.has_match(r"\.(cc|cpp|cxx)$") {
        tools.push("c++");
    }
    tools
}
