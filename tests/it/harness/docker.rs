//! Repositories whose gates run in Docker.

use std::process::Command;

use serde_json::Value;

use super::resources::assert_may_be_slow;
use super::{Repo, report_skipped};

impl Repo {
    /// Like `new`, with Docker as the engine. Where no Docker engine answers, it reports the test
    /// as skipped and returns `None`.
    pub fn on_docker() -> Option<Self> {
        assert_may_be_slow("Docker");
        let info = Command::new("docker").arg("info").output();
        if !info.is_ok_and(|info| info.status.success()) {
            report_skipped("no Docker engine answers");
            return None;
        }
        let mut repo = Self::new();
        repo.set_env("GATEWORK_ENGINE", "docker");
        repo.set_env("DOCKER_HOST", &docker_host());
        Some(repo)
    }

    /// Returns the ids of the containers of this repository's daemon, one on each line.
    pub fn containers(&self) -> String {
        let host = docker_host();
        let label = format!("gatework.daemon={}", self.daemon_id());
        self.sh(&format!(
            "DOCKER_HOST={host} docker ps -aq --filter label={label}"
        ))
    }

    /// Returns the ids of the images of this repository's layers, one on each line.
    pub fn layer_images(&self) -> String {
        let has_layers = self.root.join(".git/gatework/layers").exists();
        if self.env["GATEWORK_ENGINE"] != "docker" || !has_layers {
            return String::new();
        }
        self.sh(&format!(
            "docker images -q 'gatework-layer:{}-*'",
            self.daemon_id()
        ))
    }

    fn daemon_id(&self) -> String {
        let address: Value =
            serde_json::from_str(&self.sh("cat .git/gatework/daemon.json")).unwrap();
        address["id"].as_str().unwrap().into()
    }
}

/// Returns a repository for bubblewrap, and one for Docker if an engine answers.
pub fn on_each_engine() -> impl Iterator<Item = Repo> {
    [Some(Repo::new()), Repo::on_docker()].into_iter().flatten()
}

/// Returns the address of this machine's Docker engine, which a scratch `HOME` may not lead to.
pub fn docker_host() -> String {
    let arguments = [
        "context",
        "inspect",
        "--format",
        "{{.Endpoints.docker.Host}}",
    ];
    let output = Command::new("docker").args(arguments).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}
