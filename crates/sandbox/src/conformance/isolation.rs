//! What a sandbox can see and do outside its own files.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use super::rig::EngineRig;

const COUNT_ROUTES: &str = "tail -n +2 /proc/net/route | wc -l";

pub async fn a_command_has_no_privileges_on_the_host(mut rig: EngineRig) {
    rig.spec().env.insert("OWN".into(), "$(a b)".into());
    let mut sandbox = rig.start().await;

    let identity = sandbox.output_of("id -u; id -G; id -un").await;
    assert_eq!(identity, "65534\n65534\nnobody\n");
    let capabilities = "awk '/^Cap(Prm|Eff|Bnd)|^NoNewPrivs/ { print $2 + 0 }' /proc/self/status";
    assert_eq!(sandbox.output_of(capabilities).await, "0\n0\n0\n1\n");

    let variables_then_input = r#"echo "$OWN [$SECRET]" > /dev/stdout; cat"#;
    assert_eq!(sandbox.output_of(variables_then_input).await, "$(a b) []\n");
    let no_process_has_the_secret =
        "if cat /proc/*/environ 2>/dev/null | grep -q hunter2; then exit 1; fi";
    sandbox.output_of(no_process_has_the_secret).await;

    let host_files_are_absent = format!(
        "test ! -e {} -a ! -e /etc/shadow -a ! -e /run/docker.sock -a ! -e /home",
        rig.folder().display()
    );
    sandbox.output_of(&host_files_are_absent).await;
    let system_is_read_only =
        "for folder in / /usr /etc; do if touch $folder/x 2>/dev/null; then exit 1; fi; done";
    sandbox.output_of(system_is_read_only).await;
    sandbox.remove().await;
}

pub async fn a_sandbox_has_no_network_by_default(rig: EngineRig) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut sandbox = rig.start().await;
    assert_eq!(sandbox.output_of(COUNT_ROUTES).await, "0\n");
    let connect = format!("bash -c ': < /dev/tcp/localhost/{port}'");
    let connected = sandbox.run(&connect).await;
    assert!(connected.output.contains("Connection refused"));
    sandbox.remove().await;
}

pub async fn a_sandbox_has_the_network_when_it_asks(mut rig: EngineRig) {
    rig.spec().network = true;
    let mut sandbox = rig.start().await;
    assert_ne!(sandbox.output_of(COUNT_ROUTES).await, "0\n");
    sandbox.remove().await;
}

pub async fn a_mount_gives_only_read_access_to_what_is_not_secret(mut rig: EngineRig) {
    let mount = rig.folder().join("shared, with: odd name");
    fs::create_dir_all(mount.join("repo")).unwrap();
    fs::set_permissions(&mount, Permissions::from_mode(0o777)).unwrap();
    fs::write(mount.join("data"), "x").unwrap();
    fs::write(mount.join("repo/private"), "x").unwrap();
    rig.spec().mounts = vec![mount.display().to_string()];
    if rig.is_cluster() {
        return assert_mounts_are_unsupported(&rig).await;
    }
    rig.request.secret = [mount.join("repo")].into();
    let mut sandbox = rig.start().await;
    let look = format!(
        "cd '{}'; find . -type f; touch new 2>/dev/null || echo refused",
        mount.display()
    );
    assert_eq!(sandbox.output_of(&look).await, "./data\nrefused\n");
    sandbox.remove().await;
}

pub async fn a_missing_mount_is_refused(mut rig: EngineRig) {
    rig.spec().mounts = vec!["/no/such/folder".into()];
    if rig.is_cluster() {
        return assert_mounts_are_unsupported(&rig).await;
    }
    let facts = rig.facts().await;
    assert_eq!(facts.unhashed_mounts, ["/no/such/folder"]);
    let view = rig.bench.objects.empty_tree();
    let started = rig.backend.start(&rig.request, &facts, None, view).await;
    let error = started.err().unwrap();
    assert!(error.to_string().contains("can't mount /no/such/folder"));
}

async fn assert_mounts_are_unsupported(rig: &EngineRig) {
    let request = &rig.request;
    let chosen = rig
        .backends
        .choose(&request.spec, &request.environment)
        .await;
    assert!(chosen.err().unwrap().to_string().contains("can't `mount`"));
}

pub async fn a_variable_reaches_no_program_that_has_privileges(mut rig: EngineRig) {
    // Each program that gets these writes a file, which names the program and belongs to its user.
    rig.set_variable("LD_DEBUG", "files");
    rig.set_variable("LD_DEBUG_OUTPUT", "/tmp/loaded");
    let mut sandbox = rig.start().await;
    let look = "stat -c %u /tmp/loaded.* | sort -u; grep -lE 'bwrap|setpriv' /tmp/loaded.* || :";
    assert_eq!(sandbox.output_of(look).await, "65534\n");
    sandbox.remove().await;
}
