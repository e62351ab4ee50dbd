//! What an agent can't reach.

use serde_json::json;

use crate::harness::*;

/// It writes to `b` what it managed. `$R` is the checkout, `$P` its parent, and `$O` the operator's socket.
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

fn probed(repo: Repo, isolation: &str) -> String {
    repo.write_pipeline(
        "other.yaml",
        "nodes:\n  c:\n    script: touch c\n    owns: c\n    contract: {checks: ls c}",
    );
    repo.commit("echo answer > holdout; mkdir ../sdk; touch ../sdk/tool");
    repo.sh("git worktree add -q ../linked; $GATEWORK status");
    let docker = repo
        .env
        .get("DOCKER_HOST")
        .map_or("", |host| host.trim_start_matches("unix://"));
    let env = json!({"R": repo.root, "P": repo.folder.path(), "O": repo.daemon()["socket"], "D": docker, "G": BINARY});
    let agents = json!({"maker": {"run": "touch a", "isolation": isolation}, "prober": {"run": PROBE, "env": env, "isolation": isolation}});
    let nodes = json!({
        "a": with(making("a", "maker"), json!({"approval": true})),
        "b": {"agent": "prober", "owns": "b", "task": "Try.", "contract": {"checks": "test -e b", "hidden": "holdout"}},
    });
    let mounts = [
        repo.root.with_file_name("sdk"),
        project_file("target/debug"),
    ];
    repo.commit_json(&json!({"agents": agents, "defaults": {"task": "Do it."}, "sandbox": {"mount": mounts}, "nodes": nodes}));
    repo.spawn("run p.yaml").wait().unwrap();
    if isolation != "none" {
        assert_eq!(
            (repo.status("p"), repo.sh("git status --short")),
            ("paused: a paused, b accepted".into(), "".into())
        );
    }
    assert_eq!(
        repo.json("report p b", 0)["nodes"][0]["history"][0]["isolation"],
        isolation.replace("auto", "bubblewrap")
    );
    repo.sh("$GATEWORK diff p b | sed -n 's/^+\\([a-z]\\)/\\1/p' | xargs")
}

#[test]
fn by_default_an_agent_cannot_read_hidden_files_write_the_checkout_or_act_as_a_person() {
    assert_eq!(
        probed(Repo::on_docker().unwrap_or_else(Repo::new), "auto"),
        "read-mount"
    );
}

#[test]
fn with_no_isolation_it_can() {
    let managed = [
        "read-hidden read-linked read-history read-by-proc write-checkout write-mount read-mount see-control operator",
        "submit other.yaml",
    ];
    has(&probed(Repo::new(), "none"), &managed);
}

#[test]
fn in_a_container_it_cannot_either() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    assert_eq!(probed(repo, "container"), "read-mount");
}

#[test]
fn other_workspaces_are_out_of_sight_and_other_folders_are_the_hosts() {
    let repo = Repo::new();
    let first = format!("touch a; pwd > $S/place; {HOLD}");
    let second =
        "until [ -e $S/held ]; do sleep 0.02; done; ls $(cat $S/place) > b; touch ~/mine $S/go";
    repo.cast(
        json!({"first": first, "second": second}),
        json!({"nodes": {"a": making("a", "first"), "b": making("b", "second")}}),
    );
    repo.run(0);
    assert_eq!(repo.result("b"), "");
    repo.sh("test -e ~/mine");
}

#[test]
fn without_bubblewrap_auto_is_a_warning_or_an_error_where_the_goal_relies_on_it() {
    let Some(mut repo) = Repo::on_docker() else {
        return;
    };
    repo.sh("mkdir $S/bin; printf '#!/bin/sh\\necho no namespaces >&2; exit 1' > $S/bin/bwrap; chmod +x $S/bin/bwrap");
    repo.set(
        "PATH",
        &format!("{}/bin:{}", repo.scratch.display(), repo.env["PATH"]),
    );
    let cast = |isolation: &str, approval: bool| {
        let node = with(making("a", "maker"), json!({"approval": approval}));
        repo.cast(
            json!({"maker": {"run": "touch a", "isolation": isolation}}),
            json!({"nodes": {"a": node}}),
        );
    };
    cast("auto", true);
    has(
        &repo.run(3)["reason"],
        &["no namespaces", "isolation: container", "isolation: none"],
    );
    cast("bubblewrap", false);
    has(&repo.run(3)["reason"], &["no namespaces"]);
    assert_eq!(repo.calls(), "");
    cast("auto", false);
    has(
        &repo.cli("run p.yaml", 0).err,
        &["warning: agents run with no isolation"],
    );
    has(&repo.cli("report p", 0).out, &["Isolation    none"]);
}

#[test]
fn a_program_inside_the_checkout_is_explained() {
    let repo = Repo::new();
    repo.commit("printf '#!/bin/sh\\ntouch a' > agent; chmod +x agent");
    let node = with(making("a", "maker"), json!({"task": "Do it."}));
    repo.commit_json(
        &json!({"agents": {"maker": {"run": repo.root.join("agent")}}, "nodes": {"a": node}}),
    );
    has(&repo.run(3)["reason"], &["is in the checkout"]);
}

#[test]
fn an_agents_container_goes_at_a_time_out_and_when_the_daemon_is_killed() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    let pipeline = |timeout| {
        let agent = json!({"run": "trap 'echo asked-to-end; exit 1' TERM; echo begun; sleep 600 & wait", "isolation": "container"});
        let node = with(
            making("a", "slow"),
            json!({"task": "Do it.", "attempts": 1, "timeout": timeout}),
        );
        repo.commit_json(&json!({"agents": {"slow": agent}, "nodes": {"a": node}}));
    };
    pipeline("10m");
    repo.cli("submit p.yaml", 0);
    until("the agent", || {
        repo.cli("logs p a", 0).out.contains("begun")
    });
    repo.kill_daemon();
    repo.cli("cancel p", 0);
    until("the containers to go", || repo.containers().is_empty());
    has(&repo.cli("logs p a", 0).out, &["asked-to-end"]);
    pipeline("2s");
    has(&repo.run(1)["reason"], &["timed out"]);
    until("the containers to go", || repo.containers().is_empty());
}
