//! Values of `pass_env`.

use serde_json::json;

use crate::harness::*;

const SECRET: &str = "hunter2-hunter2";

#[test]
fn a_secret_is_masked_everywhere_and_an_artifact_that_holds_one_fails() {
    let mut repo = Repo::new();
    repo.set("TOKEN", SECRET);
    let maker = r#"printf hunter2-; sleep 0.1; echo hunter2; echo "{\"summary\": \"$TOKEN\"}" > $GATEWORK_HANDOFF; mkdir -p a
        case $GATEWORK_ATTEMPT in 1) echo "key=$TOKEN" > a/env;; 2) touch a/$TOKEN;; 3) echo $TOKEN >&2; exit 1;; *) touch a/fine;; esac"#;
    let judge = r#"echo "{\"pass\": true, \"findings\": [\"$TOKEN\"]}" > $GATEWORK_VERDICT"#;
    let agents = json!({"maker": {"run": maker, "pass_env": "TOKEN"}, "judge": {"run": judge, "pass_env": "TOKEN"}});
    let checks = json!(["printf hunter2-; echo hunter2", {"review": "judge", "rubric": "Fine?"}]);
    repo.cast(agents, json!({"nodes": {"a": {"agent": "maker", "owns": "a", "attempts": 4, "contract": {"checks": checks}}}}));
    let ran = repo.cli("run p.yaml", 0);
    has(&ran.err, &["a/env holds the secret in TOKEN", "a/$TOKEN holds the secret in TOKEN"]);
    assert_eq!(repo.sh("git diff --name-only main gatework/p"), "a/fine");
    let node = &repo.json("report p", 0)["nodes"][0];
    assert_eq!(
        [
            &node["handoff"]["summary"],
            &node["reviews"][0]["findings"][0],
            &node["gate"]["checks"][0]["output"]
        ],
        ["$TOKEN", "$TOKEN", "$TOKEN\n"]
    );
    let objects = "git --git-dir .git/gatework/objects.git cat-file --batch-all-objects --batch";
    assert_eq!(repo.sh(&format!("{objects} > $S/objects; grep -rla {SECRET} .git $S ~ || :")), "");
}

#[test]
fn a_value_that_the_file_had_before_is_no_leak() {
    let mut repo = Repo::new();
    repo.set("TOKEN", "production");
    repo.commit("echo production > a");
    repo.one_node("echo more >> a; echo $TOKEN", "grep more a", "");
    repo.run(0);
}
