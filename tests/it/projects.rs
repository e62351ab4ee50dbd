//! Fan-out, outputs, test-first work, flaky checks, set-up and one-sentence goals.

use crate::harness::*;

#[test]
fn for_each_makes_a_node_for_each_folder_of_the_base_whatever_its_name() {
    let repo = Repo::new();
    repo.commit("mkdir -p 'pkg/[id], x' pkg/b/deep; touch 'pkg/[id], x/f' pkg/b/deep/f pkg/file; echo 'checks: test -f \"$GATEWORK_ITEM/done\"' > c.yaml");
    repo.sh("mkdir pkg/uncommitted");
    let yaml = r#"
        agents: {x: {run: 'touch "$GATEWORK_ITEM/done"'}, y: {run: ls pkg/*/done | wc -l > n}}
        nodes:
          port: {agent: x, for_each: {dirs: pkg/*}, task: "Port ${{ item }}.", owns: "${{ item }}/done", inputs: [], contract: c.yaml}
          count: {agent: y, task: t, needs: port, owns: n, contract: {checks: test $(ls pkg/*/done | wc -l) = $(cat n)}}"#;
    std::fs::write(repo.root.join("p.yaml"), yaml).unwrap();
    assert_eq!(
        states(&repo.run(0)),
        "accepted: count accepted, port/pkg/[id], x accepted, port/pkg/b accepted"
    );
    has(&repo.cli("report p port/pkg/b", 0).out, &["Port pkg/b."]);
    repo.commit("touch pkg/uncommitted/f");
    has(
        &repo.json("status p", 0)["reason"],
        &["port/pkg/uncommitted is new"],
    );
    assert_eq!(
        (repo.run(0)["tally"]["calls"].clone(), repo.result("n")),
        (2.into(), "3".into())
    );
}

