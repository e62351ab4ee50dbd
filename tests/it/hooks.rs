//! `hook`, which has an interactive agent or a push answer to `verify`.

use serde_json::{Value, json};

use crate::harness::scenarios::on_branch;
use crate::harness::*;

const SETTINGS: &str = ".claude/settings.local.json";
const PRE_PUSH: &str = ".git/hooks/pre-push";

fn must_stay_good() -> Repo {
    on_branch(json!({"checks": "cat a; grep -q good a", "protect": "guarded"}))
}

fn with_remote() -> Repo {
    let repo = must_stay_good();
    repo.sh("git init -q --bare $S/remote; git remote add origin $S/remote; mkdir -p .git/hooks");
    repo
}

fn send(repo: &Repo, event: &str) -> Value {
    let event = json!({"hook_event_name": event, "session_id": "one"});
    serde_json::from_str(&repo.sh(&format!("echo '{event}' | $GATEWORK hook run claude"))).unwrap()
}

#[test]
fn a_turn_that_breaks_a_check_goes_back_with_its_output() {
    let repo = must_stay_good();
    send(&repo, "UserPromptSubmit");
    repo.sh("echo broken > a");
    let reply = send(&repo, "Stop");
    assert_eq!(reply["decision"], "block");
    assert_contains(&reply["reason"], &["│ broken"]);
    repo.sh("echo good again > a");
    let reply = send(&repo, "Stop");
    assert_eq!(reply["decision"], Value::Null);
    assert_contains(&reply["systemMessage"], &["has accepted"]);
}

#[test]
fn a_turn_that_changes_no_file_is_left_alone() {
    let repo = must_stay_good();
    repo.sh("echo broken > a");
    send(&repo, "UserPromptSubmit");
    assert_eq!(send(&repo, "Stop"), json!({}));
}

#[test]
fn an_agent_that_gives_up_may_stop_and_its_user_is_told() {
    let repo = must_stay_good();
    repo.sh("echo broken > a");
    assert_eq!(send(&repo, "Stop")["decision"], "block");
    let reply = send(&repo, "Stop");
    assert_eq!(reply["decision"], Value::Null);
    assert_contains(&reply["systemMessage"], &["has not accepted"]);
}

#[test]
fn an_agent_goes_back_three_times_at_most() {
    let repo = must_stay_good();
    let is_sent_back = [1, 2, 3, 4].map(|number| {
        repo.sh(&format!("echo broken {number} > a"));
        send(&repo, "Stop")["decision"] == "block"
    });
    assert_eq!(is_sent_back, [true, true, true, false]);
}

#[test]
fn trouble_holds_no_agent_up() {
    let repo = Repo::new();
    let reply = send(&repo, "Stop");
    assert_eq!(reply["decision"], Value::Null);
    assert_contains(&reply["systemMessage"], &["could not verify"]);
}

#[test]
fn the_settings_of_an_agent_keep_all_that_is_the_users() {
    let repo = must_stay_good();
    let own = r#"{"z": 1.50, "hooks": {"Stop": [{"hooks": [{"command": "mine"}]}]}, "a": []}"#;
    repo.sh(&format!("mkdir .claude; echo '{own}' > {SETTINGS}"));
    assert_eq!(repo.json("hook install claude", 0)["changed"], true);
    assert_eq!(repo.json("hook install claude", 0)["changed"], false);
    assert_eq!(
        repo.sh(&format!("grep -c 'hook run claude' {SETTINGS}")),
        "2"
    );
    repo.cli("hook remove claude", 0);
    assert_eq!(
        repo.sh(&format!("tr -d ' \\n' < {SETTINGS}")),
        own.replace(' ', "")
    );
}

#[test]
fn a_new_file_of_settings_stays_out_of_git_and_goes_with_the_hook() {
    let repo = must_stay_good();
    repo.cli("hook install codex", 0);
    assert_eq!(repo.sh("test -s .codex/hooks.json; git status --short"), "");
    repo.cli("hook remove codex", 0);
    repo.sh("test ! -e .codex/hooks.json");
}

