//! Stores the entries' vectors, with a byte for each dimension, in blocks that a search reads whole.
//!
//! A block has one slot for each of 256 entry numbers in a row. A slot is a scale as a 32-bit float,
//! and then the bytes that it multiplies. A slot with a scale of 0 is empty.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::Result;
use futures_util::TryStreamExt;
use sqlx::{SqliteConnection, query, query_as, query_scalar};

use crate::MemoryWithModel;
use crate::text::normalized;

const SLOTS_PER_BLOCK: i64 = 256;
const SCALE_BYTES: usize = 4;

/// One process's copy of the blocks of one model.
#[derive(Default)]
pub(crate) struct VectorCache {
    model: String,
    /// The stamp of the last write that this copy has.
    stamp: i64,
    blocks: BTreeMap<i64, Vec<u8>>,
}

/// The cosine of a query with each entry that has a vector, in the order of the entries' numbers.
#[derive(Default)]
pub(crate) struct Cosines(Vec<(i64, f32)>);

struct StoredBlock {
    model: String,
    slots: Vec<u8>,
}

impl VectorCache {
    /// Reads the blocks that were written since the last call.
    pub async fn refresh(&mut self, connection: &mut SqliteConnection, model: &str) -> Result<()> {
        if self.model != model {
            *self = Self {
                model: model.into(),
                ..Self::default()
            };
        }
        let mut rows = query_as::<_, (i64, i64, Option<Vec<u8>>)>(
            "SELECT block, stamp, iif(model = ?, slots, NULL) FROM vectors
             WHERE stamp > ? ORDER BY stamp",
        )
        .bind(model)
        .bind(self.stamp)
        .fetch(connection);
        while let Some((block, stamp, slots)) = rows.try_next().await? {
            self.blocks.insert(block, slots.unwrap_or_default());
            self.stamp = stamp;
        }
        Ok(())
    }

    pub fn cosines(&self, query: &[f32]) -> Cosines {
        let query_slot = encode_slot(query);
        let (query_scale, query_bytes) = decode_slot(&query_slot);
        let query_values: Vec<i16> = query_bytes
            .iter()
            .map(|byte| i16::from(*byte as i8))
            .collect();
        let mut cosines = Vec::new();
        for (block, slots) in &self.blocks {
            let numbers = block * SLOTS_PER_BLOCK..;
            for (number, slot) in numbers.zip(slots.chunks_exact(query_slot.len())) {
                let (scale, bytes) = decode_slot(slot);
                if scale > 0.0 {
                    let product = dot_product(&query_values, bytes) as f32;
                    cosines.push((number, product * query_scale * scale));
                }
            }
        }
        Cosines(cosines)
    }
}

impl Cosines {
    pub fn of_entry(&self, number: i64) -> Option<f32> {
        let index = self.0.binary_search_by_key(&number, |(other, _)| *other);
        let (_, cosine) = self.0[index.ok()?];
        Some(cosine)
    }

    /// Returns the numbers of the entries with the highest cosines, in no order.
    pub fn nearest(&self, count: usize) -> Vec<i64> {
        let mut nearest = self.0.clone();
        if nearest.len() > count {
            nearest.select_nth_unstable_by(count, |(_, a), (_, b)| b.total_cmp(a));
            nearest.truncate(count);
        }
        nearest.into_iter().map(|(number, _)| number).collect()
    }
}

impl MemoryWithModel {
    /// Counts the entries that have no vector of this model. Without a model, the count is 0.
    pub async fn unembedded(&self) -> Result<u64> {
        let Some(model) = &self.model else {
            return Ok(0);
        };
        // Unlike `!=`, the two comparisons can use the index.
        let count: i64 =
            query_scalar("SELECT count(*) FROM entries WHERE model < ?1 OR model > ?1")
                .bind(&model.id)
                .fetch_one(&self.memory.pool)
                .await?;
        Ok(count as u64)
    }

    /// Embeds up to `limit` entries that have no vector of this model, and returns how many. Nothing
    /// is locked while the model works.
    pub async fn embed(&self, limit: u32) -> Result<u64> {
        let Some(model) = &self.model else {
            return Ok(0);
        };
        let pending: Vec<(i64, String)> = query_as(
            "SELECT number, record ->> 'problem' FROM entries INDEXED BY entries_by_model
             WHERE model < ?1 OR model > ?1 LIMIT ?2",
        )
        .bind(&model.id)
        .bind(limit)
        .fetch_all(&self.memory.pool)
        .await?;
        if pending.is_empty() {
            return Ok(0);
        }
        let texts: Vec<String> = pending.iter().map(|(_, text)| normalized(text)).collect();
        let embedder = model.clone();
        let vectors = tokio::task::spawn_blocking(move || embedder.embed(&texts)).await??;

        let mut transaction = self.memory.begin_write().await?;
        store_vectors(transaction.connection(), &model.id, &pending, &vectors).await?;
        transaction.commit().await?;
        Ok(pending.len() as u64)
    }
}

