//! Repositories as people really have them.

use crate::harness::*;

/// Commits a node whose files git would convert, and then runs and lands it among hooks, signers,
/// attributes and variables. Each program of those leaves a line in `$S/ran`.
fn landed_among_hostile_settings() -> Repo {
    let mut repo = Repo::new();
    repo.commit(
        "printf 'one\\n' > lf; echo '$Id$' > kept; \
         printf 'kept export-ignore ident\\n' > .gitattributes; echo x > a; git add a; \
         echo a > .gitignore",
    );
    repo.commit_pipeline(
        r"
        nodes:
          a:
            script: printf 'crlf\r\n' >> a; cp lf new.log; git commit -qam mine
            owns: [a, new.log]
            contract: {checks: [test $(cat lf new.log a | wc -c) = 16, 'grep -Fx \$Id\$ kept']}
        ",
    );
    repo.sh(
        r#"mkdir ~/hooks; printf '#!/bin/sh\necho "$0" >> %s/ran; exit 1\n' $S > ~/trap
        chmod +x ~/trap
        for hook in pre-commit post-commit post-checkout post-merge reference-transaction \
            post-index-change pre-auto-gc; do cp ~/trap .git/hooks/$hook; done
        git config --global core.autocrlf true
        git config --global commit.gpgSign true; git config --global gpg.program ~/trap
        git config core.fsmonitor ~/trap
        git init -q ~/stray"#,
    );
    let stray = format!("{}/stray/.git", repo.env["HOME"]);
    repo.set_env("GIT_DIR", &stray);
    repo.set_env("GIT_INDEX_FILE", &format!("{stray}/other-index"));
    repo.run(0);
    repo.cli("land p", 0);
    repo.env
        .retain(|name, _| !["GIT_DIR", "GIT_INDEX_FILE"].contains(&name.as_str()));
    repo
}

/// Writes a pipeline in a repository that has no commit.
fn project_without_commit() -> Repo {
    let repo = Repo::without_commit("repo", "");
    repo.write_pipeline(
        "p.yaml",
        "
        nodes:
          a:
            script: touch a
            owns: a
            contract: {checks: 'true'}
        ",
    );
    repo
}

/// Asserts that `big`, which the script commits, must be left out of a view and is then kept.
fn assert_refused_only_in_a_view(set_up: &str, cause: &str) {
    let repo = Repo::new();
    repo.commit(set_up);
    repo.commit_one_node("touch a", "true", "");
    assert_contains(
        &repo.cli("run p.yaml", 2).err,
        &[cause, r#"inputs: ["**", "!big"]"#],
    );
    assert_eq!(repo.take_calls(), "");
    repo.commit_one_node("touch a", "test ! -e big", r#"inputs: ["**", "!big"]"#);
    repo.run(0);
    assert_eq!(repo.sh("git diff --name-only main gatework/p"), "a");
}

fn assert_lands_soundly(repo: &Repo) {
    repo.run(0);
    repo.cli("gc", 0);
    repo.cli("land p", 0);
    repo.sh("test -f a; git fsck --strict");
}

#[test]
fn no_hook_or_signer_of_the_users_runs() {
    let repo = landed_among_hostile_settings();
    assert_eq!(repo.sh("cat $S/ran 2> /dev/null || :"), "");
}

#[test]
fn the_clients_git_variables_lead_to_no_other_repository() {
    let repo = landed_among_hostile_settings();
    assert_eq!(
        repo.sh("git -C ~/stray count-objects"),
        "0 objects, 0 kilobytes"
    );
}

#[test]
fn no_attribute_or_setting_changes_a_byte() {
    let repo = landed_among_hostile_settings();
    assert_eq!(
        repo.sh("git cat-file blob main:a | od -An -c | tr -d ' '; git cat-file -s main:new.log"),
        "x\\ncrlf\\r\\n\n4"
    );
}

#[test]
fn a_repository_with_no_commit_is_refused() {
    let repo = project_without_commit();
    assert_contains(&repo.cli("run p.yaml", 2).err, &["no commit yet"]);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn outside_a_repository_a_pipeline_can_only_be_validated() {
    let repo = project_without_commit();
    repo.sh("rm -rf .git");
    assert_contains(
        &repo.cli("run p.yaml", 2).err,
        &["not in the work tree of a git repository"],
    );
    repo.cli("validate p.yaml", 0);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_submodule_is_refused_only_in_a_view() {
    let set_up = "mkdir big; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),big";
    assert_refused_only_in_a_view(set_up, "big is a submodule");
}

#[test]
fn an_lfs_file_is_refused_only_in_a_view() {
    let set_up = "echo 'big filter=lfs' > .gitattributes; \
        printf 'version https://git-lfs.github.com/spec/v1\\nsize 9\\n' > big";
    assert_refused_only_in_a_view(set_up, "big is stored in Git LFS");
}

#[test]
fn a_shallow_clone_works() {
    let mut shallow = Repo::new();
    shallow.commit_one_node("touch a", "test -f README.md", "");
    shallow.sh("git clone -q --depth 1 file://$PWD ../clone");
    shallow.root.set_file_name("clone");
    assert_lands_soundly(&shallow);
}

#[test]
fn a_sha256_repository_works() {
    let sha256 = Repo::at("repo", "--object-format=sha256");
    sha256.commit_one_node("touch a; git status", "test -f README.md", "");
    assert_lands_soundly(&sha256);
}

#[test]
fn a_linked_work_tree_runs_its_own_pipeline_on_the_shared_daemon() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "");
    repo.sh("git worktree add -q ../linked; cd ../linked; \
        sed -i 's/touch a/echo linked > a/' p.yaml; mkdir sub; cd sub; \
        $GATEWORK run ../p.yaml");
    let goal = repo.json("status p", 0);
    assert_eq!(goal["state"], "accepted");
    assert_eq!(goal["base"], "linked");
    assert_eq!(repo.goal_file("a"), "linked");
}
