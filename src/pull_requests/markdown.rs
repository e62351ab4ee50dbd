//! Writes what a reviewer reads on the forge: a pull request's title and body, and comments.
//!
//! Every text from an agent, a check or an issue goes through `line` or `block`, so that it can't
//! mention anyone, close an issue or become markup. Nothing here names a local command.

use gatework_core::forge_text::defused;
use gatework_core::record::{CheckEnd, GoalState, Oid, ProofScope};
use gatework_core::text::{clean, clean_line, counted, fenced, first_line, last_lines, short};
use gatework_daemon::report::text::check_line;
use gatework_daemon::report::{
    GateReport, NodeReport, Report, markdown_line, open_risks, spending,
};
use gatework_daemon::wire::{Handoff, Miss, Opinion};

use super::LABEL;
use super::verdict::{NO_VERDICT, Verdict, reason_of, verdict_of};

const PROOF_LEGEND: &str = "A test is *kept* if it passes both before and after the change, and has *turned green* \
    if it passes only with the change. A *wrong version* is the change with one line spoiled on purpose.";
/// What a person writes outside these two markers is kept.
const BODY_START: &str = "<!-- gatework: start -->";
const BODY_END: &str = "<!-- gatework: end -->";
/// GitHub takes 65,536 characters, and a person may want to add some.
const MAX_BYTES: usize = 55_000;
const MAX_BLOCK_BYTES: usize = 4000;
const MAX_OUTPUT_LINES: usize = 40;
const MAX_ITEMS: usize = 20;
const MAX_TITLE_CHARS: usize = 100;

/// Markdown that leaves out each paragraph for which there is no room.
#[derive(Default)]
struct Page {
    text: String,
    is_cut: bool,
}

pub fn title(report: &Report) -> String {
    let title = match (&report.nodes[..], &report.objective) {
        (_, Some(objective)) => objective,
        ([node], None) => {
            let proposed = node
                .handoff
                .as_ref()
                .and_then(|handoff| handoff.commit_message.as_ref());
            proposed
                .filter(|_| report.goal.issue.is_none())
                .unwrap_or(&node.task)
        }
        _ => &report.goal.id,
    };
    let first = title.lines().map(str::trim).find(|line| !line.is_empty());
    let first: String = clean_line(first.unwrap_or(&report.goal.id))
        .chars()
        .take(MAX_TITLE_CHARS)
        .collect();
    defused(&first)
}

/// Returns `old` with gatework's part of it replaced, or added.
pub fn body_within(old: &str, report: &Report, commit: Oid) -> String {
    let mut page = Page::default();
    if let Some(issue) = report.goal.issue {
        page.add(format!("Closes #{}", issue.number));
    }
    page.add_verdict(report, Some(&commit.to_string()));
    page.add_tasks(report);
    page.add_evidence(report);
    page.add(format!("### Cost\n\n{}", spending(&report.goal.usage)));
    page.add_claims(report);

    let (before, rest) = old.split_once(BODY_START).unwrap_or((old, ""));
    let (_, after) = rest.rsplit_once(BODY_END).unwrap_or_default();
    let gap = if before.is_empty() || before.ends_with('\n') {
        ""
    } else {
        "\n\n"
    };
    format!(
        "{before}{gap}{BODY_START}\n\n{}\n{BODY_END}{after}",
        page.finish()
    )
}

/// Writes the verdict with its evidence, for a comment.
pub fn findings(report: &Report, commit: Option<&str>) -> String {
    let mut page = Page::default();
    page.add_verdict(report, commit);
    page.add_evidence(report);
    page.finish()
}

pub fn question(text: &str) -> String {
    format!(
        "The agent asks:\n\n{}\nThe next comments by people with write access are its answer.",
        block(text)
    )
}

pub fn line(text: &str) -> String {
    markdown_line(&defused(text))
}

fn block(text: &str) -> String {
    let text = clean(text);
    let end = text.floor_char_boundary(MAX_BLOCK_BYTES);
    let cut = if end < text.len() { "\n[…]" } else { "" };
    fenced(&defused(&format!("{}{cut}", &text[..end])))
}

