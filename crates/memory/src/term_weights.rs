//! Compares texts by their terms. A term weighs more the fewer entries have it (TF-IDF).

use std::collections::HashMap;

use crate::text::{normalized, terms};

/// This is added to the number of entries, so that a small memory doesn't take its every term for a
/// common one.
const UNSEEN_ENTRIES: f32 = 20.0;

/// How common some terms are in the memory. By default all terms weigh the same.
#[derive(Default)]
pub(crate) struct TermCounts {
    pub entries_by_term: HashMap<String, i64>,
    pub total_entries: i64,
}

/// The weight of each term of one text, as a vector of length 1.
pub(crate) struct TermWeights<'a>(HashMap<&'a str, f32>);

impl TermCounts {
    pub fn weigh<'a>(&self, terms: impl IntoIterator<Item = &'a str>) -> TermWeights<'a> {
        let mut weights: HashMap<&str, f32> = HashMap::new();
        for term in terms {
            *weights.entry(term).or_default() += 1.0;
        }
        for (term, weight) in &mut weights {
            let occurrences = *weight;
            *weight = (1.0 + occurrences.ln()) * self.rarity(term).ln();
        }
        let sum_of_squares: f32 = weights.values().map(|weight| weight * weight).sum();
        let length = sum_of_squares.sqrt();
        for weight in weights.values_mut() {
            *weight /= length;
        }
        TermWeights(weights)
    }

    fn rarity(&self, term: &str) -> f32 {
        let entries = self.entries_by_term.get(term).copied().unwrap_or(0);
        (self.total_entries as f32 + UNSEEN_ENTRIES) / (entries as f32 + 0.5)
    }
}

impl TermWeights<'_> {
    pub fn cosine(&self, other: &TermWeights) -> f32 {
        self.0
            .iter()
            .filter_map(|(term, weight)| Some(weight * other.0.get(term)?))
            .sum()
    }
}

/// Measures how alike two texts are in their terms, from 0 to 1. No term weighs more than another.
pub(crate) fn word_similarity(a: &str, b: &str) -> f32 {
    let counts = TermCounts::default();
    let a_terms = terms(&normalized(a));
    let b_terms = terms(&normalized(b));
    let a_weights = counts.weigh(a_terms.iter().map(String::as_str));
    let b_weights = counts.weigh(b_terms.iter().map(String::as_str));
    a_weights.cosine(&b_weights)
}
