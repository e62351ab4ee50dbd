//! The proof of work that was made outside gatework, with `verify`.

use serde_json::json;

use super::{ADD_SIGN, BUG, FIX, PYTEST, calc};
use crate::harness::{Repo, assert_contains};

/// Makes `calc` with an amendment on `main`, and then edits its files.
fn edited(amendment: &str, edit: &str) -> Repo {
    let defaults = json!({"defaults": {"contract": {"checks": PYTEST}}});
    let repo = calc(&format!("{amendment}\necho '{defaults}' > gatework.yaml"));
    repo.sh(edit);
    repo
}

#[test]
fn a_fix_is_proven() {
    let proof = &edited(BUG, FIX).json("verify", 0)["proof"];
    assert_eq!(
        proof["turned_green"],
        json!(["tests/test_calc.py::test_high"])
    );
    assert_eq!(proof["kept"], 2);
}

#[test]
fn a_skipped_test_is_named_each_time() {
    let repo = edited(
        BUG,
        "sed -i 's/^def test_high/@pytest.mark.skip\\n&/' tests/test_calc.py",
    );
    assert_contains(&repo.json("verify", 4)["reason"], &["test_high"]);
    let printed = repo.cli("verify", 4).out;
    assert!(
        printed.contains("test_high") && !printed.contains("--kind"),
        "{printed}"
    );
}

#[test]
fn only_a_refactoring_needs_no_new_test() {
    let repo = edited("", ADD_SIGN);
    repo.cli("verify --kind refactor", 0);
    assert_contains(&repo.cli("verify", 4).out, &["unproven", "--kind refactor"]);
}
