//! Writes the sections of a brief about the proof: its rules, and what the agent's work has missed.

use std::fmt::{self, Formatter};

use gatework_core::record::{Miss, ProofRule, WorkKind};

use super::{Brief, write_list};

impl Brief<'_> {
    pub(super) fn write_proof_rules(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.order.call.runs_tests {
            return Ok(());
        }
        let node = self.node();
        let writes_failing_tests = node
            .contract
            .checks
            .iter()
            .any(|check| check.expects_failure);
        writeln!(
            f,
            "## What your tests must prove\n\n\
             Passing the checks is not enough. Your work is compared with its input, test by test:\n\n\
             - Each test that runs now must still run, and pass. Don't delete, skip or deselect one."
        )?;
        if node.kind != WorkKind::Migration {
            writeln!(
                f,
                "- The present version of each test, helper, fixture and snapshot must pass on your \
                 code. You may always add tests and assertions."
            )?;
        }
        if node.kind == WorkKind::Change && !writes_failing_tests {
            writeln!(
                f,
                "- A change to code, even to a comment, needs a test that fails without it. Where you \
                 may write tests, add one. It must check results, since it is run on wrong versions of \
                 your code too, and must catch one."
            )?;
        }
        if !writes_failing_tests {
            writeln!(
                f,
                "- A test that turns green must pass every time.\n\
                 - The test runner must go on reporting failures. A test is planted to see that it does."
            )?;
        }
        writeln!(
            f,
            "\nIf a test contradicts your task, or fails for a reason that is none of your task, or if \
             your change alters no behaviour, don't work around these rules. Do what is right, and say \
             why under `needs_review` in your handoff, as in `{{\"summary\": \"…\", \"needs_review\": \"…\"}}`. \
             A person then decides.\n"
        )
    }

    pub(super) fn write_failing_tests(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.order.failing.is_empty() {
            return Ok(());
        }
        write_list(f, "These tests fail before your work:", &self.order.failing)
    }
}

pub(super) fn write_misses(
    f: &mut Formatter<'_>,
    misses: &[Miss],
    uncaught: &[String],
) -> fmt::Result {
    writeln!(
        f,
        "The checks passed, but the tests don't prove your work.\n"
    )?;
    for miss in misses {
        let lines: Vec<String> = miss
            .tests
            .iter()
            .map(|test| format!("{} {}", test.name, test.problem))
            .collect();
        match miss.rule {
            ProofRule::Kept => write_list(
                f,
                "Each of these tests ran before, and must run and pass again:",
                &lines,
            )?,
            ProofRule::Unweakened => {
                let intro = "You changed these tests, or what they use. Their earlier versions must pass on your code:";
                write_list(f, intro, &lines)?;
            }
            ProofRule::Shown => writeln!(
                f,
                "You changed code, but no test fails without that change. Add one that does.\n"
            )?,
            ProofRule::Pinned => {
                let intro = "Your tests pass on each of these wrong versions of your code. Have them check its results:";
                write_list(f, intro, uncaught)?;
            }
            ProofRule::Steady => write_list(
                f,
                "These tests pass only some of the time, so they show nothing:",
                &lines,
            )?,
        }
    }
    writeln!(
        f,
        "Mend that. If your task leaves no way to, keep your work and say why under `needs_review` in your handoff.\n"
    )
}
