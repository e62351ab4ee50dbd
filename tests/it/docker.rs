//! What only Docker does: images, and an engine that can go away. The images are made here.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::harness::*;

/// Makes `rootfs`, a system of the host's shell and nothing else.
const ROOTFS: &str = "for file in /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*'); do mkdir -p rootfs$(dirname $file); cp -L $file rootfs$file; done";

/// Removes an image when the test ends.
struct Image<'a>(&'a Repo, String);

impl Drop for Image<'_> {
    fn drop(&mut self) {
        let _ = self
            .0
            .command("docker")
            .args(["rmi", "--force", &self.1])
            .output();
    }
}

fn sandbox(repo: &Repo) -> serde_json::Value {
    repo.json("report p", 0)["nodes"][0]["gate"]["sandbox"].clone()
}

#[test]
fn a_build_comes_from_the_base_is_protected_and_goes_stale_only_with_its_own_files() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    let dockerfile =
        r#"FROM scratch\nCOPY rootfs /\nCOPY tool /\nENV FROM_IMAGE=yes\nENTRYPOINT [\"/none\"]\n"#;
    repo.commit(&format!(
        "{ROOTFS}; mkdir box; echo {} > box/tool; printf \"{dockerfile}\" > box/Dockerfile",
        fastrand::u64(..)
    ));
    repo.pipeline(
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
    has(
        &repo.cli("run p.yaml", 0).err,
        &["building box/Dockerfile: Step 1/5"],
    );
    let _first = Image(&repo, sandbox(&repo)["image_id"].as_str().unwrap().into());
    has(
        &repo.brief("a", 2),
        &["box/Dockerfile (protected)", "box/tool (protected)"],
    );
    repo.commit("echo more >> README.md");
    assert_eq!(repo.status("p"), "stale: a accepted");
    repo.commit("printf 'RUN echo it-broke; exit 9\\n' >> box/Dockerfile");
    has(
        &repo.cli("why p a", 0).out,
        &["its sandbox changed (files of box/Dockerfile)"],
    );
    has(
        &repo.run(3)["reason"],
        &["can't build box/Dockerfile", "it-broke"],
    );
    assert_eq!((repo.calls(), repo.containers()), ("a a".into(), "".into()));
}

/// Serves one image, under any name but `missing`, by the registry protocol on loopback.
fn registry(repo: &Repo) -> u16 {
    repo.sh(&format!("cd $S; {ROOTFS}; head -c 2M /dev/urandom > rootfs/filler; tar -C rootfs -cf layer.tar .; gzip -k layer.tar"));
    let digest = |file: &str| format!("sha256:{}", &repo.sh(&format!("sha256sum $S/{file}"))[..64]);
    let architecture = repo.sh("docker version --format '{{.Server.Arch}}'");
    let config = json!({"architecture": architecture, "os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": [digest("layer.tar")]}});
    std::fs::write(repo.scratch.join("config"), config.to_string()).unwrap();
    let blobs = ["config", "layer.tar.gz"].map(|file| {
        (
            digest(file),
            std::fs::read(repo.scratch.join(file)).unwrap(),
        )
    });
    let part = |kind: &str, at: usize| json!({"mediaType": format!("application/vnd.docker.{kind}"), "digest": blobs[at].0, "size": blobs[at].1.len()});
    let kind = "application/vnd.docker.distribution.manifest.v2+json";
    let (config, layer) = (
        part("container.image.v1+json", 0),
        part("image.rootfs.diff.tar.gzip", 1),
    );
    let manifest =
        json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]})
            .to_string();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(stream.try_clone().unwrap());
            // The engine tries TLS first, and falls back on being answered in HTTP.
            let is_tls = reader
                .fill_buf()
                .is_ok_and(|start| start.starts_with(&[0x16]));
            let head = String::from_iter(
                reader
                    .lines()
                    .take(if is_tls { 0 } else { 99 })
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty()),
            );
            let blob = blobs.iter().find(|(digest, _)| head.contains(digest));
            let (status, body) = match blob {
                _ if is_tls || head.contains("/missing/") => (404, &br#"{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}"#[..]),
                Some((_, bytes)) => (200, &bytes[..]),
                None => (200, manifest.as_bytes()),
            };
            let _ = write!(
                stream,
                "HTTP/1.1 {status} -\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(if head.starts_with("HEAD") { b"" } else { body });
        }
    });
    port
}

