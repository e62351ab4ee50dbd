//! Each way in which a small file can multiply counts towards the limit on expansion.

use std::collections::BTreeMap;

use super::{Checkout, read};
use crate::pipeline::delegation::{Delegated, DelegatedPlans, Plans};
use crate::pipeline::{Definition, Diagnostics};

/// The first line of each test's pipeline, which gives its nodes all that they need.
const DEFAULTS: &str = "defaults: {agent: claude, task: t, owns: a, contract: {checks: ok}}\n";
const LIMIT: &str = "written out in full for each node, the pipeline passes the limit of 256 MiB";

/// Asserts that the only diagnostic is about the limit, and returns its file and line.
#[track_caller]
fn refused_at<T>(result: Result<T, Diagnostics>) -> String {
    let diagnostics = result.err().expect("it was accepted");
    assert_eq!(diagnostics.total, 1, "{diagnostics}");
    let only = &diagnostics.listed[0];
    assert!(only.message.contains(LIMIT), "{diagnostics}");
    format!("{}:{}", only.file.as_ref().unwrap(), only.line.unwrap())
}

fn items(count: usize) -> String {
    format!("{:?}", (0..count).collect::<Vec<_>>())
}

fn plain_nodes(count: usize) -> String {
    (0..count)
        .map(|number| format!("  n{number}: {{}}\n"))
        .collect()
}

fn kibibytes(count: usize) -> String {
    "x".repeat(count << 10)
}

#[test]
fn a_task_counts_for_each_item_of_a_list_or_of_dirs() {
    for each in [items(5000), "{dirs: '*'}".into()] {
        let task = kibibytes(1024);
        let text = format!("{DEFAULTS}nodes:\n  n:\n    for_each: {each}\n    task: {task}\n");
        let mut checkout = Checkout::new(text);
        checkout.folders = (0..5000).map(|number| format!("f{number}")).collect();
        assert_eq!(refused_at(checkout.pipeline()), "p.yaml:5");
    }
}

#[test]
fn a_need_counts_for_each_node_that_it_stands_for() {
    let each = items(5000);
    let text = format!(
        "{DEFAULTS}nodes:\n  a: {{for_each: {each}}}\n  b:\n    for_each: {each}\n    needs: a\n"
    );
    assert_eq!(refused_at(read(&text)), "p.yaml:6");
}

#[test]
fn a_default_counts_for_each_node() {
    let task = kibibytes(1024);
    let nodes = plain_nodes(1000);
    let text = format!(
        "defaults:\n  agent: claude\n  task: {task}\n  owns: a\n  contract: {{checks: ok}}\nnodes:\n{nodes}"
    );
    assert_eq!(refused_at(read(&text)), "p.yaml:3");
}

#[test]
fn a_top_level_value_counts_for_each_node() {
    let text = kibibytes(100);
    for shared in [
        format!("objective: {text}"),
        format!("params: {{p: {text}}}"),
        format!("sandbox: {{env: {{A: {text}}}}}"),
    ] {
        let pipeline = format!("{DEFAULTS}{shared}\nnodes:\n{}", plain_nodes(5000));
        assert_eq!(refused_at(read(&pipeline)), "p.yaml:2");
    }
}

#[test]
fn a_contract_file_counts_for_each_node_or_item() {
    let contract = format!("intent: {}\nchecks: ok\n", kibibytes(1024));
    for nodes in [
        plain_nodes(1000),
        format!("  n: {{for_each: {}}}", items(1000)),
    ] {
        let text = format!(
            "{}nodes:\n{nodes}",
            DEFAULTS.replace("{checks: ok}", "c.yaml")
        );
        let checkout = Checkout::new(text).with_file("c.yaml", &contract);
        assert_eq!(refused_at(checkout.pipeline()), "c.yaml:1");
    }
}

#[test]
fn the_aliases_of_all_contract_files_count_together() {
    let aliases = ["*a"; 100].join(", ");
    let contract = format!(
        "x-a: &a {}\nx-b: [{aliases}]\nchecks: ok\n",
        kibibytes(1024)
    );
    let text =
        format!("{DEFAULTS}nodes:\n  n: {{for_each: [a, b, c], contract: '${{{{ item }}}}'}}");
    let checkout = Checkout::new(text)
        .with_file("a", &contract)
        .with_file("b", &contract)
        .with_file("c", &contract);
    assert_eq!(refused_at(checkout.pipeline()), "p.yaml:3");
}

