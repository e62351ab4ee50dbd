//! What checks run with is part of the evidence: the host's programs, mounts and images.

use crate::harness::*;

/// Commits a goal whose check runs `$S/tools/bin/lint`, which is mounted and on the sandbox's PATH.
fn commit_linted(repo: &Repo, more: &str) {
    repo.sh("chmod 755 $S $S/..; mkdir -p $S/tools/bin $S/tools/lib/deep
        printf '#!/bin/sh\\nexit 0\\n' > $S/tools/bin/lint; chmod +x $S/tools/bin/lint; \
            echo 1 > $S/tools/lib/deep/rules");
    let tools = repo.scratch.join("tools");
    let sandbox = serde_json::json!({
        "mount": tools,
        "env": {"PATH": format!("{}/bin:/usr/bin:/bin", tools.display())},
    });
    repo.commit_one_node("touch a", "lint", &format!("{more}\nsandbox: {sandbox}"));
}

fn assert_changed_tool_stops_the_landing(repo: Repo) {
    commit_linted(&repo, "");
    repo.run(0);
    repo.sh("sed -i s/0/1/ $S/tools/bin/lint");
    assert_eq!(repo.status("p"), "stale: a stale");
    assert_contains(
        &repo.cli("why p a", 0).out,
        &["tools changed", "programs on its sandbox's PATH"],
    );
    assert_contains(
        &repo.cli("land p --refresh", 1).err,
        &["needs an agent", "check `lint`"],
    );
}

#[test]
fn a_changed_tool_keeps_work_that_it_would_fail_from_landing() {
    assert_changed_tool_stops_the_landing(Repo::new());
}

#[test]
fn every_kind_of_change_in_a_mount_is_seen_at_once() {
    let repo = Repo::new();
    commit_linted(&repo, "");
    for change in [
        "cp -p lib/deep/rules ../old; echo 2 > lib/deep/rules; touch -r ../old lib/deep/rules",
        "chmod 600 lib/deep/rules",
        "mkdir lib/new; touch lib/new/plugin",
        "echo more > lib/new/plugin",
        "mv lib/new lib/renamed",
        "ln -s deep lib/link",
        "rm lib/renamed/plugin",
        "cd ..; mv tools old-tools; cp -a old-tools tools",
    ] {
        repo.run(0);
        repo.sh(&format!("cd $S/tools; {change}"));
        assert_eq!(repo.status("p"), "stale: a stale", "{change}");
    }
    assert_eq!(repo.take_calls(), "a");
}

#[test]
fn a_change_while_no_daemon_runs_is_seen() {
    let repo = Repo::new();
    commit_linted(&repo, "");
    repo.run(0);
    repo.cli("daemon stop", 0);
    assert_eq!(repo.status("p"), "accepted: a accepted");
    repo.cli("daemon stop", 0);
    repo.sh("echo 2 > $S/tools/lib/deep/rules");
    assert_eq!(
        repo.json("plan p.yaml", 0)["nodes"]["a"]["would_run"],
        "gate"
    );
    assert_eq!(repo.status("p"), "stale: a stale");
}

#[test]
fn a_program_that_is_a_link_counts_as_what_it_leads_to() {
    let repo = Repo::new();
    commit_linted(&repo, "");
    repo.sh(
        "mkdir $S/elsewhere; echo 1 > $S/elsewhere/cc; ln -s ../../elsewhere/cc $S/tools/bin/cc",
    );
    repo.run(0);
    repo.sh("echo 2 > $S/elsewhere/cc");
    assert_contains(
        &repo.json("status p", 0)["reason"],
        &["programs on its sandbox's PATH changed"],
    );
}

#[test]
fn using_the_tools_makes_nothing_stale() {
    let repo = Repo::new();
    commit_linted(&repo, "");
    repo.run(0);
    repo.sh(
        "cd $S/tools; bin/lint; cat lib/deep/rules; mkdir lib/__pycache__; \
         touch lib/__pycache__/x.pyc",
    );
    assert_eq!(repo.run(0)["tally"]["gates"], 0);
}

#[test]
fn a_mount_that_holds_the_repository_leaves_that_out() {
    let mut repo = Repo::at("outer/repo", "");
    let outer = repo.root.parent().unwrap().display().to_string();
    repo.set_env("GATEWORK_STATE", &format!("{outer}/state"));
    repo.sh("chmod 755 $S/..");
    repo.commit_one_node("touch a", "true", &format!("\nsandbox: {{mount: {outer}}}"));
    repo.run(0);
    repo.sh("touch untracked");
    assert_eq!(repo.status("p"), "accepted: a accepted");
}

#[test]
fn a_new_toolchain_costs_only_a_gate_even_for_approved_work_with_redo() {
    let repo = Repo::new();
    commit_linted(&repo, "on_stale: redo\n    approval: true");
    repo.run(4);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    repo.sh("echo 2 > $S/tools/lib/deep/rules");
    assert_eq!(
        repo.json("plan p.yaml", 0)["nodes"]["a"]["would_run"],
        "gate"
    );
    assert_eq!(repo.run(0)["tally"]["gates"], 1);
    assert_eq!(repo.take_calls(), "a");
}

#[test]
fn the_assemblys_own_toolchain_counts() {
    let repo = Repo::new();
    repo.sh("chmod 755 $S $S/..; mkdir $S/data; touch $S/data/ok");
    let data = repo.scratch.join("data").display().to_string();
    let contract = format!("{{checks: test -e {data}/ok, sandbox: {{mount: {data}}}}}");
    repo.commit_one_node(
        "touch a",
        "true",
        &format!("\nassembly: {{contract: {contract}}}"),
    );
    repo.run(0);
    repo.sh("rm $S/data/ok");
    assert_eq!(repo.status("p"), "stale: a accepted");
    assert_contains(
        &repo.json("status p", 0)["reason"],
        &["the assembly: its mount", "changed"],
    );
    repo.run(1);
}

#[test]
fn a_layer_is_made_again_with_the_new_tools() {
    let repo = Repo::new();
    repo.sh("chmod 755 $S $S/..; mkdir $S/data; echo good > $S/data/template");
    let data = repo.scratch.join("data").display().to_string();
    let sandbox = format!("sandbox: {{mount: {data}, warm: cp {data}/template built}}");
    repo.commit_one_node(
        "touch a",
        "grep good built",
        &format!("attempts: 1\n{sandbox}"),
    );
    repo.run(0);
    repo.sh("echo bad > $S/data/template");
    assert_eq!(repo.run(1)["cause"], "check_failed");
}

#[test]
fn a_landing_sees_a_tool_that_was_changed_through_another_link() {
    let repo = Repo::new();
    commit_linted(&repo, "");
    repo.run(0);
    repo.sh("ln $S/tools/bin/lint $S/link; echo 'exit 1' > $S/link");
    assert_contains(&repo.cli("land p", 1).err, &["is stale"]);
}

#[test]
fn bubblewrap_refuses_services_before_any_agent_is_called() {
    let repo = Repo::new();
    repo.commit_one_node(
        "touch a",
        "true",
        "\nsandbox: {services: {db: {image: postgres}}}",
    );
    assert_contains(
        &repo.run(3)["reason"],
        &["bubblewrap can't run `services`", "engine: docker"],
    );
    assert_eq!(repo.take_calls(), "");
}

mod slow {
    use super::*;

    #[test]
    fn a_changed_tool_keeps_work_from_landing_on_docker_too() {
        let Some(repo) = Repo::on_docker() else {
            return;
        };
        assert_changed_tool_stops_the_landing(repo);
    }
}
