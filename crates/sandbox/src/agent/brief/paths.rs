//! Writes the section of a brief that says which paths the agent may change and rely on.

use std::fmt::{self, Formatter};

use gatework_core::pipeline::glob::PathSet;
use gatework_core::plan::{Overlap, overlap};

use super::{Brief, write_list};

impl Brief<'_> {
    pub(super) fn write_paths(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "## Paths\n")?;
        self.write_owned(f)?;
        if self.briefed.has_filters {
            writeln!(
                f,
                "A file with a `filter` in `.gitattributes` may be here as git stores it, encrypted \
                 or as a pointer. Don't edit such content. To change the file, write all of \
                 it anew, as plain content.\n"
            )?;
        }
        if self.briefed.has_submodules {
            writeln!(
                f,
                "The submodules, which `.gitmodules` lists, are read-only. A change in one fails the attempt.\n"
            )?;
        }
        self.write_protected(f)?;
        self.write_approval_paths(f)?;
        self.write_inputs(f)
    }

    fn write_owned(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let node = self.node();
        let intro = if self.is_lead() {
            "You own these, and may share them out:".into()
        } else {
            let consequence = if node.drop_strays {
                "is discarded"
            } else {
                "fails the attempt"
            };
            format!(
                "You own these. A change anywhere else {consequence}, so clean up any scratch files."
            )
        };
        write_list(f, &intro, &node.owns.patterns())?;
        if !node.outputs.is_empty() {
            let intro = "Of those, these are outputs: checked and passed on to later nodes, but \
                         never committed.";
            write_list(f, intro, &node.outputs.patterns())?;
        }
        Ok(())
    }

    fn write_protected(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let node = self.node();
        let rules = self.plan.rules(self.order.node, self.is_repair());
        let may_be_owned = |set: &PathSet| overlap(set, &node.owns) != Overlap::Disjoint;
        let mut protected = Vec::new();
        for set in rules.protected {
            if *set == node.contract.protect || may_be_owned(set) {
                protected.extend(set.patterns());
            }
        }
        protected.dedup();
        if !protected.is_empty() {
            let intro =
                "These are protected. Don't add, change or delete them, even where you own them:";
            write_list(f, intro, &protected)?;
        }
        if rules.hidden.iter().any(may_be_owned) {
            writeln!(
                f,
                "Some paths among yours are kept for hidden checks. A file there fails the attempt \
                 too.\n"
            )?;
        }
        Ok(())
    }

    fn write_approval_paths(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let may_be_owned = |set: &&PathSet| overlap(set, &self.node().owns) != Overlap::Disjoint;
        let sets = self.plan.approval_paths().iter().filter(may_be_owned);
        let patterns: Vec<String> = sets.flat_map(PathSet::patterns).collect();
        if patterns.is_empty() {
            return Ok(());
        }
        let intro =
            "Change these only if your task needs it, since your work then waits for a person:";
        write_list(f, intro, &patterns)
    }

    fn write_inputs(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let node = self.node();
        let Some(inputs) = &node.inputs else {
            return Ok(());
        };
        let mut patterns = inputs.patterns();
        patterns.extend(node.contract.protect.patterns());
        for need in &node.needs {
            patterns.extend(self.plan.nodes[*need].owns.patterns());
        }
        if patterns.is_empty() {
            return writeln!(
                f,
                "The checks see only what you own, so rely on no other file.\n"
            );
        }
        let intro = "These are your trusted inputs. The checks see only them and what you own:";
        write_list(f, intro, &patterns)
    }
}
