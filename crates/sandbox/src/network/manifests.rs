//! Finds the hosts that a tree's manifests and lock files name, which `prepare` and `warm` may reach.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::Result;
use bstr::ByteSlice;
use gatework_core::hosts::HostRule;
use gatework_core::record::Oid;
use gatework_core::text::decode;
use gatework_git::{Mode, Objects};
use regex::Regex;

use super::rules;

/// This matches the path of a manifest, a lock file or a package manager's settings.
static MANIFEST: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) (^|/) (
        Cargo\.toml | \.cargo/config(\.toml)? |
        package\.json | package-lock\.json | npm-shrinkwrap\.json | pnpm-(lock|workspace)\.yaml |
        \.npmrc | \.yarnrc(\.yml)? | bunfig\.toml | deno\.jsonc? |
        pyproject\.toml | setup\.(cfg|py) | Pipfile | pip\.conf | (uv|pixi|pylock)\.toml | tox\.ini |
        [^/]*(requirements|constraints)[^/]*\.(txt|in) | requirements/[^/]+\.(txt|in) |
        environment\.ya?ml | go\.mod |
        pom\.xml | [^/]+\.gradle(\.kts)? | (gradle|maven)-wrapper\.properties | build\.sbt |
        Gemfile | composer\.json | mix\.exs | pubspec\.yaml | Package\.(swift|resolved) |
        CMakeLists\.txt | conanfile\.(txt|py) | vcpkg(-configuration)?\.json |
        [^/]+\.(lock|wrap)
    ) $";
    Regex::new(pattern).expect("the pattern is valid")
});

static HOST_IN_ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    // A Java properties file escapes the colon.
    let pattern = r#"https?\\?://(?:[^/@\s"']*@)?([0-9A-Za-z_.-]+)"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// A manifest that names the first host also needs those that it redirects downloads to.
const REDIRECTS: &[(&str, &[&str])] = &[
    (
        "github.com",
        &["codeload.github.com", "*.githubusercontent.com"],
    ),
    (
        "services.gradle.org",
        &["github.com", "*.githubusercontent.com"],
    ),
];
/// Go's proxy redirects the download of a large module to this host.
const GO_STORAGE: &str = "storage.googleapis.com";

/// This returns only names. An address or `localhost` in a manifest allows nothing.
pub fn hosts_in_manifests(objects: &Objects, tree: Oid) -> Result<Vec<HostRule>> {
    let mut hosts = BTreeSet::new();
    objects.walk(tree, &mut |path, entry| {
        let path = path.to_str_lossy();
        if entry.mode != Mode::Tree && MANIFEST.is_match(&path) {
            hosts.extend(hosts_in(&decode(&objects.read(entry.id)?).text));
            if path.ends_with("go.mod") {
                hosts.extend(rules(&[GO_STORAGE]));
            }
        }
        Ok(())
    })?;
    for (named, targets) in REDIRECTS {
        if hosts.contains(&HostRule::new(named, None)) {
            hosts.extend(rules(targets));
        }
    }
    Ok(Vec::from_iter(hosts))
}

fn hosts_in(text: &str) -> BTreeSet<HostRule> {
    HOST_IN_ADDRESS
        .captures_iter(text)
        .map(|found| HostRule::new(&found[1], None))
        .filter(HostRule::is_remote_name)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_are_taken_from_a_manifest() {
        let text = r#"-i https://user:word@Mirror.test/simple
            lib @ git+https://git.test/lib.git
            url=https\://escaped.test/a.zip
            "http://localhost:3000", http://127.0.0.1/, http://10.0.0.1/, http://2130706433/"#;
        let hosts: Vec<String> = hosts_in(text).iter().map(ToString::to_string).collect();
        assert_eq!(hosts, ["escaped.test", "git.test", "mirror.test"]);
    }

    #[test]
    fn a_manifest_is_told_by_its_name() {
        for path in [
            "uv.lock",
            "web/package.json",
            "requirements/dev.txt",
            ".cargo/config.toml",
        ] {
            assert!(MANIFEST.is_match(path), "{path}");
        }
        for path in [
            "README.md",
            "config.toml",
            "my-package.json",
            "src/requirements.py",
        ] {
            assert!(!MANIFEST.is_match(path), "{path}");
        }
    }
}