#[test]
fn an_output_is_gated_and_passed_on_but_never_committed_and_outlasts_a_landing() {
    let repo = Repo::new();
    repo.commit("echo out > .gitignore; git checkout -qb feature; echo risky > README.md; echo answer > held");
    repo.pipeline(
        "
        nodes:
          audit:
            script: mkdir out; grep '^+' $GATEWORK_DIFF > out/audit.md; touch out/junk
            diff_from: main
            outputs: out/*.md
            contract: {checks: grep risky out/audit.md $GATEWORK_DIFF, hidden: held}
          fix:
            script: cp out/audit.md fix; [ $GATEWORK_ATTEMPT != 1 ] || echo mine >> out/audit.md
            needs: audit
            owns: [fix, out]
            contract: {checks: cmp out/audit.md fix}
          later:
            script: touch later
            needs: fix
            owns: later
            contract: {checks: test ! -e out}
        assembly: {contract: {checks: test ! -e out}}
        ",
    );
    repo.run(0);
    has(&repo.brief("fix", 2), &["out/audit.md (protected)"]);
    let output = repo.cli("output p audit", 0).out;
    assert!(
        output.contains("+risky\n") && !output.contains("answer") && !output.contains("nodes"),
        "{output}"
    );
    assert_eq!(
        repo.sh("git log --format= --name-only feature..gatework/p | xargs"),
        "later fix"
    );
    repo.cli("reproduce p", 0);
    repo.cli("output p fix", 2);

    repo.sh("git branch -f main feature");
    has(&repo.cli("why p audit", 0).out, &["diff_from"]);
    repo.sh("git branch -f main $(git rev-list --max-parents=0 feature)");
    repo.cli("land p", 0);
    repo.cli("gc", 0);
    repo.calls();
    repo.run(0);
    assert_eq!(
        (repo.calls(), repo.cli("output p audit", 0).out),
        ("".into(), output)
    );
}

#[test]
fn tests_that_must_fail_first_must_pass_in_the_end_and_be_the_same_tests() {
    let repo = Repo::new();
    repo.commit(r#"echo 'echo "<testsuite><testcase name=\"$(cat name)\">$(cat result)</testcase></testsuite>" > out.xml' > runner; echo t > name"#);
    let pipeline = |code: &str| {
        repo.pipeline(&format!(
            "
            nodes:
              tests:
                script: echo '<error/>' '' '<failure/>' | cut -d ' ' -f $GATEWORK_ATTEMPT > result
                owns: result
                inputs: [runner, name]
                contract: {{checks: {{run: 'test ! -f code || : > result; sh runner', junit: out.xml, expect: fail}}}}
              code:
                script: {code}
                task: {code}
                needs: tests
                owns: [code, name, other]
                contract: {{checks: 'true'}}
            "
        ));
    };
    pipeline("touch other");
    has(
        &repo.run(1)["reason"],
        &["once assembled, tests' check", "t failed"],
    );
    has(&repo.brief("tests", 2), &["ended in an error"]);
    has(&repo.brief("tests", 3), &["no test failed"]);
    pipeline("touch code; echo renamed > name");
    has(
        &repo.run(1)["reason"],
        &["t, which failed when it was written, is skipped or gone"],
    );
    pipeline("touch code; echo t > name");
    repo.run(0);
    repo.cli("reproduce p", 0);
    repo.cli("land p", 0);
    repo.calls();
    repo.run(0);
    assert_eq!(
        (repo.calls(), repo.status("p")),
        ("".into(), "accepted: code accepted, tests accepted".into())
    );
    repo.cli("reproduce p", 0);
}

/// A check that fails the first time that it meets `when`. A FIFO in a mount carries the count.
fn flaky(repo: &Repo, when: &str) -> (String, String) {
    repo.sh("mkdir -m 755 $S/m; mkfifo -m 666 $S/m/turns");
    let fifo = repo.scratch.join("m/turns");
    let mut turns = std::fs::File::options()
        .read(true)
        .write(true)
        .open(&fifo)
        .unwrap();
    std::io::Write::write_all(&mut turns, b"1\n0\n0\n0\n").unwrap();
    std::mem::forget(turns);
    (
        format!(
            "'test ! -e used && touch used; {when} || exit 0; read -r code < {}; echo turn-$code; exit $code'",
            fifo.display()
        ),
        format!("sandbox: {{mount: {}/m}}", repo.scratch.display()),
    )
}

#[test]
fn a_pass_after_a_failure_is_reported_as_flaky_with_both_runs() {
    let repo = Repo::new();
    let (run, sandbox) = flaky(&repo, "true");
    repo.pipeline(&format!("{sandbox}\nnodes:\n  a:\n    script: touch a\n    owns: a\n    contract: {{checks: {{run: {run}, retries: 2}}}}"));
    let node = &repo.run(0)["nodes"]["a"];
    assert_eq!(
        (&node["flaky"], &node["attempts"]),
        (&true.into(), &1.into())
    );
    has(
        &repo.cli("report p", 0).out,
        &["flaky: in an earlier run", "turn-1"],
    );
}

#[test]
fn a_failure_in_the_assembly_is_confirmed_before_anyone_is_blamed() {
    let repo = Repo::new();
    let (run, sandbox) = flaky(&repo, "test -f a");
    repo.one_node(
        "touch a",
        "true",
        &format!("\n{sandbox}\nassembly: {{contract: {{checks: [{run}]}}}}"),
    );
    has(
        &repo.cli("run p.yaml", 0).err,
        &["the gate of the assembly is flaky"],
    );
    assert_eq!(repo.calls(), "a");
}

#[test]
fn setup_runs_before_the_agent_and_what_it_writes_is_nobodys_work() {
    let repo = Repo::new();
    repo.one_node(
        "cat tool >> a",
        "test $(wc -l < a) = 2 -a ! -e tool",
        "setup: echo ready > tool; echo touched >> README.md",
    );
    repo.run(0);
    assert_eq!(repo.sh("git diff --name-only main gatework/p"), "a");
    repo.calls();
    let setup = "attempts: 1\n    setup: touch tool; echo touched >> README.md";
    repo.one_node(
        "git clean -qf; git restore .; echo tidy > a",
        "grep tidy a",
        setup,
    );
    repo.json("run p.yaml --id tidy", 0);
    assert_eq!(repo.sh("git diff --name-only main gatework/tidy"), "a");
    repo.one_node(
        "git restore .; tr a-z A-Z < README.md > a; cp a README.md",
        "grep -v tidy a",
        setup,
    );
    has(
        &repo.json("run p.yaml --id untidy", 1)["reason"],
        &["README.md (not owned)"],
    );
    repo.calls();
    repo.one_node("touch a", "true", "setup: echo no-network; false");
    has(
        &repo.json("run p.yaml --id other", 3)["reason"],
        &["`setup` exited with 1", "no-network"],
    );
    assert_eq!(repo.calls(), "");
}

#[test]
fn one_sentence_is_a_goal_and_its_checks_keep_the_default_protection() {
    let repo = Repo::new();
    let run = |flags: &str, code| {
        ended(
            repo.command("sh")
                .args([
                    "-c",
                    &format!("$GATEWORK do 'Fix ${{{{ params.x }}}}: now' {flags}"),
                ])
                .output()
                .unwrap(),
            code,
            flags,
        )
    };
    has(&run("--check true", 2).err, &["no agent is declared"]);
    repo.commit("echo 'agents: {only: {run: grep ^Fix > fixed; rm README.md}}' > gatework.yaml");
    has(
        &run("", 2).err,
        &["nothing would check this work", "--check"],
    );
    has(
        &run("--check true --agent olny", 2).err,
        &["did you mean `only`?"],
    );
    repo.cli("validate gatework.yaml", 0);
    repo.cli("run gatework.yaml", 2);
    repo.commit("echo 'defaults: {attempts: 1, contract: {protect: README.md, checks: test ! -e fixed}}' >> gatework.yaml");
    has(
        &run("--check 'test -s fixed'", 1).out,
        &["README.md (protected)"],
    );
    let id = repo.json("status", 0)["goals"][0]["id"]
        .as_str()
        .unwrap()
        .to_string();
    assert!(id.starts_with("fix-params-x-now-"), "{id}");
    repo.sh("sed -i 's/; rm README.md/; git checkout README.md/' gatework.yaml");
    repo.cli(&format!("retry {id}"), 0);
    repo.cli(&format!("wait {id}"), 0);
    assert_eq!(
        repo.sh(&format!("git show gatework/{id}:fixed")),
        "Fix ${{ params.x }}: now"
    );
    has(
        &run("--check 'test -s fixed'", 0).out,
        &["Ran 0 agent calls"],
    );
}

#[test]
fn plan_advises_and_a_report_flags_what_steers_or_removes_tests() {
    let repo = Repo::new();
    repo.commit("mkdir tests; touch Cargo.lock tests/test_a.py");
    let pipeline = |a: &str, b: &str| {
        let node = |name, rest| {
            format!(
                "  {name}:\n    script: touch tests/conftest.py; rm tests/test_a.py\n    <<: {{attempts: 1, {rest}}}\n"
            )
        };
        repo.pipeline(&format!("nodes:\n{}{}", node("a", a), node("b", b)));
        let advice = repo.json("plan p.yaml", 0)["advice"]
            .as_array()
            .unwrap()
            .clone();
        Vec::from_iter(
            advice
                .iter()
                .map(|advice| format!("{}: {}", advice["kind"], advice["message"])),
        )
    };
    let fine = pipeline(
        "owns: tests, inputs: b.py, contract: {checks: pytest, protect: '**/conftest.py'}",
        "owns: b.py, contract: {checks: pytest}",
    );
    assert_eq!(fine, [""; 0]);
    let advice = pipeline(
        "owns: [tests, Cargo.lock], contract: {checks: ': pytest', hidden: hled}",
        "owns: Cargo.lock, inputs: dosc, contract: {checks: x}",
    );
    assert_eq!(advice.len(), 5);
    has(
        &advice.join("\n"),
        &[
            "Cargo.lock makes 2 nodes take turns",
            "`a` can write tests/conftest.py",
            "`inputs` pattern dosc",
            "`hidden` pattern hled",
            "no parallelism",
        ],
    );
    repo.run(1);
    has(
        &repo.cli("report p a", 0).out,
        &[
            "touches tests/conftest.py",
            "deletes the test file tests/test_a.py",
        ],
    );
}

