//! What the scripts of `gatework completions` offer in real shells.

use crate::harness::*;

/// Returns what bash offers for the last of these words. Nothing may be printed beside that.
#[track_caller]
fn in_bash(repo: &Repo, words: &str) -> String {
    let script = format!(
        "source <($GATEWORK completions bash); COMP_WORDS=(gatework {words})
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        function=$(complete -p gatework | sed 's/.*-F //; s/ .*//')
        $function gatework \"${{COMP_WORDS[-1]}}\" ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[*]}}"
    );
    run_in(repo, "bash", &script)
}

#[track_caller]
fn run_in(repo: &Repo, shell: &str, script: &str) -> String {
    let output = repo.command(shell).args(["-c", script]).output().unwrap();
    let printed = expect_exit(output, 0, script);
    assert_eq!(printed.err, "");
    printed.out.trim_end().into()
}

/// The goal `pay` is open, and `p` has landed. No daemon is running.
fn two_goals() -> Repo {
    let repo = Repo::with_accepted_goal();
    repo.cli("land p", 0);
    repo.commit_one_node("echo more > a", "true", "");
    repo.cli("run p.yaml --id pay", 0);
    repo.cli("daemon stop", 0);
    repo
}

#[test]
fn all_but_the_hidden_commands_are_offered() {
    assert_eq!(in_bash(&Repo::new(), "su"), "submit");
}

#[test]
fn flags_values_and_files_are_offered() {
    let repo = Repo::new();
    assert_eq!(in_bash(&repo, "gate --sh"), "--shell");
    assert_eq!(in_bash(&repo, "report p --format ma"), "markdown");
    assert_eq!(in_bash(&repo, "run READ"), "README.md");
}

#[test]
fn goals_are_offered_wherever_one_is_taken() {
    let repo = two_goals();
    for words in [
        "status p",
        "land p",
        "why p",
        "run p.yaml --after p",
        "board --goal p",
        "board show --goal p",
        "gc --forget p",
    ] {
        assert_eq!(in_bash(&repo, words), "pay p", "{words}");
    }
}

#[test]
fn completing_starts_no_daemon() {
    let repo = two_goals();
    assert_eq!(in_bash(&repo, "wait pa"), "pay");
    assert_eq!(repo.daemon_status()["running"], false);
}

#[test]
fn a_linked_work_tree_is_offered_the_repositorys_goals() {
    let mut repo = two_goals();
    repo.sh("git worktree add -q ../linked");
    repo.root.set_file_name("linked");
    assert_eq!(in_bash(&repo, "wait pa"), "pay");
}

#[test]
fn a_repository_with_no_goal_gets_no_state() {
    let repo = Repo::new();
    assert_eq!(in_bash(&repo, "wait p"), "");
    assert!(!repo.root.join(".git/gatework").exists());
}

#[test]
fn outside_a_repository_no_goal_is_offered() {
    let repo = Repo::new();
    repo.sh("rm -rf .git");
    assert_eq!(in_bash(&repo, "wait p"), "");
}

#[test]
fn a_damaged_database_offers_no_goal() {
    let repo = two_goals();
    repo.sh("echo damaged > .git/gatework/state.db");
    assert_eq!(in_bash(&repo, "wait p"), "");
}

mod slow {
    use super::*;

    fn has_shell(repo: &Repo, shell: &str) -> bool {
        let is_found = repo.command(shell).arg("--version").output().is_ok();
        if !is_found {
            report_skipped(&format!("{shell} is not installed"));
        }
        is_found
    }

    #[test]
    fn fish_offers_goals_from_its_folder_of_completions() {
        let mut repo = two_goals();
        if !has_shell(&repo, "fish") {
            return;
        }
        // fish loads completions only for a program that it can find.
        let folder = std::path::Path::new(BINARY).parent().unwrap().display();
        repo.set_env("PATH", &format!("{folder}:{}", repo.env["PATH"]));
        repo.sh("mkdir -p ~/.config/fish/completions
            gatework completions fish > ~/.config/fish/completions/gatework.fish");
        let offered = run_in(&repo, "fish", "complete -C 'gatework land pa'");
        assert_eq!(offered, "pay");
    }

    #[test]
    fn zsh_offers_goals_whether_its_script_is_sourced_or_on_the_fpath() {
        let repo = two_goals();
        if !has_shell(&repo, "zsh") {
            return;
        }
        repo.sh("$GATEWORK completions zsh > $S/_gatework");
        for set_up in [
            "compinit -u; source $S/_gatework",
            "fpath+=($S); compinit -u",
        ] {
            // zsh completes only at a terminal, so this types into one.
            let script = format!(
                r#"rm -f ~/.zcompdump; zmodload zsh/zpty; zpty shell zsh -f
                zpty -w shell 'autoload compinit; {set_up}; gatework() {{ : }}; echo re""ady'
                zpty -r shell seen '*ready*'
                zpty -w shell $'gatework wait pa\t; echo en""ded'
                zpty -r shell seen '*ended*'
                print -r -- $seen"#
            );
            assert_contains(&run_in(&repo, "zsh", &script), &["pay"]);
        }
    }
}
