use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use super::*;

const HEAD: &str =
    "agents: {x: {run: 'true'}}\ndefaults: {agent: x, task: t, contract: {checks: ['true']}}\n";

fn read_files(
    files: &[(&str, &[u8])],
    params: &[(&str, &str)],
) -> Result<(Definition, Pipeline), Diagnostics> {
    let root = tempfile::tempdir().unwrap();
    files
        .iter()
        .for_each(|(name, bytes)| fs::write(root.path().join(name), bytes).unwrap());
    let params = BTreeMap::from_iter(
        params
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string())),
    );
    let folders = || {
        Ok(["p", "p/a", "p/a/src", "p/[id], {x}"]
            .map(String::from)
            .into())
    };
    Definition {
        file: "p.yaml".into(),
        params,
        ..Definition::default()
    }
    .read(root.path(), &folders)
}

fn read(text: &str) -> Result<Pipeline, Diagnostics> {
    read_files(&[("p.yaml", text.as_bytes())], &[]).map(|(_, pipeline)| pipeline)
}

fn rendered(mistakes: Diagnostics) -> String {
    Vec::from_iter(mistakes.listed.into_iter().map(|mistake| mistake.rendered)).join("\n\n")
}

#[test]
fn every_mistake_is_listed_at_once_with_its_place() {
    let pipeline = "\
concurency: 2
agents:
  coder: {run: ./agent}
nodes:
  model:
    agent: codr
    task: Use ${{ params.dialect }}.
    owns: [../up, src]
    contract: c.yaml
    timeout: 30
  export:
    agent: coder
    tsak: Export.
    neds: [model]
    owns: a
    owns: b
    contract: gone.yaml
  a: {agent: coder, task: t, owns: a, needs: b, contract: c.yaml}
  b: {agent: coder, task: t, owns: b, needs: [a, modle], contract: {checks: []}}
";
    let contract = "checks:\n  - echo one: two\n  - {run: x, min_tests: 3, blame: nobody}\nsandbox: {memory: lots}\n";
    let mistakes = read_files(
        &[
            ("p.yaml", pipeline.as_bytes()),
            ("c.yaml", contract.as_bytes()),
        ],
        &[],
    )
    .unwrap_err();
    insta::assert_snapshot!(rendered(mistakes));
}

#[test]
fn a_file_as_people_save_it_gives_the_same_pipeline() {
    let text = format!("{HEAD}nodes:\n  größe:\n    owns: a\n    task: |\n      one\n      two\n");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(bytes));
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [
        windows.clone().into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        format!("%YAML 1.2\n---\n{text}...\n").into_bytes(),
        format!("---\n{text}---\n").into_bytes(),
        text.trim_end().into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(&text, u16::to_le_bytes),
    ] {
        let (definition, pipeline) = read_files(&[("p.yaml", &bytes)], &[]).unwrap();
        assert_eq!(
            (
                pipeline.nodes[0].name.as_str(),
                pipeline.nodes[0].task.as_str()
            ),
            ("größe", "one\ntwo")
        );
        assert_eq!(definition.parse().unwrap().nodes[0].task, "one\ntwo");
    }
    let latin = read_files(&[("p.yaml", b"name: a\nobjective: gr\xf6\xdfe\n")], &[]).unwrap_err();
    assert_eq!(
        latin.to_string(),
        "can't read p.yaml: line 2 is not UTF-8 text; save it as UTF-8"
    );
}

#[test]
fn a_scalar_is_its_text_as_typed() {
    let text = format!(
        "{HEAD}params: {{a: no, b: 1.10, c: 007, d: null, e: 0x1F, f: }}\nnodes: {{1e3: {{owns: 2024-01-01}}}}"
    );
    let pipeline = read(&text).unwrap();
    assert_eq!(
        Vec::from_iter(pipeline.params.values()),
        ["no", "1.10", "007", "null", "0x1F", ""]
    );
    assert_eq!(
        (
            pipeline.nodes[0].name.as_str(),
            pipeline.nodes[0].owns.patterns()
        ),
        ("1e3", vec!["2024-01-01".into()])
    );
}

