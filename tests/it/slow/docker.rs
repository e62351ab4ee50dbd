//! What only Docker does: images, and an engine that can go away. The images are made here.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::harness::*;

/// A script that makes the folder `rootfs`, a system of the host's shell and three small programs.
const ROOTFS: &str = "for file in /bin/sh /bin/cat /bin/tee /bin/touch $(ldd /bin/sh | grep -o '/[^ ]*'); \
    do mkdir -p rootfs$(dirname $file); cp -L $file rootfs$file; done";

/// Removes an image when the test ends.
struct Image<'a> {
    repo: &'a Repo,
    name: String,
}

impl<'a> Image<'a> {
    fn new(repo: &'a Repo, name: &str) -> Self {
        Self {
            repo,
            name: name.into(),
        }
    }

    /// The image that the gate of the goal `p` ran in.
    fn of_the_gate(repo: &'a Repo) -> Self {
        let report = repo.json("report p", 0);
        Self::new(
            repo,
            report["nodes"][0]["gate"]["sandbox"]["image_id"]
                .as_str()
                .unwrap(),
        )
    }
}

impl Drop for Image<'_> {
    fn drop(&mut self) {
        let _ = self
            .repo
            .command("docker")
            .args(["rmi", "--force", &self.name])
            .output();
    }
}

