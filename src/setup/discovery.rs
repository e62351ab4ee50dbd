//! Finds the projects that get a contract, and which paths bear on each.

use std::collections::BTreeSet;

use clap::ValueEnum;
use gatework_core::pipeline::glob::escape;
use indexmap::IndexSet;

use super::project::{Checkout, Project};
use super::{Language, pattern};

/// A project lies at most this many folders below the root.
const MAX_DEPTH: usize = 4;
/// What is below such a folder is not the repository's own product.
const NOT_PROJECTS: &str = r"(?ix) (^|/) (
    \.[^/]+ | _[^/]* | docs? | website | site | examples? | samples? | demos? | templates? | [^/]*\{\{[^/]* |
    tests? | testing | testdata | test[-_][^/]+ | [^/]+[-_]tests? | fixtures? | e2e | integration |
    bench[^/]* | fuzz[^/]* | vendor | deps | extern[^/]* | third.?party | subprojects | node_modules |
    contrib | scripts? | hack | xtask
) (/|$)";

#[derive(Clone)]
pub struct FoundProject<'a> {
    pub project: Project<'a>,
    pub language: Language,
}

/// Below the root, this is the one project that the folder belongs to.
pub fn find_projects<'a>(
    checkout: &'a Checkout,
    folder: &str,
    chosen: Option<Language>,
) -> Vec<FoundProject<'a>> {
    let here = checkout.at(folder);
    let candidates = here
        .with_ancestors()
        .filter_map(|project| found_at(project, chosen));
    let candidates: Vec<_> = candidates.collect();
    let nearest = candidates
        .iter()
        .find(|found| found.has_tests())
        .or(candidates.first());
    if let Some(found) = nearest
        && (!found.project.folder.is_empty() || chosen.is_some())
    {
        return vec![found.clone()];
    }

    let mut projects: Vec<FoundProject> = nearest
        .filter(|it| it.has_tests())
        .into_iter()
        .cloned()
        .collect();
    let not_projects = pattern(NOT_PROJECTS);
    for inner in folders_with_manifests(checkout) {
        if !not_projects.is_match(inner)
            && let Some(found) = found_at(checkout.at(inner), chosen)
            && found.has_tests()
            && !projects.iter().any(|outer| outer.includes(&found))
        {
            projects.push(found);
        }
    }
    if projects.is_empty() {
        let wished = chosen.map(|language| FoundProject {
            project: here,
            language,
        });
        projects.extend(nearest.cloned().or(wished));
    }
    projects
}

fn found_at(project: Project<'_>, chosen: Option<Language>) -> Option<FoundProject<'_>> {
    let mut languages = Language::detect(&project).into_iter();
    let language = languages.find(|language| chosen.is_none_or(|chosen| chosen == *language))?;
    Some(FoundProject { project, language })
}

/// An outer folder comes before those inside it.
fn folders_with_manifests(checkout: &Checkout) -> BTreeSet<&str> {
    let is_manifest = |name: &str| {
        let mut languages = Language::value_variants().iter();
        languages.any(|language| language.manifests().contains(&name))
    };
    let paths = checkout
        .files
        .iter()
        .filter_map(|file| file.rsplit_once('/'));
    paths
        .filter(|(folder, name)| folder.split('/').count() <= MAX_DEPTH && is_manifest(name))
        .map(|(folder, _)| folder)
        .collect()
}

impl FoundProject<'_> {
    /// This is the name of its contract's file.
    pub fn name(&self) -> String {
        if self.project.folder.is_empty() {
            return self.language.name().into();
        }
        let is_plain = |c: char| c.is_alphanumeric() || c == '_';
        self.project.folder.replace(|c| !is_plain(c), "-")
    }

    fn has_tests(&self) -> bool {
        self.language.has_tests(&self.project)
    }

    fn includes(&self, inner: &Self) -> bool {
        // A Makefile is often only a short way to run the tool of the project around it.
        self.project.contains(&inner.project)
            && (self.language.includes(inner.language) || inner.language == Language::Make)
    }

    /// Returns patterns for the project's own files, and for those that it is built from.
    pub fn covered_paths(&self, all: &[Self]) -> Vec<String> {
        let mut folders = IndexSet::from([self.project.folder.clone()]);
        let mut next = 0;
        while let Some(folder) = folders.get_index(next).cloned() {
            let user = self.project.checkout.at(&folder);
            folders.extend(paths_used_by(&user, self.language, all));
            next += 1;
        }
        let as_pattern = |folder: &String| {
            if folder.is_empty() {
                "**".into()
            } else {
                escape(folder)
            }
        };
        let mut patterns: Vec<String> = folders.iter().map(as_pattern).collect();
        for inner in all.iter().map(|other| &other.project) {
            let is_used = folders.iter().any(|path| path.starts_with(&inner.folder));
            if !is_used && self.project.contains(inner) && inner.folder != self.project.folder {
                patterns.push(format!("!{}", escape(&inner.folder)));
            }
        }
        patterns
    }
}

/// Lists the paths that a project's manifests name outside its folder, and the other projects that they name.
fn paths_used_by(project: &Project, language: Language, all: &[FoundProject]) -> Vec<String> {
    let manifests: String = language
        .manifests()
        .iter()
        .map(|name| project.read(name))
        .collect();
    let mut paths = outside_paths(project, &manifests);
    for other in all.iter().map(|found| &found.project) {
        let module = other.read("go.mod");
        let module = pattern(r"(?m)^module\s+(\S+)").captures(&module);
        let is_required =
            module.is_some_and(|found| manifests.contains(&format!("{} v", &found[1])));
        let inner = other.folder.strip_prefix(&project.repository_path(""));
        let is_named = inner.is_some_and(|inner| {
            !inner.is_empty()
                && pattern(&format!(r#"["'/( ]{}["'/)\s]"#, regex::escape(inner)))
                    .is_match(&manifests)
        });
        if is_required || is_named {
            paths.push(other.folder.clone());
        }
    }
    paths
}

/// Returns the repository's paths that a text names with `..`.
pub fn outside_paths(project: &Project, text: &str) -> Vec<String> {
    let relative = pattern(r"(?:\.\./)+[\w.@/-]*");
    let paths = relative
        .find_iter(text)
        .filter_map(|found| project.resolve(found.as_str()));
    let root = project.checkout.at("");
    paths
        .filter(|path| !path.is_empty() && root.has_file_or_folder(path))
        .collect()
}
