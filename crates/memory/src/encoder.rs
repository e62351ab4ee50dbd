//! A sentence model of the BERT kind, run on the CPU straight from its mapped weights.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use memmap2::Mmap;
use safetensors::SafeTensors;
use safetensors::tensor::Dtype;
use serde::Deserialize;
use tokenizers::{Tokenizer, TruncationParams};

use gatework_core::record::Digest;

pub const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
const MAX_TOKENS: usize = 256;
/// About this many tokens go through the layers together.
const BATCH_TOKENS: usize = 512;

pub struct Model {
    /// Stands for the model in each vector.
    pub id: String,
    shape: Shape,
    tokenizer: Tokenizer,
    weights: Weights,
    /// Of words, positions and token types.
    embeddings: [Tensor; 3],
    norm: Pair,
    /// Query, key, value, their output and its norm; then up, down and their norm.
    layers: Vec<[Pair; 8]>,
}

#[derive(Deserialize)]
struct Shape {
    model_type: String,
    hidden_act: String,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    max_position_embeddings: usize,
    vocab_size: usize,
    type_vocab_size: usize,
    layer_norm_eps: f32,
}

struct Weights(Mmap);

/// A place in the weights.
type Tensor = std::ops::Range<usize>;
/// A weight and its bias.
type Pair = (Tensor, Tensor);

impl Model {
    pub fn load(folder: &Path) -> Result<Self> {
        Self::read(folder).with_context(|| format!("can't load the model in {}", folder.display()))
    }

    fn read(folder: &Path) -> Result<Self> {
        let [config, vocabulary] =
            [FILES[0], FILES[1]].map(|name| fs::read(folder.join(name)).context(name));
        let (config, vocabulary) = (config?, vocabulary?);
        let shape: Shape = serde_json::from_slice(&config).context(FILES[0])?;
        let (width, inner) = (shape.hidden_size, shape.intermediate_size);
        ensure!(
            (&*shape.model_type, &*shape.hidden_act) == ("bert", "gelu")
                && width.checked_rem(shape.num_attention_heads) == Some(0)
                && width > 0,
            "it is not a BERT model"
        );
        let mut tokenizer =
            Tokenizer::from_bytes(&vocabulary).map_err(|error| anyhow!("{}: {error}", FILES[1]))?;
        let max_length = MAX_TOKENS.min(shape.max_position_embeddings);
        tokenizer
            .with_padding(None)
            .with_truncation(Some(TruncationParams {
                max_length,
                ..Default::default()
            }))
            .map_err(|error| anyhow!(error))?;

        // SAFETY: a download replaces the file by renaming, so what is mapped never changes.
        let map = unsafe { Mmap::map(&File::open(folder.join(FILES[2])).context(FILES[2])?)? };
        let tensors = SafeTensors::deserialize(&map).context(FILES[2])?;
        let tensor = |name: &str, size: usize| {
            let found = tensors
                .tensor(name)
                .or_else(|_| tensors.tensor(&format!("bert.{name}")))?;
            let start = found.data().as_ptr().addr() - map.as_ptr().addr();
            ensure!(
                found.dtype() == Dtype::F32 && found.data().len() == 4 * size && start % 4 == 0,
                "{name} is not {size} aligned 32-bit floats"
            );
            Ok(start / 4..start / 4 + size)
        };
        let pair = |name: &str, outputs, inputs| {
            anyhow::Ok((
                tensor(&format!("{name}.weight"), outputs * inputs)?,
                tensor(&format!("{name}.bias"), outputs)?,
            ))
        };
        let table = |name: &str, rows: usize| {
            tensor(
                &format!("embeddings.{name}_embeddings.weight"),
                rows * width,
            )
        };
        let layers = (0..shape.num_hidden_layers).map(|layer| {
            let part = |name: &str, outputs, inputs| {
                pair(&format!("encoder.layer.{layer}.{name}"), outputs, inputs)
            };
            Ok([
                part("attention.self.query", width, width)?,
                part("attention.self.key", width, width)?,
                part("attention.self.value", width, width)?,
                part("attention.output.dense", width, width)?,
                part("attention.output.LayerNorm", width, 1)?,
                part("intermediate.dense", inner, width)?,
                part("output.dense", width, inner)?,
                part("output.LayerNorm", width, 1)?,
            ])
        });
        let embeddings = [
            table("word", shape.vocab_size)?,
            table("position", shape.max_position_embeddings)?,
            table("token_type", shape.type_vocab_size.max(1))?,
        ];
        let (layers, norm) = (
            layers.collect::<Result<_>>()?,
            pair("embeddings.LayerNorm", width, 1)?,
        );
        // To hash all the weights would take longer than a search.
        let samples = map
            .chunks(1 << 20)
            .map(|chunk| &chunk[..chunk.len().min(64)]);
        let id = Digest::of([&config[..], &vocabulary].into_iter().chain(samples)).short();
        Ok(Self {
            id,
            shape,
            tokenizer,
            weights: Weights(map),
            embeddings,
            norm,
            layers,
        })
    }

