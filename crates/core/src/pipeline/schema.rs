//! JSON Schemas of the YAML files, for editors. `validate` knows far more mistakes than these do.

use anyhow::Result;
use serde_json::{Value, json};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SchemaOf {
    /// A pipeline, or gatework.yaml
    Pipeline,
    /// A contract in a file of its own
    Contract,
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
        };
        definitions
            .as_object_mut()
            .map(|all| all.remove("pipeline"));
        (schema["$schema"], schema["definitions"]) = (
            json!("http://json-schema.org/draft-07/schema#"),
            definitions,
        );
        Ok(schema)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::{agents, contract, nodes, placement, sandbox, top};
    use super::*;

    #[test]
    fn the_schema_has_the_keys_that_the_reader_takes_and_no_others() {
        let schema = SchemaOf::Pipeline.json().unwrap();
        for (pointer, keys) in [
            ("", top::KEYS),
            ("/properties/notify", top::NOTIFY_KEYS),
            ("/definitions/node", nodes::KEYS),
            ("/definitions/agent", agents::KEYS),
            ("/definitions/sandbox", sandbox::KEYS),
            (
                "/definitions/sandbox/properties/services/additionalProperties",
                sandbox::SERVICE_KEYS,
            ),
            (
                "/definitions/sandbox/properties/kubernetes",
                placement::KEYS,
            ),
            ("/definitions/contract", contract::KEYS),
            ("/definitions/check", contract::CHECK_KEYS),
            ("/definitions/review", contract::REVIEW_KEYS),
        ] {
            let described = schema.pointer(pointer).unwrap()["properties"]
                .as_object()
                .unwrap()
                .keys();
            let taken = keys.iter().copied().filter(|key| *key != "x-");
            assert_eq!(
                BTreeSet::from_iter(described.map(String::as_str)),
                taken.collect(),
                "{pointer}"
            );
        }
    }
}
