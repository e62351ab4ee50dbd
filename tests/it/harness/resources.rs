//! What tests take from outside their own folder: this project's files, and downloads.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use super::{Repo, expect_exit};

/// Returns the full path of a file in this project.
pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Returns the full path of a file that `scripts/install-agents` installs. It runs that first.
pub fn installed_path(path: &str) -> String {
    static INSTALL: Once = Once::new();
    assert_may_be_slow("the installed agent programs");
    INSTALL.call_once(|| {
        let output = Command::new(project_file("scripts/install-agents"))
            .output()
            .unwrap();
        expect_exit(output, 0, "install-agents");
    });
    project_file("target/agents")
        .join(path)
        .display()
        .to_string()
}

/// Returns the folders that an agent must be given to run a program of `tests/agents`.
pub fn test_agent_folders() -> [String; 2] {
    [
        installed_path(""),
        project_file("tests/agents").display().to_string(),
    ]
}

/// Returns the folder of the real embedding model, which gatework downloads into `target` once.
pub fn embedding_model() -> String {
    assert_may_be_slow("the embedding model");
    let cache = project_file("target/model-cache");
    let mut repo = Repo::new();
    repo.env.remove("HF_HUB_OFFLINE");
    repo.inherit_env(|name| {
        name.starts_with("SSL_CERT_")
            || name == "HF_ENDPOINT"
            || name.to_lowercase().ends_with("_proxy")
    });
    repo.set_env("XDG_CACHE_HOME", cache.to_str().unwrap());
    repo.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "120");

    // A search whose download fails still succeeds, but it warns.
    let mut warning = String::new();
    for _ in 0..3 {
        warning = repo.cli("memory search anything", 0).err;
        if warning.is_empty() {
            break;
        }
    }
    assert_eq!(warning, "");
    let model = cache.join("gatework/models/sentence-transformers/all-MiniLM-L6-v2");
    model.display().to_string()
}

/// Says that the present test is skipped. Where `CI` is set, the test fails instead.
pub fn report_skipped(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    // The test runner would capture what `eprintln!` prints.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", test_name());
}

/// Fails a test that `scripts/test quick` would run, since it is about to use something slow.
pub(super) fn assert_may_be_slow(needed: &str) {
    let name = test_name();
    assert!(
        name.contains("slow::") || name.contains("on_kubernetes::"),
        "{name} needs {needed}, so it belongs in a module named `slow`"
    );
}

fn test_name() -> String {
    std::thread::current().name().unwrap().into()
}
