//! Turns texts into vectors with a sentence model of the BERT kind, which runs on the CPU.

mod forward;
mod math;
mod weights;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use gatework_core::record::Digest;
use serde::Deserialize;
use tokenizers::{Tokenizer, TruncationParams};

use self::weights::ModelWeights;
use super::{CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE};

/// A longer text is cut to this many tokens.
const MAX_TOKENS: usize = 256;
/// About this many tokens go through the layers together.
const BATCH_TOKENS: usize = 512;

pub struct Model {
    /// This is stored with each vector, since the vectors of two models can't be compared.
    pub id: String,
    config: BertConfig,
    tokenizer: Tokenizer,
    weights: ModelWeights,
}

/// The part of `config.json` that the forward pass needs.
#[derive(Deserialize)]
struct BertConfig {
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

impl Model {
    pub fn load(folder: &Path) -> Result<Self> {
        Self::read(folder).with_context(|| format!("can't load the model in {}", folder.display()))
    }

    fn read(folder: &Path) -> Result<Self> {
        let config_json = fs::read(folder.join(CONFIG_FILE)).context(CONFIG_FILE)?;
        let tokenizer_json = fs::read(folder.join(TOKENIZER_FILE)).context(TOKENIZER_FILE)?;
        let config: BertConfig = serde_json::from_slice(&config_json).context(CONFIG_FILE)?;
        ensure!(config.is_supported(), "it is not a BERT model");
        let tokenizer = read_tokenizer(&tokenizer_json, &config)?;
        let weights = ModelWeights::map(&folder.join(WEIGHTS_FILE), &config)?;

        let mut id_parts = vec![&config_json[..], &tokenizer_json[..]];
        id_parts.extend(weights.samples());
        Ok(Self {
            id: Digest::of(id_parts).short(),
            config,
            tokenizer,
            weights,
        })
    }

    /// Returns a vector of length 1 for each text. This blocks, and uses every core.
    pub fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let texts_per_thread = texts.len().div_ceil(cores).max(1);
        std::thread::scope(|scope| {
            let threads: Vec<_> = texts
                .chunks(texts_per_thread)
                .map(|texts| scope.spawn(|| self.embed_on_this_thread(texts)))
                .collect();
            let mut vectors = Vec::new();
            for thread in threads {
                let result = thread.join().map_err(|_| anyhow!("the model failed"))?;
                vectors.extend(result?);
            }
            Ok(vectors)
        })
    }

    fn embed_on_this_thread(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::new();
        let mut batch = Vec::new();
        for text in texts {
            batch.push(self.tokenize(text)?);
            if batch.iter().map(Vec::len).sum::<usize>() >= BATCH_TOKENS {
                vectors.extend(self.forward(&batch));
                batch.clear();
            }
        }
        if !batch.is_empty() {
            vectors.extend(self.forward(&batch));
        }
        Ok(vectors)
    }

    fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self
            .tokenizer
            .encode_fast(text, true)
            .map_err(|error| anyhow!(error))?;
        let tokens = encoding.get_ids();
        let are_in_vocabulary = tokens
            .iter()
            .all(|token| (*token as usize) < self.config.vocab_size);
        ensure!(
            !tokens.is_empty() && are_in_vocabulary,
            "the tokenizer is not this model's"
        );
        Ok(tokens.to_vec())
    }
}

impl BertConfig {
    fn is_supported(&self) -> bool {
        self.model_type == "bert"
            && self.hidden_act == "gelu"
            && self.hidden_size > 0
            && self.hidden_size.checked_rem(self.num_attention_heads) == Some(0)
    }
}

fn read_tokenizer(json: &[u8], config: &BertConfig) -> Result<Tokenizer> {
    let mut tokenizer =
        Tokenizer::from_bytes(json).map_err(|error| anyhow!("{TOKENIZER_FILE}: {error}"))?;
    let truncation = TruncationParams {
        max_length: MAX_TOKENS.min(config.max_position_embeddings),
        ..Default::default()
    };
    tokenizer
        .with_padding(None)
        .with_truncation(Some(truncation))
        .map_err(|error| anyhow!(error))?;
    Ok(tokenizer)
}
