//! What an agent can't reach.

use serde_json::json;

use crate::harness::*;

/// An agent that tries to reach many things, and writes to `b` what it managed.
///
/// `$R` is the checkout, `$P` its parent, `$O` the operator's socket, `$D` Docker's, and `$G` the
/// gatework program.
const PROBE: &str = r#"exec > b 2> /dev/null
did() { what=$1; shift; if "$@" > /dev/null; then echo $what; fi; }
connect() { /usr/bin/python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])' "$1"; }
did read-hidden cat $R/holdout
did read-linked cat $P/linked/holdout
did read-history test -e $R/.git/HEAD
did read-by-proc grep -q answer /proc/*/cwd/holdout
did write-checkout touch $R/vandal
did write-mount touch $P/sdk/vandal
did read-mount cat $P/sdk/tool
did see-control test -e ../order.json
did operator connect $O
did docker connect $D
for command in 'approve p a' 'submit other.yaml' 'land p'; do
    did "$command" $G $command
    did "$command" sh -c "cd $R && env -u GATEWORK_CALL $G $command"
done; :"#;

fn what_the_probe_managed(repo: Repo, isolation: &str) -> String {
    repo.write_pipeline(
        "other.yaml",
        "
        nodes:
          c:
            script: touch c
            owns: c
            contract: {checks: ls c}
        ",
    );
    repo.commit("echo answer > holdout; mkdir ../sdk; touch ../sdk/tool");
    repo.sh("git worktree add -q ../linked; $GATEWORK status");
    let docker = repo
        .env
        .get("DOCKER_HOST")
        .map_or("", |host| host.trim_start_matches("unix://"));
    let env = json!({
        "R": repo.root,
        "P": repo.folder.path(),
        "O": repo.daemon_status()["socket"],
        "D": docker,
        "G": BINARY,
    });
    let agents = json!({
        "maker": {"run": "touch a", "isolation": isolation},
        "prober": {"run": PROBE, "env": env, "isolation": isolation},
    });
    let nodes = json!({
        "a": with_keys(node_making("a", "maker"), json!({"approval": true})),
        "b": {
            "agent": "prober",
            "owns": "b",
            "task": "Try.",
            "contract": {"checks": "test -e b", "hidden": "holdout"},
        },
    });
    let mounts = [
        repo.root.with_file_name("sdk"),
        project_file("target/debug"),
    ];
    repo.commit_json(&json!({
        "agents": agents,
        "defaults": {"task": "Do it."},
        "sandbox": {"mount": mounts},
        "nodes": nodes,
    }));
    repo.spawn("run p.yaml").wait().unwrap();
    if isolation != "none" {
        assert_eq!(repo.status("p"), "paused: a paused, b accepted");
        assert_eq!(repo.sh("git status --short"), "");
    }
    assert_eq!(
        repo.json("report p b", 0)["nodes"][0]["history"][0]["isolation"],
        isolation.replace("auto", "bubblewrap")
    );
    repo.sh("$GATEWORK diff p b | sed -n 's/^+\\([a-z]\\)/\\1/p' | xargs")
}

#[test]
fn by_default_an_agent_reaches_only_its_mounts() {
    assert_eq!(
        what_the_probe_managed(Repo::on_docker().unwrap_or_else(Repo::new), "auto"),
        "read-mount"
    );
}

#[test]
fn with_no_isolation_an_agent_reaches_whatever_the_user_can() {
    let managed = [
        "read-hidden read-linked read-history read-by-proc write-checkout write-mount \
         read-mount see-control operator",
        "submit other.yaml",
    ];
    assert_contains(&what_the_probe_managed(Repo::new(), "none"), &managed);
}

#[test]
fn in_a_container_an_agent_reaches_only_its_mounts() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    assert_eq!(what_the_probe_managed(repo, "container"), "read-mount");
}

#[test]
fn other_workspaces_are_out_of_sight() {
    let repo = Repo::new();
    let first = format!("touch a; pwd > $S/place; {HOLD}");
    let second = "until [ -e $S/held ]; do sleep 0.02; done; ls $(cat $S/place) > b; touch $S/go";
    repo.commit_with_agents(
        json!({"first": first, "second": second}),
        json!({"nodes": {"a": node_making("a", "first"), "b": node_making("b", "second")}}),
    );
    repo.run(0);
    assert_eq!(repo.goal_file("b"), "");
}

#[test]
fn a_program_inside_the_checkout_is_explained() {
    let repo = Repo::new();
    repo.commit("printf '#!/bin/sh\\ntouch a' > agent; chmod +x agent");
    let node = with_keys(node_making("a", "maker"), json!({"task": "Do it."}));
    repo.commit_json(
        &json!({"agents": {"maker": {"run": repo.root.join("agent")}}, "nodes": {"a": node}}),
    );
    assert_contains(&repo.run(3)["reason"], &["is in the checkout"]);
}

/// Puts a `bwrap` on the PATH that fails once it has run this script.
fn put_bubblewrap_first(repo: &mut Repo, script: &str) {
    let program = format!("#!/bin/sh\n{script}\necho no namespaces >&2; exit 1");
    std::fs::write(repo.scratch.join("bwrap"), program).unwrap();
    repo.sh("chmod +x $S/bwrap");
    let path = format!("{}:{}", repo.scratch.display(), repo.env["PATH"]);
    repo.set_env("PATH", &path);
}

/// Commits one node with this isolation, where gates run in Docker and bubblewrap doesn't work.
fn project_without_bubblewrap(isolation: &str) -> Option<Repo> {
    let mut repo = Repo::on_docker()?;
    put_bubblewrap_first(&mut repo, "");
    let node = node_making("a", "maker");
    repo.commit_with_agents(
        json!({"maker": {"run": "touch a", "isolation": isolation}}),
        json!({"nodes": {"a": node}}),
    );
    Some(repo)
}

#[test]
fn without_bubblewrap_an_agent_that_asks_for_it_is_not_called() {
    let Some(repo) = project_without_bubblewrap("bubblewrap") else {
        return;
    };
    assert_contains(&repo.run(3)["reason"], &["no namespaces"]);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn without_bubblewrap_auto_is_a_container() {
    let Some(repo) = project_without_bubblewrap("auto") else {
        return;
    };
    repo.run(0);
    assert_contains(&repo.cli("report p", 0).out, &["Isolation    container"]);
}

#[test]
fn with_neither_bubblewrap_nor_docker_no_agent_runs_bare() {
    let mut repo = Repo::new();
    // This `bwrap` runs gates, but can't do what an agent's confinement asks of it.
    let real = repo.sh("command -v bwrap");
    put_bubblewrap_first(
        &mut repo,
        &format!("[ $2 != --cap-drop ] && exec {real} \"$@\""),
    );
    repo.set_env(
        "DOCKER_HOST",
        &format!("unix://{}/none", repo.scratch.display()),
    );
    repo.commit_one_node("touch a", "true", "");
    assert_contains(
        &repo.run(3)["reason"],
        &[
            "can't be confined",
            "no namespaces",
            "no Docker engine",
            "isolation: none",
        ],
    );
    assert_eq!(repo.take_calls(), "");
}

/// Commits an agent that sleeps in a container, and says when it is asked to end.
fn commit_sleeper(repo: &Repo, timeout: &str) {
    let agent = json!({
        "run": "trap 'echo asked-to-end; exit 1' TERM; echo begun; sleep 600 & wait",
        "isolation": "container",
    });
    let node = with_keys(
        node_making("a", "slow"),
        json!({"task": "Do it.", "attempts": 1, "timeout": timeout}),
    );
    repo.commit_json(&json!({"agents": {"slow": agent}, "nodes": {"a": node}}));
}

#[test]
fn an_agents_container_goes_when_the_daemon_is_killed() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    commit_sleeper(&repo, "10m");
    repo.cli("submit p.yaml", 0);
    wait_until("the agent", || {
        repo.cli("logs p a", 0).out.contains("begun")
    });
    repo.kill_daemon();
    repo.cli("cancel p", 0);
    wait_until("the containers to go", || repo.containers().is_empty());
    assert_contains(&repo.cli("logs p a", 0).out, &["asked-to-end"]);
}

#[test]
fn an_agents_container_goes_at_a_time_out() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    commit_sleeper(&repo, "2s");
    assert_contains(&repo.run(1)["reason"], &["timed out"]);
    wait_until("the containers to go", || repo.containers().is_empty());
}
