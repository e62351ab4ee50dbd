//! From a pipeline to a verified branch.

use crate::harness::*;

/// Commits two nodes: `first` writes a file and a handoff, and `second` doubles that file.
fn two_nodes() -> Repo {
    let repo = Repo::new();
    repo.commit_pipeline(
        r#"
        nodes:
          second:
            script: cat first first > second
            needs: first
            owns: second
            contract: {checks: test $(wc -l < second) = 2}
          first:
            script: echo one > first; git add -A; git commit -qm mine; echo '{"summary": "made-first"}' > $GATEWORK_HANDOFF
            owns: first
            contract: {checks: grep -qx one first; echo from-the-gate >> first}
        "#,
    );
    repo
}

/// Leaves a stash, a staged edit and a file that git doesn't track.
const MAKE_EDITS: &str = "echo stashed > README.md; git stash -q
    echo staged > README.md; git add README.md
    echo mine > notes";

/// Runs a node that passes at its third attempt. The first leaves a stray file, and the second
/// fails a test that prints a lot.
fn repaired_twice() -> Repo {
    let repo = Repo::new();
    repo.commit(
        r#"cat > test.sh <<'END'
        [ "$(wc -l < a)" = 3 ] || failure='<failure message="too few lines"/>'
        seq 5000; echo "the end has $(wc -l < a)"
        test="<testcase classname='lines' name='three'>$failure</testcase>"
        mkdir -p out; echo "<testsuite>$test</testsuite>" > out/TEST-a.xml
END"#,
    );
    repo.commit_pipeline(
        "
        nodes:
          a:
            script: test ! -e stray && echo $GATEWORK_ATTEMPT >> a; \
                [ $GATEWORK_ATTEMPT != 1 ] || touch stray
            owns: a
            contract: {checks: {name: unit, run: sh test.sh, junit: out/TEST-*.xml}}
        ",
    );
    repo.run(0);
    repo
}

/// Runs a node that fails a hidden check once. Its agent copies all that it can see to `$S/seen`.
fn run_with_a_hidden_check() -> Repo {
    let repo = Repo::new();
    repo.commit("mkdir held; echo 'echo the-answer; grep -qx 2 a' > held/test.sh");
    repo.commit_pipeline(
        "
        nodes:
          a:
            script: { grep -r . . --exclude-dir=.git; git cat-file --batch-all-objects --batch; } \
                >> $S/seen; echo $GATEWORK_ATTEMPT > a
            owns: a
            contract:
              hidden: held
              checks:
                - {name: exam, run: test ! -e left-behind && sh held/test.sh, hidden: true}
                - test ! -e held && touch left-behind
        ",
    );
    repo.run(0);
    repo
}

/// Returns a node with one attempt, whose check passes any work. `keys` are its other keys.
fn unchecked_node(name: &str, script: &str, keys: &str) -> String {
    let keys = format!("attempts: 1, timeout: 60s, contract: {{checks: 'true'}}, {keys}");
    scripted_node(name, script, &keys)
}

#[test]
fn a_node_builds_on_the_accepted_work_that_it_needs() {
    let repo = two_nodes();
    repo.run(0);
    assert_eq!(repo.goal_file("second"), "one\none");
    repo.assert_clean();
}

#[test]
fn a_handoff_reaches_the_brief_of_the_next_node() {
    let repo = two_nodes();
    repo.run(0);
    assert_contains(&repo.brief("second", 1), &["made-first"]);
}

#[test]
fn accepted_work_becomes_one_commit_for_each_node() {
    let repo = two_nodes();
    repo.run(0);
    let evidence = &repo.json("report p first", 0)["nodes"][0]["gate"]["evidence"];
    let trailers = repo.sh(
        "git fsck --strict; git log --reverse --format='%(trailers:only,separator=%x20)' \
         main..gatework/p",
    );
    let first = format!(
        "Gatework-Node: first Gatework-Agent: scripted7 Gatework-Evidence: {}\n\
         Gatework-Node: second",
        evidence.as_str().unwrap()
    );
    assert!(trailers.starts_with(&first), "{trailers}");
}

#[test]
fn a_run_leaves_the_checkout_as_it_was() {
    let repo = two_nodes();
    repo.sh(MAKE_EDITS);
    let look = "git status --porcelain --ignored; git rev-parse HEAD; git stash list; \
        cat .git/config; cksum .git/index";
    let before = repo.sh(look);
    repo.run(0);
    assert_eq!(repo.sh(look), before);
}

