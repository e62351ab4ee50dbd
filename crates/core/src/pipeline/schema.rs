//! Builds JSON Schemas of the YAML files, for editors. The reader finds far more problems than
//! these schemas do.

use anyhow::Result;
use serde_json::{Value, json};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SchemaOf {
    /// A pipeline, or gatework.yaml
    Pipeline,
    /// A contract in a file of its own
    Contract,
    /// Your own settings, gatework/config.yaml in your config folder
    Config,
}

impl SchemaOf {
    pub fn json(self) -> Result<Value> {
        let mut options = serde_saphyr::Options::default();
        options.strict_booleans = true;
        let mut definitions: Value =
            serde_saphyr::from_str_with_options(include_str!("schema.yaml"), options)?;
        let mut schema = match self {
            Self::Pipeline => definitions["pipeline"].clone(),
            Self::Contract => definitions["contract"].clone(),
            Self::Config => definitions["config"].clone(),
        };
        if let Some(definitions) = definitions.as_object_mut() {
            definitions.remove("pipeline");
            definitions.remove("config");
        }
        schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
        schema["definitions"] = definitions;
        Ok(schema)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::pipeline::reader::EXTENSION_PREFIX;
    use crate::pipeline::{
        access, agents, contract_reader, limits, nodes, pipeline_file, placement, sandbox,
        user_config,
    };

    #[track_caller]
    fn assert_has_keys(schema: &Value, pointer: &str, keys: &[&str]) {
        let properties = schema.pointer(pointer).unwrap()["properties"]
            .as_object()
            .unwrap();
        let described: BTreeSet<_> = properties.keys().map(String::as_str).collect();
        let taken = keys.iter().copied().filter(|key| *key != EXTENSION_PREFIX);
        assert_eq!(described, taken.collect(), "{pointer}");
    }

    #[test]
    fn the_schema_of_the_users_settings_has_exactly_the_keys_that_the_reader_takes() {
        let schema = SchemaOf::Config.json().unwrap();
        assert_has_keys(&schema, "", user_config::KEYS);
        assert_has_keys(&schema, "/properties/memory", user_config::MEMORY_KEYS);
        assert_has_keys(&schema, "/properties/limits", limits::KEYS);
    }

    #[test]
    fn the_schema_has_exactly_the_keys_that_the_reader_takes() {
        let schema = SchemaOf::Pipeline.json().unwrap();
        for (pointer, keys) in [
            ("", pipeline_file::KEYS),
            ("/properties/notify", pipeline_file::NOTIFY_KEYS),
            ("/definitions/node", nodes::KEYS),
            ("/definitions/agent", agents::KEYS),
            ("/definitions/sandbox", sandbox::KEYS),
            ("/definitions/access", access::KEYS),
            (
                "/definitions/sandbox/properties/prepare",
                sandbox::PREPARE_KEYS,
            ),
            ("/definitions/sandbox/properties/warm", sandbox::WARM_KEYS),
            (
                "/definitions/sandbox/properties/services/additionalProperties",
                sandbox::SERVICE_KEYS,
            ),
            (
                "/definitions/sandbox/properties/kubernetes",
                placement::KEYS,
            ),
            ("/definitions/contract", contract_reader::KEYS),
            ("/definitions/check", contract_reader::CHECK_KEYS),
            ("/definitions/review", contract_reader::REVIEW_KEYS),
        ] {
            assert_has_keys(&schema, pointer, keys);
        }
    }
}
