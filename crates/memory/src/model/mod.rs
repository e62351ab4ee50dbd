//! The embedding model, and where it comes from.

#[cfg_attr(not(feature = "embeddings"), path = "left_out.rs")]
mod bert;
mod source;

pub use bert::Model;
pub use source::ModelSource;

const CONFIG_FILE: &str = "config.json";
const TOKENIZER_FILE: &str = "tokenizer.json";
const WEIGHTS_FILE: &str = "model.safetensors";

const LEFT_OUT: &str = "this gatework was built without the feature `embeddings`";