#[test]
fn uncommitted_edits_are_not_part_of_the_base() {
    let repo = two_nodes();
    repo.sh(MAKE_EDITS);
    let ran = repo.cli("run p.yaml", 0);
    assert_contains(
        &ran.err,
        &["warning: uncommitted edits are not part of the base: README.md and 1 more"],
    );
    assert_eq!(repo.goal_file("README.md"), "hello");
}

/// Each node but `fine` is named after the cause that it fails with.
const EVERY_WAY_TO_FAIL: &str = r#"
        x-once: &once {attempts: 1, contract: {checks: "true"}}
        nodes:
          check_failed:
            <<: *once
            script: touch a; echo All tests pass.
            owns: a
            contract: {checks: "false", protect: test.sh}
          agent_failed:
            <<: *once
            script: touch b; exit 127
            owns: b
          agent_timeout:
            <<: *once
            script: touch c; sleep 600
            owns: c
            timeout: 300ms
          check_timeout:
            <<: *once
            script: touch d
            owns: d
            contract: {checks: {run: sleep 600, timeout: 300ms}}
          out_of_memory:
            <<: *once
            script: touch e
            owns: e
            contract: {checks: head -c 2G /dev/zero | tail, sandbox: {memory: 32MiB}}
          empty:
            <<: *once
            script: true
            owns: f
          ownership:
            <<: *once
            script: rm test.sh
            owns: "*.sh"
          handoff:
            <<: *once
            script: touch g; echo Done > $GATEWORK_HANDOFF
            owns: g
            contract: {checks: "true", handoff: required}
          fails_before:
            script: touch h
            owns: h
            contract: {checks: [test -f h, {run: "true", fails_before: true}]}
          upstream:
            <<: *once
            script: touch i
            owns: i
            needs: empty
          fine:
            <<: *once
            script: touch a stray
            owns: a
            strays: drop
        "#;

fn project_with_every_failure() -> Repo {
    let repo = Repo::new();
    repo.commit("echo true > test.sh");
    repo.commit_pipeline(EVERY_WAY_TO_FAIL);
    repo
}

#[test]
fn each_way_to_fail_has_its_own_cause() {
    let repo = project_with_every_failure();
    let goal = repo.run(1);
    for (name, node) in goal["nodes"].as_object().unwrap() {
        if name != "fine" {
            assert_eq!(node["cause"], *name);
        }
    }
    assert_eq!(goal["nodes"]["fails_before"]["attempts"], 0);
    repo.assert_clean();
}

#[test]
fn a_failure_blocks_only_what_needs_it() {
    let repo = project_with_every_failure();
    let goal = repo.run(1);
    for (name, node) in goal["nodes"].as_object().unwrap() {
        let state = match name.as_str() {
            "fine" => "accepted",
            "upstream" => "blocked",
            _ => "rejected",
        };
        assert_eq!(node["state"], state, "{name}");
    }
    assert_eq!(repo.sh("git branch --list 'gatework/*'"), "");
}

#[test]
fn the_report_names_a_stray_file_that_was_dropped() {
    let repo = Repo::new();
    repo.commit_one_node("touch a stray", "true", "strays: drop");
    repo.run(0);
    assert_contains(&repo.cli("report p a", 0).out, &["dropped: stray"]);
}

#[test]
fn a_repair_is_told_precisely_what_failed() {
    let repo = repaired_twice();
    assert_contains(&repo.brief("a", 2), &["stray (not owned)"]);
    assert_contains(
        &repo.brief("a", 3),
        &[
            "Check `unit`: three failed",
            "lines::three: too few lines",
            "5000\nthe end has 2",
        ],
    );
    assert!(repo.brief("a", 3).len() < 5000);
}

#[test]
fn a_repair_keeps_the_permitted_work_of_earlier_attempts() {
    let repo = repaired_twice();
    assert_eq!(repo.goal_file("a"), "1\n2\n3");
}

#[test]
fn a_node_counts_the_tests_in_its_junit_report() {
    let repo = repaired_twice();
    assert_eq!(repo.json("status p", 0)["nodes"]["a"]["tests"], 1);
}

