use super::*;
use crate::pipeline::Definition;
use crate::record::Breach;

fn plan(nodes: &str) -> Plan {
    let head = "agents: {x: {run: a}, y: {run: b}}\ndefaults: {agent: x, task: t, contract: {checks: ok}}\nnodes:\n";
    let texts = [("p.yaml".into(), format!("{head}{nodes}"))].into();
    Plan::new(
        Definition {
            file: "p.yaml".into(),
            texts,
            ..Definition::default()
        }
        .parse()
        .unwrap(),
        Resolved::default(),
    )
}

fn pairs(plan: &Plan) -> Vec<String> {
    let name = |index: usize| &plan.nodes[index].name;
    plan.graph
        .serialized
        .iter()
        .map(|pair| {
            format!(
                "{} {} {}",
                name(pair.first),
                name(pair.then),
                pair.path.as_ref().unwrap()
            )
        })
        .collect()
}

#[test]
fn the_order_is_topological_with_ties_by_place_in_the_file() {
    let plan = plan(
        "  a: {owns: a, needs: d}\n  b: {owns: b}\n  c: {owns: c, needs: b}\n  d: {owns: d}\n  e: {owns: e}\n",
    );
    assert_eq!(
        String::from_iter(plan.nodes.iter().map(|node| node.name.as_str())),
        "bcdae"
    );
    assert_eq!(plan.nodes[3].needs, [2]);
}

#[test]
fn owners_of_a_common_path_take_turns_unless_needs_order_them() {
    let plan = plan(
        "  a: {owns: src}\n  b: {owns: b, needs: a}\n  c: {owns: src/c.rs, needs: b}\n  d: {owns: 'src/*.rs'}\n  e: {owns: srcs}\n",
    );
    assert_eq!(pairs(&plan), ["a d src/.rs", "c d src/c.rs"]);
    assert_eq!(
        (&plan.graph.before[3], &plan.graph.before[4]),
        (&vec![2], &vec![])
    );
}

#[test]
fn a_file_that_thousands_own_makes_a_chain_not_a_square() {
    let plan = plan(&String::from_iter(
        (0..3000).map(|n| format!("  n{n}: {{owns: lock}}\n")),
    ));
    assert!((1..3000).all(|index| plan.graph.before[index] == [index - 1]));
    assert!(plan.graph.serialized.len() < 13_200);
}

#[test]
fn protection_spares_only_what_the_protector_needs_and_in_a_repair_nobody() {
    let plan = plan(
        "  tests: {owns: '**'}\n  code: {owns: '**', needs: tests, contract: {checks: ok, protect: t, hidden: h}}\n  other: {owns: [t, o]}\n\
         assembly: {contract: {checks: ok, protect: all}}\n",
    );
    let breaches = |node, repair| {
        ["t/a", "h/a", "all", "p.yaml", "x"]
            .map(|path| plan.rules(node, repair).breach(path.as_bytes()))
    };
    let no = Some(Breach::Protected);
    assert_eq!(breaches(0, false), [None, no, no, no, None]);
    assert_eq!(breaches(0, true), [no, no, no, no, None]);
    assert_eq!(breaches(1, false), [no, no, no, no, None]);
    assert_eq!(breaches(2, false), [no, no, no, no, Some(Breach::NotOwned)]);
}

#[test]
fn a_view_with_inputs_holds_only_what_was_declared() {
    let plan = plan(
        "  far: {owns: far}\n  near: {owns: near, needs: far}\n  \
         n: {owns: own, needs: near, inputs: [in, '*.yaml'], contract: {protect: t, hidden: h, checks: {run: ok, hidden: true}}}\n",
    );
    let seen = |scope: &Scope| {
        Vec::from_iter(
            ["far", "near", "own", "in", "t", "h", "p.yaml", "x"]
                .into_iter()
                .filter(|path| scope.matches(path.as_bytes())),
        )
    };
    let (open, full) = plan.view_scopes(Subject::Node(2));
    assert_eq!(seen(&open), ["near", "own", "in", "t"]);
    assert_eq!(seen(&full.unwrap()), ["near", "own", "in", "t", "h"]);
    assert_eq!(
        seen(&plan.view_scopes(Subject::Node(0)).0),
        ["far", "near", "own", "in", "t", "x"]
    );
}

#[test]
fn a_basis_follows_meaning_and_ignores_spelling() {
    let old = plan("  n: {owns: [a, b], contract: {checks: [one]}}\n");
    let changed = |nodes: &str| {
        let (new, subject) = (plan(nodes), Subject::Node(0));
        let facets = old.facets(subject).into_iter().zip(new.facets(subject));
        let names = Vec::from_iter(facets.flat_map(|(old, new)| {
            Vec::from_iter(old.changes(&new).iter().map(|change| change.0.to_string()))
        }));
        assert_eq!(
            names.is_empty(),
            (old.spec_hashes(subject), old.shape) == (new.spec_hashes(subject), new.shape)
        );
        names.join(", ")
    };
    assert_eq!(
        changed(
            "  n: # A remark.\n    contract: {checks: {run: one, timeout: 600s}}\n    owns: [./b/**, a/]\n    task: \"t\\n\"\n"
        ),
        ""
    );
    assert_eq!(
        changed(
            "  n: {owns: [a, b], contract: {checks: one}, agent: y, attempts: 9, timeout: 1s, locks: l}\n"
        ),
        ""
    );
    assert_eq!(
        changed("  n: {owns: a, contract: {checks: one}, task: u}\nobjective: o\n"),
        "objective, owns, task"
    );
    assert_eq!(
        changed("  n: {owns: [a, b], contract: {checks: two}}\nsandbox: {env: {A: b}}\n"),
        "check 1 run, env A"
    );
}

/// If this hash changes, everything that users have had accepted goes stale when they upgrade.
#[test]
fn hashes_stay_the_same_from_release_to_release() {
    let plan = plan(
        "  n: {owns: 'src/*.rs', inputs: docs, contract: {protect: t, checks: {run: ok, junit: r.xml}}}\n",
    );
    insta::assert_snapshot!(plan.shape.to_string(), @"a30ab1529f128f95e7e88ad601f8452bac2c9cc6db1e39cbd1414ee3a8d35e81");
}
