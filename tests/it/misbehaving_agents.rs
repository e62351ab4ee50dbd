//! Agents that misbehave without meaning to cheat.

use serde_json::json;

use crate::harness::*;

#[test]
fn no_habit_of_an_agent_loses_its_work_hangs_or_runs_code_in_the_daemon() {
    let repo = Repo::new();
    let trap = "printf '#!/bin/sh\\ntouch %s/ran\\n' $S > .git/trap; chmod +x .git/trap";
    let habits = [
        "touch .git/index.lock .git/HEAD.lock .git/refs/heads/main.lock".into(),
        "git checkout -q --detach; git add -A; git commit -qm mine; git branch -D main".into(),
        format!(
            "{trap}; for key in core.fsmonitor core.pager filter.x.clean diff.external; \
             do git config $key $PWD/.git/trap; done; echo '* filter=x' > .git/info/attributes; \
             git config core.worktree /"
        ),
        "rm -rf .git; ! git status".into(),
        "rm -rf .git; mkfifo .git".into(),
        "(setsid sh -c 'trap \"\" TERM HUP; sleep 600' &); env -i sleep 600 &".into(),
        "mkfifo $GATEWORK_NODE/fifo $GATEWORK_HANDOFF".into(),
        "chmod 0 $GATEWORK_NODE/work $GATEWORK_NODE .".into(),
        "cd $GATEWORK_NODE; git init -q; git add work; git commit -qm nested".into(),
    ];
    let mut nodes = String::new();
    for (n, habit) in habits.iter().enumerate() {
        let script = format!("mkdir n{n}; echo done > n{n}/work; {habit}");
        let keys = format!(
            "owns: n{n}, attempts: 1, inputs: [], contract: {{checks: grep done n{n}/work}}"
        );
        nodes += &scripted_node(&format!("n{n}"), &script, &keys);
    }
    repo.commit_pipeline(&format!("nodes:\n{nodes}"));
    repo.sh("git init -q ~");
    repo.run(0);
    let expected: Vec<_> = (0..habits.len()).map(|n| format!("n{n}/work")).collect();
    assert_eq!(
        repo.sh("test ! -e $S/ran; git diff --name-only main gatework/p"),
        expected.join("\n")
    );
    repo.assert_clean();
}

#[test]
fn an_agent_may_leave_a_long_brief_unread() {
    let repo = Repo::new();
    let node = with_keys(
        node_making("a", "x"),
        json!({"task": "Read me. ".repeat(100_000)}),
    );
    repo.commit_json(
        &json!({"agents": {"x": {"run": "seq 100000; touch a"}}, "nodes": {"a": node}}),
    );
    repo.run(0);
}

mod slow {
    use super::*;

    #[test]
    fn an_agent_may_print_gigabytes() {
        let repo = Repo::new();
        repo.commit_one_node(
            "echo first; head -c 2G /dev/zero; echo last; touch a",
            "true",
            "",
        );
        repo.run(0);
        assert_contains(
            &repo.cli("logs p a", 0).out,
            &["first\n", "bytes left out", "last\n"],
        );
        assert_eq!(repo.sh("find .git/gatework -size +5M"), "");
    }

    #[test]
    fn an_agent_that_ignores_sigterm_ends_at_its_time_out_with_its_work_kept() {
        let repo = Repo::new();
        let script = format!(
            "trap '' TERM; echo $GATEWORK_ATTEMPT >> a; \
             {LEAVE_A_PROCESS} [ $GATEWORK_ATTEMPT = 2 ] || sleep 600"
        );
        repo.commit_one_node(&script, "true", "timeout: 3s");
        repo.run(0);
        assert_eq!(repo.goal_file("a"), "1\n2");
        assert_contains(&repo.brief("a", 2), &["timed out after 3s"]);
        repo.assert_clean();
    }
}
