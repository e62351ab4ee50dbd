use gatework_git::test_support::sh;
use tempfile::TempDir;

use super::*;
use crate::fixture::{environment_in, new_repository};

/// A repository that no daemon has claimed yet.
struct Scene {
    repo: Repo,
    layout: StateLayout,
    folder: TempDir,
}

impl Scene {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (repo, layout) = new_repository(&folder);
        Self {
            repo,
            layout,
            folder,
        }
    }

    fn claim(&self) -> Result<DaemonInstance> {
        DaemonInstance::claim(&self.repo, &self.layout, &environment_in(&self.folder))
    }

    /// Claims the repository once the daemon before has let go of it. A child that another test is
    /// just starting shares that daemon's lock for a moment.
    fn claim_after(&self, earlier: DaemonInstance) -> DaemonInstance {
        earlier.lock.unlock().unwrap();
        drop(earlier);
        self.claim().unwrap()
    }

    /// Runs `mv` or `cp` on the state folder, and goes on with the new one.
    fn relocate_state(&mut self, command: &str) {
        sh(&self.repo.common, &format!("{command} gatework other"));
        self.layout.folder = self.repo.common.join("other");
    }
}

#[test]
fn a_second_daemon_of_a_repository_is_refused() {
    let scene = Scene::new();
    let _first = scene.claim().unwrap();
    assert!(scene.claim().err().unwrap().is::<AlreadyRunning>());
}

#[test]
fn a_client_finds_the_address_of_a_running_daemon() {
    let scene = Scene::new();
    assert!(!Address::is_held(&scene.layout));
    let instance = scene.claim().unwrap();
    assert!(Address::is_held(&scene.layout));
    let address = Address::read(&scene.layout).unwrap();
    assert_eq!(address.socket, instance.address.socket);
}

#[test]
fn workspaces_go_into_the_users_cache() {
    let scene = Scene::new();
    let instance = scene.claim().unwrap();
    let cache = scene.folder.path().join("home/.cache/gatework/work");
    let expected = cache.join(&instance.id).canonicalize().unwrap();
    assert_eq!(instance.address.scratch, expected);
}

#[test]
fn a_daemon_that_did_not_tidy_up_counts_as_crashed() {
    let scene = Scene::new();
    let first = scene.claim().unwrap();
    assert!(scene.claim_after(first).follows_crash);
}

#[test]
fn a_daemon_that_tidied_up_does_not_count_as_crashed() {
    let scene = Scene::new();
    let first = scene.claim().unwrap();
    first.tidy();
    assert!(!scene.claim_after(first).follows_crash);
}

#[test]
fn tidying_up_keeps_work_that_is_still_to_capture() {
    let scene = Scene::new();
    let instance = scene.claim().unwrap();
    let call = instance.calls().join("call");
    fs::create_dir_all(&call).unwrap();
    instance.tidy();
    assert!(call.exists());
}

#[test]
fn a_moved_state_folder_keeps_its_id() {
    let mut scene = Scene::new();
    let first = scene.claim().unwrap();
    let id = first.id.clone();
    scene.relocate_state("mv");
    assert_eq!(scene.claim_after(first).id, id);
}

#[test]
fn a_copy_of_a_state_folder_gets_an_id_of_its_own() {
    let mut scene = Scene::new();
    let original = scene.claim().unwrap();
    scene.relocate_state("cp -a");
    assert_ne!(scene.claim().unwrap().id, original.id);
}

#[test]
fn a_daemon_notices_that_its_state_folder_is_gone() {
    let scene = Scene::new();
    let instance = scene.claim().unwrap();
    assert!(instance.keep_address(&scene.repo, &scene.layout));
    fs::remove_dir_all(&scene.layout.folder).unwrap();
    assert!(!instance.keep_address(&scene.repo, &scene.layout));
}
