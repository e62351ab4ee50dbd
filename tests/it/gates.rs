//! From a pipeline to a verified branch.

use crate::harness::*;

#[test]
fn accepted_work_becomes_one_commit_for_each_node_and_the_checkout_stays_as_it_was() {
    let repo = Repo::new();
    repo.pipeline(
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
    repo.sh("echo stashed > README.md; git stash -q; echo staged > README.md; git add README.md; echo mine > notes");
    let look = "git status --porcelain --ignored; git rev-parse HEAD; git stash list; cat .git/config; cksum .git/index";
    let before = repo.sh(look);
    let ran = repo.cli("run p.yaml", 0);
    has(
        &ran.err,
        &["warning: uncommitted edits are not part of the base: README.md and 1 more"],
    );
    assert_eq!(repo.sh(look), before);
    assert_eq!(
        (repo.result("second"), repo.result("README.md")),
        ("one\none".into(), "hello".into())
    );
    has(&repo.brief("second", 1), &["made-first"]);

    let evidence = &repo.json("report p first", 0)["nodes"][0]["gate"]["evidence"];
    let trailers = repo.sh("git fsck --strict; git log --reverse --format='%(trailers:only,separator=%x20)' main..gatework/p");
    let first = format!(
        "Gatework-Node: first Gatework-Agent: scripted7 Gatework-Evidence: {}\nGatework-Node: second",
        evidence.as_str().unwrap()
    );
    assert!(trailers.starts_with(&first), "{trailers}");
    repo.assert_clean();
}

#[test]
fn each_way_to_fail_has_its_own_cause_and_blocks_only_what_needs_it() {
    let repo = Repo::new();
    repo.commit("echo true > test.sh");
    repo.pipeline(
        r#"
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
        "#,
    );
    let goal = repo.run(1);
    for (name, node) in goal["nodes"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, _)| *name != "fine")
    {
        assert_eq!(
            (&node["cause"], &node["state"]),
            (
                &name.as_str().into(),
                &if name == "upstream" {
                    "blocked"
                } else {
                    "rejected"
                }
                .into()
            )
        );
    }
    assert_eq!(
        (
            &goal["nodes"]["fine"]["state"],
            &goal["nodes"]["fails_before"]["attempts"]
        ),
        (&"accepted".into(), &0.into())
    );
    has(&repo.cli("report p fine", 0).out, &["dropped: stray"]);
    assert_eq!(repo.sh("git branch --list 'gatework/*'"), "");
    repo.assert_clean();
}

