//! What makes a large repository quick gives nothing up: workspaces that are used again, and
//! unpacked trees that gates share.

use serde_json::{Value, json};

use crate::harness::*;

/// Makes a repository with about this many files in `src`, a link, a program and a secret.
fn large_repo(files: u32, init_flags: &str) -> Repo {
    let repo = Repo::at("repo", init_flags);
    repo.commit(&format!(
        "for folder in a b c d; do mkdir -p src/$folder; for file in $(seq {}); \
            do echo $folder$file > src/$folder/$file; done; done
        echo '*.log' > .gitignore; ln -s src/a link; echo x > tool; chmod +x tool; \
            echo sesame > secret",
        files / 4
    ));
    repo
}

/// A script that prints every name, kind, mode, content and attribute, and then all that git knows.
const LISTING: &str = "{ find . -name .git -prune -o -printf '%p %y %m %l %n\\n' | sort
    find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 cksum
    /usr/bin/python3 -c 'import os; \
        print([os.listxattr(name) for name in \"src src/a src/d\".split()])'
    git status --short; git fsck --no-dangling 2>&1; git for-each-ref; \
        git cat-file --batch-all-objects --batch-check; cat .git/config; ls .git .git/info; }";

#[test]
fn nothing_of_one_agent_reaches_the_next_in_a_workspace_that_is_used_again() {
    for (init_flags, on_pack) in [
        ("", ":"),
        (
            "--object-format=sha256",
            "chmod u+w .git/objects/pack/*; for pack in .git/objects/pack/*.pack; \
             do echo junk >> $pack; done",
        ),
    ] {
        let repo = large_repo(120, init_flags);
        let mess = format!(
            "echo private > notes.log; mkdir -p empty/er src/a/.git; mkfifo src/a/fifo; \
                echo work > messy; git add -f .; git commit -qm Mine; git tag mine
            git config alias.x y; mkdir .git/hooks; echo '*' > .git/info/exclude; {on_pack}
            cp -p src/a/1 $S/old; echo XX > src/a/1; touch -r $S/old src/a/1; \
                ln src/a/2 $S/second-name; chmod 600 src/a/3; chmod 700 src/b; chmod -x tool
            /usr/bin/python3 -c 'import os; os.setxattr(\"src/a\", \"user.left\", b\"\")'
            rm src/a/4 link; mkdir src/a/4; ln -s /etc link; mv src/c $S/c; ln -s $S/c src/c; \
                mv src/a/5 src/a/swap; mv src/a/6 src/a/5; mv src/a/swap src/a/6"
        );
        let look = format!(
            "{LISTING} > $S/$GATEWORK_NODE; stat -c '%i %z' src/d/1 > $S/inode-$GATEWORK_NODE; \
             touch $GATEWORK_NODE"
        );
        let agents = json!({
            "looker": look,
            "messy": {"run": format!("set -e; {mess}"), "isolation": "none"},
        });
        let nodes = json!({
            "1st": node_making("1st", "looker"),
            "messy": with_keys(node_making("messy", "messy"), json!({"strays": "drop"})),
            "next": node_making("next", "looker"),
        });
        repo.commit_with_agents(agents, json!({"concurrency": 1, "nodes": nodes}));
        repo.run(0);
        assert_eq!(
            repo.sh("cat $S/inode-next"),
            repo.sh("cat $S/inode-1st"),
            "the workspace was not used again"
        );
        assert_eq!(repo.sh("diff $S/1st $S/next || :"), "");
        assert_eq!(
            repo.sh("ls $S/c | wc -l; grep -c '^.\\?[MADR?] ' $S/next || :"),
            "30\n0"
        );
        repo.assert_clean();
    }
}

