//! The nodes that a pipeline declares, with each `for_each` written out, before any is read.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::expansion::weight;
use super::mistake::{Place, UnplacedDiagnostic};
use super::reader::{Fields, Reader};
use super::yaml::{Kind, MAX_KEYS, Value, YamlEntry};

pub struct Declared {
    pub nodes: Vec<NodeInstance>,
    /// A node's own name, and that of its `for_each`, which stands for all its items.
    index: HashMap<String, Range<usize>>,
    /// The folders of the base that a `for_each` matched. None if none looked.
    pub folders: Option<BTreeSet<String>>,
}

pub struct NodeInstance {
    pub name: String,
    pub entry: YamlEntry,
    pub item: Option<String>,
}

type List<'a> = &'a dyn Fn() -> Result<Vec<String>, String>;
/// The folders of the base, listed when they are first needed.
type Listed<'a> = LazyCell<Result<Vec<String>, String>, List<'a>>;

impl Declared {
    pub fn new(
        reader: &mut Reader,
        entries: &[YamlEntry],
        defaults: Option<&Fields>,
        list: List,
    ) -> Self {
        let mut declared = Self {
            nodes: Vec::new(),
            index: HashMap::new(),
            folders: None,
        };
        let listed = Listed::new(list);
        for entry in entries {
            let own = match &entry.value.kind {
                Kind::Map(keys) => keys
                    .iter()
                    .find(|key| &*key.key == "for_each")
                    .map(|key| &key.value),
                _ => None,
            };
            let first = declared.nodes.len();
            match own
                .or_else(|| defaults?.get("for_each"))
                .filter(|value| !value.is_null())
            {
                None if first == MAX_KEYS && reader.is_first_reading() => {
                    reader.note(too_many_nodes(entry.place));
                    break;
                }
                None => declared.add(entry, None),
                Some(value) => {
                    let items = declared.items(reader, value, &listed);
                    if first + items.len() > MAX_KEYS {
                        reader.note(too_many_nodes(value.place));
                        break;
                    }
                    let names = items
                        .iter()
                        .map(|item| weight(entry.key.len() + item.len()));
                    if reader.count(value.place, names.sum()).is_none() {
                        break;
                    }
                    items
                        .into_iter()
                        .for_each(|item| declared.add(entry, Some(item)));
                }
            }
            declared
                .index
                .insert(entry.key.to_string(), first..declared.nodes.len());
        }
        declared
    }

    fn add(&mut self, entry: &YamlEntry, item: Option<String>) {
        let name = item.as_ref().map_or(entry.key.to_string(), |item| {
            format!("{}/{item}", entry.key)
        });
        self.index
            .insert(name.clone(), self.nodes.len()..self.nodes.len() + 1);
        self.nodes.push(NodeInstance {
            name,
            entry: entry.clone(),
            item,
        });
    }

    fn items(&mut self, reader: &mut Reader, value: &Value, listed: &Listed) -> Vec<String> {
        let items = match &value.kind {
            Kind::Map(_) => self.folders(reader, value, listed),
            Kind::List(items) if items.is_empty() => {
                reader.fail(value.place, "`for_each` has no item")
            }
            _ => Some(reader.each(Some(value), |reader, item| reader.filled(item, "an item"))),
        };
        let (mut items, mut seen) = (items.unwrap_or_default(), HashSet::new());
        items.retain(|item| {
            let problem = match seen.insert(item.clone()) {
                _ if item.contains(char::is_control) || item.len() > 1000 => {
                    "can't be part of a node's name"
                }
                false => "stands twice in `for_each`",
                true => return true,
            };
            reader.note(UnplacedDiagnostic::at(
                value.place,
                format!("the item {item:?} {problem}"),
            ));
            false
        });
        items
    }

    /// A folder that matches is one item, whatever lies below it.
    fn folders(
        &mut self,
        reader: &mut Reader,
        value: &Value,
        listed: &Listed,
    ) -> Option<Vec<String>> {
        let fields = reader.fields(value, "`for_each`", &["dirs"])?;
        let Some(patterns) = fields.get("dirs") else {
            return reader.fail(value.place, "`for_each` is a list, or has `dirs`");
        };
        let set = Some(reader.paths(Some(patterns))).filter(|set| !set.is_empty())?;
        let all = listed
            .as_ref()
            .map_err(|problem| {
                reader.note(UnplacedDiagnostic::at(
                    patterns.place,
                    format!("can't list the base's folders: {problem}"),
                ))
            })
            .ok()?;
        // `packages/*/` matches only what is inside those folders, so a child is tried too.
        let ends_in_slash =
            matches!(&patterns.kind, Kind::Scalar { text, .. } if text.ends_with('/'));
        let matches = |folder: &str| {
            set.matches(folder.as_bytes())
                || ends_in_slash && set.matches(format!("{folder}/x").as_bytes())
        };
        let topmost = all.iter().filter(|folder| {
            matches(folder)
                && !folder
                    .match_indices('/')
                    .any(|(end, _)| matches(&folder[..end]))
        });
        let found = BTreeSet::from_iter(topmost.cloned());
        self.folders
            .get_or_insert_default()
            .extend(found.iter().cloned());
        if found.is_empty() {
            return reader.fail(patterns.place, "no folder of the base commit matches this");
        }
        Some(found.into_iter().collect())
    }

    /// The nodes that a value names.
    pub fn find(&self, reader: &mut Reader, value: &Value) -> Option<Range<usize>> {
        let name = reader.with_item(value, str::to_string)?;
        let Some(found) = self.index.get(&name).cloned() else {
            let groups = self.nodes.chunk_by(|a, b| a.entry.key == b.entry.key);
            reader.unknown(
                value.place,
                "node",
                &name,
                groups.map(|group| &*group[0].entry.key),
            );
            return None;
        };
        // The name of a `for_each` counts as the names of all its nodes.
        if found.len() > 1 {
            let names = self.nodes[found.clone()]
                .iter()
                .map(|node| weight(node.name.len()));
            reader.count(value.place, names.sum())?;
        }
        Some(found)
    }
}

fn too_many_nodes(place: Place) -> UnplacedDiagnostic {
    UnplacedDiagnostic::at(place, format!("this passes the limit of {MAX_KEYS} nodes"))
}
