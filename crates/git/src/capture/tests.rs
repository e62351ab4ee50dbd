//! Checks what a capture makes of the files that a script leaves in a workspace.

use gatework_core::record::{Fault, Oid};

use super::Captured;
use crate::test_support::{Bench, ScriptRules, sh};

const ODD_FILES: &str = r#"mkdir -p d/e; printf 'a\r\n' > d/e/crlf
    printf '\000\377' > "$(printf 'new\nline\377')"; : > empty
    echo x > run; chmod +x run; ln -s d//e/ link; echo x > d.x; echo x > d0
    echo '* text=auto eol=crlf ident' > .gitattributes"#;

#[test]
fn a_captured_tree_is_the_one_that_git_would_make() {
    let fixture = Bench::new();
    let with_git = format!(
        "mkdir g; cd g; git init -q; echo '* -ident' > .git/info/attributes
        {ODD_FILES}; git add -A; git write-tree"
    );
    let expected = sh(fixture.folder.path(), &with_git);
    assert_eq!(fixture.tree(ODD_FILES).to_string(), expected.trim());
}

#[test]
fn a_fresh_workspace_is_a_clean_repository() {
    let fixture = Bench::new();
    let tree = fixture.tree(ODD_FILES);
    let script = r#"test -z "$(git status --porcelain)"
        git fsck --strict; git commit -q --allow-empty -m x"#;
    assert_eq!(fixture.after(tree, script), tree);
}

/// Returns a tree whose ignore files match some of its own files.
fn tree_with_ignore_files(fixture: &Bench) -> Oid {
    let tracked = fixture.tree("mkdir build; touch build/tracked old.o");
    let script = r"mkdir sub; printf 'build/\n*.o\n' > .gitignore; echo '!keep.o' > sub/.gitignore";
    fixture.after(tracked, script)
}

#[test]
fn the_ignore_files_that_a_workspace_ends_with_decide_on_new_files() {
    let fixture = Bench::new();
    let input = tree_with_ignore_files(&fixture);
    let script = "echo x | tee build/new new.o sub/new.o sub/keep.o keep.o secret
        echo secret >> .gitignore; echo '*' > .git/info/exclude";
    let output = fixture.after(input, script);
    assert_eq!(
        fixture.changed(input, output),
        ["~.gitignore", "+sub/keep.o"]
    );
}

#[test]
fn a_tracked_file_counts_even_if_it_is_ignored() {
    let fixture = Bench::new();
    let input = tree_with_ignore_files(&fixture);
    let script = "echo x | tee build/tracked build/new old.o; echo '*' > .git/info/exclude";
    let output = fixture.after(input, script);
    assert_eq!(fixture.changed(input, output), ["~build/tracked", "~old.o"]);
}

#[test]
fn an_ignore_file_that_the_node_may_not_change_or_see_still_counts() {
    let fixture = Bench::new();
    let input = fixture.tree("mkdir own; echo .env > .gitignore; echo '*.log' > own/.gitignore");
    let script = "echo other > .gitignore; mkdir own; touch own/.env own/x.log own/other own/kept";
    let rules = ScriptRules {
        owns: &["own"],
        hidden: &["own/.gitignore"],
        drop_strays: true,
    };
    let captured = fixture.capture(input, script, rules);
    assert_eq!(fixture.changed(input, captured.output), ["+own/kept"]);
}

#[test]
fn an_ignore_file_that_is_a_fifo_has_no_patterns() {
    let fixture = Bench::new();
    let tree = fixture.tree("mkdir a; mkfifo a/.gitignore; touch a/x");
    let empty = fixture.objects.empty_tree();
    assert_eq!(fixture.changed(empty, tree), ["+a/x"]);
}

#[test]
fn an_ignore_file_that_was_made_unreadable_still_counts() {
    let fixture = Bench::new();
    let tree = fixture.tree("mkdir b; echo x > b/.gitignore; chmod 0 b/.gitignore; touch b/x");
    let empty = fixture.objects.empty_tree();
    assert_eq!(fixture.changed(empty, tree), ["+b/.gitignore"]);
}