#[test]
fn own_keys_win_over_merges_and_merges_over_defaults() {
    let text = "\
x-slow: &slow {timeout: 2h, attempts: 9}
x-more: &more {attempts: 1, approval: yes}
agents: {x: {run: [a, b c]}}
defaults: {agent: x, task: t, timeout: 1m, inputs: docs, locks: [a, b], contract: {checks: ok}}
nodes:
  plain: {owns: a}
  merged: {timeout: 5s, <<: [*slow, *more], owns: b, locks: c, inputs: null}
";
    let nodes = read(text).unwrap().nodes;
    let facts = |node: &Node| {
        (
            node.timeout,
            node.attempts,
            node.approval,
            node.locks.join(" "),
            node.inputs.is_some(),
        )
    };
    assert_eq!(
        facts(&nodes[0]),
        (Duration::from_secs(60), 3, false, "a b".into(), true)
    );
    assert_eq!(
        facts(&nodes[1]),
        (Duration::from_secs(5), 9, true, "c".into(), false)
    );
    assert_eq!(nodes[0].agents[0].run.to_string(), "a 'b c'");
}

#[test]
fn params_fill_tasks_once_and_never_commands() {
    let text = format!(
        "{HEAD}params: {{a-b: one}}\nnodes: {{n: {{owns: a, task: '${{{{params.a-b}}}} ${{{{ github.sha }}}}', contract: {{checks: 'echo ${{{{ params.a-b }}}}'}}}}}}"
    );
    let (_, pipeline) = read_files(
        &[("p.yaml", text.as_bytes())],
        &[("a-b", "${{ params.a-b }}!")],
    )
    .unwrap();
    assert_eq!(
        pipeline.nodes[0].task,
        "${{ params.a-b }}! ${{ github.sha }}"
    );
    assert_eq!(
        pipeline.environment()["GATEWORK_PARAM_A_B"],
        "${{ params.a-b }}!"
    );
    assert_eq!(
        pipeline.nodes[0].contract.checks[0].run.to_string(),
        "echo ${{ params.a-b }}"
    );
    assert_eq!(pipeline.warnings.len(), 1);
    let unknown = read_files(&[("p.yaml", text.as_bytes())], &[("ab", "")]).unwrap_err();
    assert!(rendered(unknown).contains("did you mean `a-b`?"));
}

#[test]
fn a_contracts_sandbox_is_merged_over_the_pipelines() {
    let text = format!(
        "{HEAD}sandbox: {{image: a, env: {{A: 1, B: 1}}, cpus: 0.5, memory: 1g}}\nnodes: {{n: {{owns: a, contract: {{checks: ok, sandbox: {{memory: 1.5GiB, env: {{B: 2}}}}}}}}}}"
    );
    let pipeline = read(&text).unwrap();
    let sandbox = &pipeline.nodes[0].contract.sandbox;
    assert_eq!(
        (&sandbox.image, sandbox.cpus, sandbox.memory),
        (&Image::Named("a".into()), Some(0.5), 1536 << 20)
    );
    assert_eq!(Vec::from_iter(sandbox.env.values()), ["1", "2"]);
}

