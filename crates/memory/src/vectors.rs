//! Entries' vectors, a byte for each dimension, in blocks that a search goes through whole.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::TryStreamExt;
use sqlx::{SqliteConnection, query, query_as, query_scalar};

use super::{MemoryWithModel, text};

const SLOTS: i64 = 256;
/// A slot is a scale, and then the bytes. One with a scale of 0 is empty.
const SCALE_BYTES: usize = 4;

/// One process's copy of the blocks of one model.
#[derive(Default)]
pub struct Vectors {
    model: String,
    stamp: i64,
    blocks: BTreeMap<i64, Vec<u8>>,
}

impl Vectors {
    pub async fn refresh(&mut self, connection: &mut SqliteConnection, model: &str) -> Result<()> {
        if self.model != model {
            *self = Self {
                model: model.into(),
                ..Self::default()
            };
        }
        let changed = query_as::<_, (i64, i64, Option<Vec<u8>>)>(
            "SELECT block, stamp, iif(model = ?, slots, NULL) FROM vectors WHERE stamp > ? ORDER BY stamp",
        );
        let mut changed = changed.bind(model).bind(self.stamp).fetch(connection);
        while let Some((block, stamp, slots)) = changed.try_next().await? {
            self.blocks.insert(block, slots.unwrap_or_default());
            self.stamp = stamp;
        }
        Ok(())
    }

    /// The cosine with each entry that has a vector, by rising number.
    pub fn cosines(&self, vector: &[f32]) -> Vec<(i64, f32)> {
        let own = slot(vector);
        let (scale, bytes) = split(&own);
        let bytes = Vec::from_iter(bytes.iter().map(|byte| i16::from(*byte as i8)));
        let slots = self.blocks.iter().flat_map(|(block, slots)| {
            (block * SLOTS..).zip(slots.chunks_exact(own.len()).map(split))
        });
        let filled = slots.filter(|(_, (other, _))| *other > 0.0);
        filled
            .map(|(number, (other, theirs))| (number, dot(&bytes, theirs) as f32 * scale * other))
            .collect()
    }
}

fn dot(own: &[i16], theirs: &[u8]) -> i32 {
    own.iter()
        .zip(theirs)
        .map(|(a, b)| i32::from(*a) * i32::from(*b as i8))
        .sum()
}

fn split(slot: &[u8]) -> (f32, &[u8]) {
    slot.split_first_chunk::<SCALE_BYTES>()
        .map_or((0.0, &[]), |(scale, bytes)| {
            (f32::from_le_bytes(*scale), bytes)
        })
}

fn slot(vector: &[f32]) -> Vec<u8> {
    let scale = vector
        .iter()
        .fold(f32::MIN_POSITIVE, |top, x| top.max(x.abs()))
        / 127.0;
    scale
        .to_le_bytes()
        .into_iter()
        .chain(vector.iter().map(|x| (x / scale).round() as i8 as u8))
        .collect()
}

impl MemoryWithModel {
    /// How many entries have no vector of this model. None have without a model.
    pub async fn unembedded(&self) -> Result<u64> {
        let Some(model) = &self.model else {
            return Ok(0);
        };
        let count =
            query_scalar::<_, i64>("SELECT count(*) FROM entries WHERE model < ?1 OR model > ?1")
                .bind(&model.id);
        Ok(count.fetch_one(&self.memory.pool).await? as u64)
    }

    /// Embeds up to `most` of those, and returns how many. Nothing is locked while the model works.
    pub async fn embed(&self, most: u32) -> Result<u64> {
        let Some(model) = self.model.clone() else {
            return Ok(0);
        };
        let due = query_as::<_, (i64, String)>(
            "SELECT number, record ->> 'problem' FROM entries INDEXED BY entries_by_model WHERE model < ?1 OR model > ?1 LIMIT ?2",
        );
        let due = due
            .bind(&model.id)
            .bind(most)
            .fetch_all(&self.memory.pool)
            .await?;
        if due.is_empty() {
            return Ok(0);
        }
        let (texts, id) = (
            Vec::from_iter(due.iter().map(|(_, problem)| text::normalized(problem))),
            model.id.clone(),
        );
        let vectors = tokio::task::spawn_blocking(move || model.embed(&texts)).await??;
        let (mut change, mut blocks) = (self.memory.change().await?, BTreeMap::new());
        let connection = &mut *change.transaction;
        for ((number, problem), vector) in due.iter().zip(vectors) {
            let (slot, block) = (slot(&vector), number / SLOTS);
            let slots = match blocks.entry(block) {
                std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
                std::collections::btree_map::Entry::Vacant(new) => {
                    new.insert(take_over(connection, block, &id, slot.len()).await?)
                }
            };
            // It may have been changed or forgotten meanwhile.
            let mark =
                query("UPDATE entries SET model = ? WHERE number = ? AND record ->> 'problem' = ?")
                    .bind(&id)
                    .bind(number)
                    .bind(problem);
            if mark.execute(&mut *connection).await?.rows_affected() == 1 {
                slots[(number % SLOTS) as usize * slot.len()..][..slot.len()]
                    .copy_from_slice(&slot);
            }
        }
        for (block, slots) in blocks {
            write(connection, block, &id, &slots).await?;
        }
        change.commit().await?;
        Ok(due.len() as u64)
    }
}

async fn read(connection: &mut SqliteConnection, block: i64) -> Result<Option<(String, Vec<u8>)>> {
    Ok(query_as("SELECT model, slots FROM vectors WHERE block = ?")
        .bind(block)
        .fetch_optional(connection)
        .await?)
}

async fn write(
    connection: &mut SqliteConnection,
    block: i64,
    model: &str,
    slots: &[u8],
) -> Result<()> {
    let replace = query(
        "REPLACE INTO vectors VALUES (?, (SELECT coalesce(max(stamp), 0) + 1 FROM vectors), ?, ?)",
    );
    replace
        .bind(block)
        .bind(model)
        .bind(slots)
        .execute(connection)
        .await?;
    Ok(())
}

/// A block has one model's vectors. Those of another are dropped, to be made again.
async fn take_over(
    connection: &mut SqliteConnection,
    block: i64,
    model: &str,
    slot_bytes: usize,
) -> Result<Vec<u8>> {
    let bytes = SLOTS as usize * slot_bytes;
    if let Some((_, slots)) = read(connection, block)
        .await?
        .filter(|(own, slots)| own == model && slots.len() == bytes)
    {
        return Ok(slots);
    }
    query("UPDATE entries SET model = '' WHERE number BETWEEN ?1 AND ?1 + ?2 - 1 AND model != ''")
        .bind(block * SLOTS)
        .bind(SLOTS)
        .execute(connection)
        .await?;
    Ok(vec![0; bytes])
}

pub async fn erase(connection: &mut SqliteConnection, number: i64) -> Result<()> {
    let Some((model, mut slots)) = read(connection, number / SLOTS).await? else {
        return Ok(());
    };
    let bytes = slots.len() / SLOTS as usize;
    slots[(number % SLOTS) as usize * bytes..][..bytes].fill(0);
    write(connection, number / SLOTS, &model, &slots).await
}
