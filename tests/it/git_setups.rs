//! Repositories as people really have them.

use serde_json::json;

use crate::harness::*;

/// Commits a node whose files git would convert, and then runs and lands it among hooks,
/// attributes and variables. The run has a signer too. Each program of those leaves a line in `$S/ran`.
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
    repo.sh("git config --global commit.gpgSign false");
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
fn a_goal_makes_the_first_commit_of_a_repository() {
    let repo = project_without_commit();
    assert_lands_soundly(&repo);
    assert_eq!(repo.sh("git log --format=%s"), "a: Do it.");
    assert_eq!(repo.sh("git status --porcelain"), "?? p.yaml");
    assert_eq!(repo.run(0)["tally"]["calls"], 0);
}

#[test]
fn a_goal_follows_the_first_commit_that_a_person_makes() {
    let repo = project_without_commit();
    repo.run(0);
    repo.commit("");
    repo.cli("land p --refresh", 0);
    assert_eq!(repo.sh("git ls-files"), "a\np.yaml");
}

#[test]
fn a_branch_named_gatework_moves_the_goals_branch_aside() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "");
    repo.sh("git checkout -qb gatework; git pack-refs --all");
    assert_eq!(repo.run(0)["branch"], "gatework-goals/p");
    assert_lands_soundly(&repo);
    repo.sh("git diff --exit-code gatework gatework-goals/p");
}

/// Returns a repository with an accepted goal, whose user signs with `$S/key`. That isn't there yet.
fn accepted_for_a_signer() -> Repo {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "");
    repo.sh(
        "git config gpg.format ssh; git config user.signingKey $S/key; \
        git config commit.gpgSign true",
    );
    repo.run(0);
    repo
}

#[test]
fn what_lands_is_signed_where_the_user_signs() {
    let repo = accepted_for_a_signer();
    let describe = "git log -1 --format='%T %P %an %ae %at %ct %B' gatework/p";
    let verified = repo.sh(describe);
    repo.sh("ssh-keygen -q -t ed25519 -N '' -f $S/key; echo \"* $(cat $S/key.pub)\" > $S/signers");
    repo.cli("land p", 0);
    repo.sh("git -c gpg.ssh.allowedSignersFile=$S/signers verify-commit main");
    assert_eq!(
        repo.sh("git rev-parse main"),
        repo.sh("git rev-parse gatework/p")
    );
    assert_eq!(repo.sh(describe), verified);
    assert_eq!(
        repo.json("status p", 0)["commit"],
        repo.sh("git rev-parse main")
    );
    repo.cli("land p", 0);
    assert_eq!(repo.run(0)["tally"]["calls"], 0);
}

#[test]
fn nothing_lands_unsigned_when_the_key_fails() {
    let repo = accepted_for_a_signer();
    assert_contains(&repo.cli("land p", 1).err, &["you sign your commits"]);
    repo.sh("test ! -e a");
    assert_eq!(repo.json("status p", 0)["state"], "accepted");
}

#[test]
fn a_partial_clone_fetches_its_missing_files_together() {
    for filter in ["blob:none", "tree:0"] {
        let mut repo = Repo::new();
        repo.commit("mkdir other; for n in $(seq 20); do echo $n > other/$n; done");
        repo.commit_one_node("touch a", "test -f other/20", "");
        repo.sh(&format!(
            r#"git config uploadpack.allowFilter true
            git clone -q --sparse --filter={filter} file://$PWD ../clone
            git -C ../clone config remote.origin.uploadpack "echo >> $S/fetches; git upload-pack""#
        ));
        repo.root.set_file_name("clone");
        repo.run(0);
        assert_eq!(repo.sh("wc -l < $S/fetches"), "1", "{filter}");
    }
}

#[test]
fn a_partial_clone_fetches_only_what_a_view_needs() {
    let mut repo = Repo::new();
    repo.commit("mkdir lib other; echo needed > lib/a; echo unneeded > other/b");
    repo.commit_one_node("cp lib/a a", "grep -q needed lib/a", "inputs: lib");
    repo.sh("git config uploadpack.allowFilter true
        git clone -q --sparse --filter=blob:none file://$PWD ../clone");
    repo.root.set_file_name("clone");
    repo.run(0);
    repo.cli("gc", 0);
    repo.cli("land p", 0);
    assert_eq!(
        repo.sh("git rev-list --objects --missing=print main | sed -n 's/^?//p'"),
        repo.sh("git rev-parse main:other/b")
    );
}

#[test]
fn a_file_with_crlf_by_its_attributes_has_it_in_the_gate_and_lands_clean() {
    let repo = Repo::new();
    repo.commit("echo '[ab] text eol=crlf' > .gitattributes; echo hi > b");
    repo.commit_one_node("cp b a", "test $(cat a b | wc -c) = 8", "");
    assert_lands_soundly(&repo);
    assert_eq!(
        repo.sh("git cat-file -s main:a; touch -d 2001-01-01 a; git status --porcelain"),
        "3"
    );
}

#[test]
fn a_check_can_ask_git_about_its_view() {
    let repo = Repo::new();
    repo.sh("git tag -am Release v1.2");
    let check = r#"test "$(git ls-files | xargs)" = 'README.md a' && git diff --exit-code && git describe | grep ^v1.2-1-"#;
    repo.commit_one_node("touch a", check, "");
    repo.run(0);
}

#[test]
fn a_commit_outside_the_view_makes_nothing_stale_though_it_is_tagged() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "git status", "inputs: []");
    repo.run(0);
    repo.commit("touch other");
    repo.sh("git tag v2");
    assert_eq!(repo.run(0)["tally"]["gates"], 0);
}

#[test]
fn an_agent_has_the_history_of_its_base() {
    let repo = Repo::new();
    repo.commit_one_node("git log --format=%H > a", "true", "");
    repo.run(0);
    assert_eq!(repo.goal_file("a"), repo.sh("git log --format=%H"));
}

#[test]
fn a_folder_with_an_absolute_link_can_be_moved() {
    let repo = Repo::new();
    repo.commit("mkdir old; ln -s /usr/bin/env old/env");
    let commit_agent = |script: &str| {
        let node =
            json!({"agent": "mover", "owns": "**", "attempts": 1, "contract": {"checks": "true"}});
        repo.commit_with_agents(json!({"mover": script}), json!({"nodes": {"a": node}}));
    };
    commit_agent("cp -a old new");
    assert_contains(&repo.run(1)["reason"], &["new/env"]);
    commit_agent("rm -rf new; mv old new");
    repo.run(0);
    assert_eq!(repo.goal_file("new/env"), "/usr/bin/env");
}

#[test]
fn the_gate_takes_no_mode_from_a_disk_that_git_does_not_trust() {
    let repo = Repo::new();
    repo.commit("touch tool plain; chmod +x tool");
    repo.commit_one_node(
        "true",
        "test -x tool && test ! -x plain && test ! -x new",
        "",
    );
    repo.sh(
        "git config core.fileMode false; echo x | tee tool plain new; \
        chmod -x tool; chmod +x plain new",
    );
    repo.cli("gate p.yaml", 0);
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
