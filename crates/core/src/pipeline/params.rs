//! Reads a pipeline's params, and names the variables by which commands get them.

use std::collections::{BTreeMap, HashMap};

use super::reader::Reader;
use super::yaml::Value;

/// Reads the declared params, and then applies the `overrides` from the command line.
pub fn read(
    reader: &mut Reader,
    value: Option<&Value>,
    overrides: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut params = read_declared(reader, value);
    for (name, text) in overrides {
        if !params.contains_key(name) {
            reader.report_unknown(None, "param", name, params.keys().map(String::as_str));
            continue;
        }
        if let Some(text) = reader.check_argument(text.clone(), None, &format!("param `{name}`")) {
            params.insert(name.clone(), text);
        }
    }
    params
}

fn read_declared(reader: &mut Reader, value: Option<&Value>) -> BTreeMap<String, String> {
    let mut params = BTreeMap::new();
    let mut names_by_variable = HashMap::new();
    for entry in reader.entries_or_empty(value, "`params`").iter() {
        let name = &entry.key;
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        if name.is_empty() || !name.chars().all(is_allowed) {
            let rule = "use ASCII letters, digits, `_` and `-`";
            reader.report(
                entry.span,
                format!("bad name for a param, `{name}`: {rule}"),
            );
        }
        let variable = variable_name(name);
        if let Some(other) = names_by_variable.insert(variable.clone(), name.clone()) {
            reader.report(
                entry.span,
                format!("`{other}` and `{name}` are both {variable}"),
            );
        }
        let text = reader.argument(&entry.value).unwrap_or_default();
        params.insert(name.to_string(), text);
    }
    params
}

pub fn variable_name(param: &str) -> String {
    format!("GATEWORK_PARAM_{}", param.to_uppercase().replace('-', "_"))
}
