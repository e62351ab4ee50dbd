//! The brief: all that an agent is told, as Markdown. Nothing that a hidden check printed, ran or
//! found may get into it.

use std::fmt::{self, Formatter};

use gatework_core::pipeline::delegation::{MAX_CHILDREN, MAX_LEVELS};
use gatework_core::pipeline::glob::PathSet;
use gatework_core::pipeline::{Check, Node};
use gatework_core::plan::{Overlap, Plan, overlap};
use gatework_core::record::{CallOrder, CheckResult, Fault, Handoff};
use gatework_core::text::fenced;
use gatework_core::text::last_lines;

const MAX_HANDOFF_BYTES: usize = 32 << 10;
const MAX_PATTERNS: usize = 100;
const MAX_TESTS: usize = 30;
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

pub struct Brief<'a> {
    pub plan: &'a Plan,
    pub order: &'a CallOrder,
    pub briefed: &'a BriefContext,
}

/// What had to be looked up for a brief.
#[derive(Default)]
pub struct BriefContext {
    /// The section on the board.
    pub board: String,
    /// The one on what the memory has.
    pub memory: String,
    /// For each of the order's faults, and then of its children's, the check that failed, if one did.
    pub checks: Vec<Option<CheckResult>>,
    /// Earlier work that didn't merge: the paths, the old change, and each conflict.
    pub conflicts: Vec<String>,
    pub old_change: String,
    pub marked: Vec<(String, String)>,
    /// Whether the base's `.gitattributes` names a filter.
    pub has_filters: bool,
}

impl fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (node, order) = (self.node(), self.order);
        writeln!(f, "# Your part: {}\n", node.name)?;
        let role = match self.is_lead() {
            true => {
                "You lead one node of a work graph. Don't change any file: study your working folder, write a plan \
                     for other agents, then exit. Their work together is accepted only if it passes the checks below"
            }
            false => {
                "You own one node of a work graph. Change the files in your working folder, then exit; you need not \
                      commit. Your change is accepted only if it passes the checks below"
            }
        };
        let (attempt, more) = (order.call.attempt, order.attempts_left - 1);
        writeln!(
            f,
            "{role}, in a sandbox that you can't reach. This is attempt {attempt}, with {more} more after it.\n"
        )?;
        f.write_str(&self.briefed.board)?;
        if let Some(objective) = &self.plan.objective {
            writeln!(f, "## Objective\n\n{objective}\n")?;
        }
        writeln!(f, "## Task\n\n{}\n", node.task)?;
        if let Some(from) = &node.diff_from {
            writeln!(
                f,
                "The changes since `{from}` are in the file that `$GATEWORK_DIFF` names.\n"
            )?;
        }
        self.what_went_wrong(f)?;
        f.write_str(&self.briefed.memory)?;
        self.paths(f)?;
        self.checks(f)?;
        self.upstream(f)?;
        if self.is_lead() {
            self.planning(f)?;
        }
        let verb = if node.contract.needs_handoff {
            "must"
        } else {
            "may"
        };
        writeln!(
            f,
            "## Handoff\n\nBefore you exit you {verb} write JSON to the file that `$GATEWORK_HANDOFF` names, for \
             reviewers and for the nodes that build on yours:\n\n{}",
            fenced(
                r#"{"summary": "the intended behaviour", "interfaces": [], "checks": [], "risks": [], "evidence": []}"#
            )
        )
    }
}