#[test]
fn an_ignore_file_that_git_finds_too_large_has_no_patterns() {
    let fixture = Bench::new();
    let empty = fixture.objects.empty_tree();
    let script = "echo x > .gitignore; truncate -s 101M .gitignore; touch x";
    let rules = ScriptRules {
        owns: &["x"],
        hidden: &[],
        drop_strays: true,
    };
    let captured = fixture.capture(empty, script, rules);
    assert_eq!(fixture.changed(empty, captured.output), ["+x"]);
}

#[test]
fn an_unruly_workspace_loses_no_work() {
    let fixture = Bench::new();
    let input = fixture.tree("echo same > same; echo x > piped; mkdir was; touch was/x now");
    let script = "cp -p same .time; echo SAME > same; touch -r .time same
        rm .time piped now; mkfifo piped fifo
        mkdir -p shut/in now; touch shut/in/x now/x; chmod 0 shut/in/x shut/in shut
        rm -r was; touch was
        git init -q nested; touch nested/x .git/index.lock
        git config core.fsmonitor 'touch ran'; mkdir hollow";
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
    let output = fixture.after(input, script);
    assert_eq!(fixture.changed(input, output), expected);
}

fn tree_with_two_owners(fixture: &Bench) -> Oid {
    fixture.tree("mkdir -p own/held other; touch own/held/secret other/a")
}

fn capture_every_kind_of_breach(fixture: &Bench, input: Oid) -> Captured {
    let script = "test ! -e own/held; mkdir own; touch own/fine own/held; rm other/a; cd own
        ln -s /etc/passwd absolute; ln -s ../.. up; ln -s .. root; ln -s root/.. through
        ln -s ../.git/config git; ln -s loop loop";
    let rules = ScriptRules {
        owns: &["own"],
        hidden: &["**/secret"],
        drop_strays: false,
    };
    fixture.capture(input, script, rules)
}

#[test]
fn each_change_that_breaks_a_rule_is_named() {
    let fixture = Bench::new();
    let captured = capture_every_kind_of_breach(&fixture, tree_with_two_owners(&fixture));
    let links = ["absolute", "git", "through", "up"]
        .map(|name| format!("own/{name} (a symlink that leaves the tree)"))
        .join(", ");
    assert_eq!(
        captured.fault.unwrap().to_string(),
        format!("changed other/a (not owned), own/held (protected), {links}")
    );
}

#[test]
fn the_permitted_changes_are_kept_when_others_break_a_rule() {
    let fixture = Bench::new();
    let input = tree_with_two_owners(&fixture);
    let captured = capture_every_kind_of_breach(&fixture, input);
    assert_eq!(
        fixture.changed(input, captured.output),
        ["+own/fine", "+own/loop", "+own/root"]
    );
}

#[test]
fn dropped_strays_are_no_fault_whatever_their_size() {
    let fixture = Bench::new();
    let input = tree_with_two_owners(&fixture);
    let rules = ScriptRules {
        owns: &["own"],
        hidden: &[],
        drop_strays: true,
    };
    let captured = fixture.capture(input, "touch own/x stray; truncate -s 9G other/a", rules);
    assert_eq!(captured.fault, None);
    assert_eq!(captured.dropped, ["other/a", "stray"]);
    assert_eq!(fixture.changed(input, captured.output), ["+own/x"]);
}

#[track_caller]
fn assert_unusable(script: &str, reason: &str) {
    let fixture = Bench::new();
    let empty = fixture.objects.empty_tree();
    let captured = fixture.capture(empty, script, ScriptRules::default());
    let fault = captured.fault.unwrap();
    assert!(matches!(fault, Fault::Unusable { .. }), "{fault}");
    assert!(fault.to_string().contains(reason), "{fault}");
}

#[test]
fn a_huge_file_is_refused_without_being_read() {
    assert_unusable(
        "truncate -s 900G huge",
        "past the limit of 256 MiB, and its largest file is huge",
    );
}

#[test]
fn a_path_that_is_too_deep_is_refused() {
    assert_unusable(
        "mkdir -p $(printf 'd/%.0s' $(seq 300))",
        "passes the limit of 200 folders",
    );
}

#[test]
fn too_many_ignore_patterns_are_refused() {
    assert_unusable(
        "seq 999999 > .gitignore",
        ".gitignore passes the limit of 2 MiB of patterns",
    );
}

#[test]
fn a_removed_workspace_is_the_agents_fault() {
    assert_unusable("rm -rf \"$PWD\"", "removed its workspace");
}
