//! Runs BERT's forward pass over a batch of texts.
//!
//! The state is one matrix with a row for each token of each text, and no padding. Only attention and
//! the final pooling need to know where one text ends and the next begins.

use super::Model;
use super::math::{MatrixView, add, add_product, gelu, scale_to_unit_length, softmax};
use super::weights::{EncoderLayer, TensorRange, WeightAndBias};

impl Model {
    /// Returns a vector of length 1 for each text, which is given as its tokens.
    pub(super) fn forward(&self, texts: &[Vec<u32>]) -> Vec<Vec<f32>> {
        let mut state = self.embed_tokens(texts);
        self.layer_norm(&mut state, &self.weights.embedding_norm);
        for layer in &self.weights.layers {
            self.apply_layer(&mut state, layer, texts);
        }
        self.pool(&state, texts)
    }

    fn embed_tokens(&self, texts: &[Vec<u32>]) -> Vec<f32> {
        let width = self.config.hidden_size;
        let weights = &self.weights;
        let row =
            |table: &TensorRange, index: usize| &weights.floats(table)[index * width..][..width];
        let mut state = Vec::new();
        for tokens in texts {
            for (position, token) in tokens.iter().enumerate() {
                let start = state.len();
                state.extend_from_slice(row(&weights.word_embeddings, *token as usize));
                let sum = &mut state[start..];
                add(sum, row(&weights.position_embeddings, position));
                add(sum, row(&weights.token_type_embeddings, 0));
            }
        }
        state
    }

    /// Each half of a layer adds its result to the state, which is the residual connection.
    fn apply_layer(&self, state: &mut [f32], layer: &EncoderLayer, texts: &[Vec<u32>]) {
        let attended = self.attend(state, layer, texts);
        self.add_linear(state, &attended, &layer.attention_output);
        self.layer_norm(state, &layer.attention_norm);

        let mut intermediate = self.linear(state, &layer.intermediate);
        for value in &mut intermediate {
            *value = gelu(*value);
        }
        self.add_linear(state, &intermediate, &layer.output);
        self.layer_norm(state, &layer.output_norm);
    }

    /// Runs self-attention, for each head and within each text.
    fn attend(&self, state: &[f32], layer: &EncoderLayer, texts: &[Vec<u32>]) -> Vec<f32> {
        let width = self.config.hidden_size;
        let head_width = width / self.config.num_attention_heads;
        let scale = (head_width as f32).sqrt().recip();
        let queries = self.linear(state, &layer.query);
        let keys = self.linear(state, &layer.key);
        let values = self.linear(state, &layer.value);

        let mut output = vec![0.0; state.len()];
        let mut text_start = 0;
        for tokens in texts.iter().map(Vec::len) {
            for head_start in (text_start..text_start + width).step_by(head_width) {
                let query = MatrixView::new(&queries[head_start..], tokens, head_width, width);
                let key = MatrixView::new(&keys[head_start..], tokens, head_width, width);
                let value = MatrixView::new(&values[head_start..], tokens, head_width, width);

                let mut scores = vec![0.0; tokens * tokens];
                add_product(&mut scores, tokens, query, key.transposed());
                for row in scores.chunks_mut(tokens) {
                    softmax(row, scale);
                }
                let scores = MatrixView::new(&scores, tokens, tokens, tokens);
                add_product(&mut output[head_start..], width, scores, value);
            }
            text_start += tokens * width;
        }
        output
    }

    /// Sums the rows of each text. At length 1, that is the same vector as their mean.
    fn pool(&self, state: &[f32], texts: &[Vec<u32>]) -> Vec<Vec<f32>> {
        let width = self.config.hidden_size;
        let mut rows = state.chunks(width);
        let mut vectors = Vec::new();
        for tokens in texts {
            let mut sum = vec![0.0; width];
            for row in rows.by_ref().take(tokens.len()) {
                add(&mut sum, row);
            }
            scale_to_unit_length(&mut sum);
            vectors.push(sum);
        }
        vectors
    }

    /// Applies a linear map to each row of the state.
    fn linear(&self, state: &[f32], map: &WeightAndBias) -> Vec<f32> {
        let rows = state.len() / self.config.hidden_size;
        let mut output = vec![0.0; rows * map.bias.len()];
        self.add_linear(&mut output, state, map);
        output
    }

    /// Applies a linear map to each row of `input`, and adds the result to that row of `output`.
    fn add_linear(&self, output: &mut [f32], input: &[f32], map: &WeightAndBias) {
        let weight = self.weights.floats(&map.weight);
        let bias = self.weights.floats(&map.bias);
        let outputs = bias.len();
        let inputs = weight.len() / outputs;
        for row in output.chunks_mut(outputs) {
            add(row, bias);
        }
        let input = MatrixView::new(input, input.len() / inputs, inputs, inputs);
        let weight = MatrixView::new(weight, outputs, inputs, inputs);
        add_product(output, outputs, input, weight.transposed());
    }

    fn layer_norm(&self, state: &mut [f32], norm: &WeightAndBias) {
        let weight = self.weights.floats(&norm.weight);
        let bias = self.weights.floats(&norm.bias);
        let width = self.config.hidden_size;
        for row in state.chunks_mut(width) {
            let mean = row.iter().sum::<f32>() / width as f32;
            let variance = row.iter().map(|x| (x - mean) * (x - mean)).sum::<f32>() / width as f32;
            let scale = (variance + self.config.layer_norm_eps).sqrt().recip();
            for (x, (weight, bias)) in row.iter_mut().zip(weight.iter().zip(bias)) {
                *x = (*x - mean) * scale * weight + bias;
            }
        }
    }
}