    /// A vector of length 1 for each text. It blocks, and uses every core.
    pub fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let share = texts
            .len()
            .div_ceil(std::thread::available_parallelism().map_or(1, usize::from))
            .max(1);
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(
                texts
                    .chunks(share)
                    .map(|texts| scope.spawn(|| self.embed_here(texts))),
            );
            let done = threads
                .into_iter()
                .map(|thread| thread.join().map_err(|_| anyhow!("the model failed"))?);
            Ok(done.collect::<Result<Vec<_>>>()?.concat())
        })
    }

    fn embed_here(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let (mut vectors, mut batch) = (Vec::new(), Vec::<Vec<u32>>::new());
        for (done, text) in texts.iter().enumerate() {
            let tokens = self
                .tokenizer
                .encode_fast(text.as_str(), true)
                .map_err(|error| anyhow!(error))?
                .get_ids()
                .to_vec();
            ensure!(
                !tokens.is_empty()
                    && tokens
                        .iter()
                        .all(|token| (*token as usize) < self.shape.vocab_size),
                "the tokenizer is not this model's"
            );
            batch.push(tokens);
            if done + 1 == texts.len() || batch.iter().map(Vec::len).sum::<usize>() >= BATCH_TOKENS
            {
                vectors.extend(self.forward(&std::mem::take(&mut batch)));
            }
        }
        Ok(vectors)
    }

    /// The texts' tokens are rows of one matrix, with no padding. Only attention tells them apart.
    fn forward(&self, texts: &[Vec<u32>]) -> Vec<Vec<f32>> {
        let width = self.shape.hidden_size;
        let row = |table: usize, at: usize| {
            &self.weights.of(&self.embeddings[table])[at * width..][..width]
        };
        let mut state = Vec::new();
        for (position, token) in texts.iter().flat_map(|tokens| tokens.iter().enumerate()) {
            state.extend(
                row(0, *token as usize)
                    .iter()
                    .zip(row(1, position))
                    .zip(row(2, 0))
                    .map(|((a, b), c)| a + b + c),
            );
        }
        self.normalize(&mut state, &self.norm);
        for [
            query,
            key,
            value,
            attended,
            first_norm,
            up,
            down,
            second_norm,
        ] in &self.layers
        {
            let [query, key, value] =
                [query, key, value].map(|part| self.linear(&state, part, None));
            state = self.linear(
                &self.attend(texts, &query, &key, &value),
                attended,
                Some(state),
            );
            self.normalize(&mut state, first_norm);
            let mut inner = self.linear(&state, up, None);
            inner.iter_mut().for_each(|x| *x = gelu(*x));
            state = self.linear(&inner, down, Some(state));
            self.normalize(&mut state, second_norm);
        }
        let mut rows = state.chunks(width);
        let pooled = texts.iter().map(|tokens| {
            let mut sum = vec![0.0; width];
            rows.by_ref()
                .take(tokens.len())
                .for_each(|row| add(&mut sum, row));
            let length = sum
                .iter()
                .map(|x| x * x)
                .sum::<f32>()
                .sqrt()
                .max(f32::MIN_POSITIVE);
            sum.into_iter().map(|x| x / length).collect()
        });
        pooled.collect()
    }

    /// Added to `residual`, if there is one.
    fn linear(&self, input: &[f32], (weight, bias): &Pair, residual: Option<Vec<f32>>) -> Vec<f32> {
        let (weight, bias) = (self.weights.of(weight), self.weights.of(bias));
        let (inputs, outputs) = (weight.len() / bias.len(), bias.len());
        let rows = input.len() / inputs;
        let mut output = residual.unwrap_or_else(|| vec![0.0; rows * outputs]);
        output.chunks_mut(outputs).for_each(|row| add(row, bias));
        multiply(
            [rows, inputs, outputs],
            (input, inputs, 1),
            (weight, 1, inputs),
            (&mut output, outputs),
        );
        output
    }

    fn attend(&self, texts: &[Vec<u32>], query: &[f32], key: &[f32], value: &[f32]) -> Vec<f32> {
        let (width, head) = (
            self.shape.hidden_size,
            self.shape.hidden_size / self.shape.num_attention_heads,
        );
        let (mut output, mut start, scale) =
            (vec![0.0; query.len()], 0, (head as f32).sqrt().recip());
        for count in texts.iter().map(Vec::len) {
            for at in (start..start + width).step_by(head) {
                let mut scores = vec![0.0; count * count];
                multiply(
                    [count, head, count],
                    (&query[at..], width, 1),
                    (&key[at..], 1, width),
                    (&mut scores, count),
                );
                for row in scores.chunks_mut(count) {
                    let top = row.iter().fold(f32::MIN, |top, x| top.max(*x));
                    row.iter_mut().for_each(|x| *x = ((*x - top) * scale).exp());
                    let share = row.iter().sum::<f32>().recip();
                    row.iter_mut().for_each(|x| *x *= share);
                }
                multiply(
                    [count, count, head],
                    (&scores, count, 1),
                    (&value[at..], width, 1),
                    (&mut output[at..], width),
                );
            }
            start += count * width;
        }
        output
    }

    fn normalize(&self, state: &mut [f32], (weight, bias): &Pair) {
        let (weight, bias, width) = (
            self.weights.of(weight),
            self.weights.of(bias),
            self.shape.hidden_size,
        );
        for row in state.chunks_mut(width) {
            let mean = row.iter().sum::<f32>() / width as f32;
            let variance = row.iter().map(|x| (x - mean) * (x - mean)).sum::<f32>() / width as f32;
            let scale = (variance + self.shape.layer_norm_eps).sqrt().recip();
            row.iter_mut()
                .zip(weight.iter().zip(bias))
                .for_each(|(x, (weight, bias))| *x = (*x - mean) * scale * weight + bias);
        }
    }
}

