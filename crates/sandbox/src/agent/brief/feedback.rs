//! Writes the sections of a brief that say what became of the agent's earlier attempts.

use std::fmt::{self, Formatter};

use gatework_core::record::{Attempt, CheckResult, Fault, Violation};
use gatework_core::text::last_lines;

use super::checks::hidden_check_name;
use super::proof::write_misses;
use super::{Brief, write_block, write_list};

const MAX_FAILED_TESTS: usize = 30;
const MAX_OUTPUT_LINES: usize = 100;
const MAX_OUTPUT_BYTES: usize = 12 << 10;

impl Brief<'_> {
    pub(super) fn write_feedback(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.order.earlier_objections.is_empty() {
            writeln!(
                f,
                "## What a person said of earlier changes\n\nThis still holds. Where two remarks disagree, the later one counts.\n"
            )?;
            for objection in &self.order.earlier_objections {
                writeln!(f, "{objection}\n")?;
            }
        }
        if let Some(objection) = &self.order.objection {
            writeln!(f, "## A person rejected your last change\n\n{objection}\n")?;
        }
        if self.is_repair() {
            writeln!(
                f,
                "## The assembly failed\n\n\
                 Your work passed alone, but fails together with that of the other nodes. Your \
                 folder now holds all of it, assembled. Mend the failure within your own paths, \
                 and keep your checks passing.\n"
            )?;
        }
        if let Some(earlier) = &self.order.start {
            if !self.is_repair() && !earlier.change().is_empty() {
                self.write_earlier_work(f, earlier)?;
            }
            write_ignored_files(f, earlier)?;
        }
        self.write_faults(f)?;
        self.write_conflicts(f)
    }

    fn write_earlier_work(&self, f: &mut Formatter<'_>, earlier: &Attempt) -> fmt::Result {
        let call = &self.order.call;
        if earlier.call.is_outside_work {
            return writeln!(
                f,
                "## The work so far\n\n\
                 It is in your folder, uncommitted. A person has edited it by hand, so go on from \
                 their version, and keep their edits as far as you can.\n"
            );
        }
        let what_changed = if earlier.call.spec_hashes.task != call.spec_hashes.task {
            "The task has changed since."
        } else if earlier.call.input != call.input {
            "The files around it have changed since."
        } else {
            "Carry on from there."
        };
        writeln!(
            f,
            "## Your earlier work\n\n\
             What was permitted of it is in your folder, uncommitted. {what_changed}\n"
        )
    }

    fn write_faults(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut failed_checks = self.briefed.checks.iter();
        for (fault, check) in self.order.faults.iter().zip(&mut failed_checks) {
            write_fault(f, "What failed", fault, check.as_ref())?;
        }
        for ((child, fault), check) in self.order.children.iter().zip(failed_checks) {
            let title = format!("What failed in {child}, of your earlier plan");
            write_fault(f, &title, fault, check.as_ref())?;
        }
        Ok(())
    }

    fn write_conflicts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.briefed.conflicts.is_empty() {
            return Ok(());
        }
        writeln!(f, "## Conflict\n")?;
        let intro = "Your earlier change to these files doesn't merge with what they hold now, so \
                     it is left out:";
        write_list(f, intro, &self.briefed.conflicts)?;
        let intro = "Make it again on their present content. The earlier change was:";
        write_block(f, intro, &self.briefed.old_change)?;
        for (path, regions) in &self.briefed.marked {
            write_block(f, &format!("The conflict in {path}:"), regions)?;
        }
        Ok(())
    }
}

fn write_ignored_files(f: &mut Formatter<'_>, earlier: &Attempt) -> fmt::Result {
    if earlier.left_out.is_empty() {
        return Ok(());
    }
    writeln!(f, "## Left out\n")?;
    let intro = "Git ignores these new files of your last attempt, so they weren't kept and no \
                 check saw them:";
    let files: Vec<_> = earlier.left_out.iter().map(ToString::to_string).collect();
    write_list(f, intro, &files)
}

