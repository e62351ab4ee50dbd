//! Tests of whole plans: their order, their rules, their views and their hashes.

use super::{Plan, Resolved, Scope, Subject};
use crate::pipeline::Definition;
use crate::record::Breach;

/// Builds a plan from what follows `nodes:`. A node needs only `owns`.
pub(super) fn plan(nodes: &str) -> Plan {
    let head = "\
agents: {x: {run: a}, y: {run: b}}
defaults: {agent: x, task: t, contract: {checks: ok}}
nodes:
";
    let definition = Definition {
        file: "p.yaml".into(),
        texts: [("p.yaml".into(), format!("{head}{nodes}"))].into(),
        ..Definition::default()
    };
    Plan::new(definition.parse().unwrap(), Resolved::default())
}

#[test]
fn the_order_is_topological_with_ties_by_position_in_the_file() {
    let plan = plan(
        "
  a: {owns: a, needs: d}
  b: {owns: b}
  c: {owns: c, needs: b}
  d: {owns: d}
  e: {owns: e}",
    );
    let names: String = plan.nodes.iter().map(|node| node.name.as_str()).collect();
    assert_eq!(names, "bcdae");
    assert_eq!(plan.nodes[3].needs, [2]);
}

#[test]
fn owners_of_a_common_path_take_turns_unless_needs_order_them() {
    let plan = plan(
        "
  a: {owns: src}
  b: {owns: b, needs: a}
  c: {owns: src/c.rs, needs: b}
  d: {owns: 'src/*.rs'}
  e: {owns: srcs}",
    );
    let name = |index: usize| &plan.nodes[index].name;
    let mut pairs = Vec::new();
    for pair in &plan.graph.serialized {
        let path = pair.path.as_ref().unwrap();
        pairs.push(format!("{} {} {path}", name(pair.first), name(pair.then)));
    }
    assert_eq!(pairs, ["a d src/.rs", "c d src/c.rs"]);
    assert_eq!(plan.graph.before[3], [2]);
    assert!(plan.graph.before[4].is_empty());
}

#[test]
fn a_file_that_thousands_own_makes_a_chain_not_a_square() {
    let nodes: String = (0..3000)
        .map(|n| format!("  n{n}: {{owns: lock}}\n"))
        .collect();
    let plan = plan(&nodes);
    assert!((1..3000).all(|index| plan.graph.before[index] == [index - 1]));
    assert!(plan.graph.serialized.len() < 13_200);
}

const PROTECTED: Option<Breach> = Some(Breach::Protected);

/// Returns the rule that a node would break by changing a path that `code` protects, a hidden path,
/// a path that the assembly protects, the pipeline itself, and an ordinary path.
fn breaches(node: &str, is_repair: bool) -> [Option<Breach>; 5] {
    let plan = plan(
        "
  tests: {owns: '**'}
  code: {owns: '**', needs: tests, contract: {checks: ok, protect: t, hidden: h}}
  other: {owns: [t, o]}
assembly: {contract: {checks: ok, protect: all}}",
    );
    let rules = plan.rules(plan.find(&node.into()).unwrap(), is_repair);
    ["t/a", "h/a", "all", "p.yaml", "x"].map(|path| rules.breach(path.as_bytes()))
}

#[test]
fn protection_exempts_a_node_that_the_protector_needs() {
    assert_eq!(
        breaches("tests", false),
        [None, PROTECTED, PROTECTED, PROTECTED, None]
    );
}

#[test]
fn protection_exempts_no_node_in_a_repair() {
    assert_eq!(
        breaches("tests", true),
        [PROTECTED, PROTECTED, PROTECTED, PROTECTED, None]
    );
}

#[test]
fn protection_applies_to_the_protector() {
    assert_eq!(
        breaches("code", false),
        [PROTECTED, PROTECTED, PROTECTED, PROTECTED, None]
    );
}

#[test]
fn protection_applies_to_an_unrelated_owner() {
    let not_owned = Some(Breach::NotOwned);
    assert_eq!(
        breaches("other", false),
        [PROTECTED, PROTECTED, PROTECTED, PROTECTED, not_owned]
    );
}

fn plan_with_inputs() -> Plan {
    plan(
        "
  far: {owns: far}
  near: {owns: near, needs: far}
  n:
    owns: own
    needs: near
    inputs: [in, '*.yaml']
    contract: {protect: t, hidden: h, checks: {run: ok, hidden: true}}",
    )
}

fn paths_in(scope: &Scope) -> Vec<&'static str> {
    let mut paths = vec!["far", "near", "own", "in", "t", "h", "p.yaml", "x"];
    paths.retain(|path| scope.matches(path.as_bytes()));
    paths
}

