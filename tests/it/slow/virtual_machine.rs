//! Docker in a virtual machine, as a Mac has it. The engine is this machine's, behind a socket that makes
//! it claim another system. So these tests check what gatework asks of it, but no real file sharing.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use regex::bytes::Regex;
use serde_json::{Value, json};

use crate::harness::scenarios::{DUMMY_KEY, set_up_real_agents};
use crate::harness::scripted_model::{Reply, shell};
use crate::harness::*;

#[test]
fn an_agent_and_prepare_reach_only_what_they_are_given() {
    let Some(machine) = VirtualMachine::start("OSType") else {
        return;
    };
    let repo = &machine.repo;
    let [listed, other] = [(); 2].map(|()| LoopbackServer::start());
    let get_both = format!("{}; {}", get(&listed), get(&other));
    let access = json!({"hosts": listed.host});
    let script = format!(
        "(cat ~/prepared; {get_both}; gatework board fetch word -- sh -c 'echo relayed') > a"
    );
    machine.commit_goal(
        json!({"run": script, "access": access}),
        json!({"prepare": {"run": format!("({get_both}) > ~/prepared"), "access": access}}),
    );
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "servedservedrelayed");
    assert_eq!(other.asked(), [""; 0]);
    machine.assert_mounts_are_shareable();
    assert_eq!(repo.containers(), "");
}

#[test]
fn claudes_login_token_reaches_the_model_but_not_the_agent() {
    let Some(mut machine) = VirtualMachine::start("OSType") else {
        return;
    };
    let replies = [
        shell("echo $CLAUDE_CODE_OAUTH_TOKEN $(cat /proc/[0-9]*/environ) > a"),
        Reply::Done,
    ];
    let model = set_up_real_agents(&mut machine.repo, &replies);
    machine.repo.env.remove("ANTHROPIC_API_KEY");
    machine.repo.set_env("CLAUDE_CODE_OAUTH_TOKEN", DUMMY_KEY);
    machine.commit_goal(json!({"use": "claude"}), json!({}));
    machine.repo.run(0);
    let seen = machine.repo.goal_file("a");
    assert!(
        seen.contains("gatework-placeholder") && !seen.contains(DUMMY_KEY),
        "{seen}"
    );
    assert_contains(&model.heads(), &[&format!("Bearer {DUMMY_KEY}")]);
    assert_contains(&model.requests()[0], &["mcp__gatework"]);
    machine.assert_mounts_are_shareable();
}

#[test]
fn nothing_runs_unconfined_for_want_of_a_gatework_for_linux() {
    let Some(machine) = VirtualMachine::start("OSType|Architecture") else {
        return;
    };
    let repo = &machine.repo;
    machine.commit_goal(json!({"run": ": > a", "isolation": "container"}), json!({}));
    assert_contains(&repo.run(3)["reason"], &["needs a gatework for Linux"]);

    machine.commit_goal(
        json!({"run": ": > a", "isolation": "none"}),
        json!({"prepare": ":"}),
    );
    assert_contains(
        &repo.run(3)["reason"],
        &["`prepare` and `warm` can't be confined"],
    );
}

/// A script that prints the body at a server's root, or nothing if it can't connect.
fn get(server: &LoopbackServer) -> String {
    let address = server.host.replace(':', "/");
    format!(
        r#"bash -c 'exec 3<> /dev/tcp/{address} && printf "GET / HTTP/1.0\r\n\r\n" >&3 && reply=$(cat <&3) && printf %s "${{reply: -6}}"; :'"#
    )
}

struct VirtualMachine {
    repo: Repo,
    image: String,
    /// All that gatework has sent to the engine.
    requests: Arc<Mutex<Vec<u8>>>,
}

impl VirtualMachine {
    /// The engine reports another value for each fact that the pattern names.
    fn start(facts: &str) -> Option<Self> {
        let mut repo = Repo::on_docker()?;
        let image = format!("gatework-test-{:x}", fastrand::u64(..));
        repo.sh(&format!(
            "cd $S; programs='/bin/sh /bin/bash /bin/cat'
            libraries=$(ldd $programs $GATEWORK | grep -o '/[^ ]*so[^ ]*')
            folder=$(dirname $(ldd /bin/sh | grep -o '/[^ ]*libc.so[^ ]*'))
            for file in $programs $libraries $folder/libpthread.so.0 $folder/libdl.so.2 $folder/librt.so.1
            do mkdir -p rootfs$(dirname $file); cp -L $file rootfs$file; done
            echo {image} > rootfs/own; tar -C rootfs -c . | docker import - {image}"
        ));
        let socket = repo.scratch.join("docker.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        repo.set_env("DOCKER_HOST", &format!("unix://{}", socket.display()));
        let requests = Arc::<Mutex<Vec<u8>>>::default();
        let noted = requests.clone();
        let facts = Regex::new(&format!(r#""({facts})":""#)).unwrap();
        let address = docker_host().replace("unix://", "");
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let engine = UnixStream::connect(&address).unwrap();
                let noted = noted.clone();
                pass_on(&client, &engine, move |bytes| {
                    noted.lock().unwrap().extend(&*bytes)
                });
                let facts = facts.clone();
                pass_on(&engine, &client, move |bytes| {
                    let values: Vec<usize> = facts.find_iter(bytes).map(|key| key.end()).collect();
                    for start in values {
                        bytes[start] = b'_';
                    }
                });
            }
        });
        Some(Self {
            repo,
            image,
            requests,
        })
    }

    fn commit_goal(&self, agent: Value, sandbox: Value) {
        let node = with_keys(
            node_making("a", "maker"),
            json!({"task": "Write a.", "attempts": 1}),
        );
        self.repo.commit_json(&json!({
            "sandbox": with_keys(json!({"image": self.image}), sandbox),
            "agents": {"maker": agent},
            "nodes": {"a": node},
        }));
    }

    /// A virtual machine can mount no socket, and is sure to see only the home.
    fn assert_mounts_are_shareable(&self) {
        let requests = self.requests.lock().unwrap().clone();
        let sources = Regex::new(r#""Source":"([^"]*)""#).unwrap();
        let sources = sources.captures_iter(&requests);
        let sources: Vec<PathBuf> = sources
            .map(|found| str::from_utf8(&found[1]).unwrap().into())
            .collect();
        assert!(!sources.is_empty());
        // The tests' settings give every agent the scratch folder. The engine's socket in there is
        // covered with the engine's own /dev/null.
        let expected = [self.repo.scratch.clone(), "/dev/null".into()];
        for source in sources.iter().filter(|path| !expected.contains(path)) {
            assert!(source.starts_with(&self.repo.env["HOME"]), "{source:?}");
            let is_socket = source
                .metadata()
                .is_ok_and(|file| file.file_type().is_socket());
            assert!(!is_socket && !source.ends_with("network"), "{source:?}");
        }
    }
}

impl Drop for VirtualMachine {
    fn drop(&mut self) {
        let mut docker = self.repo.command("docker");
        let _ = docker.args(["rmi", "--force", &self.image]).output();
    }
}

/// Copies one direction of a connection in a thread, and lets `edit` see and change each piece.
fn pass_on(from: &UnixStream, to: &UnixStream, edit: impl Fn(&mut [u8]) + Send + 'static) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(read @ 1..) = from.read(&mut buffer) {
            edit(&mut buffer[..read]);
            if to.write_all(&buffer[..read]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
