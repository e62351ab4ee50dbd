//! Work that several agents did, which one could have done for all, and what they touched together.
//! It reads commands as text, so it is advice and no proof.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use gatework_core::plan::Plan;
use gatework_core::record::{Attempt, BoardAction, Contribution, NodeName, ToolKind, ToolUse};

const MAX_LISTED: usize = 20;
/// What these do depends on the workspace, so each agent must run them for itself.
const LOCAL: &[&str] = &[
    "awk", "cargo", "cat", "cd", "chmod", "cp", "diff", "echo", "find", "gatework", "git", "go",
    "grep", "head", "ls", "make", "mkdir", "mv", "mypy", "nl", "npm", "npx", "pnpm", "printf",
    "pwd", "pytest", "rg", "rm", "ruff", "sed", "sleep", "tail", "test", "touch", "tree", "tsc",
    "wc", "which", "yarn",
];
/// With one of these, a request to a web address may change something.
const WRITING: &[&str] = &[
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "-XPOST",
    "-XPUT",
    "-XPATCH",
    "-XDELETE",
    "-d",
    "-F",
    "-T",
    "--data",
    "--data-raw",
    "--data-binary",
    "--json",
    "--form",
];
const DATABASE_CLIENTS: &[&str] = &["psql", "mysql", "redis-cli", "pg_restore", "mongosh"];

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Redundancy {
    /// The same thing from several nodes, the costliest first.
    pub repeated: Vec<Repeated>,
    /// Outside resources that several nodes touched with no lock.
    pub unlocked: Vec<Unlocked>,
    /// How often an entry that another had fetched was read, and the time that its command took.
    pub fetches_saved: usize,
    pub millis_saved: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Repeated {
    pub kind: ToolKind,
    pub text: String,
    pub nodes: Vec<String>,
    /// What one `fetch` would have saved: all runs but the first.
    pub spare_runs: usize,
    pub spare_millis: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Unlocked {
    pub resource: String,
    pub nodes: Vec<String>,
    /// What a `lock` would have prevented: uses that began during another node's.
    pub overlaps: usize,
}

struct Use<'a> {
    node: &'a str,
    tool: ToolUse,
    is_locked: bool,
}

impl Redundancy {
    pub fn new(plan: &Plan, attempts: &[(NodeName, Arc<Attempt>)], log: &[Contribution]) -> Self {
        let own = attempts.iter().flat_map(|(name, attempt)| {
            attempt
                .call_activity
                .tools
                .iter()
                .map(move |tool| (name.as_str(), tool))
        });
        let own = own.filter(|(_, tool)| !tool.text.contains("gatework board"));
        let mut uses = Vec::from_iter(own.map(|(node, tool)| Use {
            node,
            tool: tool.clone(),
            is_locked: false,
        }));
        let mut redundancy = Self::default();
        for contribution in log {
            let Some(by) = &contribution.by else { continue };
            let (text, millis, is_locked) = match &contribution.act {
                BoardAction::Fetch { command, value, .. } => (command, value.millis, false),
                BoardAction::Begin { command, .. } => (command, 0, false),
                BoardAction::Lock { command, .. } => (command, 0, true),
                BoardAction::Read { reads } => {
                    reads
                        .entries
                        .values()
                        .filter_map(|id| log.get(*id as usize - 1))
                        .for_each(|entry| redundancy.count_hit(entry, &by.node));
                    continue;
                }
                _ => continue,
            };
            let tool = ToolUse {
                kind: ToolKind::Command,
                text: text.clone(),
                started: contribution.time.saturating_sub(millis),
                millis,
            };
            uses.push(Use {
                node: &by.node,
                tool,
                is_locked,
            });
        }
        uses.sort_by_key(|used| used.tool.started);
        Self {
            repeated: repeated(plan, &uses),
            unlocked: unlocked(plan, &uses),
            ..redundancy
        }
    }

    fn count_hit(&mut self, entry: &Contribution, reader: &str) {
        if let BoardAction::Fetch { value, .. } = &entry.act
            && entry.by.as_ref().is_none_or(|by| by.node != reader)
        {
            (self.fetches_saved, self.millis_saved) =
                (self.fetches_saved + 1, self.millis_saved + value.millis);
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "'\"`()<>|;".contains(c))
        .filter(|word| !word.is_empty())
}

/// The scheme, and the rest without any credentials.
fn addresses(text: &str) -> impl Iterator<Item = (&str, &str)> {
    words(text).filter_map(|word| {
        let (before, rest) = word.split_once("://")?;
        let credentials = rest.split('/').next()?.rfind('@').map_or(0, |at| at + 1);
        Some((before.rsplit('=').next()?, &rest[credentials..]))
            .filter(|(scheme, rest)| *scheme != "file" && !rest.is_empty())
    })
}

fn is_writing(tool: &ToolUse) -> bool {
    tool.kind == ToolKind::Command && words(&tool.text).any(|word| WRITING.contains(&word))
}

/// One page is one thing, by whichever tool it is read.
fn identity(tool: &ToolUse, checks: &BTreeSet<String>) -> Option<(ToolKind, String)> {
    let text = Vec::from_iter(tool.text.split_whitespace()).join(" ");
    let programs = text.split(['&', '|', ';']).filter_map(|part| {
        part.split(' ')
            .find(|word| !word.is_empty() && !word.contains('='))
    });
    let is_local = || {
        programs
            .clone()
            .all(|program| LOCAL.contains(&program) || program.parse::<u8>().is_ok())
            || checks.iter().any(|check| text.contains(check))
    };
    let is_download = tool.kind == ToolKind::Url
        || programs
            .clone()
            .any(|program| matches!(program, "curl" | "wget"));
    match (tool.kind, addresses(&text).next()) {
        (ToolKind::Query, _) => Some((ToolKind::Query, text.to_lowercase())),
        (_, Some((scheme, rest))) if is_download && !is_writing(tool) => Some((
            ToolKind::Url,
            format!("{scheme}://{}", rest.split('#').next()?),
        )),
        _ if is_local() => None,
        (kind, _) => Some((kind, text.clone())),
    }
}

fn nodes_of(uses: &[&Use]) -> Option<Vec<String>> {
    let nodes = BTreeSet::from_iter(uses.iter().map(|used| used.node));
    (nodes.len() > 1).then(|| nodes.into_iter().map(Into::into).collect())
}

fn repeated(plan: &Plan, uses: &[Use]) -> Vec<Repeated> {
    let checks = BTreeSet::from_iter(
        plan.nodes
            .iter()
            .flat_map(|node| &node.contract.checks)
            .filter(|_| !uses.is_empty())
            .map(|check| check.run.to_string()),
    );
    let mut same = BTreeMap::<_, Vec<_>>::new();
    for (identity, used) in uses
        .iter()
        .filter(|used| !used.is_locked)
        .filter_map(|used| Some((identity(&used.tool, &checks)?, used)))
    {
        same.entry(identity).or_default().push(used);
    }
    let mut all = Vec::from_iter(same.into_iter().filter_map(|((kind, text), uses)| {
        let spare_millis = uses[1..].iter().map(|used| used.tool.millis).sum();
        Some(Repeated {
            kind,
            text,
            nodes: nodes_of(&uses)?,
            spare_runs: uses.len() - 1,
            spare_millis,
        })
    }));
    all.sort_by_key(|repeated| std::cmp::Reverse(repeated.spare_millis));
    all.truncate(MAX_LISTED);
    all
}

fn resources(tool: &ToolUse) -> BTreeSet<String> {
    let named =
        addresses(&tool.text).filter(|(scheme, _)| !scheme.starts_with("http") || is_writing(tool));
    let mut all = BTreeSet::from_iter(named.map(|(scheme, rest)| {
        format!(
            "{scheme}://{}",
            rest.split(['/', '?']).next().unwrap_or(rest)
        )
    }));
    let words = Vec::from_iter(words(&tool.text));
    if let Some(client) = words
        .iter()
        .find(|word| DATABASE_CLIENTS.contains(word))
        .filter(|_| all.is_empty())
    {
        let host = words
            .windows(2)
            .find(|pair| matches!(pair[0], "-h" | "--host"))
            .map_or("localhost", |pair| pair[1]);
        all.insert(format!("{client} at {host}"));
    }
    all
}

fn unlocked(plan: &Plan, uses: &[Use]) -> Vec<Unlocked> {
    let mut touched = BTreeMap::<_, Vec<_>>::new();
    for used in uses
        .iter()
        .filter(|used| used.tool.kind == ToolKind::Command)
    {
        resources(&used.tool)
            .into_iter()
            .for_each(|resource| touched.entry(resource).or_default().push(used));
    }
    let locks = |node: &str| {
        plan.find(&node.into())
            .map_or(&[][..], |index| &plan.nodes[index].locks)
    };
    let all = touched.into_iter().filter_map(|(resource, uses)| {
        let nodes = nodes_of(&uses)?;
        let share_a_lock = locks(&nodes[0])
            .iter()
            .any(|lock| nodes.iter().all(|node| locks(node).contains(lock)));
        let overlaps = uses.iter().enumerate().filter(|(at, later)| {
            uses[..*at].iter().any(|earlier| {
                earlier.node != later.node
                    && earlier.tool.started + earlier.tool.millis > later.tool.started
            })
        });
        (!share_a_lock && uses.iter().any(|used| !used.is_locked)).then(|| Unlocked {
            resource,
            nodes,
            overlaps: overlaps.count(),
        })
    });
    all.take(MAX_LISTED).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(text: &str) -> ToolUse {
        ToolUse {
            kind: ToolKind::Command,
            text: text.into(),
            started: 0,
            millis: 0,
        }
    }

    #[test]
    fn a_page_is_one_thing_and_work_on_ones_own_files_is_none() {
        let of = |text| identity(&command(text), &["./check".into()].into()).map(|(_, text)| text);
        assert_eq!(
            of("curl -s 'https://me:pw@a.test/x#top' | head"),
            of("wget -qO- https://a.test/x")
        );
        assert_eq!(of("gh  api users").unwrap(), "gh api users");
        assert_eq!(
            ["cd src && ls 2>&1 | wc -l", "A=1 cargo test", "./check -v"].map(of),
            [None, None, None]
        );
    }

    #[test]
    fn only_what_may_be_changed_is_a_resource() {
        let of = |text| Vec::from_iter(resources(&command(text)));
        assert_eq!(of("curl https://a.test/x"), [""; 0]);
        assert_eq!(of("curl -X POST https://a.test/x"), ["https://a.test"]);
        assert_eq!(
            of("DB=postgres://me:pw@db:5432/app ./migrate"),
            ["postgres://db:5432"]
        );
        assert_eq!(of("psql -h staging -c 'drop table t'"), ["psql at staging"]);
    }
}