#[test]
fn a_second_clone_on_a_detached_head_with_a_copied_state_calls_no_agent() {
    let mut repo = Repo::new();
    repo.set("GATEWORK_STATE", ".state");
    crate::staleness::chain(&repo, "");
    assert_eq!(repo.sh("git status --porcelain"), "");
    repo.commit("echo remark >> spec");
    repo.sh("$GATEWORK daemon stop; git clone -q --depth 1 file://$PWD ../ci; cp -R .state ../ci; git -C ../ci checkout -q --detach");
    repo.sh("rm -rf .git");
    repo.root.set_file_name("ci");
    assert_eq!(
        (
            repo.run(0)["tally"]["gates"].clone(),
            repo.calls(),
            repo.result("twice")
        ),
        (1.into(), "".into(), "ONE\nONE".into())
    );
}

#[test]
fn bubblewrap_refuses_services_before_any_agent_is_called() {
    let repo = Repo::new();
    repo.one_node(
        "touch a",
        "true",
        "\nsandbox: {services: {db: {image: postgres}}}",
    );
    has(
        &repo.run(3)["reason"],
        &["bubblewrap can't run `services`", "engine: docker"],
    );
    assert_eq!(repo.calls(), "");
}

#[test]
fn a_review_of_other_changes_is_redone_even_after_a_landing() {
    let repo = Repo::new();
    repo.commit("git checkout -qb feature; echo first > code");
    repo.pipeline("nodes:\n  a:\n    script: cp $GATEWORK_DIFF review\n    <<: {outputs: review, diff_from: main, on_stale: redo, contract: {checks: 'true'}}");
    repo.run(0);
    repo.cli("land p", 0);
    repo.run(0);
    repo.commit("echo second > code; touch review");
    has(&repo.cli("output p a", 0).err, &["a is stale"]);
    assert_eq!(
        repo.json("plan p.yaml", 0)["advice"][0]["kind"],
        "committed_output"
    );
    repo.run(0);
    has(&repo.cli("output p a", 0).out, &["+second"]);
    assert_eq!(repo.calls(), "a a");
}