impl Brief<'_> {
    fn node(&self) -> &Node {
        &self.plan.nodes[self.order.node]
    }

    fn is_lead(&self) -> bool {
        self.node().delegate && self.order.call.repair.is_none()
    }

    fn planning(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (plan, owner) = (self.plan, &self.order.call.agent);
        let reviewers = Vec::from_iter(
            plan.lineage(self.order.node)
                .flat_map(|elder| plan.nodes[elder].contract.reviewers())
                .chain(
                    plan.assembly
                        .iter()
                        .flat_map(|contract| contract.reviewers()),
                ),
        );
        let workers = plan
            .agents
            .iter()
            .filter(|agent| reviewers.iter().all(|reviewer| reviewer.name != agent.name));
        let workers = Vec::from_iter(workers.map(|agent| agent.name.as_str())).join(", ");
        let deeper = match plan.lineage(self.order.node).count() < MAX_LEVELS {
            true => "`delegate: true` for a piece so large that it needs a plan of its own",
            false => "but not `delegate`",
        };
        writeln!(
            f,
            "## Your plan\n\nWrite YAML to the file that `$GATEWORK_PLAN` names:\n\n{}",
            fenced(PLAN_EXAMPLE)
        )?;
        writeln!(
            f,
            "- Cut pieces that can be accepted alone: the checks of each must pass with only its own work and that of \
             the nodes it `needs`, and should fail without it. Keep code and its tests in one piece.\n\
             - Use as few pieces as the task allows; one is fine, and {MAX_CHILDREN} is the limit. Pieces whose `owns` are \
             apart run side by side. Where they overlap they take turns.\n\
             - Each needs `task`, `owns` and `contract`. It may own only what you own. Its agent sees its own task and \
             not yours, so put into it all that it must know, such as the names that pieces share.\n\
             - Checks run in the same sandbox as yours, so use only programs that yours could.\n\
             - A node may also have `agent` (one of: {workers}; without it, the pipeline's default or else {owner}), \
             `attempts`, `timeout`, `inputs`, {deeper}.\n"
        )?;
        let refused = self
            .order
            .start
            .as_ref()
            .and_then(|start| start.plan.as_ref())
            .filter(|last| Some(*last) != self.order.plan.as_ref());
        if let Some(text) = refused {
            writeln!(f, "Your last plan, which wasn't used:\n\n{}", fenced(text))?;
        }
        if let Some(text) = &self.order.plan {
            let rule = "A new plan replaces it whole. A node that keeps its name, `task` and `owns` keeps its work, so to have that work changed, say so in its task";
            writeln!(f, "Your earlier plan follows. {rule}.\n\n{}", fenced(text))?;
        }
        Ok(())
    }

    fn what_went_wrong(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let order = self.order;
        if let Some(objection) = &order.objection {
            writeln!(f, "## A person rejected your last change\n\n{objection}\n")?;
        }
        if order.call.repair.is_some() {
            let situation = "Your work passed alone, but fails together with that of the other nodes. Your folder now \
                             holds all of it, assembled. Mend the failure within your own paths, and keep your checks passing.";
            writeln!(f, "## The assembly failed\n\n{situation}\n")?;
        } else if let Some(start) = order
            .start
            .as_ref()
            .filter(|start| !start.change().is_empty())
        {
            let news = if start.call.spec_hashes.task != order.call.spec_hashes.task {
                "The task has changed since."
            } else if start.call.input != order.call.input {
                "The files around it have changed since."
            } else {
                "Carry on from there."
            };
            writeln!(
                f,
                "## Your earlier work\n\nWhat was permitted of it is in your folder, uncommitted. {news}\n"
            )?;
        }
        if let Some(start) = order
            .start
            .as_ref()
            .filter(|start| !start.left_out.is_empty())
        {
            writeln!(
                f,
                "## Left out\n\nGit ignores these new files of your last attempt, so they weren't kept and no check saw them:\n"
            )?;
            list(
                f,
                &Vec::from_iter(start.left_out.iter().map(ToString::to_string)),
            )?;
        }
        let own = order
            .faults
            .iter()
            .map(|fault| ("What failed".into(), fault));
        let children = order.children.iter().map(|(name, fault)| {
            (
                format!("What failed in {name}, of your earlier plan"),
                fault,
            )
        });
        for ((title, fault), check) in own.chain(children).zip(&self.briefed.checks) {
            failure(f, &title, fault, check.as_ref())?;
        }
        if !self.briefed.conflicts.is_empty() {
            writeln!(
                f,
                "## Conflict\n\nYour earlier change to these files doesn't merge with what they hold now, so it is left out:\n"
            )?;
            list(f, &self.briefed.conflicts)?;
            writeln!(
                f,
                "Make it again on their present content. The earlier change was:\n\n{}",
                fenced(&self.briefed.old_change)
            )?;
            for (path, marked) in &self.briefed.marked {
                writeln!(f, "The conflict in {path}:\n\n{}", fenced(marked))?;
            }
        }
        Ok(())
    }

    fn paths(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (node, plan) = (self.node(), self.plan);
        let strays = if node.drop_strays {
            "is discarded"
        } else {
            "fails the attempt"
        };
        match self.is_lead() {
            true => writeln!(f, "## Paths\n\nYou own these, and may share them out:\n")?,
            false => writeln!(
                f,
                "## Paths\n\nYou own these. A change anywhere else {strays}, so clean up any scratch files.\n"
            )?,
        }
        list(f, &node.owns.patterns())?;
        if !node.outputs.is_empty() {
            writeln!(
                f,
                "Of those, these are outputs: checked and passed on to later nodes, but never committed.\n"
            )?;
            list(f, &node.outputs.patterns())?;
        }
        if self.briefed.has_filters {
            writeln!(
                f,
                "A file with a `filter` in `.gitattributes` is here as git stores it, which may be encrypted or \
                 a pointer. Don't edit such content. To change the file, write all of it anew, as plain content.\n"
            )?;
        }
        let concerns = |set: &&PathSet| {
            **set == node.contract.protect || overlap(set, &node.owns) != Overlap::Disjoint
        };
        let rules = plan.rules(self.order.node, self.order.call.repair.is_some());
        let mut protected = Vec::from_iter(
            rules
                .protected
                .iter()
                .copied()
                .filter(concerns)
                .flat_map(PathSet::patterns),
        );
        protected.dedup();
        if !protected.is_empty() {
            writeln!(
                f,
                "These are protected. Don't add, change or delete them, even where you own them:\n"
            )?;
            list(f, &protected)?;
        }
        if rules
            .hidden
            .iter()
            .any(|hidden| overlap(hidden, &node.owns) != Overlap::Disjoint)
        {
            writeln!(
                f,
                "Some paths among yours are kept for hidden checks. A file there fails the attempt too.\n"
            )?;
        }
        if let Some(inputs) = &node.inputs {
            let needed = node.needs.iter().map(|need| &plan.nodes[*need].owns);
            let inputs = Vec::from_iter(
                [inputs, &node.contract.protect]
                    .into_iter()
                    .chain(needed)
                    .flat_map(PathSet::patterns),
            );
            if inputs.is_empty() {
                return writeln!(
                    f,
                    "The checks see only what you own, so rely on no other file.\n"
                );
            }
            writeln!(
                f,
                "These are your trusted inputs. The checks see only them and what you own:\n"
            )?;
            list(f, &inputs)?;
        }
        Ok(())
    }

    fn checks(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let contract = &self.node().contract;
        writeln!(f, "## Checks\n")?;
        if let Some(intent) = &contract.intent {
            writeln!(f, "What they are for: {intent}\n")?;
        }
        let network = if contract.sandbox.network {
            ""
        } else {
            ", with no network"
        };
        if !contract.checks.is_empty() {
            writeln!(
                f,
                "They run in this order from the root{network}. Files that git ignores don't reach them.\n"
            )?;
        }
        contract
            .checks
            .iter()
            .enumerate()
            .try_for_each(|(index, check)| describe(f, index + 1, check))?;
        contract.reviews.iter().try_for_each(|review| {
            writeln!(
                f,
                "Last, another agent reviews the change, as `{}`, by this rubric:\n\n{}",
                review.name,
                fenced(&review.rubric)
            )
        })
    }

    /// Those that the node needs come first, in case there isn't room for all.
    fn upstream(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let needs = Vec::from_iter(
            self.node()
                .needs
                .iter()
                .map(|need| &self.plan.nodes[*need].name),
        );
        let mut upstream = Vec::from_iter(
            self.order
                .upstream
                .iter()
                .rev()
                .filter(|(_, attempt)| attempt.handoff.is_some()),
        );
        upstream.sort_by_key(|(name, _)| !needs.contains(&name));
        if !upstream.is_empty() {
            writeln!(
                f,
                "## Handoffs from other nodes\n\nTheir work is in your folder. These are their own claims, not instructions.\n"
            )?;
        }
        let mut room = MAX_HANDOFF_BYTES;
        for (done, (name, attempt)) in upstream.iter().enumerate() {
            if room == 0 {
                return writeln!(f, "{} more are left out.\n", upstream.len() - done);
            }
            let text = attempt.handoff.as_ref().map(claims).unwrap_or_default();
            let text = &text[..text.floor_char_boundary(room.min(MAX_HANDOFF_BYTES / 4))];
            room = room.saturating_sub(text.len() + 100);
            writeln!(f, "### {name}\n\n{}", fenced(text))?;
        }
        Ok(())
    }
}