/// Overwrites an entry's vector with zeros.
pub(crate) async fn erase(connection: &mut SqliteConnection, number: i64) -> Result<()> {
    let block = number / SLOTS_PER_BLOCK;
    let Some(mut stored) = read_block(connection, block).await? else {
        return Ok(());
    };
    slot_of(&mut stored.slots, number).fill(0);
    write_block(connection, block, &stored.model, &stored.slots).await
}

/// `entries` has the number and the problem that each vector was made for.
async fn store_vectors(
    connection: &mut SqliteConnection,
    model: &str,
    entries: &[(i64, String)],
    vectors: &[Vec<f32>],
) -> Result<()> {
    let mut blocks = BTreeMap::new();
    for ((number, problem), vector) in entries.iter().zip(vectors) {
        let slot = encode_slot(vector);
        let block = number / SLOTS_PER_BLOCK;
        let slots = match blocks.entry(block) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(vacant) => {
                vacant.insert(block_for_model(connection, block, model, slot.len()).await?)
            }
        };
        // The entry may have been changed or forgotten while the model worked.
        let marked =
            query("UPDATE entries SET model = ? WHERE number = ? AND record ->> 'problem' = ?")
                .bind(model)
                .bind(number)
                .bind(problem)
                .execute(&mut *connection)
                .await?;
        if marked.rows_affected() == 1 {
            slot_of(slots, *number).copy_from_slice(&slot);
        }
    }
    for (block, slots) in blocks {
        write_block(connection, block, model, &slots).await?;
    }
    Ok(())
}

/// A block has the vectors of one model only. Those of another are dropped, to be made again.
async fn block_for_model(
    connection: &mut SqliteConnection,
    block: i64,
    model: &str,
    slot_bytes: usize,
) -> Result<Vec<u8>> {
    let block_bytes = SLOTS_PER_BLOCK as usize * slot_bytes;
    if let Some(stored) = read_block(connection, block).await?
        && stored.model == model
        && stored.slots.len() == block_bytes
    {
        return Ok(stored.slots);
    }
    query("UPDATE entries SET model = '' WHERE number BETWEEN ?1 AND ?1 + ?2 - 1 AND model != ''")
        .bind(block * SLOTS_PER_BLOCK)
        .bind(SLOTS_PER_BLOCK)
        .execute(connection)
        .await?;
    Ok(vec![0; block_bytes])
}

async fn read_block(connection: &mut SqliteConnection, block: i64) -> Result<Option<StoredBlock>> {
    let row: Option<(String, Vec<u8>)> =
        query_as("SELECT model, slots FROM vectors WHERE block = ?")
            .bind(block)
            .fetch_optional(connection)
            .await?;
    Ok(row.map(|(model, slots)| StoredBlock { model, slots }))
}

async fn write_block(
    connection: &mut SqliteConnection,
    block: i64,
    model: &str,
    slots: &[u8],
) -> Result<()> {
    query(
        "REPLACE INTO vectors VALUES (?, (SELECT coalesce(max(stamp), 0) + 1 FROM vectors), ?, ?)",
    )
    .bind(block)
    .bind(model)
    .bind(slots)
    .execute(connection)
    .await?;
    Ok(())
}

/// Finds an entry's slot among those of its block.
fn slot_of(slots: &mut [u8], number: i64) -> &mut [u8] {
    let slot_bytes = slots.len() / SLOTS_PER_BLOCK as usize;
    let start = (number % SLOTS_PER_BLOCK) as usize * slot_bytes;
    &mut slots[start..start + slot_bytes]
}

fn encode_slot(vector: &[f32]) -> Vec<u8> {
    let magnitudes = vector.iter().map(|value| value.abs());
    let scale = magnitudes.fold(f32::MIN_POSITIVE, f32::max) / 127.0;
    let mut slot = scale.to_le_bytes().to_vec();
    for value in vector {
        slot.push((value / scale).round() as i8 as u8);
    }
    slot
}

/// Returns a slot's scale and its bytes.
fn decode_slot(slot: &[u8]) -> (f32, &[u8]) {
    match slot.split_first_chunk::<SCALE_BYTES>() {
        Some((scale, bytes)) => (f32::from_le_bytes(*scale), bytes),
        None => (0.0, &[]),
    }
}

fn dot_product(query: &[i16], stored: &[u8]) -> i32 {
    query
        .iter()
        .zip(stored)
        .map(|(a, b)| i32::from(*a) * i32::from(*b as i8))
        .sum()
}
