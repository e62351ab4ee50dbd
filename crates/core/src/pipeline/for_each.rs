//! Lists the nodes that a pipeline declares, with each `for_each` written out. This comes before
//! any node is read, so that a node can name a later one.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::ListFolders;
use super::diagnostic::Span;
use super::expansion::weight;
use super::glob::PathSet;
use super::reader::{Fields, Reader};
use super::yaml::{MAX_KEYS, Value, ValueKind, YamlEntry};

const MAX_NODES: usize = MAX_KEYS;
const MAX_ITEM_BYTES: usize = 1000;

#[derive(Default)]
pub struct DeclaredNodes {
    pub instances: Vec<NodeInstance>,
    /// The instances that each name stands for. The name of a `for_each` stands for all its items.
    by_name: HashMap<String, Range<usize>>,
    /// The folders of the base that a `for_each` matched, or None if none looked.
    pub matched_folders: Option<BTreeSet<String>>,
}

/// A node without `for_each`, or one item of a node that has it.
pub struct NodeInstance {
    pub name: String,
    pub entry: YamlEntry,
    pub item: Option<String>,
}

/// The folders of the base, which are listed when they are first needed.
type BaseFolders<'a> = LazyCell<Result<Vec<String>, String>, ListFolders<'a>>;

impl DeclaredNodes {
    pub fn new(
        reader: &mut Reader,
        entries: &[YamlEntry],
        defaults: Option<&Fields>,
        list_folders: ListFolders,
    ) -> Self {
        let mut declared = Self::default();
        let folders = BaseFolders::new(list_folders);
        for entry in entries {
            let for_each = entry
                .value
                .get("for_each")
                .or_else(|| defaults?.get("for_each"));
            let first = declared.instances.len();
            let added = match for_each {
                Some(value) if !value.is_null() => {
                    declared.add_each(reader, entry, value, &folders)
                }
                _ => declared.add_single(reader, entry),
            };
            if added.is_none() {
                break;
            }
            let all = first..declared.instances.len();
            declared.by_name.insert(entry.key.to_string(), all);
        }
        declared
    }

    /// Returns the indices of the instances that a value names.
    pub fn find(&self, reader: &mut Reader, value: &Value) -> Option<Range<usize>> {
        let name = reader.text_with_item(value, str::to_string)?;
        let Some(found) = self.by_name.get(&name).cloned() else {
            let groups = self.instances.chunk_by(|a, b| a.entry.key == b.entry.key);
            let known = groups.map(|group| &*group[0].entry.key);
            reader.report_unknown(value.span, "node", &name, known);
            return None;
        };
        // The name of a `for_each` counts as the names of all its nodes.
        if found.len() > 1 {
            let instances = &self.instances[found.clone()];
            let bytes = instances.iter().map(|it| weight(it.name.len())).sum();
            reader.count(value.span, bytes)?;
        }
        Some(found)
    }

    /// Adds a node that has no `for_each`. Returns None if that would pass the limit.
    fn add_single(&mut self, reader: &mut Reader, entry: &YamlEntry) -> Option<()> {
        // A stored pipeline may be from a release that didn't count these nodes.
        if self.instances.len() == MAX_NODES && reader.is_first_reading() {
            return too_many_nodes(reader, entry.span);
        }
        self.add_instance(entry, None);
        Some(())
    }

    /// Adds a node for each item. Returns None if that would pass a limit.
    fn add_each(
        &mut self,
        reader: &mut Reader,
        entry: &YamlEntry,
        for_each: &Value,
        folders: &BaseFolders,
    ) -> Option<()> {
        let items = self
            .read_items(reader, for_each, folders)
            .unwrap_or_default();
        let items = valid_items(reader, items, for_each.span);
        if self.instances.len() + items.len() > MAX_NODES {
            return too_many_nodes(reader, for_each.span);
        }
        let name_bytes = items
            .iter()
            .map(|item| weight(entry.key.len() + item.len()));
        reader.count(for_each.span, name_bytes.sum())?;
        for item in items {
            self.add_instance(entry, Some(item));
        }
        Some(())
    }

    fn add_instance(&mut self, entry: &YamlEntry, item: Option<String>) {
        let name = match &item {
            Some(item) => format!("{}/{item}", entry.key),
            None => entry.key.to_string(),
        };
        let index = self.instances.len();
        self.by_name.insert(name.clone(), index..index + 1);
        let entry = entry.clone();
        self.instances.push(NodeInstance { name, entry, item });
    }

    fn read_items(
        &mut self,
        reader: &mut Reader,
        value: &Value,
        folders: &BaseFolders,
    ) -> Option<Vec<String>> {
        if value.is_map() {
            return self.read_dirs(reader, value, folders);
        }
        if value.is_empty_list() {
            return reader.fail(value.span, "`for_each` has no item");
        }
        Some(reader.each(Some(value), |reader, item| {
            reader.non_blank(item, "an item")
        }))
    }

    fn read_dirs(
        &mut self,
        reader: &mut Reader,
        value: &Value,
        folders: &BaseFolders,
    ) -> Option<Vec<String>> {
        let fields = reader.fields(value, "`for_each`", &["dirs"])?;
        let Some(dirs) = fields.get("dirs") else {
            return reader.fail(value.span, "`for_each` is a list, or has `dirs`");
        };
        let patterns = reader.paths(Some(dirs));
        if patterns.is_empty() {
            return None;
        }
        let folders = match folders.as_ref() {
            Ok(folders) => folders,
            Err(problem) => {
                let message = format!("can't list the base's folders: {problem}");
                return reader.fail(dirs.span, message);
            }
        };
        let ends_in_slash =
            matches!(&dirs.kind, ValueKind::Scalar { text, .. } if text.ends_with('/'));
        let found = topmost_matches(folders, &patterns, ends_in_slash);
        let matched = self.matched_folders.get_or_insert_default();
        matched.extend(found.iter().cloned());
        if found.is_empty() {
            return reader.fail(dirs.span, "no folder of the base commit matches this");
        }
        Some(found.into_iter().collect())
    }
}

/// A folder that matches is one item, whatever lies below it.
fn topmost_matches(
    folders: &[String],
    patterns: &PathSet,
    ends_in_slash: bool,
) -> BTreeSet<String> {
    // `packages/*/` matches only what is inside those folders, so a child is tried too.
    let matches = |folder: &str| {
        patterns.matches(folder.as_bytes())
            || (ends_in_slash && patterns.matches(format!("{folder}/x").as_bytes()))
    };
    let has_matching_parent = |folder: &str| {
        let mut slashes = folder.match_indices('/');
        slashes.any(|(slash, _)| matches(&folder[..slash]))
    };
    folders
        .iter()
        .filter(|folder| matches(folder) && !has_matching_parent(folder))
        .cloned()
        .collect()
}

/// Reports and leaves out the items that repeat, or that can't be part of a name.
fn valid_items(reader: &mut Reader, items: Vec<String>, span: Span) -> Vec<String> {
    let mut valid = Vec::new();
    let mut seen = HashSet::new();
    for item in items {
        if item.contains(char::is_control) || item.len() > MAX_ITEM_BYTES {
            reader.report(
                span,
                format!("the item {item:?} can't be part of a node's name"),
            );
        } else if !seen.insert(item.clone()) {
            reader.report(
                span,
                format!("the item {item:?} stands twice in `for_each`"),
            );
        } else {
            valid.push(item);
        }
    }
    valid
}

fn too_many_nodes(reader: &mut Reader, span: Span) -> Option<()> {
    reader.fail(span, format!("this passes the limit of {MAX_NODES} nodes"))
}
