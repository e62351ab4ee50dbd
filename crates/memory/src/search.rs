//! Search. Vectors and FTS5 each name candidates, and each candidate is scored by both meaning and words.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sqlx::{SqliteConnection, query_as, query_scalar};
use utoipa::ToSchema;

use super::store::parse;
use super::{EntryStatus, MemoryEntry, MemoryWithModel, text};

const CANDIDATES: usize = 50;
/// FTS5 gets the rarest terms, as far as they are in this many entries together.
const POSTINGS: i64 = 8000;
/// So that a small memory doesn't take every word that it has for a common one.
const UNSEEN_ENTRIES: f32 = 20.0;
/// The likeness below which nothing is listed, and that from which a hit is good enough for a
/// brief: with the model, and by words alone. `docs/memory.md` has their calibration.
const BY_BOTH: (f32, f32) = (0.12, 0.5);
const BY_WORDS: (f32, f32) = (0.0, 0.42);
/// After so many uses that didn't help, it gets into no more briefs.
const USELESS: u32 = 5;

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
    pub(super) likeness: f32,
}

/// The weight of each term, with a length of 1.
struct Bag<'a>(HashMap<&'a str, f32>);

impl MemoryWithModel {
    /// The best first.
    pub async fn search(&self, query: &str, limit: usize) -> Result<Vec<Hit>> {
        let query = text::normalized(query);
        let (terms, wanted) = (text::terms(&query), CANDIDATES.max(limit));
        if terms.is_empty() {
            return Ok(Vec::new());
        }
        let texts = [query.clone()];
        let embedding = self
            .model
            .clone()
            .map(|model| tokio::task::spawn_blocking(move || model.embed(&texts)));
        let mut reading = self.memory.pool.begin().await?;
        let mut counts = counts(&mut reading, terms.iter().map(String::as_str).collect()).await?;
        let mut numbers = by_words(&mut reading, &counts, 2 * wanted, self.model.is_some()).await?;
        let mut cosines = Vec::new();
        if let Some((model, embedding)) = self.model.as_ref().zip(embedding) {
            let mut vectors = self.memory.vectors.lock().await;
            vectors.refresh(&mut reading, &model.id).await?;
            cosines = vectors.cosines(&embedding.await??.concat());
            let mut nearest = cosines.clone();
            if nearest.len() > wanted {
                nearest.select_nth_unstable_by(wanted, |a, b| b.1.total_cmp(&a.1));
            }
            numbers.extend(nearest.iter().take(wanted).map(|(number, _)| number));
        }
        let rows = query_as::<_, (i64, String, String, String, u32, u32)>(
            "SELECT number, record, problem, solution, (SELECT count(*) FROM uses WHERE entry = id), (SELECT count(*) FROM uses WHERE entry = id AND passed)
             FROM entries CROSS JOIN words ON words.rowid = number WHERE number IN (SELECT value FROM json_each(?))",
        );
        let rows = rows
            .bind(serde_json::to_string(&numbers)?)
            .fetch_all(&mut *reading)
            .await?;
        let theirs = rows
            .iter()
            .flat_map(|row| row.2.split(' ').chain(row.3.split(' ')))
            .collect();
        counts.extend(self::counts(&mut reading, theirs).await?);
        let total: i64 = query_scalar("SELECT coalesce(max(number), 0) FROM entries")
            .fetch_one(&mut *reading)
            .await?;
        reading.commit().await?;

        let bag = |terms| Bag::new(terms, &counts, total);
        let (own, mut hits) = (
            bag(Vec::from_iter(terms.iter().map(String::as_str))),
            Vec::new(),
        );
        for (number, record, problem, solution, shown, helped) in &rows {
            let [of_problem, of_solution] = [problem, solution]
                .map(|text| own.cosine(&bag(Vec::from_iter(text.split_whitespace()))));
            let words = of_problem.max(of_solution / 2.0);
            let (likeness, (least, good)) =
                match cosines.binary_search_by_key(number, |(number, _)| *number) {
                    Ok(at) => (cosines[at].1.midpoint(words), BY_BOTH),
                    Err(_) => (words, BY_WORDS),
                };
            if likeness > least || words > 0.1 {
                let mut hit = Hit::new(parse(record)?, likeness, good, (*shown, *helped));
                hit.good = hit.good && !text::are_other_errors(&query, &hit.problem);
                hits.push(hit);
            }
        }
        hits.sort_by(|a, b| b.score.total_cmp(&a.score));
        hits.truncate(limit);
        Ok(hits)
    }
}