#[test]
fn a_repair_is_told_precisely_what_failed_and_keeps_its_permitted_work() {
    let repo = Repo::new();
    repo.commit(
        r#"cat > test.sh <<'END'
        [ "$(wc -l < a)" = 3 ] || failure='<failure message="too few lines"/>'
        seq 5000; echo "the end has $(wc -l < a)"
        mkdir -p out; echo "<testsuite><testcase classname='lines' name='three'>$failure</testcase></testsuite>" > out/TEST-a.xml
END"#,
    );
    repo.pipeline(
        "
        nodes:
          a:
            script: test ! -e stray && echo $GATEWORK_ATTEMPT >> a; [ $GATEWORK_ATTEMPT != 1 ] || touch stray
            owns: a
            contract: {checks: {name: unit, run: sh test.sh, junit: out/TEST-*.xml}}
        ",
    );
    assert_eq!(repo.run(0)["nodes"]["a"]["tests"], 1);
    assert_eq!(repo.result("a"), "1\n2\n3");
    has(&repo.brief("a", 2), &["stray (not owned)"]);
    has(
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
fn a_report_must_come_from_this_run_and_count_enough_tests() {
    let repo = Repo::new();
    repo.commit(r#"echo '<testsuite><testcase name="a"/></testsuite>' > good.xml"#);
    for (script, check, problem) in [
        (
            "mkdir r; cp good.xml r/out.xml",
            "true",
            "wrote no JUnit report at r/out.xml",
        ),
        (
            "mkdir r; ln -s ../good.xml r/out.xml",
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
        repo.pipeline(&format!("nodes:\n  a:\n    script: {script}\n    owns: '**'\n    attempts: 1\n    contract: {contract}\n"));
        has(
            &repo.json(&format!("run p.yaml --id {}", fastrand::u64(..)), 1)["reason"],
            &[problem],
        );
    }
}

#[test]
fn an_agent_learns_only_the_name_and_verdict_of_a_hidden_check() {
    let repo = Repo::new();
    repo.commit("mkdir held; echo 'echo the-answer; grep -qx 2 a' > held/test.sh");
    repo.pipeline(
        "
        nodes:
          a:
            script: { grep -r . . --exclude-dir=.git; git cat-file --batch-all-objects --batch; } >> $S/seen; echo $GATEWORK_ATTEMPT > a
            owns: a
            contract:
              hidden: held
              checks:
                - {name: exam, run: test ! -e left-behind && sh held/test.sh, hidden: true}
                - test ! -e held && touch left-behind
        ",
    );
    repo.run(0);
    assert_eq!(
        repo.sh("cat $S/seen $S/brief-* | grep -ac the-answer || :"),
        "0"
    );
    has(&repo.brief("a", 2), &["`exam` failed"]);
    assert!(!repo.brief("a", 2).contains("held/test.sh"));
    has(&repo.cli("logs p a", 0).out, &["the-answer"]);
    has(&repo.result("held/test.sh"), &["the-answer"]);
}

#[test]
fn disjoint_nodes_overlap_in_time_and_rivals_never_do() {
    let repo = Repo::new();
    let meet =
        |me, other| format!("touch $S/{me} {me}; until [ -e $S/{other} ]; do sleep 0.02; done");
    let alone = "mkdir $S/busy && sleep 0.3 && echo $GATEWORK_NODE >> log.txt && rmdir $S/busy";
    let node = |name: &str, script: &str, more: &str| {
        format!(
            "  {name}:\n    script: {script}\n    <<: {{attempts: 1, timeout: 60s, contract: {{checks: 'true'}}, {more}}}\n"
        )
    };
    let nodes = [
        node("a", &meet("a", "b"), "owns: a"),
        node("b", &meet("b", "a"), "owns: b"),
        node("c", alone, "owns: 'log.*', locks: db"),
        node("d", alone, "owns: '*.txt', locks: db"),
    ];
    repo.write_pipeline(
        "q.yaml",
        &format!("nodes:\n{}", node("e", alone, "owns: log.txt, locks: db")),
    );
    repo.pipeline(&format!("nodes:\n{}", nodes.concat()));
    repo.cli("submit q.yaml", 0);
    has(
        &repo.cli("run p.yaml", 0).err,
        &["the open goal q also owns log.txt"],
    );
    repo.cli("wait q", 0);
    assert_eq!(repo.result("log.txt"), "c\nd");
}

#[test]
fn an_agent_gets_only_the_named_variables_and_none_is_stored() {
    let mut repo = Repo::new();
    repo.one_node(
        r#"env | cut -d= -f1 | LC_ALL=C sort | xargs > a; test "${#TOKEN}" = 12 -a -n "$TOKEN""#,
        "true",
        "",
    );
    repo.set("OTHER", "other-secret");
    let node = &repo.run(3)["nodes"]["a"];
    assert_eq!(
        (&node["state"], &node["attempts"]),
        (&"error".into(), &0.into())
    );
    has(&node["reason"], &["TOKEN is not set"]);
    repo.set("TOKEN", "token-secret");
    repo.cli("wait p", 0);
    let own = "GATEWORK_ATTEMPT GATEWORK_BRIEF GATEWORK_CALL GATEWORK_HANDOFF GATEWORK_NODE GATEWORK_OBJECTIVE";
    assert_eq!(
        repo.result("a").replace(" SHLVL", "").replace(" _", ""),
        format!("{own} GATEWORK_SOCKET GATEWORK_TOKEN GATEWORK_USAGE HOME PATH PWD S TOKEN")
    );
    assert_eq!(repo.sh("grep -rlae -secret .git ~ || :"), "");
}

#[test]
fn trouble_that_is_not_the_works_fault_uses_no_attempt_and_calls_no_agent() {
    let mut repo = Repo::new();
    repo.commit("echo '{agents: {x: {run: ./agent --flag}}, nodes: {a: {agent: x, task: t, owns: a, contract: {checks: [\"true\"]}}}}' > q.yaml");
    let node = &repo.json("run q.yaml", 3)["nodes"]["a"];
    assert_eq!(node["attempts"], 0);
    has(
        &node["reason"],
        &["can't start the agent program `./agent`"],
    );

    repo.one_node("touch a", "true", "");
    repo.set("GATEWORK_ENGINE", "docker");
    repo.set(
        "DOCKER_HOST",
        &format!("unix://{}/none.sock", repo.scratch.display()),
    );
    has(&repo.run(3)["reason"], &["no Docker engine answers"]);
    assert_eq!(repo.calls(), "");
    repo.set("GATEWORK_ENGINE", "auto");
    assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 1);
    assert_eq!(
        repo.json("report p", 0)["nodes"][0]["gate"]["sandbox"]["engine"],
        "bubblewrap"
    );
}

#[test]
fn a_script_that_cannot_start_is_an_error_that_says_why() {
    let repo = Repo::new();
    repo.commit("echo '{agents: {x: {run: ./agent}}, nodes: {a: {agent: x, task: t, owns: a, contract: {checks: x}}}}' > p.yaml");
    for (first_line, words) in [
        (r"#!/bin/sh\r", "CRLF"),
        ("#!/usr/bin/env no-such-shell", "no-such-shell, is missing"),
    ] {
        repo.commit(&format!(
            "printf '{first_line}\\ntouch a\\n' > agent; chmod +x agent"
        ));
        has(&repo.run(3)["reason"], &[words]);
    }
}

#[test]
fn a_report_explains_every_attempt() {
    let repo = Repo::new();
    repo.commit("echo '*.log' > .gitignore");
    repo.one_node(
        "echo {} > $GATEWORK_HANDOFF; touch a.log; [ $GATEWORK_ATTEMPT = 1 ] || touch a",
        "false",
        "",
    );
    repo.run(1);
    let history = repo.json("report p", 0)["nodes"][0]["history"].clone();
    let failures = Vec::from_iter(
        history
            .as_array()
            .unwrap()
            .iter()
            .map(|attempt| attempt["failure"].as_str().unwrap()),
    );
    let at_gate = "check `false`: exited with 1";
    assert_eq!(
        failures,
        [
            "the agent changed nothing but what git ignores: a.log",
            at_gate,
            at_gate
        ]
    );
    has(&history[0]["bad_handoff"], &["`summary`"]);
}