#[test]
fn a_view_with_inputs_holds_only_what_was_declared() {
    let plan = plan_with_inputs();
    let (visible, _) = plan.view_scopes(Subject::Node(2));
    assert_eq!(paths_in(&visible), ["near", "own", "in", "t"]);
}

#[test]
fn hidden_checks_get_the_hidden_files_too() {
    let plan = plan_with_inputs();
    let (_, full) = plan.view_scopes(Subject::Node(2));
    assert_eq!(paths_in(&full.unwrap()), ["near", "own", "in", "t", "h"]);
}

#[test]
fn a_view_without_inputs_holds_every_ordinary_file() {
    let plan = plan_with_inputs();
    let (visible, _) = plan.view_scopes(Subject::Node(0));
    assert_eq!(paths_in(&visible), ["far", "near", "own", "in", "t", "x"]);
}

/// Returns the names of the values by which a plan of one node differs from a fixed one. It also
/// asserts that the hashes differ exactly if there are any.
#[track_caller]
fn changed_values(nodes: &str) -> Vec<String> {
    let old = plan("  n: {owns: [a, b], contract: {checks: [one]}}");
    let new = plan(nodes);
    let subject = Subject::Node(0);
    let mut names = Vec::new();
    for (old, new) in old.facets(subject).iter().zip(&new.facets(subject)) {
        names.extend(old.changes(new).iter().map(|change| change.0.to_string()));
    }
    assert_eq!(
        old.spec_hashes(subject) == new.spec_hashes(subject),
        names.is_empty()
    );
    assert_eq!(old.shape == new.shape, names.is_empty());
    names
}

#[test]
fn another_spelling_changes_no_hash() {
    let nodes = r#"
  n: # A remark.
    contract: {checks: {run: one, timeout: 600s}}
    owns: [./b/**, a/]
    task: "t\n""#;
    assert!(changed_values(nodes).is_empty());
}

#[test]
fn how_the_work_is_run_changes_no_hash() {
    let nodes = "  n: {owns: [a, b], contract: {checks: one}, agent: y, attempts: 9, timeout: 1s, locks: l}";
    assert!(changed_values(nodes).is_empty());
}

#[test]
fn a_change_of_the_task_is_named() {
    let nodes = "  n: {owns: a, contract: {checks: one}, task: u}\nobjective: o";
    assert_eq!(changed_values(nodes), ["objective", "owns", "task"]);
}

#[test]
fn a_change_of_the_gate_is_named() {
    let nodes = "  n: {owns: [a, b], contract: {checks: two}}\nsandbox: {env: {A: b}}";
    assert_eq!(changed_values(nodes), ["check 1 run", "env A"]);
}

/// If this hash changes, everything that users have had accepted goes stale when they upgrade.
#[test]
fn hashes_stay_the_same_from_release_to_release() {
    let plan = plan(
        "  n: {owns: 'src/*.rs', inputs: docs, contract: {protect: t, checks: {run: ok, junit: r.xml}}}\n",
    );
    insta::assert_snapshot!(plan.shape.to_string(), @"a30ab1529f128f95e7e88ad601f8452bac2c9cc6db1e39cbd1414ee3a8d35e81");
}

/// Builds a plan whose second node uses every key that goes into a hash.
fn plan_with_every_key() -> Plan {
    plan(
        "
  first: {owns: a}
  n:
    for_each: item
    needs: first
    owns: ['src/*.rs', '!src/[a-c]?.rs', '{x,y}/**/z', 'p/*/']
    outputs: out
    inputs: docs
    approval: true
    delegate: true
    decides: key
    contract:
      intent: why
      protect: t
      hidden: h
      handoff: required
      checks:
        - {name: one, run: [a, b c], junit: r.xml, min_tests: 2, expect: fail, retries: 1}
        - {run: two, hidden: true, fails_before: true, timeout: 90s, blame: first}
        - {review: y, rubric: r, blame: first}
objective: o
params: {p: 1}
sandbox:
  engine: docker
  image: i
  mount: /m
  env: {A: b}
  network: true
  cpus: 0.5
  prepare: {run: p, inputs: lock}
  warm: w
  services: {db: {image: d, run: r, ready: y, user: 5, env: {C: d}}}",
    )
}

#[test]
fn the_hash_of_every_key_stays_the_same_from_release_to_release() {
    insta::assert_snapshot!(plan_with_every_key().shape.to_string(), @"28ee2d091a8998097bc1a1898604a0ec7ba841c61d568e1cc712d131e94f99c8");
}