fn write_fault(
    f: &mut Formatter<'_>,
    title: &str,
    fault: &Fault,
    check: Option<&CheckResult>,
) -> fmt::Result {
    // A conflict has a section of its own.
    if let Fault::Conflict { .. } = fault {
        return Ok(());
    }
    writeln!(f, "## {title}\n")?;
    if let Some(check) = check {
        return write_failed_check(f, fault, check);
    }
    match fault {
        Fault::Ownership { violations, more } => write_violations(f, violations, *more),
        Fault::Plan { details, .. } if !details.is_empty() => {
            write_block(f, "Your plan can't be used:", details)
        }
        Fault::Unproven {
            misses, uncaught, ..
        } => write_misses(f, misses, uncaught),
        Fault::Assembly { fault: inner, .. } if !inner.misses().is_empty() => {
            write_misses(f, inner.misses(), &[])
        }
        _ if fault.names_hidden_check() => writeln!(
            f,
            "A hidden check reported no test, though it did before your work.\n"
        ),
        _ => write_other_fault(f, fault),
    }
}

fn write_failed_check(f: &mut Formatter<'_>, fault: &Fault, check: &CheckResult) -> fmt::Result {
    if check.hidden {
        let name = hidden_check_name(&check.name, &check.command);
        return writeln!(
            f,
            "{name} failed. It is hidden, so its output isn't shown.\n"
        );
    }
    writeln!(f, "{}.\n", capitalized(fault))?;
    if fault.is_old_failure() {
        writeln!(
            f,
            "If that is none of your task, leave those tests as they are, and say so under \
             `needs_review` in your handoff.\n"
        )?;
    }
    write_block(f, "The command:", &check.command)?;
    if let Some(tests) = &check.tests
        && !tests.failures.is_empty()
    {
        let lines: Vec<_> = tests
            .failures
            .iter()
            .take(MAX_FAILED_TESTS)
            .map(|test| format!("{}: {}", test.full_name(), test.message))
            .collect();
        let count = tests.failed + tests.errors;
        write_block(f, &format!("Failed tests ({count}):"), &lines.join("\n"))?;
    }
    write_output(f, &check.output)
}

fn write_violations(f: &mut Formatter<'_>, violations: &[Violation], more: usize) -> fmt::Result {
    let mut lines: Vec<_> = violations.iter().map(ToString::to_string).collect();
    if more > 0 {
        lines.push(format!("and {more} more"));
    }
    let intro = "You changed paths that you may not. No check ran, and these changes were undone:";
    write_list(f, intro, &lines)
}

fn write_other_fault(f: &mut Formatter<'_>, fault: &Fault) -> fmt::Result {
    let opinions = fault.opinions();
    if !opinions.is_empty() {
        for opinion in opinions.iter().filter(|opinion| !opinion.passed) {
            let intro = format!("The review `{}` did not pass. Its findings:", opinion.name);
            write_list(f, &intro, &opinion.findings)?;
        }
        Ok(())
    } else if let Some(output) = fault.agent_output() {
        writeln!(f, "{}, so no check ran.\n", capitalized(fault))?;
        write_output(f, output)
    } else if fault.evidence().is_some() {
        // Without the check's result, nothing says whether it is hidden. So it isn't described.
        writeln!(f, "A check failed.\n")
    } else {
        writeln!(f, "{}.\n", capitalized(fault))
    }
}

fn write_output(f: &mut Formatter<'_>, output: &str) -> fmt::Result {
    let output = console::strip_ansi_codes(output);
    match last_lines(&output, MAX_OUTPUT_LINES, MAX_OUTPUT_BYTES) {
        "" => writeln!(f, "It printed nothing.\n"),
        end => write_block(f, "The end of its output:", end),
    }
}

fn capitalized(fault: &Fault) -> String {
    let mut text = fault.to_string();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}