#[test]
fn a_junit_report_that_cannot_be_trusted_fails_the_check() {
    let repo = Repo::new();
    repo.commit(r#"echo '<testsuite><testcase name="a"/></testsuite>' > good.xml"#);
    for (script, check, problem) in [
        (
            "touch x; mkdir r; cp good.xml r/out.xml",
            "true",
            "wrote no JUnit report at r/out.xml",
        ),
        (
            "touch x; mkdir r; ln -s ../good.xml r/out.xml",
            "true",
            "wrote no JUnit report",
        ),
        (
            "mkdir elsewhere; cp good.xml elsewhere/out.xml; ln -s elsewhere r",
            "true",
            "wrote no JUnit report",
        ),
        (
            "touch x",
            "mkdir r; cp good.xml r/out.xml",
            "only 1 of the 2 tests",
        ),
        (
            "touch x",
            "mkdir r; mkfifo r/out.xml",
            "is not a regular file",
        ),
        (
            "touch x",
            "mkdir r; truncate -s 65M r/out.xml",
            "the limit is 64 MiB",
        ),
    ] {
        let contract = format!("{{checks: {{run: '{check}', junit: r/out.xml, min_tests: 2}}}}");
        let keys = format!("owns: '**', attempts: 1, contract: {contract}");
        let node = scripted_node("a", script, &keys);
        repo.commit_pipeline(&format!("nodes:\n{node}"));
        assert_contains(
            &repo.json(&format!("run p.yaml --id {}", fastrand::u64(..)), 1)["reason"],
            &[problem],
        );
    }
}

#[test]
fn an_agent_learns_only_that_a_hidden_check_failed() {
    let repo = run_with_a_hidden_check();
    assert_eq!(
        repo.sh("cat $S/seen $S/brief-* | grep -ac the-answer || :"),
        "0"
    );
    assert_contains(&repo.brief("a", 2), &["`exam` failed"]);
    assert!(!repo.brief("a", 2).contains("held/test.sh"));
}

#[test]
fn a_hidden_check_is_not_hidden_from_a_person() {
    let repo = run_with_a_hidden_check();
    assert_contains(&repo.cli("logs p a", 0).out, &["the-answer"]);
    assert_contains(&repo.goal_file("held/test.sh"), &["the-answer"]);
}

#[test]
fn disjoint_nodes_overlap_in_time() {
    let repo = Repo::new();
    let meet =
        |me, other| format!("touch $S/{me} {me}; until [ -e $S/{other} ]; do sleep 0.02; done");
    let a = unchecked_node("a", &meet("a", "b"), "owns: a");
    let b = unchecked_node("b", &meet("b", "a"), "owns: b");
    repo.commit_pipeline(&format!("nodes:\n{a}{b}"));
    repo.run(0);
}

#[test]
fn rival_nodes_never_overlap_in_time_even_across_goals() {
    let repo = Repo::new();
    let alone = "mkdir $S/busy && sleep 0.3 && echo $GATEWORK_NODE >> log.txt && rmdir $S/busy";
    let c = unchecked_node("c", alone, "owns: 'log.*', locks: db");
    let d = unchecked_node("d", alone, "owns: '*.txt', locks: db");
    let e = unchecked_node("e", alone, "owns: log.txt, locks: db");
    repo.write_pipeline("q.yaml", &format!("nodes:\n{e}"));
    repo.commit_pipeline(&format!("nodes:\n{c}{d}"));
    repo.cli("submit q.yaml", 0);
    assert_contains(
        &repo.cli("run p.yaml", 0).err,
        &["the open goal q also owns log.txt"],
    );
    repo.cli("wait q", 0);
    assert_eq!(repo.goal_file("log.txt"), "c\nd");
}

#[test]
fn a_report_explains_every_attempt() {
    let repo = Repo::new();
    repo.commit("echo '*.log' > .gitignore");
    repo.commit_one_node(
        "echo {} > $GATEWORK_HANDOFF; touch a.log; [ $GATEWORK_ATTEMPT = 1 ] || touch a",
        "false",
        "",
    );
    repo.run(1);
    let history = repo.json("report p", 0)["nodes"][0]["history"].clone();
    let failures: Vec<_> = history
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["failure"].as_str().unwrap())
        .collect();
    let at_gate = "check `false`: exited with 1";
    assert_eq!(
        failures,
        [
            "the agent changed nothing but what git ignores: a.log",
            at_gate,
            at_gate
        ]
    );
    assert_contains(&history[0]["bad_handoff"], &["`summary`"]);
}
