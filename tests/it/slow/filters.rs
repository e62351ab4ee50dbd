//! Files on paths with a clean filter, with the real Git LFS and git-crypt.

use serde_json::{Value, json};

use crate::harness::*;

// Each of these scripts puts the folder `vault` under a filter.
const CRYPT: &str =
    "git-crypt init 2> /dev/null; echo 'vault/** filter=git-crypt diff=git-crypt' > .gitattributes";
const LFS: &str = "git lfs install --local > /dev/null; git lfs track 'vault/**' > /dev/null";
const ROT13: &str =
    "git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'
    echo 'vault/** filter=rot' > .gitattributes";

/// Makes a repository with `vault/old`, committed through the filter that the script sets up.
fn filtered(set_up: &str) -> Repo {
    let repo = Repo::new();
    repo.commit(&format!(
        "{set_up}; mkdir vault; echo 'the old password is swordfish' > vault/old"
    ));
    repo
}

/// Commits one node with one attempt, which owns everything. `more` has other keys.
fn commit_agent(repo: &Repo, script: &str, more: Value) {
    let node = json!({"agent": "a", "owns": "**", "attempts": 1, "contract": {"checks": "true"}});
    repo.commit_with_agents(
        json!({"a": script}),
        json!({"nodes": {"a": with_keys(node, more)}}),
    );
}

/// Makes a repository with Git LFS but no file in it.
fn with_lfs() -> Repo {
    let repo = Repo::new();
    repo.commit(LFS);
    repo
}

/// Asserts that no object holds the text, in the user's store or in gatework's.
fn assert_never_stored(repo: &Repo, text: &str) {
    let stores = repo.sh("echo .git; find .git/gatework -name HEAD -exec dirname {} +");
    assert_eq!(stores.lines().count(), 2);
    for store in stores.lines() {
        let search = format!(
            "git --git-dir={store} cat-file --batch-all-objects --batch | grep -ac '{text}' || :"
        );
        assert_eq!(repo.sh(&search), "0", "{store}");
    }
}

fn land_cleanly(repo: &Repo) {
    repo.cli("land p", 0);
    // With new times, git puts each file through its filter again.
    assert_eq!(
        repo.sh("find vault -type f -exec touch -d 2001-01-01 {} +; git status --porcelain"),
        ""
    );
}

#[test]
fn git_crypt_encrypts_what_an_agent_writes_under_any_name() {
    let repo = filtered(CRYPT);
    let script = r#"for name in old new '"q' "it's \$(x) %f" "$(printf 'line\nend\377\r')"
        do echo opensesame > "vault/$name"; done
        ln -s new vault/link; echo public > plain"#;
    commit_agent(
        &repo,
        script,
        json!({"contract": {"checks": "grep -q GITCRYPT vault/new"}}),
    );
    repo.run(0);
    // The script is in the pipeline, so the text is looked for as a line of its own.
    assert_never_stored(&repo, "^opensesame$");
    land_cleanly(&repo);
    assert_eq!(
        repo.sh("cat vault/* | uniq -c | xargs; git show main:plain"),
        "6 opensesame\npublic"
    );
}

#[test]
fn an_lfs_file_lands_whole_though_only_its_pointer_is_stored() {
    let repo = with_lfs();
    commit_agent(
        &repo,
        "mkdir vault; seq 70000 > vault/big; : > vault/empty",
        json!({}),
    );
    // LFS looks at the size of the file of the same name in the work tree.
    repo.sh("mkdir vault; echo small > vault/big");
    repo.run(0);
    repo.sh("rm -r vault");
    assert_contains(
        &repo.goal_file("vault/big"),
        &["version https://git-lfs", "size 408894"],
    );
    land_cleanly(&repo);
    let search = "git cat-file --batch-all-objects --batch | grep -ac '^69999$' || :";
    assert_eq!(repo.sh(search), "0");
    repo.sh("seq 70000 | cmp - vault/big; git lfs fsck");
}

