//! The `tools` of a sandbox, which are found on the submitter's PATH.

use crate::harness::*;

/// Installs `~/kit/bin/greet`, which needs a file of its installation. `~/kit/token` is none of that.
fn with_tool(check: &str) -> Repo {
    let repo = Repo::new();
    repo.sh(
        r#"mkdir -p ~/kit/bin ~/kit/share; echo hello > ~/kit/share/word; touch ~/kit/token
        printf '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../share/word"\n' > ~/kit/bin/greet
        chmod +x ~/kit/bin/greet"#,
    );
    repo.commit_one_node("touch a", check, "\nsandbox: {tools: greet}");
    repo
}

fn add_to_path(repo: &mut Repo, in_home: &str) {
    let path = format!("{}/{in_home}:{}", repo.env["HOME"], repo.env["PATH"]);
    repo.set_env("PATH", &path);
}

#[test]
fn a_tool_comes_with_its_installation_and_no_more() {
    let check = r#"greet | grep hello && test ! -e "$(dirname "$(readlink -f "$(command -v greet)")")/../token""#;
    let mut repo = with_tool(check);
    repo.sh("mkdir -p ~/.local/bin; ln -s ~/kit/bin/greet ~/.local/bin");
    add_to_path(&mut repo, ".local/bin");
    repo.run(0);
}

#[test]
fn a_version_manager_is_asked_which_program_it_would_run() {
    let mut repo = with_tool("greet | grep hello");
    repo.sh(
        r#"mkdir -p ~/.manager/shims; cd ~/.manager/shims; printf '#!/bin/sh\nexit 1\n' > greet
        printf '#!/bin/sh\ntest -f p.yaml && echo ~/kit/bin/$2\n' > manager; chmod +x *"#,
    );
    add_to_path(&mut repo, ".manager/shims");
    repo.run(0);
}

#[test]
fn a_missing_tool_is_named_before_any_agent_is_called() {
    let repo = with_tool("true");
    assert_contains(
        &repo.run(3)["reason"],
        &["`greet`, which is not on your PATH; install it"],
    );
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_changed_tool_makes_work_stale() {
    let mut repo = with_tool("greet");
    add_to_path(&mut repo, "kit/bin");
    repo.run(0);
    repo.sh("echo other > ~/kit/share/word");
    wait_until("the work is stale", || repo.status("p").contains("stale"));
}
