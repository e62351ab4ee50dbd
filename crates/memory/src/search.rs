//! Searches the memory. The vectors and SQLite's full-text index each name candidates, and each
//! candidate is then scored by both its meaning and its words.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sqlx::{SqliteConnection, query_as, query_scalar};
use utoipa::ToSchema;

use crate::database::parse_json;
use crate::term_weights::{TermCounts, TermWeights};
use crate::text::{name_different_errors, normalized, terms};
use crate::vectors::Cosines;
use crate::{EntryStatus, MemoryEntry, MemoryWithModel, RepositoryScope};

/// The vectors name at least this many candidates, and the full-text index twice as many.
const MIN_CANDIDATES: usize = 50;
/// The full-text index is asked for the rarest terms, as long as their counts add up to at most this.
const MAX_POSTINGS: i64 = 8000;
const MAX_QUERY_TERMS: usize = 100;
/// An entry whose words alone are more similar than this is listed, whatever the model says.
const ALWAYS_LISTED_WORD_SIMILARITY: f32 = 0.1;
/// An entry that was in this many briefs and never helped gets into no more.
const MAX_UNHELPFUL_USES: u32 = 5;

/// `docs/tested.md` has the calibration of these thresholds.
const WITH_MODEL: SimilarityThresholds = SimilarityThresholds {
    listed: 0.12,
    good: 0.5,
};
const BY_WORDS_ALONE: SimilarityThresholds = SimilarityThresholds {
    listed: 0.0,
    good: 0.42,
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Hit {
    pub id: String,
    pub problem: String,
    pub solution: Option<String>,
    pub status: EntryStatus,
    /// Its likeness to the query, up to 1, weighed by its status and by how it has helped.
    pub score: f32,
    /// Whether it would go into a brief.
    pub good: bool,
    pub origin: String,
    /// The attempts whose briefs had it, and those of them that then passed their gate.
    pub shown: u32,
    pub helped: u32,
    #[serde(skip)]
    pub(crate) similarity: f32,
}

struct SimilarityThresholds {
    /// An entry is listed above this similarity.
    listed: f32,
    /// An entry is good enough for a brief from this similarity on.
    good: f32,
}

/// An entry that may match, with all that its score depends on.
struct SearchCandidate {
    number: i64,
    /// The entry's JSON, which is parsed only if the entry is listed.
    record: String,
    problem_terms: String,
    solution_terms: String,
    shown: u32,
    helped: u32,
}

/// What the candidates are compared with.
struct WeightedQuery<'a> {
    text: &'a str,
    weights: TermWeights<'a>,
    counts: TermCounts,
    cosines: Cosines,
    scope: Option<&'a RepositoryScope>,
}

impl MemoryWithModel {
    /// Returns the best hits first.
    pub async fn search(&self, query: &str, limit: usize) -> Result<Vec<Hit>> {
        let text = normalized(query);
        let query_terms = terms(&text);
        if query_terms.is_empty() {
            return Ok(Vec::new());
        }
        // The model works on the query while the database is read.
        let texts = [text.clone()];
        let model = self.model.clone();
        let embedding = model.map(|model| tokio::task::spawn_blocking(move || model.embed(&texts)));

        let wanted = MIN_CANDIDATES.max(limit);
        let mut snapshot = self.memory.pool.begin().await?;
        let distinct_terms = query_terms.iter().map(String::as_str).collect();
        let entries_by_term = count_entries_by_term(&mut snapshot, distinct_terms).await?;
        let expression = match_expression(&entries_by_term, self.model.is_some());
        let mut numbers = search_full_text(&mut snapshot, &expression, 2 * wanted).await?;
        let mut cosines = Cosines::default();
        if let (Some(model), Some(embedding)) = (&self.model, embedding) {
            let mut vectors = self.memory.vectors.lock().await;
            vectors.refresh(&mut snapshot, &model.id).await?;
            cosines = vectors.cosines(&embedding.await??.concat());
            numbers.extend(cosines.nearest(wanted));
        }
        let candidates = read_candidates(&mut snapshot, &numbers).await?;
        let counts = complete_counts(&mut snapshot, entries_by_term, &candidates).await?;
        snapshot.commit().await?;

        let query = WeightedQuery {
            text: &text,
            weights: counts.weigh(query_terms.iter().map(String::as_str)),
            counts,
            cosines,
            scope: self.limiting_scope(),
        };
        let mut hits = Vec::new();
        for candidate in &candidates {
            if let Some(hit) = query.score(candidate)? {
                hits.push(hit);
            }
        }
        hits.sort_by(|a, b| b.score.total_cmp(&a.score));
        hits.truncate(limit);
        Ok(hits)
    }
}

