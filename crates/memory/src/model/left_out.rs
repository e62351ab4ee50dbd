//! Takes the place of the model in a build without the feature `embeddings`.

use std::path::Path;

use anyhow::{Result, bail};

use super::LEFT_OUT;

#[non_exhaustive]
pub struct Model {
    pub id: String,
}

impl Model {
    pub fn load(_folder: &Path) -> Result<Self> {
        bail!(LEFT_OUT)
    }

    pub fn embed(&self, _texts: &[String]) -> Result<Vec<Vec<f32>>> {
        bail!(LEFT_OUT)
    }
}