/// Commits a sandbox that is built from `box/Dockerfile`. The agent's first attempt edits it.
fn commit_built_sandbox(repo: &Repo) {
    let dockerfile =
        r#"FROM scratch\nCOPY rootfs /\nCOPY tool /\nENV FROM_IMAGE=yes\nENTRYPOINT [\"/none\"]\n"#;
    // No two tests may share a layer, since one could remove it while the other builds on it.
    repo.commit(&format!(
        "{ROOTFS}; mkdir box; echo {} | tee rootfs/own > box/tool; printf \"{dockerfile}\" > box/Dockerfile",
        fastrand::u64(..)
    ));
    repo.commit_pipeline(
        "
        sandbox: {build: box/Dockerfile}
        nodes:
          a:
            script: touch a; [ $GATEWORK_ATTEMPT != 1 ] || echo | tee -a box/tool box/Dockerfile
            owns: [a, box/*]
            inputs: []
            contract: {checks: 'test -f a -a -f /tool -a $FROM_IMAGE = yes -a ! -e /usr/bin/env'}
        ",
    );
}

/// Commits one node whose gate runs in this image.
fn commit_with_image(repo: &Repo, image: &str) {
    repo.commit_one_node(
        "touch a",
        "test -f a",
        &format!("\nsandbox: {{image: '{image}'}}"),
    );
}

#[test]
fn a_sandbox_is_built_from_the_base_whatever_the_agent_edits() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    commit_built_sandbox(&repo);
    assert_contains(
        &repo.cli("run p.yaml", 0).err,
        &["building box/Dockerfile: Step 1/5"],
    );
    let _image = Image::of_the_gate(&repo);
    assert_contains(
        &repo.brief("a", 2),
        &["box/Dockerfile (protected)", "box/tool (protected)"],
    );
}

#[test]
fn an_agent_runs_in_its_gates_image_with_its_layer() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    commit_built_sandbox(&repo);
    repo.commit_one_node(
        "echo $FROM_IMAGE $(cat ~/prepared /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max) > a",
        "test -s a",
        "\nsandbox: {build: box/Dockerfile, pids: 77, prepare: 'echo ${HTTPS_PROXY%:*} > ~/prepared'}",
    );
    repo.run(0);
    let _image = Image::of_the_gate(&repo);
    assert_eq!(repo.goal_file("a"), "yes http://127.0.0.2 77");
}

#[test]
fn an_image_with_no_network_still_knows_localhost() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    commit_built_sandbox(&repo);
    repo.commit_one_node(
        "cat /etc/hosts > a",
        r#"test "$(cat a)" = "$(cat /etc/hosts)""#,
        "\nsandbox: {build: box/Dockerfile}",
    );
    repo.run(0);
    let _image = Image::of_the_gate(&repo);
    assert_contains(&repo.goal_file("a"), &["127.0.0.1 localhost"]);
}

#[test]
fn a_built_sandbox_goes_stale_only_with_its_own_files() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    commit_built_sandbox(&repo);
    repo.run(0);
    let _image = Image::of_the_gate(&repo);
    repo.commit("echo more >> README.md");
    assert_eq!(repo.status("p"), "stale: a accepted");
    repo.commit("printf 'RUN echo it-broke; exit 9\\n' >> box/Dockerfile");
    assert_contains(
        &repo.cli("why p a", 0).out,
        &["its sandbox changed (files of box/Dockerfile)"],
    );
    assert_contains(
        &repo.run(3)["reason"],
        &["can't build box/Dockerfile", "it-broke"],
    );
    assert_eq!(repo.take_calls(), "a a");
    assert_eq!(repo.containers(), "");
}

#[test]
fn an_image_that_cannot_be_pulled_calls_no_agent() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    let host = format!("127.0.0.1:{}", start_registry(&repo));
    commit_with_image(&repo, &format!("{host}/missing"));
    assert_contains(
        &repo.run(3)["reason"],
        &["can't pull the image", "manifest unknown"],
    );
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn an_image_is_pulled_with_progress() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    let host = format!("127.0.0.1:{}", start_registry(&repo));
    let image = Image::new(&repo, &format!("{host}/shell"));
    commit_with_image(&repo, &image.name);
    assert_contains(
        &repo.cli("run p.yaml", 0).err,
        &[&format!("pulling {}: ", image.name), " MiB"],
    );
    let id = repo.sh(&format!(
        "docker inspect --format '{{{{.Id}}}}' {}",
        image.name
    ));
    assert_eq!(Image::of_the_gate(&repo).name, id);
}

#[test]
fn work_goes_stale_when_the_name_of_its_image_means_another() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    let host = format!("127.0.0.1:{}", start_registry(&repo));
    let image = Image::new(&repo, &format!("{host}/shell"));
    commit_with_image(&repo, &image.name);
    repo.run(0);
    let _first = Image::of_the_gate(&repo);
    assert_eq!(repo.status("p"), "accepted: a accepted");

    repo.sh(&format!("docker import $S/layer.tar {}", image.name));
    assert_contains(&repo.json("status p", 0)["reason"], &["was replaced"]);
    assert_eq!(repo.run(0)["tally"]["gates"], 1);
    assert_eq!(repo.take_calls(), "a");
}

#[test]
fn an_engine_that_goes_away_in_mid_check_is_no_failure_of_the_work() {
    let Some(mut repo) = Repo::on_docker() else {
        return;
    };
    let proxy = EngineProxy::start(&mut repo);
    assert_check_can_be_cut_off(&repo, || proxy.go_down());
    proxy.come_back();
    assert_passes_with_no_new_attempt(&repo);
}

#[test]
fn a_container_that_goes_away_in_mid_check_is_no_failure_of_the_work() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    assert_check_can_be_cut_off(&repo, || {
        repo.sh(&format!("docker kill {}", repo.containers()));
    });
    assert_passes_with_no_new_attempt(&repo);
}

/// Runs a goal whose check waits, calls `cut_off`, and asserts that the environment is blamed.
fn assert_check_can_be_cut_off(repo: &Repo, cut_off: impl FnOnce()) {
    let shared = repo.sh("mkdir $S/shared; echo $S/shared");
    let check = format!("echo begun; until [ -e {shared}/go ]; do sleep 0.05; done");
    repo.commit_one_node(
        "touch a",
        &check,
        &format!("attempts: 1\nsandbox: {{mount: {shared}}}"),
    );
    let client = repo.spawn("run p.yaml --json");
    let count_starts = "cat .git/gatework/logs/p/* 2> /dev/null | grep -cx begun || :";
    wait_until("the check", || repo.sh(count_starts) == "1");
    cut_off();
    let printed = expect_exit(client.wait_with_output().unwrap(), 3, "run");
    let goal: Value = serde_json::from_str(&printed.out).unwrap();
    assert_eq!(states_of(&goal), "error: a error");
    assert_eq!(goal["cause"], "environment");
    wait_until("the container to remove itself", || {
        repo.containers().is_empty()
    });
}

fn assert_passes_with_no_new_attempt(repo: &Repo) {
    repo.sh("touch $S/shared/go");
    assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 1);
    assert_eq!(repo.take_calls(), "a");
}

/// Stands between the daemon and the Docker engine, so that a test can take the engine away.
#[derive(Clone)]
struct EngineProxy {
    /// Both ends of each open connection. It is `None` while the proxy is down.
    connections: Arc<Mutex<Option<Vec<UnixStream>>>>,
}

impl EngineProxy {
    fn start(repo: &mut Repo) -> Self {
        let path = repo.scratch.join("docker.sock");
        let listener = UnixListener::bind(&path).unwrap();
        repo.set_env("DOCKER_HOST", &format!("unix://{}", path.display()));
        let proxy = Self {
            connections: Arc::new(Mutex::new(Some(Vec::new()))),
        };
        let server = proxy.clone();
        let engine = docker_host().replace("unix://", "");
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                server.connect(client, &engine);
            }
        });
        proxy
    }

    fn connect(&self, client: UnixStream, engine: &str) {
        let Some(connections) = &mut *self.connections.lock().unwrap() else {
            return;
        };
        let server = UnixStream::connect(engine).unwrap();
        for (from, to) in [(&client, &server), (&server, &client)] {
            let mut from = from.try_clone().unwrap();
            let mut to = to.try_clone().unwrap();
            std::thread::spawn(move || {
                let _ = std::io::copy(&mut from, &mut to);
                let _ = to.shutdown(Shutdown::Write);
            });
        }
        connections.extend([client, server]);
    }

    fn go_down(&self) {
        for stream in self.connections.lock().unwrap().take().unwrap() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    fn come_back(&self) {
        *self.connections.lock().unwrap() = Some(Vec::new());
    }
}

const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";

/// Serves one image on loopback by the registry protocol, under any name but `missing`. Returns
/// the port. The image's layer is also left in `$S/layer.tar`.
fn start_registry(repo: &Repo) -> u16 {
    let image = ServedImage::make(repo);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            image.answer(stream);
        }
    });
    port
}

struct ServedImage {
    manifest: String,
    /// The bytes of the configuration and of the layer, by their digests.
    blobs: BTreeMap<String, Vec<u8>>,
}

impl ServedImage {
    fn make(repo: &Repo) -> Self {
        repo.sh(&format!(
            "cd $S; {ROOTFS}; head -c 2M /dev/urandom > rootfs/filler; \
             tar -C rootfs -cf layer.tar .; gzip -k layer.tar"
        ));
        let digest =
            |file: &str| format!("sha256:{}", &repo.sh(&format!("sha256sum $S/{file}"))[..64]);
        let architecture = repo.sh("docker version --format '{{.Server.Arch}}'");
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": {},
            "rootfs": {"type": "layers", "diff_ids": [digest("layer.tar")]},
        });
        std::fs::write(repo.scratch.join("config"), config.to_string()).unwrap();

        let mut blobs = BTreeMap::new();
        let mut add_blob = |file: &str, kind: &str| {
            let bytes = std::fs::read(repo.scratch.join(file)).unwrap();
            let media_type = format!("application/vnd.docker.{kind}");
            let entry =
                json!({"mediaType": media_type, "digest": digest(file), "size": bytes.len()});
            blobs.insert(digest(file), bytes);
            entry
        };
        let config = add_blob("config", "container.image.v1+json");
        let layer = add_blob("layer.tar.gz", "image.rootfs.diff.tar.gzip");
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": config,
            "layers": [layer],
        });
        Self {
            manifest: manifest.to_string(),
            blobs,
        }
    }

    fn answer(&self, mut stream: TcpStream) {
        let mut reader = BufReader::new(stream.try_clone().unwrap());
        // The engine tries TLS first, and falls back on being answered in HTTP.
        let is_tls = reader
            .fill_buf()
            .is_ok_and(|start| start.starts_with(&[0x16]));
        let mut head = String::new();
        if !is_tls {
            let lines = reader.lines().map_while(Result::ok);
            head = lines.take_while(|line| !line.is_empty()).collect();
        }

        let is_missing = is_tls || head.contains("/missing/");
        let status = if is_missing { 404 } else { 200 };
        let blob = self.blobs.iter().find(|(digest, _)| head.contains(*digest));
        let body: &[u8] = if is_missing {
            br#"{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}"#
        } else if let Some((_, bytes)) = blob {
            bytes
        } else {
            self.manifest.as_bytes()
        };
        let _ = write!(
            stream,
            "HTTP/1.1 {status} -\r\nContent-Type: {MANIFEST_TYPE}\r\nContent-Length: {}\r\n\
             Connection: close\r\n\r\n",
            body.len()
        );
        if !head.starts_with("HEAD") {
            let _ = stream.write_all(body);
        }
    }
}
