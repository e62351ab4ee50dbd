//! Warns of nodes that own files which collided in an earlier goal, as the memory's notes tell.

use gatework_core::environment::own_environment;
use gatework_core::plan::Plan;
use gatework_core::plan::advice::Advice;
use gatework_git::Repo;
use gatework_memory::{Memory, MemoryNote, NoteKind};

const MAX_ADVICE: usize = 20;

pub async fn advise(repo: &Repo, plan: &Plan) -> anyhow::Result<Vec<Advice>> {
    let file = gatework_memory::location(&own_environment())?;
    let Some(memory) = Memory::open(&file).await? else {
        return Ok(Vec::new());
    };
    let notes = memory.notes(Some(&repo.common.display().to_string())).await;
    memory.close().await;
    let advice = notes?
        .into_iter()
        .filter(|note| note.kind == NoteKind::Collision)
        .filter_map(|note| advice_from(&note, plan));
    Ok(advice.take(MAX_ADVICE).collect())
}

/// Returns None unless the plan's nodes own both sides of the collision.
fn advice_from(note: &MemoryNote, plan: &Plan) -> Option<Advice> {
    let owners = |paths| {
        plan.nodes
            .iter()
            .filter(move |node| MemoryNote::owned_by(node, paths))
            .map(|node| &node.name)
    };
    let first = owners(&note.paths).next()?;
    let finding = match owners(&note.other_paths).find(|other| *other != first) {
        Some(other) => format!("{first} and {other} own files that collided before"),
        None if note.other_paths.is_empty() => {
            format!("{first} owns files that collided with others before")
        }
        None => return None,
    };
    Some(Advice {
        kind: "collided",
        message: format!("{finding}, in the goal {}: {}", note.goal, note.text),
    })
}
