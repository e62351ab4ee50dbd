//! Writes the section of a brief that lists the checks and reviews.

use std::fmt::{self, Formatter};

use gatework_core::pipeline::Check;

use super::{Brief, write_block};

impl Brief<'_> {
    pub(super) fn write_checks(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let contract = &self.node().contract;
        writeln!(f, "## Checks\n")?;
        if let Some(intent) = &contract.intent {
            writeln!(f, "What they are for: {intent}\n")?;
        }
        if !contract.checks.is_empty() {
            let network = if contract.sandbox.network {
                ""
            } else {
                ", with no network"
            };
            writeln!(
                f,
                "They run in this order from the root{network}. Files that git ignores don't reach \
                 them.\n"
            )?;
        }
        for (index, check) in contract.checks.iter().enumerate() {
            write_check(f, index + 1, check)?;
            if let Some(place) = check.covers.filter(|_| contract.covers.len() > 1) {
                let paths = contract.covers[place].patterns().join(", ");
                writeln!(f, "It is for changes to {paths}.\n")?;
            }
        }
        for review in &contract.reviews {
            let name = &review.name;
            let intro =
                format!("Last, another agent reviews the change, as `{name}`, by this rubric:");
            write_block(f, &intro, &review.rubric)?;
        }
        Ok(())
    }
}

fn write_check(f: &mut Formatter<'_>, number: usize, check: &Check) -> fmt::Result {
    let command = check.run.to_string();
    if check.hidden {
        let name = hidden_check_name(&check.name, &command);
        return writeln!(
            f,
            "{number}. {name} is hidden: you learn only whether it passed.\n"
        );
    }
    let name = if check.name == command {
        "This".into()
    } else {
        format!("`{}`", check.name)
    };
    let requirement = if check.expects_failure {
        "must run, and report a failed test"
    } else {
        "must exit with 0"
    };
    write_block(f, &format!("{number}. {name} {requirement}:"), &command)?;
    let Some(junit) = &check.junit else {
        return Ok(());
    };
    let paths = junit.patterns().join(", ");
    let content = if check.expects_failure {
        "a failed test and no error, since the work that it tests is still to come; then all must \
         pass"
            .into()
    } else {
        format!("no test failed and at least {} passed", check.min_tests)
    };
    writeln!(
        f,
        "It must write a JUnit report at {paths}, with {content}.\n"
    )
}

/// A check with no name of its own is named by its command, which may give its answer away.
pub(super) fn hidden_check_name(name: &str, command: &str) -> String {
    if name == command {
        "An unnamed check".into()
    } else {
        format!("The check `{name}`")
    }
}
