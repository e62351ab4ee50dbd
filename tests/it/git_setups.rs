//! Repositories as people really have them.

use crate::harness::*;

#[test]
fn hooks_signers_and_attributes_neither_run_nor_change_a_byte() {
    let mut repo = Repo::new();
    repo.commit("printf 'one\\n' > lf; echo '$Id$' > kept; printf 'kept export-ignore ident\\n' > .gitattributes; echo x > a; git add a; echo a > .gitignore");
    repo.pipeline(
        r"
        nodes:
          a:
            script: printf 'crlf\r\n' >> a; cp lf new.log; git commit -qam mine
            owns: [a, new.log]
            contract: {checks: [test $(cat lf new.log a | wc -c) = 16, 'grep -Fx \$Id\$ kept']}
        ",
    );
    repo.sh(
        r#"mkdir ~/hooks; printf '#!/bin/sh\necho "$0" >> %s/ran; exit 1\n' $S > ~/trap; chmod +x ~/trap
        for hook in pre-commit post-commit post-checkout post-merge reference-transaction post-index-change pre-auto-gc; do cp ~/trap .git/hooks/$hook; done
        git config --global core.autocrlf true
        git config --global commit.gpgSign true; git config --global gpg.program ~/trap; git config core.fsmonitor ~/trap
        git init -q ~/stray"#,
    );
    let stray = format!("{}/stray/.git", repo.env["HOME"]);
    repo.set("GIT_DIR", &stray);
    repo.set("GIT_INDEX_FILE", &format!("{stray}/other-index"));
    repo.run(0);
    repo.cli("land p", 0);
    repo.env
        .retain(|name, _| !["GIT_DIR", "GIT_INDEX_FILE"].contains(&name.as_str()));
    assert_eq!(
        repo.sh("cat $S/ran 2> /dev/null || :; git -C ~/stray count-objects"),
        "0 objects, 0 kilobytes"
    );
    assert_eq!(
        repo.sh("git cat-file blob main:a | od -An -c | tr -d ' '; git cat-file -s main:new.log"),
        "x\\ncrlf\\r\\n\n4"
    );
}

#[test]
fn a_repository_with_no_commit_and_a_folder_that_is_none_are_refused_with_the_cause() {
    let repo = Repo::without_commit("repo", "");
    repo.write_pipeline(
        "p.yaml",
        "nodes:\n  a:\n    script: touch a\n    owns: a\n    contract: {checks: 'true'}",
    );
    has(&repo.cli("run p.yaml", 2).err, &["no commit yet"]);
    repo.sh("$GATEWORK daemon stop; rm -rf .git");
    has(
        &repo.cli("run p.yaml", 2).err,
        &["not in the work tree of a git repository"],
    );
    repo.cli("validate p.yaml", 0);
    assert_eq!(repo.calls(), "");
}

#[test]
fn submodules_and_lfs_files_are_refused_in_a_view_and_kept_outside_one() {
    for (set_up, cause) in [
        (
            "mkdir big; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),big",
            "big is a submodule",
        ),
        (
            "echo 'big filter=lfs' > .gitattributes; printf 'version https://git-lfs.github.com/spec/v1\\nsize 9\\n' > big",
            "big is stored in Git LFS",
        ),
    ] {
        let repo = Repo::new();
        repo.commit(set_up);
        repo.one_node("touch a", "true", "");
        has(
            &repo.cli("run p.yaml", 2).err,
            &[cause, r#"inputs: ["**", "!big"]"#],
        );
        assert_eq!(repo.calls(), "");
        repo.one_node("touch a", "test ! -e big", r#"inputs: ["**", "!big"]"#);
        repo.run(0);
        assert_eq!(repo.sh("git diff --name-only main gatework/p"), "a");
    }
}

#[test]
fn a_shallow_clone_and_a_sha256_repository_work() {
    let mut shallow = Repo::new();
    shallow.one_node("touch a", "test -f README.md", "");
    shallow.sh("git clone -q --depth 1 file://$PWD ../clone");
    shallow.root.set_file_name("clone");
    let sha256 = Repo::at("repo", "--object-format=sha256");
    sha256.one_node("touch a; git status", "test -f README.md", "");
    for repo in [shallow, sha256] {
        repo.run(0);
        repo.cli("gc", 0);
        repo.cli("land p", 0);
        repo.sh("test -f a; git fsck --strict");
    }
}

#[test]
fn linked_work_trees_share_one_daemon_and_each_has_its_own_pipeline_and_base() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "");
    repo.sh("git worktree add -q ../linked; cd ../linked; sed -i 's/touch a/echo linked > a/' p.yaml; mkdir sub; cd sub; $GATEWORK run ../p.yaml");
    let goal = repo.json("status p", 0);
    assert_eq!(
        (&goal["state"], &goal["base"], repo.result("a")),
        (&"accepted".into(), &"linked".into(), "linked".into())
    );
}