#[test]
fn a_later_attempt_filters_no_file_twice() {
    let script = "if [ $GATEWORK_ATTEMPT = 1 ]; then mkdir -p vault; for name in left moved mode; \
        do echo $name > vault/$name; done
        else mv vault/moved vault/there; chmod +x vault/mode; touch done; fi";
    for repo in [filtered(CRYPT), with_lfs(), filtered(ROT13)] {
        commit_agent(
            &repo,
            script,
            json!({"attempts": 2, "contract": {"checks": "test -e done"}}),
        );
        repo.run(0);
        land_cleanly(&repo);
        assert_eq!(
            repo.sh("cd vault; test -x mode; cat left there mode | xargs"),
            "left moved mode"
        );
    }
}

#[test]
fn a_file_that_is_made_from_the_stored_form_is_refused_by_name() {
    let edits = [
        ("echo more >> vault/x", "vault/x"),
        ("(echo first; cat vault/x) > t; mv t vault/x", "vault/x"),
        ("tail -c +12 vault/x > t; mv t vault/x", "vault/x"),
        ("mv vault/x vault/y; echo more >> vault/y", "vault/y"),
        ("cp vault/x vault/y; echo more >> vault/y", "vault/y"),
        ("mv vault/x outside", "outside"),
    ];
    for repo in [filtered(CRYPT), filtered(ROT13)] {
        for (number, (edit, path)) in edits.iter().enumerate() {
            let script = format!(
                "if [ -e vault/x ]; then {edit}; else mkdir -p vault; \
                 echo 'a line that is long enough to be known by its end' > vault/x; fi; \
                 touch $GATEWORK_ATTEMPT"
            );
            commit_agent(
                &repo,
                &script,
                json!({"attempts": 2, "contract": {"checks": "test -e 2"}}),
            );
            let goal = repo.json(&format!("run p.yaml --id edit{number}"), 1);
            assert_contains(
                &goal["reason"],
                &[
                    &format!("the change to {path} was left out"),
                    "written anew",
                ],
            );
        }
    }
}

#[test]
fn a_file_whose_filter_only_strips_or_expands_text_may_be_edited() {
    let repo = filtered(
        r"git config filter.key.clean 'sed s/@.*@/@@/'
        git config filter.key.smudge 'sed s/@@/@expanded@/'
        echo 'vault/** filter=key' > .gitattributes",
    );
    repo.commit("echo 'made by @@' > vault/old");
    commit_agent(&repo, "echo 'and @me@' >> vault/old", json!({}));
    repo.run(0);
    assert_eq!(repo.goal_file("vault/old"), "made by @@\nand @@");
}

#[test]
fn a_driver_that_is_missing_or_fails_costs_nothing() {
    let cases = [
        ("lfs", "true", "vault/new needs the filter `lfs`"),
        (
            "git-crypt",
            "true",
            "vault/new needs the filter `git-crypt`",
        ),
        ("git-crypt-team", "true", "run `git-crypt unlock`"),
        (
            "own",
            "git config filter.own.required true",
            "set `filter.own.clean`",
        ),
        (
            "own",
            "git config filter.own.clean false",
            "the filter `own` failed on vault/new",
        ),
        (
            "own",
            "git config filter.own.process no-such-program",
            "no-such-program",
        ),
    ];
    for (filter, damage, words) in cases {
        let repo = Repo::new();
        repo.commit(&format!("echo 'vault/** filter={filter}' > .gitattributes"));
        commit_agent(&repo, "mkdir vault; echo hello > vault/new", json!({}));
        repo.sh(damage);
        let goal = repo.run(3);
        assert_contains(&goal["reason"], &[words]);
        assert_eq!(goal["nodes"]["a"]["attempts"], 0);

        repo.sh(&format!(
            "git config --remove-section filter.{filter} || :; \
             git config filter.{filter}.clean 'tr a-z A-Z'"
        ));
        repo.run(0);
        assert_eq!(repo.goal_file("vault/new"), "HELLO");
        assert_eq!(repo.take_calls(), "a");
    }
}

#[test]
fn any_other_filter_that_is_not_configured_does_nothing() {
    let repo = filtered("echo 'vault/** filter=nbstripout' > .gitattributes");
    commit_agent(&repo, "echo more >> vault/old", json!({}));
    repo.run(0);
    assert_eq!(
        repo.goal_file("vault/old"),
        "the old password is swordfish\nmore"
    );
}

