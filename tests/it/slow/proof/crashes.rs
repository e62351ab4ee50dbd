//! `kill -9` of the daemon while a proof is under way.

use std::time::Duration;

use serde_json::json;

use super::{ADD_SIGN, TEST_SIGN, calc, give_work};
use crate::harness::{RandomKills, wait_until};

#[test]
fn random_kills_change_no_verdict_of_the_proof() {
    let honest = format!("{ADD_SIGN}; {TEST_SIGN}");
    let with_test_deleted = format!("{honest}; sed -i '/test_double/,$d' tests/test_calc.py");
    let cases = [(honest, 0, "accepted"), (with_test_deleted, 4, "paused")];
    let mut kills = RandomKills::with_share(15);
    for (script, code, state) in cases.iter().cycle() {
        let repo = calc("");
        give_work(&repo, script, json!({}));
        repo.cli("submit p.yaml", 0);
        wait_until("the agent's work", || {
            repo.json("status p", 0)["nodes"]["a"]["attempts"] == 1
        });
        for _ in 0..2 {
            kills.during_run(&repo, Duration::from_secs(3));
        }
        let node = &repo.json("wait p", *code)["nodes"]["a"];
        assert_eq!(node["state"], *state);
        assert!(node["proof"].is_object(), "{node:#}");
        assert_eq!(repo.take_calls(), "coder");
        repo.assert_clean();
        if !kills.are_left() {
            break;
        }
    }
}