#[test]
fn an_edit_of_settings_that_are_committed_is_pointed_out() {
    let repo = must_stay_good();
    repo.commit("mkdir .codex; echo {} > .codex/hooks.json");
    assert_contains(
        &repo.cli("hook install codex", 0).err,
        &["git tracks .codex/hooks.json"],
    );
}

#[test]
fn settings_that_cannot_be_read_are_left_alone() {
    let repo = must_stay_good();
    repo.sh(&format!("mkdir .claude; echo '{{oops' > {SETTINGS}"));
    assert_contains(&repo.cli("hook install claude", 2).err, &[SETTINGS]);
    assert_eq!(repo.sh(&format!("cat {SETTINGS}")), "{oops");
}

#[test]
fn only_a_failing_check_stops_a_push() {
    let repo = with_remote();
    repo.cli("hook install pre-push", 0);
    repo.commit("echo broken > a");
    repo.sh("echo good > a");
    assert_contains(
        &repo.sh("! git push origin topic 2>&1"),
        &["gatework stopped the push"],
    );
    repo.commit("touch guarded");
    assert_contains(&repo.sh("git push origin HEAD 2>&1"), &["guarded"]);
    repo.sh("git push origin :topic");
}

#[test]
fn a_hook_of_the_users_still_runs_and_comes_back_as_it_was() {
    for (name, make) in [("script", "cp"), ("link", "ln -s")] {
        let repo = with_remote();
        repo.sh(&format!(
            r#"printf '#!/bin/sh -e\n{{ echo $1; cat; }} > "$S/heard"\n' > $S/{name}
            chmod +x $S/{name}; {make} $S/{name} {PRE_PUSH}"#
        ));
        let describe = format!("ls .git/hooks; stat -c %A {PRE_PUSH}; cat {PRE_PUSH} $S/{name}");
        let before = repo.sh(&describe);
        repo.cli("hook install pre-push", 0);
        assert_eq!(repo.json("hook install pre-push", 0)["changed"], false);
        assert_contains(&repo.sh("git push origin topic 2>&1"), &["verify-topic"]);
        assert_contains(&repo.sh("cat $S/heard"), &["origin\nrefs/heads/topic "]);
        repo.cli("hook remove pre-push", 0);
        assert_eq!(repo.sh(&describe), before);
    }
}

#[test]
fn hooks_that_others_may_share_are_not_edited() {
    let repo = with_remote();
    repo.sh("git config --global core.hooksPath $S/hooks");
    assert_contains(
        &repo.cli("hook install pre-push", 1).err,
        &["hook run pre-push"],
    );
}

mod slow {
    use super::*;
    use crate::harness::scenarios::set_up_real_agents;
    use crate::harness::scripted_model::{Reply::Done, shell};

    /// The real program, with a scripted model, breaks the check and says that it is done.
    fn is_sent_back(program: &str, arguments: &str) {
        let mut repo = must_stay_good();
        let replies = [
            shell("echo broken > a"),
            Done,
            shell("echo good again > a"),
            Done,
        ];
        let model = set_up_real_agents(&mut repo, &replies);
        repo.cli(&format!("hook install {program}"), 0);
        repo.sh(&format!("{program} {arguments}"));
        assert_contains(
            &model.requests()[2],
            &["gatework has not accepted your work"],
        );
        assert_eq!(repo.json("status verify-topic", 0)["state"], "accepted");
    }

    #[test]
    fn claude_code_is_sent_back() {
        is_sent_back("claude", "-p Work --allowedTools Bash");
    }

    #[test]
    fn codex_is_sent_back() {
        // These flags stand in for the user, who would trust the project and the hook by hand.
        is_sent_back(
            "codex",
            "exec --trust --dangerously-bypass-hook-trust --sandbox workspace-write Work",
        );
    }
}