#[test]
fn an_image_is_pulled_with_progress_and_work_goes_stale_when_its_name_means_another() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    let host = format!("127.0.0.1:{}", registry(&repo));
    repo.one_node(
        "touch a",
        "test -f a",
        &format!("\nsandbox: {{image: '{host}/missing'}}"),
    );
    has(
        &repo.run(3)["reason"],
        &["can't pull the image", "manifest unknown"],
    );
    assert_eq!(repo.calls(), "");

    let image = Image(&repo, format!("{host}/shell"));
    repo.one_node(
        "touch a",
        "test -f a",
        &format!("\nsandbox: {{image: '{}'}}", image.1),
    );
    has(
        &repo.cli("run p.yaml", 0).err,
        &[&format!("pulling {}: ", image.1), " of 2 MiB"],
    );
    let first = Image(
        &repo,
        repo.sh(&format!(
            "docker inspect --format '{{{{.Id}}}}' {}",
            image.1
        )),
    );
    assert_eq!(sandbox(&repo)["image_id"], first.1);
    assert_eq!(repo.status("p"), "accepted: a accepted");

    repo.sh(&format!("docker import $S/layer.tar {}", image.1));
    has(&repo.json("status p", 0)["reason"], &["was replaced"]);
    assert_eq!(
        (repo.run(0)["tally"]["gates"].clone(), repo.calls()),
        (1.into(), "a".into())
    );
}

/// Stands between the daemon and the engine. While it holds None, it is down.
type Proxy = Arc<Mutex<Option<Vec<UnixStream>>>>;

fn proxy(repo: &mut Repo) -> Proxy {
    let (path, engine) = (
        repo.scratch.join("docker.sock"),
        docker_host().replace("unix://", ""),
    );
    let (listener, proxy) = (
        UnixListener::bind(&path).unwrap(),
        Arc::new(Mutex::new(Some(Vec::new()))),
    );
    repo.set("DOCKER_HOST", &format!("unix://{}", path.display()));
    let open = proxy.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Some(open) = &mut *open.lock().unwrap() else {
                continue;
            };
            let server = UnixStream::connect(&engine).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || {
                    (
                        std::io::copy(&mut from, &mut to).is_ok(),
                        to.shutdown(Shutdown::Write).is_ok(),
                    )
                });
            }
            open.extend([client, server]);
        }
    });
    proxy
}

#[test]
fn an_engine_or_a_container_that_goes_away_in_mid_check_is_no_failure_of_the_work() {
    let Some(mut repo) = Repo::on_docker() else {
        return;
    };
    let proxy = proxy(&mut repo);
    let shared = repo.sh("mkdir $S/shared; echo $S/shared");
    let check = format!("echo begun; until [ -e {shared}/go ]; do sleep 0.05; done");
    repo.one_node(
        "touch a",
        &check,
        &format!("attempts: 1\nsandbox: {{mount: {shared}}}"),
    );
    let engine_goes = || {
        proxy
            .lock()
            .unwrap()
            .take()
            .unwrap()
            .iter()
            .for_each(|stream| drop(stream.shutdown(Shutdown::Both)))
    };
    let container_goes = || drop(repo.sh(&format!("docker kill {}", repo.containers())));
    for (begun, go_away) in [(1, &engine_goes as &dyn Fn()), (2, &container_goes)] {
        let client = repo.spawn("run p.yaml --json");
        until("the check", || {
            repo.sh("cat .git/gatework/logs/p/* 2> /dev/null | grep -cx begun || :")
                == begun.to_string()
        });
        go_away();
        let goal: serde_json::Value =
            serde_json::from_str(&ended(client.wait_with_output().unwrap(), 3, "run").out).unwrap();
        assert_eq!(
            (states(&goal), &goal["cause"]),
            ("error: a error".into(), &"environment".into())
        );
        until("the container to remove itself", || {
            repo.containers().is_empty()
        });
        proxy.lock().unwrap().get_or_insert_default();
    }
    repo.sh("touch $S/shared/go");
    assert_eq!(
        (repo.run(0)["nodes"]["a"]["attempts"].clone(), repo.calls()),
        (1.into(), "a".into())
    );
}