impl Hit {
    fn new(entry: MemoryEntry, likeness: f32, good: f32, (shown, helped): (u32, u32)) -> Self {
        let (status, origin) = (entry.status(), entry.origin());
        let trust = match status {
            EntryStatus::Verified => 1.0,
            EntryStatus::Confirmed => 0.97,
            EntryStatus::Open | EntryStatus::Proposed => 0.94,
            EntryStatus::Refuted => 0.5,
        };
        let record = 0.8 + 0.2 * (helped as f32 + 1.0) / (shown as f32 + 2.0);
        let good =
            likeness >= good && status != EntryStatus::Refuted && (helped > 0 || shown < USELESS);
        Self {
            id: entry.id,
            problem: entry.problem,
            solution: entry.solution,
            status,
            score: likeness * trust * record,
            good,
            origin,
            shown,
            helped,
            likeness,
        }
    }
}

impl<'a> Bag<'a> {
    fn new(terms: Vec<&'a str>, counts: &HashMap<String, i64>, total: i64) -> Self {
        let mut weights = HashMap::<_, f32>::new();
        terms
            .into_iter()
            .for_each(|term| *weights.entry(term).or_default() += 1.0);
        for (term, weight) in &mut weights {
            let rarity = (total as f32 + UNSEEN_ENTRIES)
                / (counts.get(*term).copied().unwrap_or(0) as f32 + 0.5);
            *weight = (1.0 + weight.ln()) * rarity.ln();
        }
        let length = weights
            .values()
            .map(|weight| weight * weight)
            .sum::<f32>()
            .sqrt();
        weights.values_mut().for_each(|weight| *weight /= length);
        Self(weights)
    }

    fn cosine(&self, other: &Bag) -> f32 {
        self.0
            .iter()
            .filter_map(|(term, weight)| Some(weight * other.0.get(term)?))
            .sum()
    }
}

/// How alike two texts are in their words, with none weighing more than another.
pub(super) fn overlap(a: &str, b: &str) -> f32 {
    let ([a, b], none) = (
        [a, b].map(|text| text::terms(&text::normalized(text))),
        HashMap::new(),
    );
    let [a, b] =
        [&a, &b].map(|terms| Bag::new(terms.iter().map(String::as_str).collect(), &none, 0));
    a.cosine(&b)
}

async fn counts(
    connection: &mut SqliteConnection,
    terms: BTreeSet<&str>,
) -> Result<HashMap<String, i64>> {
    let found = query_scalar::<_, String>(
        "SELECT json_group_object(term, entries) FROM terms WHERE term IN (SELECT value FROM json_each(?))",
    );
    let terms = serde_json::to_string(&terms)?;
    parse(&found.bind(terms).fetch_one(connection).await?)
}

/// With no other way to find candidates, the rarest term counts however common it is.
async fn by_words(
    connection: &mut SqliteConnection,
    counts: &HashMap<String, i64>,
    limit: usize,
    is_second: bool,
) -> Result<BTreeSet<i64>> {
    let mut postings = 0;
    let expression = BTreeSet::from_iter(counts.iter().map(|(term, count)| (*count, term)))
        .into_iter()
        .take_while(|(count, _)| {
            postings += count;
            postings <= POSTINGS || postings == *count && !is_second
        })
        .take(100)
        .map(|(_, term)| format!("\"{term}\""))
        .collect::<Vec<_>>()
        .join(" OR ");
    if expression.is_empty() {
        return Ok(BTreeSet::new());
    }
    let best = query_scalar(
        "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words, 1.0, 0.3) LIMIT ?",
    )
    .bind(expression)
    .bind(limit as i64);
    Ok(best.fetch_all(connection).await?.into_iter().collect())
}
