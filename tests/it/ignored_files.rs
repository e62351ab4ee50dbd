//! New files that git ignores stay out of the work, and the report names them.

use serde_json::json;

use crate::harness::*;

/// A script that writes a cache folder which ignores itself, as pytest does.
const CACHE: &str = "mkdir -p .pytest_cache/v; echo '*' > .pytest_cache/.gitignore; \
    touch .pytest_cache/README.md .pytest_cache/v/x";

/// Commits a pipeline of one node, `a`, that owns everything. `more` has other keys.
fn commit_owner_of_all(repo: &Repo, script: &str, check: &str, more: serde_json::Value) {
    let node = json!({"agent": "a", "owns": "**", "contract": {"checks": check}});
    repo.commit_with_agents(
        json!({"a": script}),
        json!({"nodes": {"a": with_keys(node, more)}}),
    );
}

fn committed_paths(repo: &Repo) -> String {
    repo.sh("git diff --name-only HEAD gatework/p | xargs")
}

#[test]
fn a_cache_that_ignores_itself_is_no_stray_at_the_trial_or_at_the_end() {
    let repo = Repo::new();
    repo.commit_one_node(
        &format!("touch a; {CACHE}; gatework try-gate"),
        "true",
        "attempts: 1",
    );
    repo.run(0);
    assert_eq!(committed_paths(&repo), "a");
}

#[test]
fn every_form_of_the_report_names_what_was_left_out() {
    let repo = Repo::new();
    repo.commit("printf 'build/\\n*.o\\n' > .gitignore");
    let script = format!(
        "mkdir -p src docs/build empty/build; touch a docs/build/guide.md; cd src; \
         touch $(seq -f %g.o 10 19); cd ..; {CACHE}"
    );
    commit_owner_of_all(&repo, &script, "true", json!({}));
    repo.run(0);
    let objects: Vec<_> = (10..18).map(|number| format!("src/{number}.o")).collect();
    assert_eq!(
        repo.json("report p", 0)["nodes"][0]["history"][0]["left_out"],
        json!([
            {"folder": ".", "paths": [".pytest_cache/"], "more": 0},
            {"folder": "docs", "paths": ["docs/build/"], "more": 0},
            {"folder": "src", "paths": objects, "more": 2},
        ])
    );
    for format in ["text", "markdown", "html", "junit"] {
        let report = repo.cli(&format!("report p --format {format}"), 0).out;
        assert_contains(
            &report,
            &["cache/", "docs/build/", "src/17.o and 2 more in src/"],
        );
    }
}

#[test]
fn the_submitters_ignore_lists_count_instead_of_the_daemons() {
    let mut repo = Repo::new();
    repo.sh(
        "mkdir -p ~/.config/git; echo daemon > ~/.config/git/ignore; echo .env > .git/info/exclude",
    );
    repo.sh("mkdir -p $S/xdg/git; echo xdg > $S/xdg/git/ignore; echo named > $S/list");
    let script = "touch .env daemon xdg named; git status --porcelain > $S/status";
    commit_owner_of_all(&repo, script, "true", json!({}));
    repo.start_daemon();

    let scratch = repo.scratch.display().to_string();
    repo.set_env("XDG_CONFIG_HOME", &format!("{scratch}/xdg"));
    repo.run(0);
    assert_eq!(committed_paths(&repo), "daemon named");
    assert_eq!(repo.sh("cat $S/status"), "?? daemon\n?? named");

    repo.set_env("GIT_CONFIG_COUNT", "1");
    repo.set_env("GIT_CONFIG_KEY_0", "core.excludesFile");
    repo.set_env("GIT_CONFIG_VALUE_0", &format!("{scratch}/list"));
    repo.cli("run p.yaml --id other", 0);
    assert_eq!(
        repo.sh("git diff --name-only main gatework/other | xargs"),
        "daemon xdg"
    );
}

#[test]
fn a_linked_work_tree_adds_its_own_settings_to_the_shared_list() {
    let mut repo = Repo::new();
    commit_owner_of_all(&repo, "touch a .env own", "true", json!({}));
    repo.sh(
        "echo .env > .git/info/exclude; git config extensions.worktreeConfig true; \
         git worktree add -q ../linked",
    );
    repo.root.set_file_name("linked");
    repo.sh("echo own > $S/list; git config --worktree core.excludesFile $S/list");
    repo.run(0);
    assert_eq!(committed_paths(&repo), "a");
}

#[test]
fn a_file_of_an_earlier_attempt_goes_once_it_is_ignored() {
    let repo = Repo::new();
    let script =
        "if [ -e junk/x ]; then echo junk > .gitignore; else mkdir junk; touch junk/x a; fi";
    commit_owner_of_all(
        &repo,
        script,
        "test ! -e junk",
        json!({"setup": "touch made"}),
    );
    repo.run(0);
    assert_eq!(committed_paths(&repo), ".gitignore a");
}

#[test]
fn the_next_attempt_is_told_what_was_left_out() {
    let repo = Repo::new();
    repo.sh("echo '*.log' > .git/info/exclude");
    commit_owner_of_all(
        &repo,
        "touch needed.log $GATEWORK_ATTEMPT",
        "test -e 2",
        json!({}),
    );
    repo.run(0);
    assert_contains(&repo.brief("a", 2), &["## Left out", "needed.log"]);
}

#[test]
fn an_output_counts_though_the_user_ignores_it_unless_setup_wrote_it() {
    let repo = Repo::new();
    repo.sh("echo out > .git/info/exclude");
    let more = json!({"outputs": "out", "setup": "mkdir out; touch out/setup"});
    commit_owner_of_all(
        &repo,
        "touch out/agent",
        "test -e out/agent -a ! -e out/setup",
        more,
    );
    repo.run(0);
}

#[test]
fn an_ignored_file_that_setup_writes_is_never_read() {
    let repo = Repo::new();
    repo.sh("echo huge > .git/info/exclude");
    repo.commit_one_node("touch a", "true", "setup: truncate -s 9G huge");
    repo.run(0);
}
