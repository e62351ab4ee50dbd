//! Each value of a valid pipeline ends up where it should.

use std::time::Duration;

use super::{Checkout, HEAD, read, rendered};
use crate::pipeline::{Image, Node, Pipeline};

#[test]
fn a_scalar_is_its_text_as_typed() {
    let text = "\
params: {a: no, b: 1.10, c: 007, d: null, e: 0x1F, f: }
nodes: {1e3: {owns: 2024-01-01}}";
    let pipeline = read(&format!("{HEAD}{text}")).unwrap();
    let params: Vec<_> = pipeline.params.values().collect();
    assert_eq!(params, ["no", "1.10", "007", "null", "0x1F", ""]);
    assert_eq!(pipeline.nodes[0].name.as_str(), "1e3");
    assert_eq!(pipeline.nodes[0].owns.patterns(), ["2024-01-01"]);
}

fn node_with_defaults(node: &str) -> Node {
    let head = "\
x-slow: &slow {timeout: 2h, attempts: 9}
x-more: &more {attempts: 1, approval: yes}
agents: {x: {run: [a, b c]}}
defaults: {agent: x, task: t, timeout: 1m, inputs: docs, locks: [a, b], contract: {checks: ok}}
";
    read(&format!("{head}nodes: {{n: {node}}}"))
        .unwrap()
        .nodes
        .remove(0)
}

#[test]
fn a_node_gets_the_defaults() {
    let node = node_with_defaults("{owns: a}");
    assert_eq!(node.timeout, Duration::from_secs(60));
    assert_eq!(node.attempts, 3);
    assert!(!node.approval);
    assert_eq!(node.locks, ["a", "b"]);
    assert!(node.inputs.is_some());
}

#[test]
fn a_nodes_own_key_wins() {
    let node = node_with_defaults("{timeout: 5s, <<: *slow, owns: b, locks: c}");
    assert_eq!(node.timeout, Duration::from_secs(5));
    assert_eq!(node.locks, ["c"]);
}

#[test]
fn a_merged_key_wins_over_a_default() {
    let node = node_with_defaults("{<<: *slow, owns: b}");
    assert_eq!(node.timeout, Duration::from_secs(2 * 3600));
}

#[test]
fn an_earlier_merge_wins_over_a_later_one() {
    let node = node_with_defaults("{<<: [*slow, *more], owns: b}");
    assert_eq!(node.attempts, 9);
    assert!(node.approval);
}

#[test]
fn a_null_takes_back_a_default() {
    let node = node_with_defaults("{owns: b, inputs: null}");
    assert!(node.inputs.is_none());
}

#[test]
fn a_list_as_a_command_is_shown_with_quotes() {
    let node = node_with_defaults("{owns: a}");
    assert_eq!(node.agents[0].run.to_string(), "a 'b c'");
}

fn checkout_with_a_param() -> Checkout {
    let text = "\
params: {a-b: one}
nodes:
  n:
    owns: a
    task: '${{params.a-b}} ${{ github.sha }}'
    contract: {checks: 'echo ${{ params.a-b }}'}";
    Checkout::new(format!("{HEAD}{text}")).with_param("a-b", "${{ params.a-b }}!")
}

#[test]
fn a_param_is_filled_into_a_task_once() {
    let pipeline = checkout_with_a_param().pipeline().unwrap();
    assert_eq!(
        pipeline.nodes[0].task,
        "${{ params.a-b }}! ${{ github.sha }}"
    );
}

#[test]
fn a_param_reaches_commands_as_a_variable() {
    let pipeline = checkout_with_a_param().pipeline().unwrap();
    assert_eq!(
        pipeline.environment()["GATEWORK_PARAM_A_B"],
        "${{ params.a-b }}!"
    );
}

#[test]
fn a_placeholder_in_a_command_stays_with_a_warning() {
    let pipeline = checkout_with_a_param().pipeline().unwrap();
    let check = &pipeline.nodes[0].contract.checks[0];
    assert_eq!(check.run.to_string(), "echo ${{ params.a-b }}");
    assert_eq!(pipeline.warnings.len(), 1);
}

#[test]
fn setting_an_unknown_param_gets_a_suggestion() {
    let checkout = checkout_with_a_param().with_param("ab", "");
    assert!(rendered(checkout.pipeline().unwrap_err()).contains("did you mean `a-b`?"));
}

#[test]
fn a_contracts_sandbox_is_merged_over_the_pipelines() {
    let text = "\
sandbox: {image: a, env: {A: 1, B: 1}, cpus: 0.5, memory: 1g}
nodes: {n: {owns: a, contract: {checks: ok, sandbox: {memory: 1.5GiB, env: {B: 2}}}}}";
    let pipeline = read(&format!("{HEAD}{text}")).unwrap();
    let sandbox = &pipeline.nodes[0].contract.sandbox;
    assert_eq!(sandbox.image, Image::Named("a".into()));
    assert_eq!(sandbox.cpus, Some(0.5));
    assert_eq!(sandbox.memory, 1536 << 20);
    assert_eq!(sandbox.env.values().collect::<Vec<_>>(), ["1", "2"]);
}

#[test]
fn twenty_thousand_nodes_in_a_chain_may_share_one_anchor() {
    let nodes: String = (1..20_000)
        .map(|n| format!("  n{n}: {{<<: *node, needs: n{}}}\n", n - 1))
        .collect();
    let text = format!("{HEAD}nodes:\n  n0: &node {{owns: a}}\n{nodes}");
    assert_eq!(read(&text).unwrap().nodes.len(), 20_000);
}

/// Returns one pipeline twice: as it is read from disk, and as it is parsed from its definition.
fn pipelines_with_for_each() -> [Pipeline; 2] {
    let nodes = "\
nodes:
  a:
    for_each: {dirs: p/*}
    owns: '${{ item }}/src'
    task: 'Do ${{item}}.'
    contract: {checks: ok, protect: '{${{ item }},t}'}
  b: {for_each: [1.10, x], owns: 'b/${{ item }}', needs: a/p/a}
  c: {for_each: x, owns: c, needs: [a, 'b/${{ item }}']}";
    let (definition, from_disk) = Checkout::new(format!("{HEAD}{nodes}")).read().unwrap();
    [from_disk, definition.parse().unwrap()]
}

#[test]
fn for_each_writes_out_a_node_for_each_item() {
    for pipeline in pipelines_with_for_each() {
        let describe = |node: &Node| format!("{} {:?}", node.name, node.needs);
        let nodes: Vec<_> = pipeline.nodes.iter().map(describe).collect();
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
    }
}

#[test]
fn an_item_is_filled_in_as_it_is() {
    for pipeline in pipelines_with_for_each() {
        let node = &pipeline.nodes[0];
        assert_eq!(node.task, "Do p/[id], {x}.");
        assert_eq!(node.contract.item.as_deref(), Some("p/[id], {x}"));
    }
}

#[test]
fn an_item_is_never_a_pattern() {
    for pipeline in pipelines_with_for_each() {
        let node = &pipeline.nodes[0];
        assert!(node.owns.matches(b"p/[id], {x}/src/f"));
        assert!(!node.owns.matches(b"p/i, x/src/f"));
        assert!(node.contract.protect.matches(b"p/[id], {x}/f"));
        assert_eq!(node.contract.protect.include.len(), 2);
    }
}