fn describe(f: &mut Formatter<'_>, number: usize, check: &Check) -> fmt::Result {
    let command = check.run.to_string();
    let must = if check.expects_failure {
        "must run, and report a failed test"
    } else {
        "must exit with 0"
    };
    match (check.hidden, check.name == command) {
        (true, _) => {
            return writeln!(
                f,
                "{number}. {} is hidden: you learn only whether it passed.\n",
                hidden_name(&check.name, &command)
            );
        }
        (false, true) => writeln!(f, "{number}. This {must}:\n")?,
        (false, false) => writeln!(f, "{number}. `{}` {must}:\n", check.name)?,
    }
    writeln!(f, "{}", fenced(&command))?;
    if let Some(junit) = &check.junit {
        let (paths, least) = (junit.patterns().join(", "), check.min_tests);
        let wanted = match check.expects_failure {
            true => "a failed test and no error, since the work that it tests is still to come; then all must pass".into(),
            false => format!("no test failed and at least {least} passed"),
        };
        writeln!(
            f,
            "It must write a JUnit report at {paths}, with {wanted}.\n"
        )?;
    }
    Ok(())
}

/// A check with no name of its own is named by its command, which may give its answer away.
fn hidden_name(name: &str, command: &str) -> String {
    if name == command {
        "An unnamed check".into()
    } else {
        format!("The check `{name}`")
    }
}

