use super::*;
use crate::test_support::{Bench, sh};
use gatework_core::record::{Change, Fault, Oid};

const ODD_FILES: &str = r#"mkdir -p d/e; printf 'a\r\n' > d/e/crlf; printf '\000\377' > "$(printf 'new\nline\377')"; : > empty
    echo x > run; chmod +x run; ln -s d//e/ link; echo x > d.x; echo x > d0; echo '* text=auto eol=crlf ident' > .gitattributes"#;

#[test]
fn a_captured_tree_is_the_one_that_git_would_make_and_reads_back_clean() {
    let bench = Bench::new();
    let tree = bench.tree(ODD_FILES);
    let theirs = format!(
        "mkdir g; cd g; git init -q; echo '* -text -ident' > .git/info/attributes; {ODD_FILES}; git add -A; git write-tree"
    );
    assert_eq!(sh(bench.folder.path(), &theirs).trim(), tree.to_string());
    assert_eq!(bench.after(tree, r#"test -z "$(git status --porcelain)"; git fsck --strict; git commit -q --allow-empty -m x"#), tree);
}

#[test]
fn the_ignore_files_that_a_workspace_ends_with_count_and_tracked_files_always_do() {
    let bench = Bench::new();
    let tracked = bench.tree("mkdir build; touch build/tracked old.o");
    let input = bench.after(
        tracked,
        "mkdir sub; printf 'build/\\n*.o\\n' > .gitignore; echo '!keep.o' > sub/.gitignore",
    );
    let script = "echo x | tee build/tracked build/new old.o new.o sub/new.o sub/keep.o keep.o secret; echo secret >> .gitignore; echo '*' > .git/info/exclude";
    assert_eq!(
        bench.changed(input, bench.after(input, script)),
        ["~.gitignore", "~build/tracked", "~old.o", "+sub/keep.o"]
    );
}

#[test]
fn an_ignore_file_that_the_node_may_not_change_or_see_still_counts() {
    let bench = Bench::new();
    let input = bench.tree("mkdir own; echo .env > .gitignore; echo '*.log' > own/.gitignore");
    let script = "echo other > .gitignore; mkdir own; touch own/.env own/x.log own/other own/kept";
    let captured = bench.capture(input, script, &["own"], &["own/.gitignore"], true);
    assert_eq!(bench.changed(input, captured.output), ["+own/kept"]);
}

#[test]
fn an_ignore_file_that_is_a_fifo_has_no_patterns_and_an_unreadable_one_has() {
    let bench = Bench::new();
    let script = "mkdir a b; mkfifo a/.gitignore; echo x > b/.gitignore; chmod 0 b/.gitignore; touch a/x b/x";
    assert_eq!(
        bench.changed(bench.objects.empty_tree(), bench.tree(script)),
        ["+a/x", "+b/.gitignore"]
    );
}

#[test]
fn an_ignore_file_that_git_finds_too_large_has_no_patterns() {
    let bench = Bench::new();
    let empty = bench.objects.empty_tree();
    let script = "echo x > .gitignore; truncate -s 101M .gitignore; touch x";
    let captured = bench.capture(empty, script, &["x"], &[], true);
    assert_eq!(bench.changed(empty, captured.output), ["+x"]);
}

#[test]
fn an_unruly_workspace_loses_no_work() {
    let bench = Bench::new();
    let input = bench.tree("echo same > same; echo x > piped; mkdir was; touch was/x now");
    let script = "cp -p same .time; echo SAME > same; touch -r .time same; rm .time piped now; mkfifo piped fifo
        mkdir -p shut/in now; touch shut/in/x now/x; chmod 0 shut/in/x shut/in shut; rm -r was; touch was
        git init -q nested; touch nested/x .git/index.lock; git config core.fsmonitor 'touch ran'; mkdir hollow";
    let expected = [
        "+nested/x",
        "-now",
        "+now/x",
        "-piped",
        "~same",
        "+shut/in/x",
        "+was",
        "-was/x",
    ];
    assert_eq!(bench.changed(input, bench.after(input, script)), expected);
}

#[test]
fn what_breaks_a_rule_is_named_and_the_rest_is_kept() {
    let bench = Bench::new();
    let input = bench.tree("mkdir -p own/held other; touch own/held/secret other/a");
    let script = "test ! -e own/held; mkdir own; touch own/fine own/held; rm other/a; cd own
        ln -s /etc/passwd absolute; ln -s ../.. up; ln -s .. root; ln -s root/.. through; ln -s ../.git/config git; ln -s loop loop";
    let captured = bench.capture(input, script, &["own"], &["**/secret"], false);
    assert_eq!(
        bench.changed(input, captured.output),
        ["+own/fine", "+own/loop", "+own/root"]
    );
    let leaves = ["absolute", "git", "through", "up"]
        .map(|name| format!("own/{name} (a symlink that leaves the tree)"));
    assert_eq!(
        captured.fault.unwrap().to_string(),
        format!(
            "changed other/a (not owned), own/held (protected), {}",
            leaves.join(", ")
        )
    );

    let captured = bench.capture(
        input,
        "touch own/x stray; truncate -s 9G other/a",
        &["own"],
        &[],
        true,
    );
    assert_eq!(
        (captured.fault, captured.dropped),
        (None, vec!["other/a".into(), "stray".into()])
    );
    assert_eq!(bench.changed(input, captured.output), ["+own/x"]);
}

#[test]
fn a_workspace_past_a_limit_is_refused_without_being_read() {
    let bench = Bench::new();
    for (script, words) in [
        (
            "truncate -s 900G huge",
            "past the limit of 256 MiB, and its largest file is huge",
        ),
        (
            "mkdir -p $(printf 'd/%.0s' $(seq 300))",
            "passes the limit of 200 folders",
        ),
        (
            "seq 999999 > .gitignore",
            ".gitignore passes the limit of 2 MiB of patterns",
        ),
        ("rm -rf \"$PWD\"", "removed its workspace"),
    ] {
        let fault = bench
            .capture(bench.objects.empty_tree(), script, &["**"], &[], false)
            .fault
            .unwrap();
        assert!(
            matches!(fault, Fault::Unusable { .. }) && fault.to_string().contains(words),
            "{fault}"
        );
    }
}

#[test]
fn a_change_merges_onto_other_edits_or_names_its_conflicts() {
    let bench = Bench::new();
    let base = bench.tree("seq 20 | tee lines mode both gone > clash; printf '\\000a' > binary");
    let change = "echo end >> lines; chmod +x mode; echo x > both; echo x >> gone; sed -i 1s/1/a/ clash; printf b >> binary; touch d; echo a > added";
    let change = Change {
        from: base,
        to: bench.after(base, change),
    };
    let onto = bench.after(base, "sed -i 1s/1/b/ lines mode clash; echo x > both; rm gone; printf c >> binary; mkdir d; touch d/x; echo b > added");
    let merged = bench.objects.merge(onto, &[change], &|_| true).unwrap();
    assert_eq!(
        merged.conflicting_paths(),
        ["added", "binary", "clash", "d", "gone"]
    );
    assert_eq!(
        merged.tree,
        bench.after(onto, "echo end >> lines; chmod +x mode")
    );
    assert!(bench.text(merged.tree, "lines").starts_with("b\n2\n"));
    let marked = String::from_utf8(merged.conflicts[2].marked.clone().unwrap()).unwrap();
    assert!(
        marked.starts_with(
            "<<<<<<< now\nb\n||||||| before both\n1\n=======\na\n>>>>>>> your earlier change\n2\n"
        ),
        "{marked}"
    );
}

#[test]
fn git_applies_a_patch_to_give_the_same_tree() {
    let bench = Bench::new();
    let from = bench
        .tree("seq 30 > 'two words'; printf 'a\\rb\\r\\nend' > cr; echo x | tee gone mode kind");
    let to = bench.after(from, r#"sed -i '2d; 25s/$/!/' 'two words'; printf '\351\n' >> cr; rm gone kind; ln -s cr kind; chmod +x mode; : > empty; echo y > 'gr"öße'"#);
    let changes = bench.objects.diff(Change { from, to }).unwrap();
    let file = bench.folder.path().join("patch");
    std::fs::write(&file, bench.objects.patch(&changes, usize::MAX).unwrap()).unwrap();
    assert_eq!(
        bench.after(
            from,
            &format!("git apply --whitespace=nowarn {}", file.display())
        ),
        to
    );
    assert_eq!(
        bench.objects.stat(&changes).unwrap().to_string(),
        "7 files, +4 -5"
    );
    assert!(
        bench
            .objects
            .patch(&changes, 100)
            .unwrap()
            .ends_with(b"more files changed]\n")
    );
}

#[test]
fn landing_changes_nothing_if_the_base_has_moved_since_it_was_looked_at() {
    let bench = Bench::new();
    let script =
        "mkdir r; cd r; git init -qb main; git config user.name a; git config user.email a@b
        commit() { touch $1; git add $1; git commit -qm $1; git rev-parse HEAD; }
        commit old; git checkout -qb goal; commit new; git checkout -q main; commit moved";
    let ids = Vec::from_iter(
        sh(bench.folder.path(), script)
            .lines()
            .map(|id| id.parse::<Oid>().unwrap()),
    );
    let repo = Repo::discover(&bench.folder.path().join("r")).unwrap();
    assert_eq!(
        repo.land("refs/heads/main", ids[0], ids[1], &[]).unwrap(),
        Landing::BaseMoved
    );
    assert_eq!(
        sh(&repo.root, "git status --porcelain; ls; git rev-parse HEAD"),
        format!("moved\nold\n{}\n", ids[2])
    );
}