impl WeightedQuery<'_> {
    /// Returns `None` for a candidate that is too unlike the query to be listed, or is another
    /// repository's.
    fn score(&self, candidate: &SearchCandidate) -> Result<Option<Hit>> {
        let by_problem = self.word_similarity(&candidate.problem_terms);
        let by_solution = self.word_similarity(&candidate.solution_terms);
        let by_words = by_problem.max(by_solution / 2.0);
        let (similarity, thresholds) = match self.cosines.of_entry(candidate.number) {
            Some(by_meaning) => (by_meaning.midpoint(by_words), WITH_MODEL),
            None => (by_words, BY_WORDS_ALONE),
        };
        let is_listed = similarity > thresholds.listed || by_words > ALWAYS_LISTED_WORD_SIMILARITY;
        if !is_listed {
            return Ok(None);
        }

        let entry: MemoryEntry = parse_json(&candidate.record)?;
        if self.scope.is_some_and(|scope| !scope.includes(&entry)) {
            return Ok(None);
        }
        let status = entry.status();
        let good = similarity >= thresholds.good
            && status != EntryStatus::Refuted
            && (candidate.helped > 0 || candidate.shown < MAX_UNHELPFUL_USES)
            && !name_different_errors(self.text, &entry.problem);
        Ok(Some(Hit {
            origin: entry.origin(),
            id: entry.id,
            problem: entry.problem,
            solution: entry.solution,
            status,
            score: similarity * status_factor(status) * candidate.helpfulness_factor(),
            good,
            shown: candidate.shown,
            helped: candidate.helped,
            similarity,
        }))
    }

    fn word_similarity(&self, terms: &str) -> f32 {
        let other = self.counts.weigh(terms.split_whitespace());
        self.weights.cosine(&other)
    }
}

impl SearchCandidate {
    /// This lies between 0.8 and 1, and is halfway for an entry that was never in a brief.
    fn helpfulness_factor(&self) -> f32 {
        0.8 + 0.2 * (self.helped as f32 + 1.0) / (self.shown as f32 + 2.0)
    }
}

fn status_factor(status: EntryStatus) -> f32 {
    match status {
        EntryStatus::Verified => 1.0,
        EntryStatus::Confirmed => 0.97,
        EntryStatus::Open | EntryStatus::Proposed => 0.94,
        EntryStatus::Refuted => 0.5,
    }
}

/// Builds a full-text query for any of the rarest terms. It is empty if all are too common.
fn match_expression(entries_by_term: &HashMap<String, i64>, has_model: bool) -> String {
    let rarest_first: BTreeSet<(i64, &String)> = entries_by_term
        .iter()
        .map(|(term, entries)| (*entries, term))
        .collect();
    let mut chosen = Vec::new();
    let mut postings = 0;
    for (entries, term) in rarest_first.into_iter().take(MAX_QUERY_TERMS) {
        postings += entries;
        // With no other way to find candidates, the rarest term is used however common it is.
        let is_needed = chosen.is_empty() && !has_model;
        if postings > MAX_POSTINGS && !is_needed {
            break;
        }
        chosen.push(format!("\"{term}\""));
    }
    chosen.join(" OR ")
}

/// Returns the numbers of the entries that match best.
async fn search_full_text(
    connection: &mut SqliteConnection,
    expression: &str,
    limit: usize,
) -> Result<BTreeSet<i64>> {
    if expression.is_empty() {
        return Ok(BTreeSet::new());
    }
    let numbers: Vec<i64> = query_scalar(
        "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words, 1.0, 0.3) LIMIT ?",
    )
    .bind(expression)
    .bind(limit as i64)
    .fetch_all(connection)
    .await?;
    Ok(numbers.into_iter().collect())
}

async fn read_candidates(
    connection: &mut SqliteConnection,
    numbers: &BTreeSet<i64>,
) -> Result<Vec<SearchCandidate>> {
    let rows: Vec<(i64, String, String, String, u32, u32)> = query_as(
        "SELECT number, record, problem, solution,
                (SELECT count(*) FROM uses WHERE entry = id),
                (SELECT count(*) FROM uses WHERE entry = id AND passed)
         FROM entries CROSS JOIN words ON words.rowid = number
         WHERE number IN (SELECT value FROM json_each(?))",
    )
    .bind(serde_json::to_string(numbers)?)
    .fetch_all(connection)
    .await?;
    let mut candidates = Vec::new();
    for (number, record, problem_terms, solution_terms, shown, helped) in rows {
        candidates.push(SearchCandidate {
            number,
            record,
            problem_terms,
            solution_terms,
            shown,
            helped,
        });
    }
    Ok(candidates)
}

/// Adds the counts of the candidates' terms to those of the query's.
async fn complete_counts(
    connection: &mut SqliteConnection,
    mut entries_by_term: HashMap<String, i64>,
    candidates: &[SearchCandidate],
) -> Result<TermCounts> {
    let mut terms = Vec::new();
    for candidate in candidates {
        terms.extend(candidate.problem_terms.split(' '));
        terms.extend(candidate.solution_terms.split(' '));
    }
    let distinct_terms = terms.into_iter().collect();
    entries_by_term.extend(count_entries_by_term(connection, distinct_terms).await?);
    let total_entries = query_scalar("SELECT coalesce(max(number), 0) FROM entries")
        .fetch_one(connection)
        .await?;
    Ok(TermCounts {
        entries_by_term,
        total_entries,
    })
}

/// A term that no entry has is left out of the result.
async fn count_entries_by_term(
    connection: &mut SqliteConnection,
    terms: BTreeSet<&str>,
) -> Result<HashMap<String, i64>> {
    let counts: String = query_scalar(
        "SELECT json_group_object(term, entries) FROM terms
         WHERE term IN (SELECT value FROM json_each(?))",
    )
    .bind(serde_json::to_string(&terms)?)
    .fetch_one(connection)
    .await?;
    parse_json(&counts)
}
