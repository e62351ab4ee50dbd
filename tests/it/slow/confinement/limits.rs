//! A check or an agent that fills the disk is stopped.

use super::*;

/// This writes about 40 MB each second, for as long as it is let.
const FILL: &str =
    "for _ in $(seq 600); do head -c 4000000 /dev/urandom >> /tmp/big; sleep 0.1; done";

#[test]
fn an_agent_is_stopped_at_the_limit_on_disk() {
    for (repo, isolation) in in_each_isolation() {
        let top = json!({"sandbox": {"disk": "20MiB"}});
        commit_script(&repo, FILL, json!({"isolation": isolation}), top);
        assert_contains(
            &repo.run(1)["reason"],
            &["wrote more to the disk", "20 MiB"],
        );
    }
}

#[test]
fn a_check_is_stopped_at_the_limit_on_disk() {
    for repo in on_each_engine() {
        repo.commit_one_node("touch a", FILL, "attempts: 1\nsandbox: {disk: 20MiB}");
        assert_contains(
            &repo.run(1)["reason"],
            &["wrote more to the disk", "20 MiB"],
        );
    }
}
