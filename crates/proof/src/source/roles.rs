//! Tells from a file's path what it is for.

use std::sync::LazyLock;

use regex::Regex;

use super::Language;
use crate::results::pattern;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Tests, and the helpers, fixtures and snapshots that they use.
    Test,
    /// Examples and benchmarks count as docs, since no test is expected to run them.
    Docs,
    /// Manifests, lock files, tools' settings and declarations of types.
    Settings,
    /// Whatever is none of the others.
    Code,
}

static TEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(^|/)(tests?|testsuite|testdata|test[-_]data|test[-_]fixtures|fixtures|snapshots|e2e)/",
        r"|(^|/)(__tests__|__snapshots__|__mocks__|__fixtures__)/|^(spec|testing)/",
        r"|(^|/)(tests?|conftest|test[-_][^/]*)\.(py|[cm]?[jt]sx?|c|cc|cpp|sh)$",
        r"|[._-](tests?|spec)\.(py|[cm]?[jt]sx?|c|cc|cpp|sh|rb)$|_test\.go$",
        r"|[a-z](Tests?|IT)\.(java|kt|cs)$|\.(snap|ambr|golden)$",
    ))
});
static SETTINGS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(^|/)\.[^/]|\.(toml|ya?ml|jsonc?|ini|cfg|conf|lock|properties|gradle|kts|cmake|in|pyi|nix)$",
        r"|\.(config|conf)\.[cm]?[jt]s$|\.d\.[cm]?ts$|\.test-d\.ts$|[Dd]ockerfile$",
        r"|(^|/)(GNUmakefile|[Mm]akefile|[Jj]ustfile|CMakeLists\.txt|meson\.build|pom\.xml|Pipfile)$",
        r"|(^|/)(go\.(mod|sum|work)|go\.work\.sum|setup\.py|noxfile\.py|py\.typed|rust-toolchain)$",
        r"|(^|/)(requirements|constraints)[^/]*(/[^/]*)?\.txt$|requirements\.txt$",
    ))
});
static DOCS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(docs?|man)/|^(crates/[^/]+/|packages/[^/]+/)?(examples?|benches|benchmarks?)/",
        r"|\.(md|mdx|markdown|rst|adoc|txt|png|jpe?g|gif|svg|ico|pdf|[1-9])$",
        r"|(^|/)(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CONTRIBUTORS|CHANGE|HISTORY|NEWS|CODEOWNERS)[A-Z_-]*$",
    ))
});
/// These files say how the tests are built or found, wherever they are.
static MANIFEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^[^/]+/(Cargo\.toml|CMakeLists\.txt|package\.json|go\.mod|requirements.*\.txt)$")
});

pub fn role_of(path: &str) -> Role {
    if TEST.is_match(path) && !MANIFEST.is_match(path) {
        Role::Test
    } else if SETTINGS.is_match(path) && !is_code_in_dot_folder(path) {
        Role::Settings
    } else if DOCS.is_match(path) {
        Role::Docs
    } else {
        Role::Code
    }
}

/// A folder such as `.github` holds settings, but one such as `lib/.internal` may hold code.
fn is_code_in_dot_folder(path: &str) -> bool {
    let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
    Language::of(path).is_some() && folder.contains("/.")
}