#[test]
fn the_submitters_own_filters_apply_with_line_ends_left_alone() {
    let mut repo = Repo::new();
    commit_agent(
        &repo,
        r"for name in global info off; do printf 'x\r\n' > $name; done",
        json!({}),
    );
    repo.start_daemon();
    repo.sh(
        r#"printf 'global filter=name text\noff filter=name\n' > $S/attributes
        printf 'info filter=name\noff -filter\n' > .git/info/attributes
        git config -f $S/config core.attributesFile $S/attributes
        git config -f $S/config core.autocrlf true
        git config -f $S/config filter.name.clean 'printf "%%s\t" %f; cat'"#,
    );
    let config = repo.scratch.join("config");
    repo.set_env("GIT_CONFIG_GLOBAL", config.to_str().unwrap());
    repo.run(0);
    assert_eq!(
        repo.sh(
            "for name in global info off; do git cat-file blob gatework/p:$name; done; echo end"
        ),
        "global\tx\r\ninfo\tx\r\nx\r\nend"
    );
}

#[test]
fn neither_an_agents_attributes_nor_its_scripts_nor_the_checkouts_attributes_have_a_say() {
    let repo = Repo::new();
    repo.commit(
        "echo 'tr a-z A-Z' > clean.sh; git config filter.up.clean 'sh clean.sh'; \
         echo 'a filter=up' > .gitattributes",
    );
    let script =
        "echo 'b filter=up' > .gitattributes; echo 'echo mine' > clean.sh; echo word | tee a b";
    commit_agent(&repo, script, json!({}));
    repo.sh("echo 'b filter=up' > .gitattributes");
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "WORD");
    assert_eq!(repo.goal_file("b"), "word");
}

#[test]
fn an_agent_cannot_put_a_path_under_lfs_or_git_crypt() {
    let repo = filtered(CRYPT);
    repo.commit("printf '[attr]secret filter=git-crypt\\nvault/open -filter\\n' >> .gitattributes");
    let cases = [
        (
            "echo '*.bin filter=lfs' >> .gitattributes",
            ".gitattributes was",
        ),
        (
            "echo 'new filter=git-crypt' >> .gitattributes; echo $WORD > new",
            ".gitattributes, new was",
        ),
        (
            "mkdir d; echo 'new secret' > d/.gitattributes; echo $WORD > d/new",
            "d/.gitattributes, d/new was",
        ),
        (
            "sed -i /open/d .gitattributes; echo $WORD > vault/open",
            ".gitattributes, vault/open was",
        ),
    ];
    for (number, (script, words)) in cases.iter().enumerate() {
        commit_agent(&repo, &format!("WORD=opensesame; {script}"), json!({}));
        let goal = repo.json(&format!("run p.yaml --id case{number}"), 1);
        assert_contains(
            &goal["reason"],
            &[words, "a person must commit that line first"],
        );
    }
    assert_never_stored(&repo, "^opensesame$");
}

#[test]
fn work_from_before_its_path_had_a_filter_is_written_anew() {
    let repo = Repo::new();
    commit_agent(
        &repo,
        "mkdir -p vault; [ -e vault/new ] || echo word > vault/new",
        json!({}),
    );
    repo.run(0);
    repo.commit(CRYPT);
    repo.run(0);
    assert_contains(&repo.brief("a", 2), &["filter of vault/new has changed"]);
    assert_contains(&repo.goal_file("vault/new"), &["GITCRYPT"]);
}

#[test]
fn a_secret_is_found_in_the_plain_text() {
    let mut repo = filtered(CRYPT);
    repo.set_env("TOKEN", "a-long-secret-value");
    repo.commit_pipeline(
        "
        nodes:
          a:
            script: echo $TOKEN > vault/new
            owns: vault
            attempts: 1
            contract: {checks: 'true'}
        ",
    );
    assert_contains(
        &repo.run(1)["reason"],
        &["vault/new holds the secret in TOKEN"],
    );
}