#[test]
fn an_item_counts_each_time_that_it_is_filled_in() {
    let many = "${{item}}".repeat(300_000);
    for key in ["task", "needs", "inputs", "contract"] {
        let item = "i".repeat(1000);
        let text = format!("{DEFAULTS}nodes:\n  n:\n    for_each: {item}\n    {key}: a{many}\n");
        assert_eq!(refused_at(read(&text)), "p.yaml:5", "{key}");
    }
}

#[test]
fn a_param_counts_each_time_that_it_is_filled_in() {
    let param = kibibytes(100);
    let task = "${{params.p}}".repeat(200);
    let each = items(20);
    let text = format!(
        "{DEFAULTS}params: {{p: {param}}}\nnodes:\n  n:\n    for_each: {each}\n    task: {task}\n"
    );
    assert_eq!(refused_at(read(&text)), "p.yaml:6");
}

#[test]
fn a_pattern_counts_with_its_braces_written_out() {
    let pattern = format!("{}{}", "{a,b}".repeat(8), "/*".repeat(100));
    let each = items(1000);
    let text = format!("{DEFAULTS}nodes:\n  n:\n    for_each: {each}\n    owns: '{pattern}'\n");
    assert_eq!(refused_at(read(&text)), "p.yaml:5");
}

#[test]
fn an_error_that_every_item_repeats_is_listed_beside_the_limit() {
    let each = items(5000);
    let agent = kibibytes(1024);
    let text = format!("{DEFAULTS}nodes:\n  n: {{for_each: {each}, agent: {agent}}}\n");
    let diagnostics = read(&text).unwrap_err();
    assert_eq!(diagnostics.total, 2);
    assert!(diagnostics.listed[0].message.contains(LIMIT));
    assert!(diagnostics.listed[1].message.starts_with("unknown agent"));
}

#[test]
fn plain_nodes_after_a_for_each_count_towards_the_limit_on_nodes() {
    let text = format!(
        "{DEFAULTS}nodes:\n  a: {{for_each: {}}}\n  b: {{}}\n",
        items(25_000)
    );
    assert_eq!(
        read(&text).unwrap_err().to_string(),
        "p.yaml:4:3: this passes the limit of 25000 nodes"
    );
}

#[test]
fn one_node_may_need_ten_thousand_ordinary_ones() {
    let each = items(10_000);
    let task = kibibytes(4);
    let text = format!(
        "{DEFAULTS}objective: {task}\nnodes:\n  a: {{for_each: {each}, task: {task}, owns: 'src/${{{{ item }}}}/**/*.rs'}}\n  b: {{needs: a}}\n"
    );
    assert_eq!(read(&text).unwrap().nodes[10_000].needs.len(), 10_000);
}

#[test]
fn a_pipeline_that_was_stored_before_the_limit_still_opens() {
    let text = format!(
        "{DEFAULTS}objective: {}\nnodes:\n{}",
        kibibytes(100),
        plain_nodes(3000)
    );
    assert_eq!(refused_at(read(&text)), "p.yaml:2");
    let texts = [("p.yaml".into(), text)].into();
    let stored = Definition {
        file: "p.yaml".into(),
        texts,
        ..Definition::default()
    };
    assert_eq!(stored.parse().unwrap().nodes.len(), 3000);
}

#[test]
fn a_delegated_plan_past_the_limit_is_refused_alone() {
    let lock = kibibytes(3 << 10);
    let text = format!(
        "{DEFAULTS}nodes:\n  a: {{delegate: true, locks: {lock}}}\n  b: {{delegate: true}}\n"
    );
    let (definition, _) = Checkout::new(text).read().unwrap();
    let children = plain_nodes(100).replace("{}", "{task: t, owns: a, contract: {checks: ok}}");
    let text = format!("nodes:\n{children}").into();
    let plan = Delegated {
        attempt: 1,
        task: Default::default(),
        text,
    };
    let plans = Plans::from([("a".into(), plan.clone()), ("b".into(), plan)]);
    let mut delegated = DelegatedPlans {
        plans: &plans,
        validate: |_, _, _, _| Vec::new(),
        refused: BTreeMap::new(),
    };

    let pipeline = definition.parse_with(Some(&mut delegated)).unwrap();
    assert_eq!(pipeline.nodes.len(), 102);
    let refusal = delegated.refused.remove(&"a".into()).unwrap();
    assert_eq!(refused_at::<()>(Err(refusal)), "plan.yaml:1");
}