#[test]
fn an_edit_that_hides_from_stat_is_seen_in_any_workspace() {
    let repo = large_repo(120, "");
    let edit = "file=src/a/${GATEWORK_NODE#n}; cp -p $file $S/old; touch -r src/a $S/folder; \
        printf Z | dd of=$file conv=notrunc; touch -r $S/old $file; \
        touch -r $S/folder src/a";
    let node = |at: u32| (format!("n{at}"), node_making(&format!("src/a/{at}"), "sly"));
    repo.commit_with_agents(
        json!({"sly": edit}),
        json!({"concurrency": 1, "nodes": Value::from_iter((1..4).map(node))}),
    );
    repo.run(0);
    assert_eq!(
        [1, 2, 3, 4].map(|at| repo.goal_file(&format!("src/a/{at}"))),
        ["Z1", "Z2", "Z3", "a4"]
    );
}

#[test]
fn a_file_that_one_goal_hides_is_gone_from_a_workspace_that_another_had() {
    let repo = large_repo(120, "");
    let search = "! cat secret && ! git cat-file --batch-all-objects --batch | grep -qa ^sesame && \
        stat -c '%i %z' src/d/1 > $S/inode && touch b";
    repo.write_pipeline(
        "hiding.yaml",
        &format!(
            "nodes:\n  b:\n    script: {search}\n    owns: b\n    attempts: 1\n    contract: \
             {{hidden: secret, checks: test -e b}}"
        ),
    );
    let node = |name: &str, script: &str| {
        format!(
            "  {name}:\n    script: {script}; \
             touch {name}\n    owns: {name}\n    contract: {{checks: test -e {name}}}\n"
        )
    };
    repo.commit_pipeline(&format!(
        "nodes:\n{}{}",
        node("a", "stat -c '%i %z' src/d/1 > $S/first"),
        node("held", HOLD)
    ));
    repo.submit_until_held();
    wait_until("the first node", || repo.status("p").contains("a accepted"));
    repo.cli("run hiding.yaml", 0);
    assert_eq!(
        repo.sh("cat $S/inode"),
        repo.sh("cat $S/first"),
        "the workspace was not used again"
    );
    repo.release();
}

#[test]
fn gates_that_share_an_unpacked_tree_each_see_only_their_own_view() {
    let repo = large_repo(2400, "");
    repo.commit(
        "mkdir reports; echo '<testsuite><testcase \
         name=\"old\"><failure/></testcase></testsuite>' | \
         tee reports/old.xml > src/d/old.xml; ln -s src/d out",
    );
    let pass = "echo '<testsuite><testcase name=\"t\"/></testsuite>'";
    let mess = format!(
        "grep -c ' /gatework/view overlay ' /proc/mounts; echo spoiled > src/a/1; touch litter; \
         rm src/a/2; rm -r src/d; mkdir src/d; {pass} | tee reports/new.xml > out/new.xml"
    );
    let fresh = "grep -qx a1 src/a/1 && test -e src/a/2 -a -e src/d/1 -a ! -e litter";
    let contract = |own: &str| {
        let checks = json!([
            format!("{fresh} && test ! -e secret && {own}"),
            {"run": mess, "junit": ["reports", "out/new.xml"]},
            {"run": format!("{fresh} && cat secret"), "hidden": true},
        ]);
        json!({"hidden": "secret", "checks": checks})
    };
    let agents = json!({
        "remover": "rm -r src/b src/c/1; mkdir src/c/1; touch src/c/1/new",
        "adder": "touch added",
    });
    let nodes = json!({
        "remove": {
            "agent": "remover",
            "owns": ["src/b", "src/c"],
            "attempts": 1,
            "contract": contract("test ! -e src/b -a -e src/c/1/new -a -e src/c/2"),
        },
        "add": {
            "agent": "adder",
            "owns": "added",
            "attempts": 1,
            "contract": contract("test -e added"),
        },
    });
    repo.commit_with_agents(agents, json!({"nodes": nodes}));
    let goal = repo.run(0);
    assert_eq!(goal["tally"]["gates"], 4);
    assert_eq!(goal["nodes"]["add"]["tests"], 2);
    if repo.sh("bwrap --help").contains("--overlay-src") {
        assert_eq!(
            repo.json("report p add", 0)["nodes"][0]["gate"]["checks"][1]["output"],
            "1\n"
        );
    } else {
        report_skipped("this bubblewrap has no overlays, so views were copied");
    }
    repo.assert_clean();
}