impl Page {
    fn add_verdict(&mut self, report: &Report, commit: Option<&str>) {
        let work = commit.map_or("The work".into(), |commit| {
            format!("The commit {}", short(commit))
        });
        let base = short(&report.goal.base_commit);
        let reason = line(reason_of(report));
        self.add(match verdict_of(report) {
            Verdict::Verified if report.nodes.iter().any(|node| node.approved) => {
                let approver = report.goal.approving_review.as_ref().map_or("a person".into(), |review| line(&review.author));
                format!("**✓ Checked by gatework, and approved by {approver}.** {work} has passed its checks on the base {base}, in a fresh sandbox.")
            }
            Verdict::Verified => format!("**✓ Verified by gatework.** {work} has passed its checks on the base {base}, in a fresh sandbox."),
            Verdict::NeedsApproval => format!(
                "**! It needs a person.** {work} has passed its checks on the base {base}, but: {reason}\n\n\
                 An approving review of this commit, by someone with write access, accepts it."
            ),
            Verdict::Failed => format!("**✗ Not verified.** {work} fails on the base {base}: {reason}"),
            Verdict::Unknown => format!("**! No verdict.** {NO_VERDICT}."),
        });
        let misses: Vec<&Miss> = report
            .nodes
            .iter()
            .flat_map(|node| &node.unproven)
            .collect();
        let would_pass_as_refactor = !misses.is_empty()
            && misses
                .iter()
                .all(|miss| !ProofScope::Refactor.has(miss.rule));
        if report.goal.verifies.is_some()
            && report.goal.state == GoalState::Paused
            && would_pass_as_refactor
        {
            self.add(format!(
                "If it alters no behaviour, a maintainer can add the label `{LABEL}:refactor`."
            ));
        }
        if let Some(person) = &report.goal.edited_by {
            self.add(format!(
                "It includes commits by {}, which were judged with the rest.",
                line(person)
            ));
        }
    }

    fn add_tasks(&mut self, report: &Report) {
        self.add("### Task".into());
        if let Some(objective) = &report.objective {
            self.add(block(objective));
        }
        match &report.nodes[..] {
            [node] => self.add(block(&node.task)),
            nodes => self.add_list(
                None,
                nodes
                    .iter()
                    .map(|node| format!("{}: {}", node.name, first_line(&node.task))),
            ),
        }
    }

    fn add_evidence(&mut self, report: &Report) {
        let prefix = |node: &NodeReport| {
            if report.nodes.len() > 1 {
                format!("{}: ", node.name)
            } else {
                String::new()
            }
        };
        let mut proofs = Vec::new();
        let mut checks = Vec::new();
        for node in &report.nodes {
            if let Some(proof) = &node.summary.proof {
                let approval = if !proof.proven && node.approved {
                    ", and approved by a person"
                } else {
                    ""
                };
                proofs.push(format!("{}{proof}{approval}", prefix(node)));
                proofs.extend(
                    proof
                        .turned_green
                        .iter()
                        .take(5)
                        .map(|test| format!("`{test}` passes, and doesn't without the change")),
                );
            }
            checks.extend(check_lines(
                &prefix(node),
                node.gate.as_ref(),
                &node.reviews,
            ));
        }
        if let Some(assembly) = &report.assembly {
            checks.extend(check_lines(
                "all together: ",
                assembly.gate.as_ref(),
                &assembly.reviews,
            ));
        }
        if proofs.is_empty()
            && matches!(
                verdict_of(report),
                Verdict::Verified | Verdict::NeedsApproval
            )
        {
            proofs.push("There is none, since no check gave results by test.".into());
        }
        self.add_list(Some("Proof"), proofs);
        if report.nodes.iter().any(|node| node.summary.proof.is_some()) {
            self.add(PROOF_LEGEND.into());
        }
        for miss in report.nodes.iter().flat_map(|node| &node.unproven) {
            self.add_miss(miss);
        }
        self.add_list(Some("Checks"), checks);
        let assembly_gate = report.assembly.iter().flat_map(|assembly| &assembly.gate);
        for gate in report
            .nodes
            .iter()
            .flat_map(|node| &node.gate)
            .chain(assembly_gate)
        {
            self.add_failed_output(gate);
        }
        self.add_list(Some("Open risks"), open_risks(report));
    }

