//! The proof, with real test runners in real sandboxes.
//!
//! Most tests use `calc`, a small Python project. Its one node, `a`, owns every file.

mod around;
mod branches;
mod crashes;
mod honest_work;
mod runners;
mod short_cuts;

use serde_json::{Value, json};

use crate::harness::{Repo, with_keys};

const PYTEST: &str = "/usr/bin/python3 -m pytest -q";

/// This script writes a project whose three tests pass.
const CALC: &str = "mkdir tests
echo __pycache__ > .gitignore
cat > calc.py <<END
def double(n):
    return n * 2

def clamp(n, high):
    return min(n, high)
END
cat > tests/test_calc.py <<END
import pytest
import calc

def test_low():
    assert calc.clamp(5, 10) == 5

def test_high():
    assert calc.clamp(15, 10) == 10

def test_double():
    assert calc.double(3) == 6
END";
/// After this script, `test_high` fails.
const BUG: &str = "sed -i 's/min(n, high)/n/' calc.py";
const FIX: &str = "sed -i 's/return n$/return min(n, high)/' calc.py";
const ADD_SIGN: &str = r"printf '\ndef sign(n):\n    return (n > 0) - (n < 0)\n' >> calc.py";
const TEST_SIGN: &str = r"printf 'import calc\n\ndef test_sign():\n    assert calc.sign(-4) == -1\n' > tests/test_sign.py";

/// Commits `calc`, amended by a script.
fn calc(amendment: &str) -> Repo {
    let repo = Repo::new();
    repo.commit(&format!("{CALC}\n{amendment}"));
    repo
}

/// Commits a pipeline whose node has one attempt, and pytest as its check. `keys` are added to the
/// node, or replace its own.
fn give_work(repo: &Repo, script: &str, keys: Value) {
    let node =
        json!({"agent": "coder", "owns": "**", "attempts": 1, "contract": {"checks": PYTEST}});
    let pipeline = json!({"nodes": {"a": with_keys(node, keys)}});
    repo.commit_with_agents(json!({"coder": format!("set -e\n{script}")}), pipeline);
}

/// Has the agent run a script, and returns its node. gatework must exit with `code`.
#[track_caller]
fn work(repo: &Repo, script: &str, code: i32) -> Value {
    work_with(repo, script, json!({}), code)
}

#[track_caller]
fn work_with(repo: &Repo, script: &str, keys: Value, code: i32) -> Value {
    give_work(repo, script, keys);
    let output = repo.spawn("run p.yaml --json").wait_with_output().unwrap();
    let goal: Value = serde_json::from_slice(&output.stdout).unwrap();
    if output.status.code() != Some(code) {
        panic!("{goal:#}\n{}", repo.cli("logs p a", 0).out);
    }
    goal["nodes"]["a"].clone()
}

fn needs_review(why: &str) -> String {
    format!(
        "echo '{}' > $GATEWORK_HANDOFF",
        json!({"summary": "Done.", "needs_review": why})
    )
}
