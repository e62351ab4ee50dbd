//! The rules for names of nodes, agents and board keys, and suggestions for misspelt names.

use super::reader::Reader;
use super::yaml::YamlEntry;

const MAX_NAME_CHARS: usize = 200;
/// Comparing a longer text with every name would be slow.
const MAX_COMPARED_BYTES: usize = 200;

/// Reports the entry's key unless it can name `what`, which is a node or an agent.
pub(super) fn check_name(reader: &mut Reader, entry: &YamlEntry, what: &str) {
    if !is_valid(&entry.key) || entry.key.contains('/') {
        let rule = format!("up to {MAX_NAME_CHARS} characters on one line, with no `/`");
        reader.report(entry.span, format!("bad name for {what}: use {rule}"));
    }
}

/// Says why this key can't name anything on the board, if it can't.
pub fn key_problem(key: &str) -> Option<String> {
    if is_valid(key) {
        return None;
    }
    let start = format!("{key:.40}");
    Some(format!(
        "{start:?} can't be a name on the board: use 1 to {MAX_NAME_CHARS} printable characters, \
         with no space at either end"
    ))
}

fn is_valid(name: &str) -> bool {
    !name.contains(char::is_control)
        && name.trim() == name
        && (1..=MAX_NAME_CHARS).contains(&name.chars().count())
}

/// Returns the name that was probably meant, if any is close to what was typed.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if typed.len() > MAX_COMPARED_BYTES {
        return None;
    }
    let typed = typed.to_lowercase();
    let mut close_names = Vec::new();
    for name in names {
        let lower = name.to_lowercase();
        let distance = strsim::osa_distance(&typed, &lower);
        let shorter = typed.len().min(lower.len());
        let is_prefix = shorter >= 3 && (lower.starts_with(&typed) || typed.starts_with(&lower));
        if distance <= shorter.div_ceil(3) || is_prefix {
            close_names.push((distance, name));
        }
    }
    close_names.into_iter().min().map(|(_, name)| name)
}
