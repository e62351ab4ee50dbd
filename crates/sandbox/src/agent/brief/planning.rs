//! Writes the section of a brief that tells a lead how to write its plan.

use std::fmt::{self, Formatter};

use gatework_core::pipeline::delegation::{MAX_CHILDREN, MAX_LEVELS};

use super::{Brief, write_block};

const PLAN_EXAMPLE: &str = "\
nodes:
  parser:
    task: Write parse(text) in app/parser.py, with tests. It returns a list of rows.
    owns: [app/parser.py, tests/test_parser.py]
    contract:
      checks: [python -m pytest tests/test_parser.py]
  command:
    task: Add the `import` command, which uses app.parser.parse, with tests.
    needs: [parser]
    owns: [app/cli/**, tests/test_cli.py]
    contract:
      checks: [python -m pytest tests/test_cli.py]";

impl Brief<'_> {
    pub(super) fn write_planning(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "## Your plan\n")?;
        write_block(
            f,
            "Write YAML to the file that `$GATEWORK_PLAN` names:",
            PLAN_EXAMPLE,
        )?;
        let workers = self.possible_workers().join(", ");
        let owner = &self.order.call.agent;
        let delegation = if self.plan.lineage(self.order.node).count() < MAX_LEVELS {
            "`delegate: true` for a piece so large that it needs a plan of its own"
        } else {
            "but not `delegate`"
        };
        writeln!(
            f,
            "- Cut pieces that can be accepted alone: the checks of each must pass with only its \
             own work and that of the nodes it `needs`, and should fail without it. Keep code and \
             its tests in one piece.\n\
             - Use as few pieces as the task allows; one is fine, and {MAX_CHILDREN} is the limit. \
             Pieces whose `owns` are apart run side by side. Where they overlap they take turns.\n\
             - Each needs `task`, `owns` and `contract`. It may own only what you own. Its agent \
             sees its own task and not yours, so put into it all that it must know, such as the \
             names that pieces share.\n\
             - Checks run in the same sandbox as yours, so use only programs that yours could.\n\
             - A node may also have `agent` (one of: {workers}; without it, the pipeline's default \
             or else {owner}), `attempts`, `timeout`, `inputs`, {delegation}.\n"
        )?;
        self.write_earlier_plans(f)
    }

    /// Returns the agents that a plan may give work to. An agent that will review the work may not
    /// do any of it.
    fn possible_workers(&self) -> Vec<&str> {
        let plan = self.plan;
        let contracts = plan
            .lineage(self.order.node)
            .map(|index| &plan.nodes[index].contract);
        let reviewers: Vec<_> = contracts
            .chain(&plan.assembly)
            .flat_map(|contract| contract.reviewers())
            .map(|reviewer| reviewer.name.as_str())
            .collect();
        let names = plan.agents.iter().map(|agent| agent.name.as_str());
        names.filter(|name| !reviewers.contains(name)).collect()
    }

    fn write_earlier_plans(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let last_valid = self.order.plan.as_ref();
        if let Some(earlier) = &self.order.start
            && let Some(last) = &earlier.plan
            && Some(last) != last_valid
        {
            write_block(f, "Your last plan, which wasn't used:", last)?;
        }
        if let Some(text) = last_valid {
            let intro = "Your earlier plan follows. A new plan replaces it whole. A node that \
                         keeps its name, `task` and `owns` keeps its work, so to have that work \
                         changed, say so in its task.";
            write_block(f, intro, text)?;
        }
        Ok(())
    }
}
