//! Decides which layers are worth their disk, and in what order. Any layer can be made again.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use gatework_sandbox::gate::StoredLayer;

/// The next goal most likely starts from one of the layers that its recipe made or used last. Two are
/// kept, since the very last may be for one agent's change of a manifest.
const SPARES_PER_RECIPE: usize = 2;
const SPARES_KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// Whether to keep the layers that no open goal needs, but that the next goal may.
#[derive(Clone, Copy, PartialEq)]
pub enum Spares {
    Keep,
    Remove,
}

pub struct Ranking<'a> {
    /// The layers to keep as far as they fit, the most useful first. Each comes after the one below it.
    pub layers: Vec<&'a StoredLayer>,
    /// This many of the first are kept even if they don't fit, since every run would make them again.
    pub always_kept: usize,
}

impl<'a> Ranking<'a> {
    /// `needed` has the layers that the last gates of the open goals started from.
    pub fn of(stored: &'a [StoredLayer], needed: &HashSet<String>, spares: Spares) -> Self {
        let mut newest_first: Vec<_> = stored.iter().filter(|it| it.last_used.is_some()).collect();
        newest_first.sort_by_key(|layer| Reverse(layer.last_used));
        let mut newer_by_recipe: HashMap<&str, usize> = HashMap::new();
        let mut wanted = Vec::new();
        for layer in &newest_first {
            let newer = newer_by_recipe.entry(&layer.recipe).or_default();
            let is_spare = spares == Spares::Keep && *newer < SPARES_PER_RECIPE && is_recent(layer);
            *newer += 1;
            if is_spare || needed.contains(&layer.id) {
                wanted.push(*layer);
            }
        }

        let mut ranking = Self {
            layers: Vec::new(),
            always_kept: 0,
        };
        if let Some(latest) = wanted.first() {
            ranking.push(latest, &newest_first);
            ranking.always_kept = ranking.layers.len();
        }
        wanted.sort_by_key(|layer| !needed.contains(&layer.id));
        for layer in wanted {
            ranking.push(layer, &newest_first);
        }
        ranking
    }

    fn push(&mut self, layer: &'a StoredLayer, all: &[&'a StoredLayer]) {
        let below = all.iter().find(|it| Some(&it.id) == layer.below.as_ref());
        for layer in below.copied().into_iter().chain([layer]) {
            if self.layers.iter().all(|ranked| ranked.id != layer.id) {
                self.layers.push(layer);
            }
        }
    }
}

fn is_recent(layer: &StoredLayer) -> bool {
    let last_used = layer.last_used;
    last_used.is_some_and(|time| time.elapsed().unwrap_or_default() < SPARES_KEPT_FOR)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    /// The first letter of the id stands for the recipe. Each `w` was made on `p`.
    fn layer(id: &str, days_unused: u64) -> StoredLayer {
        StoredLayer {
            id: id.into(),
            last_used: Some(SystemTime::now() - Duration::from_secs(days_unused * 24 * 60 * 60)),
            recipe: id[..1].into(),
            below: id.starts_with('w').then(|| "p".into()),
            docker: None,
        }
    }

    fn four_bases() -> Vec<StoredLayer> {
        let ages = [("p", 1), ("w1", 3), ("w2", 2), ("w3", 1), ("w4", 0)];
        ages.map(|(id, days)| layer(id, days)).into()
    }

    fn ranked(stored: &[StoredLayer], needed: &[&str], spares: Spares) -> Vec<String> {
        let needed = needed.iter().map(|id| id.to_string()).collect();
        let ranking = Ranking::of(stored, &needed, spares);
        ranking.layers.iter().map(|it| it.id.clone()).collect()
    }

    #[test]
    fn the_last_gates_layers_come_before_the_needed_ones_and_those_before_spares() {
        let ids = ranked(&four_bases(), &["w1"], Spares::Keep);
        assert_eq!(ids, ["p", "w4", "w1", "w3"]);
    }

    #[test]
    fn without_spares_only_what_open_goals_need_is_kept() {
        assert_eq!(ranked(&four_bases(), &["w2"], Spares::Remove), ["p", "w2"]);
    }

    #[test]
    fn a_layer_that_was_long_unused_is_kept_only_for_an_open_goal() {
        let stored = [layer("a", 15), layer("b", 15)];
        assert_eq!(ranked(&stored, &["b"], Spares::Keep), ["b"]);
    }

    #[test]
    fn a_layer_that_was_never_finished_is_not_kept() {
        let unfinished = StoredLayer {
            last_used: None,
            ..layer("a", 0)
        };
        assert_eq!(ranked(&[unfinished], &["a"], Spares::Keep), [""; 0]);
    }
}
