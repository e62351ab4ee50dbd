//! Agents that misbehave without meaning to cheat.

use crate::harness::*;

#[test]
fn no_habit_of_an_agent_loses_its_work_hangs_or_runs_code_in_the_daemon() {
    let repo = Repo::new();
    let trap = "printf '#!/bin/sh\\ntouch %s/ran\\n' $S > .git/trap; chmod +x .git/trap";
    let habits = [
        "touch .git/index.lock .git/HEAD.lock .git/refs/heads/main.lock".into(),
        "git checkout -q --detach; git add -A; git commit -qm mine; git branch -D main".into(),
        format!(
            "{trap}; for key in core.fsmonitor core.pager filter.x.clean diff.external; do git config $key $PWD/.git/trap; done; echo '* filter=x' > .git/info/attributes; git config core.worktree /"
        ),
        "rm -rf .git; ! git status".into(),
        "rm -rf .git; mkfifo .git".into(),
        "(setsid sh -c 'trap \"\" TERM HUP; sleep 600' &); env -i sleep 600 &".into(),
        "mkfifo $GATEWORK_NODE/fifo $GATEWORK_HANDOFF".into(),
        "chmod 0 $GATEWORK_NODE/work $GATEWORK_NODE .".into(),
        "cd $GATEWORK_NODE; git init -q; git add work; git commit -qm nested".into(),
    ];
    let nodes = habits.iter().enumerate().map(|(n, habit): (_, &String)| {
        format!("  n{n}:\n    script: mkdir n{n}; echo done > n{n}/work; {habit}\n    owns: n{n}\n    attempts: 1\n    inputs: []\n    contract: {{checks: grep done n{n}/work}}\n")
    });
    repo.pipeline(&format!("nodes:\n{}", String::from_iter(nodes)));
    repo.sh("git init -q ~");
    repo.run(0);
    let expected = Vec::from_iter((0..habits.len()).map(|n| format!("n{n}/work")));
    assert_eq!(
        repo.sh("test ! -e $S/ran; git diff --name-only main gatework/p"),
        expected.join("\n")
    );
    repo.assert_clean();
}

#[test]
fn an_agent_may_leave_a_long_brief_unread_and_print_gigabytes() {
    let repo = Repo::new();
    let agent = serde_json::json!({"run": "echo first; head -c 2G /dev/zero; echo last; touch a"});
    let node = serde_json::json!({"agent": "x", "task": "Read me. ".repeat(100_000), "owns": "a", "contract": {"checks": "true"}});
    std::fs::write(
        repo.root.join("p.yaml"),
        serde_json::json!({"agents": {"x": agent}, "nodes": {"a": node}}).to_string(),
    )
    .unwrap();
    repo.run(0);
    has(
        &repo.cli("logs p a", 0).out,
        &["first\n", "bytes left out", "last\n"],
    );
    assert_eq!(repo.sh("find .git/gatework -size +5M"), "");
}

#[test]
fn an_agent_that_ignores_sigterm_still_ends_at_its_time_out_and_its_work_is_kept() {
    let repo = Repo::new();
    let script = format!(
        "trap '' TERM; echo $GATEWORK_ATTEMPT >> a; {LINGER} [ $GATEWORK_ATTEMPT = 2 ] || sleep 600"
    );
    repo.one_node(&script, "true", "timeout: 3s");
    repo.run(0);
    assert_eq!(repo.result("a"), "1\n2");
    has(&repo.brief("a", 2), &["timed out after 3s"]);
    repo.assert_clean();
}
