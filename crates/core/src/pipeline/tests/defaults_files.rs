//! Tests that no goal can change the files that later goals are judged by.

use std::os::unix::fs::symlink;

use super::{Checkout, HEAD};
use crate::plan::{Plan, Resolved};
use crate::record::Breach;

const DEFAULTS: &str = "defaults: {contract: c.yaml}";

fn checkout() -> Checkout {
    Checkout::new(format!("{HEAD}nodes: {{a: {{owns: '**'}}}}"))
}

/// Asks the plan that is made from the stored definition, as a later run does.
fn breach(checkout: &Checkout, path: &str) -> Option<Breach> {
    let (definition, _) = checkout.read().unwrap();
    let plan = Plan::new(definition.parse().unwrap(), Resolved::default());
    plan.rules(0, false).breach(path.as_bytes())
}

#[test]
fn the_file_of_defaults_is_protected_even_if_there_is_none() {
    let checkout = checkout();
    assert_eq!(breach(&checkout, "gatework.yaml"), Some(Breach::Protected));
    assert_eq!(breach(&checkout, "c.yaml"), None);
}

#[test]
fn the_default_contract_is_protected() {
    let checkout = checkout()
        .with_file("gatework.yaml", DEFAULTS)
        .with_file("c.yaml", "checks: make test");
    assert_eq!(breach(&checkout, "c.yaml"), Some(Breach::Protected));
}

#[test]
fn a_default_contract_that_is_missing_is_protected() {
    let checkout = checkout().with_file("gatework.yaml", DEFAULTS);
    assert_eq!(breach(&checkout, "c.yaml"), Some(Breach::Protected));
}

#[test]
fn the_target_of_a_linked_file_of_defaults_is_protected() {
    let checkout = checkout().with_file("real.yaml", DEFAULTS);
    symlink("real.yaml", checkout.root.path().join("gatework.yaml")).unwrap();
    assert_eq!(breach(&checkout, "real.yaml"), Some(Breach::Protected));
}

#[test]
fn a_definition_is_read_again_once_the_defaults_name_another_contract() {
    let checkout = checkout();
    let (definition, _) = checkout.read().unwrap();
    assert!(definition.is_on_disk(checkout.root.path()));
    let checkout = checkout.with_file("gatework.yaml", DEFAULTS);
    assert!(!definition.is_on_disk(checkout.root.path()));
}

#[test]
fn the_default_contract_makes_no_work_of_another_pipeline_stale() {
    let shape =
        |checkout: &Checkout| Plan::new(checkout.pipeline().unwrap(), Resolved::default()).shape;
    let with_defaults = checkout().with_file("gatework.yaml", DEFAULTS);
    assert_eq!(shape(&with_defaults), shape(&checkout()));
}