#[test]
fn what_setup_decrypts_may_be_edited_without_being_stored() {
    let repo = filtered(CRYPT);
    let setup = "for name in old unowned; do echo opensesame > vault/$name; done";
    commit_agent(
        &repo,
        "echo more >> vault/old",
        json!({"setup": setup, "owns": "vault/old"}),
    );
    repo.run(0);
    assert_never_stored(&repo, "^opensesame$");
    land_cleanly(&repo);
    assert_eq!(repo.sh("ls vault; cat vault/old"), "old\nopensesame\nmore");
}

#[test]
fn the_gate_on_the_working_tree_sees_files_as_git_add_would_store_them() {
    let repo = filtered(CRYPT);
    commit_agent(
        &repo,
        "true",
        json!({"contract": {"checks": "grep -q GITCRYPT vault/new"}}),
    );
    repo.sh("echo opensesame > vault/new");
    repo.cli("gate p.yaml", 0);
    assert_never_stored(&repo, "opensesame");
}

#[test]
fn the_gate_on_the_working_tree_has_the_content_of_old_and_new_lfs_files() {
    let repo = filtered(LFS);
    let checks = "grep -q swordfish vault/old && grep -q word vault/new";
    commit_agent(&repo, "true", json!({"contract": {"checks": checks}}));
    repo.sh("echo word > vault/new");
    repo.cli("gate p.yaml", 0);
}

#[test]
fn an_agent_edits_the_content_of_an_lfs_file() {
    let repo = filtered(LFS);
    let script = "cp vault/old vault/copy; echo more >> vault/old";
    let checks = "grep -q swordfish vault/copy && grep -q more vault/old";
    commit_agent(&repo, script, json!({"contract": {"checks": checks}}));
    repo.run(0);
    repo.cli("gc", 0);
    repo.cli("reproduce p", 0);
    assert_contains(&repo.goal_file("vault/old"), &["version https://git-lfs"]);
    land_cleanly(&repo);
    assert_eq!(
        repo.sh("cat vault/old"),
        "the old password is swordfish\nmore"
    );
}

/// Makes a clone that has only the pointer of `vault/old`.
fn clone_without_lfs_content() -> Repo {
    let mut repo = filtered(LFS);
    repo.sh("git clone -q file://$PWD ../clone; git -C ../clone lfs install --local");
    repo.root.set_file_name("clone");
    repo
}

#[test]
fn lfs_content_that_the_user_has_not_pulled_stays_a_pointer_that_cannot_be_edited() {
    let repo = clone_without_lfs_content();
    commit_agent(&repo, "echo more >> vault/old", json!({}));
    let printed = repo.cli("run p.yaml", 1);
    assert_contains(&printed.err, &["vault/old; `git lfs pull` gets it"]);
    assert_contains(&printed.out, &["the change to vault/old was left out"]);
}

#[test]
fn lfs_content_of_another_base_is_downloaded() {
    let repo = clone_without_lfs_content();
    commit_agent(
        &repo,
        "touch a",
        json!({"contract": {"checks": "grep -q newer vault/old"}}),
    );
    repo.sh(
        "git lfs pull; cd ../repo; echo newer > vault/old; git commit -qam Newer; cd ../clone; git fetch -q",
    );
    repo.cli("run p.yaml --base origin/main", 0);
}

#[test]
fn the_gate_on_the_working_tree_needs_no_driver() {
    let repo = filtered("echo 'vault/** filter=git-crypt' > .gitattributes");
    commit_agent(
        &repo,
        "true",
        json!({"contract": {"checks": "grep -q word vault/new"}}),
    );
    repo.sh("echo word > vault/new");
    repo.cli("gate p.yaml", 0);
}

#[test]
fn lfs_content_that_waits_for_approval_outlasts_a_prune() {
    let repo = with_lfs();
    commit_agent(
        &repo,
        "mkdir vault; seq 7000 > vault/big",
        json!({"approval": true}),
    );
    repo.run(4);
    assert_eq!(
        repo.sh("git lfs prune > /dev/null; find .git/lfs/objects -type f"),
        ""
    );
    repo.cli("gc", 0);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    land_cleanly(&repo);
    repo.sh("seq 7000 | cmp - vault/big");
    repo.cli("gc --forget p", 0);
    assert_eq!(repo.sh("ls .git/gatework/objects.git/lfs"), "");
}
