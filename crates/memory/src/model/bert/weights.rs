//! Maps the model's weights into memory, and finds each tensor among them. No weight is copied.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use safetensors::SafeTensors;
use safetensors::tensor::Dtype;

use super::{BertConfig, WEIGHTS_FILE};

const FLOAT_BYTES: usize = 4;

pub(super) struct ModelWeights {
    file: Mmap,
    pub word_embeddings: TensorRange,
    pub position_embeddings: TensorRange,
    pub token_type_embeddings: TensorRange,
    pub embedding_norm: WeightAndBias,
    pub layers: Vec<EncoderLayer>,
}

/// The position of a tensor in the file, counted in floats.
pub(super) type TensorRange = Range<usize>;

/// The parameters of a linear map, or of a layer normalization.
pub(super) struct WeightAndBias {
    pub weight: TensorRange,
    pub bias: TensorRange,
}

pub(super) struct EncoderLayer {
    pub query: WeightAndBias,
    pub key: WeightAndBias,
    pub value: WeightAndBias,
    pub attention_output: WeightAndBias,
    pub attention_norm: WeightAndBias,
    pub intermediate: WeightAndBias,
    pub output: WeightAndBias,
    pub output_norm: WeightAndBias,
}

/// Looks tensors up by name, and checks their sizes against the configuration.
struct TensorFinder<'a> {
    file: &'a [u8],
    tensors: SafeTensors<'a>,
    config: &'a BertConfig,
}

impl ModelWeights {
    pub fn map(path: &Path, config: &BertConfig) -> Result<Self> {
        let file = File::open(path).context(WEIGHTS_FILE)?;
        // SAFETY: A download replaces the file by renaming, so what is mapped never changes.
        let file = unsafe { Mmap::map(&file)? };
        let finder = TensorFinder {
            file: &file,
            tensors: SafeTensors::deserialize(&file).context(WEIGHTS_FILE)?,
            config,
        };
        let word_embeddings = finder.embeddings("word", config.vocab_size)?;
        let position_embeddings = finder.embeddings("position", config.max_position_embeddings)?;
        let token_types = config.type_vocab_size.max(1);
        let token_type_embeddings = finder.embeddings("token_type", token_types)?;
        let layers = (0..config.num_hidden_layers)
            .map(|index| finder.layer(index))
            .collect::<Result<_>>()?;
        let embedding_norm =
            finder.weight_and_bias("embeddings.LayerNorm", config.hidden_size, 1)?;
        Ok(Self {
            file,
            word_embeddings,
            position_embeddings,
            token_type_embeddings,
            embedding_norm,
            layers,
        })
    }

    pub fn floats(&self, tensor: &TensorRange) -> &[f32] {
        // SAFETY: Any four bytes are a float. A mapping starts on a page, so no byte comes before them.
        let (_, floats, _) = unsafe { self.file.align_to::<f32>() };
        &floats[tensor.clone()]
    }

    /// Returns a few bytes of each mebibyte, to identify the weights by. Hashing them all would take
    /// longer than a search.
    pub fn samples(&self) -> impl Iterator<Item = &[u8]> {
        let chunks = self.file.chunks(1 << 20);
        chunks.map(|chunk| &chunk[..chunk.len().min(64)])
    }
}

impl TensorFinder<'_> {
    fn layer(&self, index: usize) -> Result<EncoderLayer> {
        let hidden = self.config.hidden_size;
        let intermediate = self.config.intermediate_size;
        let part = |name: &str, outputs, inputs| {
            self.weight_and_bias(&format!("encoder.layer.{index}.{name}"), outputs, inputs)
        };
        Ok(EncoderLayer {
            query: part("attention.self.query", hidden, hidden)?,
            key: part("attention.self.key", hidden, hidden)?,
            value: part("attention.self.value", hidden, hidden)?,
            attention_output: part("attention.output.dense", hidden, hidden)?,
            attention_norm: part("attention.output.LayerNorm", hidden, 1)?,
            intermediate: part("intermediate.dense", intermediate, hidden)?,
            output: part("output.dense", hidden, intermediate)?,
            output_norm: part("output.LayerNorm", hidden, 1)?,
        })
    }

    fn embeddings(&self, kind: &str, rows: usize) -> Result<TensorRange> {
        let name = format!("embeddings.{kind}_embeddings.weight");
        self.tensor(&name, rows * self.config.hidden_size)
    }

    fn weight_and_bias(&self, name: &str, outputs: usize, inputs: usize) -> Result<WeightAndBias> {
        Ok(WeightAndBias {
            weight: self.tensor(&format!("{name}.weight"), outputs * inputs)?,
            bias: self.tensor(&format!("{name}.bias"), outputs)?,
        })
    }

    fn tensor(&self, name: &str, size: usize) -> Result<TensorRange> {
        let tensor = self
            .tensors
            .tensor(name)
            .or_else(|_| self.tensors.tensor(&format!("bert.{name}")))?;
        let offset = tensor.data().as_ptr().addr() - self.file.as_ptr().addr();
        ensure!(
            tensor.dtype() == Dtype::F32
                && tensor.data().len() == FLOAT_BYTES * size
                && offset.is_multiple_of(FLOAT_BYTES),
            "{name} is not {size} aligned 32-bit floats"
        );
        let start = offset / FLOAT_BYTES;
        Ok(start..start + size)
    }
}