impl Weights {
    fn of(&self, tensor: &Tensor) -> &[f32] {
        // SAFETY: any four bytes are a float, and a mapping starts on a page.
        &(unsafe { self.0.align_to::<f32>() }.1)[tensor.clone()]
    }
}

fn add(sum: &mut [f32], more: &[f32]) {
    sum.iter_mut()
        .zip(more)
        .for_each(|(sum, more)| *sum += more);
}

/// The error function is Abramowitz and Stegun's 7.1.28, which needs no exponential and so vectorizes.
fn gelu(x: f32) -> f32 {
    let z = (x.abs() * std::f32::consts::FRAC_1_SQRT_2).min(6.0);
    let base = 1.0
        + z * (0.070_523_08
            + z * (0.042_282_01
                + z * (0.009_270_527
                    + z * (0.000_152_014_3 + z * (0.000_276_567_2 + z * 0.000_043_063_8)))));
    let fourth = (base * base) * (base * base);
    0.5 * (x + x.abs() * (1.0 - 1.0 / ((fourth * fourth) * (fourth * fourth))))
}

/// Adds `a` times `b` to `c`. Each factor comes with the strides of its rows and its columns.
fn multiply(
    [m, k, n]: [usize; 3],
    a: (&[f32], usize, usize),
    b: (&[f32], usize, usize),
    c: (&mut [f32], usize),
) {
    let holds = |length: usize, rows: usize, columns: usize, (down, across): (usize, usize)| {
        (rows - 1) * down + (columns - 1) * across < length
    };
    assert!(
        holds(a.0.len(), m, k, (a.1, a.2))
            && holds(b.0.len(), k, n, (b.1, b.2))
            && holds(c.0.len(), m, n, (c.1, 1))
            && c.1 >= n
    );
    let [a_rows, a_columns, b_rows, b_columns, c_rows] =
        [a.1, a.2, b.1, b.2, c.1].map(|stride| stride as isize);
    // SAFETY: every element lies within its slice, and no two of `c` are the same.
    unsafe {
        matrixmultiply::sgemm(
            m,
            k,
            n,
            1.0,
            a.0.as_ptr(),
            a_rows,
            a_columns,
            b.0.as_ptr(),
            b_rows,
            b_columns,
            1.0,
            c.0.as_mut_ptr(),
            c_rows,
            1,
        )
    }
}
