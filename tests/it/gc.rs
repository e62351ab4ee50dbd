//! `gc`.

use crate::harness::*;

fn kibibytes(repo: &Repo) -> u64 {
    repo.sh("du -sk .git/gatework/objects.git .git/gatework/logs | awk '{ sum += $1 } END { print sum }'").parse().unwrap()
}

#[test]
fn gc_frees_what_a_landed_goal_tried_and_keeps_what_reproduces_it() {
    let repo = Repo::new();
    let script = "if [ $GATEWORK_ATTEMPT = 1 ]; then head -c 2M /dev/urandom | tee a; else echo small > a; fi";
    repo.one_node(script, "grep -qx small a", "");
    repo.run(0);
    assert!(
        repo.json("gc", 0)["bytes"].as_u64().unwrap() < 10_000,
        "an open goal keeps every attempt"
    );
    repo.cli("land p", 0);
    let before = kibibytes(&repo);
    let promised = repo.json("gc --dry-run", 0)["bytes"].as_u64().unwrap();
    assert!(
        promised > 4 << 20 && kibibytes(&repo) == before,
        "{promised}"
    );
    assert_eq!(repo.json("gc", 0)["bytes"], promised);
    assert!(kibibytes(&repo) < 200);
    repo.cli("reproduce p", 0);
    repo.cli("report p", 0);
    repo.run(0);
    assert_eq!(repo.calls(), "a a");
}

#[test]
fn open_goals_carry_on_after_gc_as_if_there_had_been_none() {
    let repo = Repo::new();
    crate::staleness::chain(&repo, "");
    repo.commit("echo remark >> spec");
    repo.cli("status", 0);
    repo.cli("gc --older-than 0s", 0);
    has(&repo.cli("why p upper", 0).out, &["+remark"]);
    repo.write_pipeline("q.yaml", &format!("nodes:\n  q:\n    script: {HOLD}; touch q\n    owns: q\n    contract: {{checks: 'true'}}\n"));
    repo.cli("submit q.yaml", 0);
    repo.until_held();
    has(&repo.cli("gc", 0).err, &["only while no goal is at work"]);
    repo.cli("gc --forget q", 1);
    repo.release();
    repo.cli("wait q", 0);
    repo.cli("gc", 0);
    assert_eq!(repo.run(0)["tally"]["gates"], 1);
    repo.cli("reproduce q", 0);
    assert_eq!(repo.calls(), "q");
}

#[test]
fn forgetting_every_goal_leaves_no_object_and_keeps_the_branches() {
    let repo = Repo::new();
    repo.one_node("touch a", "test -z \"$GATEWORK_OBJECTIVE\"", "attempts: 1");
    repo.run(0);
    repo.cli("run p.yaml --id bad --objective x", 1);
    assert_eq!(
        repo.json("gc --older-than 1h", 0)["forgotten"],
        serde_json::json!([])
    );
    assert_eq!(
        repo.json("gc --older-than 0s --forget p", 0)["forgotten"],
        serde_json::json!(["bad", "p"])
    );
    assert_eq!(repo.sh("find .git/gatework/objects.git/objects .git/gatework/logs -type f; git show gatework/p:a"), "");
    repo.cli("status p", 2);
    repo.run(0);
}