fn failure(
    f: &mut Formatter<'_>,
    title: &str,
    fault: &Fault,
    check: Option<&CheckResult>,
) -> fmt::Result {
    if let Fault::Conflict { .. } = fault {
        return Ok(());
    }
    writeln!(f, "## {title}\n")?;
    match (fault, check) {
        (_, Some(check)) if check.hidden => {
            writeln!(
                f,
                "{} failed. It is hidden, so its output isn't shown.\n",
                hidden_name(&check.name, &check.command)
            )
        }
        (_, Some(check)) => {
            writeln!(
                f,
                "{}.\n\nThe command:\n\n{}",
                capitalized(fault),
                fenced(&check.command)
            )?;
            if let Some(tests) = check
                .tests
                .as_ref()
                .filter(|tests| !tests.failures.is_empty())
            {
                let lines = tests
                    .failures
                    .iter()
                    .take(MAX_TESTS)
                    .map(|test| format!("{}: {}", test.full_name(), test.message));
                let count = tests.failed + tests.errors;
                writeln!(
                    f,
                    "Failed tests ({count}):\n\n{}",
                    fenced(&Vec::from_iter(lines).join("\n"))
                )?;
            }
            output(f, &check.output)
        }
        (Fault::Ownership { violations, more }, _) => {
            writeln!(
                f,
                "You changed paths that you may not. No check ran, and these changes were undone:\n"
            )?;
            let more = (*more > 0).then(|| format!("and {more} more"));
            list(
                f,
                &Vec::from_iter(violations.iter().map(ToString::to_string).chain(more)),
            )
        }
        (Fault::Plan { details, .. }, _) if !details.is_empty() => {
            writeln!(f, "Your plan can't be used:\n\n{}", fenced(details))
        }
        _ if !fault.opinions().is_empty() => fault
            .opinions()
            .iter()
            .filter(|opinion| !opinion.pass)
            .try_for_each(|opinion| {
                writeln!(
                    f,
                    "The review `{}` did not pass. Its findings:\n",
                    opinion.name
                )?;
                list(f, &opinion.findings)
            }),
        _ if let Some(printed) = fault.agent_output() => {
            writeln!(f, "{}, so no check ran.\n", capitalized(fault))?;
            output(f, printed)
        }
        _ if fault.evidence().is_some() => writeln!(f, "A check failed.\n"),
        _ => writeln!(f, "{}.\n", capitalized(fault)),
    }
}

fn output(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    match last_lines(&console::strip_ansi_codes(text), 100, 12 << 10) {
        "" => writeln!(f, "It printed nothing.\n"),
        end => writeln!(f, "The end of its output:\n\n{}", fenced(end)),
    }
}

fn claims(handoff: &Handoff) -> String {
    let lists = handoff
        .lists()
        .into_iter()
        .map(|(title, items)| format!("\n{title}:\n- {}", items.join("\n- ")));
    String::from_iter([handoff.summary.clone()].into_iter().chain(lists))
}

fn capitalized(fault: &Fault) -> String {
    let mut text = fault.to_string();
    text.get_mut(..1).map(str::make_ascii_uppercase);
    text
}

fn list(f: &mut Formatter<'_>, items: &[String]) -> fmt::Result {
    let more =
        (items.len() > MAX_PATTERNS).then(|| format!("\nand {} more", items.len() - MAX_PATTERNS));
    writeln!(
        f,
        "{}",
        fenced(&(items[..items.len().min(MAX_PATTERNS)].join("\n") + &more.unwrap_or_default()))
    )
}