#[test]
fn the_usual_slips_get_a_hint() {
    for (nodes, words) in [
        ("  a:\n    owns: *.py\n", "in quotes"),
        (
            "  a:\n    owns: [src, !src/gen ]\n",
            "starts with `!` in quotes",
        ),
        ("  a:\n\towns: a\n", "spaces, not tabs"),
        ("  a: {owns: '!a'}\n", "only exclude"),
        ("  a: {owns: []}\n", "`owns` is empty"),
        ("  a: {}\n", "node `a` has no `owns`"),
        ("  a/b: {owns: a}\n", "bad name for a node"),
        ("  a: {owns: a, needs: a}\n", "cycle: a -> a"),
        ("  a: {owns: a, attempts: 0}\n", "from 1 to 1000"),
        ("  a: {owns: a, contract: [ok]}\n", "under `checks:`"),
        ("  a: {owns: a, contract: /etc/c.yaml}\n", "relative"),
        (
            "  a: {owns: a, contract: {checks: ok, sandbox: {build: gone}}}\n",
            "no file gone",
        ),
        ("  a: {owns: a}\nversion: 2\n", "version 1"),
        ("  a: {owns: a}\n---\nb: c\n", "one YAML document"),
        ("", "no `nodes`"),
        (
            "  a: {owns: '${{ item }}'}\n",
            "needs a node with `for_each`",
        ),
        (
            "  a: {owns: a, for_each: {dirs: none/*}}\n",
            "no folder of the base commit",
        ),
        ("  a: {owns: a, for_each: [x, x]}\n", "stands twice"),
        (
            "  a: {owns: '${{ item }}', for_each: ..}\n",
            "`..` is not allowed",
        ),
        (
            "  a: {owns: a, contract: {checks: {run: x, expect: fail}}}\n",
            "needs a `junit` report",
        ),
        (
            "  a: {owns: a}\nsandbox: {engine: bubblewrap, services: {db: {image: x}}}\n",
            "can't run `services`",
        ),
    ] {
        let text = rendered(read(&format!("{HEAD}nodes:\n{nodes}")).unwrap_err());
        assert!(
            text.contains(words) && text.contains("p.yaml:"),
            "{nodes}: {text}"
        );
    }
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let bomb = String::from_iter(
        (1..30).map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1)),
    );
    let many = String::from_iter((0..=yaml::MAX_KEYS).map(|n| format!("  n{n}: {{}}\n")));
    for (text, words) in [
        (
            format!("x-0: &a0 x\n{bomb}"),
            "alias expanded, they pass the limit of 256 MiB",
        ),
        (
            format!("nodes: {}{}", "[".repeat(100), "]".repeat(100)),
            "nesting passes the limit of 64",
        ),
        ("[".repeat(100_000), "nesting passes the limit of 64"),
        (format!("nodes:\n{many}"), "limit of 25000 nodes"),
        (
            " ".repeat(source::MAX_FILE_BYTES as usize + 1),
            "limit of 32 MiB",
        ),
        (
            format!(
                "{HEAD}objective: {}\nnodes: {{a: {{owns: a}}}}",
                "x".repeat(200_000)
            ),
            "limit of 120 KiB",
        ),
    ] {
        let text = read(&text).unwrap_err().to_string();
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn no_node_takes_the_name_that_the_board_has_for_a_person() {
    let text = read(&format!("{HEAD}nodes: {{person: {{owns: a}}}}"))
        .unwrap_err()
        .to_string();
    assert!(text.contains("no node can be named `person`"), "{text}");
}

#[test]
fn twenty_thousand_nodes_in_a_chain_may_share_one_anchor() {
    let nodes = String::from_iter(
        (1..20_000).map(|n| format!("  n{n}: {{<<: *node, needs: n{}}}\n", n - 1)),
    );
    assert_eq!(
        read(&format!("{HEAD}nodes:\n  n0: &node {{owns: a}}\n{nodes}"))
            .unwrap()
            .nodes
            .len(),
        20_000
    );
}

#[test]
fn for_each_writes_out_a_node_for_each_item_and_an_item_is_never_a_pattern() {
    let nodes = "  a: {for_each: {dirs: p/*}, owns: '${{ item }}/src', task: 'Do ${{item}}.', contract: {checks: ok, protect: '{${{ item }},t}'}}
  b: {for_each: [1.10, x], owns: 'b/${{ item }}', needs: a/p/a}
  c: {for_each: x, owns: c, needs: [a, 'b/${{ item }}']}";
    let (definition, pipeline) = read_files(
        &[("p.yaml", format!("{HEAD}nodes:\n{nodes}").as_bytes())],
        &[],
    )
    .unwrap();
    for pipeline in [pipeline, definition.parse().unwrap()] {
        let nodes = Vec::from_iter(
            pipeline
                .nodes
                .iter()
                .map(|node| format!("{} {:?}", node.name, node.needs)),
        );
        assert_eq!(
            nodes,
            [
                "a/p/[id], {x} []",
                "a/p/a []",
                "b/1.10 [1]",
                "b/x [1]",
                "c/x [0, 1, 3]"
            ]
        );
        let odd = &pipeline.nodes[0];
        assert_eq!(
            (odd.task.as_str(), odd.contract.item.as_deref()),
            ("Do p/[id], {x}.", Some("p/[id], {x}"))
        );
        assert!(odd.owns.matches(b"p/[id], {x}/src/f") && !odd.owns.matches(b"p/i, x/src/f"));
        assert!(
            odd.contract.protect.matches(b"p/[id], {x}/f")
                && odd.contract.protect.include.len() == 2
        );
    }
}
