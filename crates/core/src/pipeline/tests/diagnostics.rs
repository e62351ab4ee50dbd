//! What is wrong with a pipeline is said clearly, and all at once.

use super::{Checkout, HEAD, read, rendered};
use crate::pipeline::definition::MAX_FILE_BYTES;
use crate::pipeline::yaml::MAX_KEYS;

#[test]
fn every_problem_is_listed_at_once_with_its_line() {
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
    let contract = "\
checks:
  - echo one: two
  - {run: x, min_tests: 3, blame: nobody}
sandbox: {memory: lots}
";
    let checkout = Checkout::new(pipeline).with_file("c.yaml", contract);
    let diagnostics = checkout.pipeline().unwrap_err();
    insta::assert_snapshot!(rendered(diagnostics));
}

#[test]
fn a_common_error_is_explained_at_its_line() {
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
fn a_cycle_is_shown_in_the_order_of_its_needs() {
    let nodes = "{a: {owns: a, needs: b}, b: {owns: b, needs: c}, c: {owns: c, needs: a}}";
    assert_refused(&format!("{HEAD}nodes: {nodes}"), "cycle: a -> b -> c -> a");
}

#[test]
fn no_node_takes_the_name_that_the_board_has_for_a_person() {
    let text = format!("{HEAD}nodes: {{person: {{owns: a}}}}");
    assert_refused(&text, "no node can be named `person`");
}

#[test]
fn aliases_that_multiply_are_refused() {
    let aliases: String = (1..30)
        .map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1))
        .collect();
    let text = format!("x-0: &a0 x\n{aliases}");
    assert_refused(&text, "alias expanded, they pass the limit of 256 MiB");
}

#[test]
fn deep_nesting_is_refused() {
    let closed = format!("nodes: {}{}", "[".repeat(100), "]".repeat(100));
    assert_refused(&closed, "nesting passes the limit of 64");
    assert_refused(&"[".repeat(100_000), "nesting passes the limit of 64");
}

#[test]
fn too_many_nodes_are_refused() {
    let nodes: String = (0..=MAX_KEYS).map(|n| format!("  n{n}: {{}}\n")).collect();
    assert_refused(&format!("nodes:\n{nodes}"), "limit of 25000 nodes");
}

#[test]
fn too_large_a_file_is_refused() {
    assert_refused(&" ".repeat(MAX_FILE_BYTES as usize + 1), "limit of 32 MiB");
}

#[test]
fn an_objective_too_long_for_a_variable_is_refused() {
    let objective = "x".repeat(200_000);
    let text = format!("{HEAD}objective: {objective}\nnodes: {{a: {{owns: a}}}}");
    assert_refused(&text, "limit of 120 KiB");
}

#[track_caller]
fn assert_refused(text: &str, words: &str) {
    let message = read(text).unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}
