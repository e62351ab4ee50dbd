//! Says which secrets a goal doesn't get, whatever its files ask for, because its work has come from a forge.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::reader::Reader;
use super::yaml::Value;
use crate::environment::FORGE_TOKENS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Withheld {
    #[default]
    Nothing,
    ForgeToken,
    /// The code is by someone without write access, so `prepare` and `warm` get no variable and no path.
    AllSecrets,
}

impl Reader<'_> {
    /// Reads a `pass_env`, without the names that are withheld.
    pub fn passed_variables(&mut self, value: Option<&Value>) -> Vec<String> {
        let withheld = self.withheld;
        let is_withheld = |name: &String| match withheld {
            Withheld::Nothing => false,
            Withheld::ForgeToken => FORGE_TOKENS.contains(&name.as_str()),
            Withheld::AllSecrets => true,
        };
        let mut names = self.variable_names(value);
        for name in names.extract_if(.., |name| is_withheld(name)) {
            let warning = format!("{name} is in a `pass_env`, but is withheld from this work");
            self.warn(&warning);
        }
        names
    }
}