    fn add_miss(&mut self, miss: &Miss) {
        self.add(format!("**Unproven:** {}", line(&miss.reason)));
        for test in miss.tests.iter().take(MAX_ITEMS) {
            for (label, source) in [("before", &test.before), ("after", &test.after)] {
                if let Some(source) = source {
                    self.add(format!(
                        "{}, {label}:\n\n{}",
                        line(&format!("`{}`", test.name)),
                        block(source)
                    ));
                }
            }
        }
    }

    fn add_failed_output(&mut self, gate: &GateReport) {
        for check in gate
            .checks
            .iter()
            .filter(|check| check.end != CheckEnd::Passed && !check.hidden)
        {
            let output = last_lines(&check.output, MAX_OUTPUT_LINES, MAX_BLOCK_BYTES);
            if !output.is_empty() {
                self.add(format!(
                    "The end of the failed check's output:\n\n{}",
                    block(output)
                ));
            }
        }
    }

    fn add_claims(&mut self, report: &Report) {
        let mut claims = report
            .nodes
            .iter()
            .filter_map(|node| Some((node, claim_text(node.handoff.as_ref()?))))
            .peekable();
        if claims.peek().is_some() {
            self.add(
                "### What the agent claims\n\nThese are its own words. Nothing has checked them."
                    .into(),
            );
        }
        for (node, text) in claims.take(MAX_ITEMS) {
            self.add(format!(
                "{}:\n\n{}",
                line(&format!(
                    "{}, by the agent `{}`",
                    node.name, node.summary.agent
                )),
                block(&text)
            ));
        }
    }

    fn add_list(&mut self, heading: Option<&str>, items: impl IntoIterator<Item = String>) {
        let mut items = items.into_iter();
        let mut list: String = items
            .by_ref()
            .take(MAX_ITEMS)
            .map(|item| format!("- {}\n", line(&item)))
            .collect();
        let more = items.count();
        if more > 0 {
            list += &format!("- and {}\n", counted(more as u64, "other"));
        }
        if !list.is_empty() {
            let heading = heading
                .map(|heading| format!("### {heading}\n\n"))
                .unwrap_or_default();
            self.add(heading + &list);
        }
    }

    fn add(&mut self, paragraph: String) {
        if self.text.len() + paragraph.len() > MAX_BYTES {
            self.is_cut = true;
        } else {
            self.text += &format!("{}\n\n", paragraph.trim_end());
        }
    }

    fn finish(self) -> String {
        let note = if self.is_cut {
            "\n\nSome of this is left out, to fit the page."
        } else {
            ""
        };
        format!("{}{note}\n", self.text.trim_end())
    }
}

fn check_lines(prefix: &str, gate: Option<&GateReport>, reviews: &[Opinion]) -> Vec<String> {
    let mark = |has_passed: bool| if has_passed { '✓' } else { '✗' };
    let mut lines = Vec::new();
    for check in gate.iter().flat_map(|gate| &gate.checks) {
        let mark = mark(check.end == CheckEnd::Passed);
        let command = first_line(&check.command);
        let outcome = check_line(check);
        let outcome = outcome
            .strip_prefix(&format!("{command}: "))
            .unwrap_or(&outcome);
        lines.push(if check.hidden {
            format!("{mark} {prefix}a hidden check")
        } else {
            format!("{mark} {prefix}`{command}` ({outcome})")
        });
    }
    lines.extend(reviews.iter().map(|review| {
        format!(
            "{} {prefix}the review `{}`, by an agent",
            mark(review.passed),
            review.name
        )
    }));
    lines
}

fn claim_text(handoff: &Handoff) -> String {
    let mut text = handoff.summary.clone();
    let lists = [
        ("Interfaces", &handoff.interfaces[..]),
        ("Checks that it ran", &handoff.checks),
        ("Risks", &handoff.risks),
        ("Why it asks for a person", handoff.needs_review.as_slice()),
    ];
    for (label, items) in lists.into_iter().filter(|(_, items)| !items.is_empty()) {
        text += &format!("\n\n{label}:\n- {}", items.join("\n- "));
    }
    text
}
