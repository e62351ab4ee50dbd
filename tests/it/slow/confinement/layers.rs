//! An agent starts with what `prepare` and `warm` made, and can't change that for a gate.

use super::*;

/// `prepare` installs the program `tool` and writes `installed`, and `warm` writes `built`.
fn sandbox() -> Value {
    let install = "mkdir ~/bin; echo 'cat /gatework/view/installed' > ~/bin/tool; \
                   chmod +x ~/bin/tool; cp deps installed";
    json!({
        "env": {"PATH": "/gatework/home/bin:/usr/bin:/bin"},
        "prepare": {"run": install, "inputs": "deps"},
        "warm": "mkdir out; echo built > out/built",
    })
}

#[test]
fn an_agent_has_its_gates_tools_though_none_enters_its_work() {
    for repo in on_each_engine() {
        repo.commit("echo left > deps; echo out/ > .gitignore");
        commit_script(
            &repo,
            "tool; cat out/built",
            json!({}),
            json!({"sandbox": sandbox()}),
        );
        repo.run(0);
        assert_eq!(repo.goal_file("a"), "left\nbuilt");
        assert_eq!(repo.sh("git diff --name-only main gatework/p"), "a");
        assert_eq!(
            repo.json("report p", 0)["nodes"][0]["history"][0]["left_out"],
            json!([])
        );
    }
}

#[test]
fn what_an_agent_does_to_its_copy_reaches_no_gate() {
    for repo in on_each_engine() {
        repo.commit("echo left > deps; echo out/ > .gitignore");
        let check = "test $(tool) = left && grep built out/built";
        let node =
            json!({"agent": "maker", "owns": "a", "attempts": 1, "contract": {"checks": check}});
        repo.commit_with_agents(
            json!({"maker": "set -e; echo exit 1 > ~/bin/tool; echo forged > out/built; touch a"}),
            json!({"sandbox": sandbox(), "nodes": {"a": node}}),
        );
        repo.run(0);
    }
}

#[test]
fn a_gate_can_write_where_prepare_was_given_a_path() {
    let repo = Repo::new();
    repo.sh("mkdir -p ~/.given; touch ~/.given/settings");
    let prepare = json!({"run": "cat ~/.given/settings", "access": {"read": "~/.given/settings"}});
    let node = json!({"agent": "maker", "owns": "a", "contract": {"checks": "touch ~/.given/new"}});
    repo.commit_with_agents(
        json!({"maker": "touch a"}),
        json!({"sandbox": {"prepare": prepare}, "nodes": {"a": node}}),
    );
    repo.run(0);
}

#[test]
fn a_second_attempt_has_what_the_first_added_to_the_manifest() {
    let repo = Repo::new();
    repo.commit("echo left > deps");
    let node =
        json!({"agent": "maker", "owns": ["a", "deps"], "contract": {"checks": "grep right a"}});
    repo.commit_with_agents(
        json!({"maker": "tool > a; echo right > deps"}),
        json!({"sandbox": sandbox(), "nodes": {"a": node}}),
    );
    assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 2);
}

#[test]
fn the_report_of_a_check_that_the_agent_ran_is_no_part_of_the_work() {
    let repo = Repo::new();
    let check = r#"echo '<testsuite><testcase name="t"/></testsuite>' > report.xml"#;
    let contract = json!({"checks": [{"run": check, "junit": "report.xml", "proof": false}]});
    let node =
        json!({"agent": "maker", "task": "Write a.xml.", "owns": "**", "contract": contract});
    let maker = json!({"run": format!("touch a.xml; {check}")});
    repo.commit_with_agents(json!({"maker": maker}), json!({"nodes": {"a": node}}));
    repo.run(0);
    assert_eq!(repo.sh("git diff --name-only main gatework/p"), "a.xml");
}
