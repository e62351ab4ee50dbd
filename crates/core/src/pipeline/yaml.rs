//! YAML as a tree of untyped text with places. The only module that sees the YAML library.
//!
//! It reads the parser's events rather than deserializing, because a deserializer stops at the
//! first mistake and turns `1.10` into a number before anyone knows that text was wanted.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span};

use super::mistake::{Place, UnplacedDiagnostic};

/// The most entries in one mapping, and so the most nodes in a pipeline.
pub const MAX_KEYS: usize = 25_000;
const MAX_DEPTH: usize = 64;
/// With every alias written out, each value counting for `VALUE_WEIGHT` bytes beside its text.
pub const MAX_EXPANDED: usize = 256 << 20;
pub const VALUE_WEIGHT: usize = 64;

#[derive(Clone)]
pub struct Value {
    pub kind: Kind,
    pub place: Place,
}

#[derive(Clone)]
pub enum Kind {
    Scalar { text: Rc<str>, plain: bool },
    List(Rc<[Value]>),
    Map(Rc<[YamlEntry]>),
}

#[derive(Clone)]
pub struct YamlEntry {
    pub key: Rc<str>,
    pub place: Place,
    pub value: Value,
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Scalar { text, plain: true }
            if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }
}

pub struct YamlDocument {
    pub root: Value,
    /// With every alias written out.
    pub expanded_bytes: usize,
}

/// Mistakes that leave the rest readable go to `notes`; any other is the error.
pub fn parse(
    text: &str,
    file: usize,
    notes: &mut Vec<UnplacedDiagnostic>,
) -> Result<YamlDocument, UnplacedDiagnostic> {
    let mut builder = Builder {
        file,
        notes,
        open: Vec::new(),
        anchors: HashMap::new(),
        size: 0,
    };
    let mut root: Option<Value> = None;
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let start = error.marker().byte_offset().unwrap_or(text.len());
            let place = Place {
                file,
                start,
                end: start,
            };
            // The parser reads ahead, and so may meet its own limit before the builder meets ours.
            if error.info().contains("recursion limit") {
                return too_deep(place);
            }
            UnplacedDiagnostic::at(place, format!("invalid YAML: {}", error.info()))
                .hint(syntax_hint(text, start))
        })?;
        match (builder.take(event, span)?, &root) {
            (Some(value), _) if value.is_null() => {}
            (Some(value), None) => root = Some(value),
            (Some(value), Some(_)) => {
                return Err(UnplacedDiagnostic::at(
                    value.place,
                    "a file holds one YAML document, and this is a second",
                ));
            }
            (None, _) => {}
        }
    }
    let root = root.ok_or_else(|| {
        UnplacedDiagnostic::at(
            Place {
                file,
                start: 0,
                end: 0,
            },
            "the file is empty",
        )
    })?;
    Ok(YamlDocument {
        root,
        expanded_bytes: builder.size,
    })
}

fn too_deep(place: Place) -> UnplacedDiagnostic {
    UnplacedDiagnostic::at(place, format!("nesting passes the limit of {MAX_DEPTH}"))
}

fn syntax_hint(text: &str, at: usize) -> Option<&'static str> {
    let (before, after) = text.split_at_checked(at)?;
    let line = &text[before.rfind('\n').map_or(0, |end| end + 1)..];
    if after.starts_with(['*', '!']) {
        Some("put a pattern that starts with `*` or `!` in quotes")
    } else if line.trim_start_matches(' ').starts_with('\t') {
        Some("indent with spaces, not tabs")
    } else if before.contains(":\u{a0}") {
        Some("a no-break space follows a colon above; use a plain one")
    } else if after.starts_with([':', '{', '[']) {
        Some("if this is part of a command or a pattern, put the whole of it in quotes")
    } else {
        None
    }
}

struct Builder<'a> {
    file: usize,
    notes: &'a mut Vec<UnplacedDiagnostic>,
    open: Vec<Open>,
    /// Each with its expanded size.
    anchors: HashMap<usize, (Value, usize)>,
    size: usize,
}

/// A list or mapping whose end is still to come.
struct Open {
    is_map: bool,
    anchor: usize,
    place: Place,
    size_before: usize,
    items: Vec<Value>,
}

impl Builder<'_> {
    /// Returns a document when the event completes one.
    fn take(&mut self, event: Event, span: Span) -> Result<Option<Value>, UnplacedDiagnostic> {
        let range = span.byte_range().unwrap_or(0..0);
        let place = Place {
            file: self.file,
            start: range.start,
            end: range.end,
        };
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            let start = span
                .tag_start()
                .and_then(|at| at.byte_offset())
                .unwrap_or(range.start);
            let message = format!("YAML takes `{}` for a tag", tag.original());
            let note = UnplacedDiagnostic::at(
                Place {
                    start,
                    end: start,
                    ..place
                },
                message,
            );
            return Err(note.hint(Some(
                "put a pattern or command that starts with `!` in quotes",
            )));
        }
        let (size_before, is_map) = (self.size, matches!(event, Event::MappingStart { .. }));
        let (value, anchor, size_before) = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => {
                let plain = matches!(style, ScalarStyle::Plain { .. });
                // The parser spells an omitted value `~`.
                let is_omitted = matches!(style, ScalarStyle::Plain { implicit: true, .. });
                let text = Rc::from(if is_omitted { "" } else { &*value });
                self.size += VALUE_WEIGHT + value.len();
                (
                    Value {
                        kind: Kind::Scalar { text, plain },
                        place,
                    },
                    anchor_id,
                    size_before,
                )
            }
            Event::Alias { anchor_id, .. } => {
                let found = self.anchors.get(&anchor_id).cloned();
                let (value, size) =
                    found.ok_or(UnplacedDiagnostic::at(place, "this alias contains itself"))?;
                self.size += size;
                (value, 0, size_before)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                if self.open.len() == MAX_DEPTH {
                    return Err(too_deep(place));
                }
                self.size += VALUE_WEIGHT;
                self.open.push(Open {
                    is_map,
                    anchor: anchor_id,
                    place,
                    size_before,
                    items: vec![],
                });
                return Ok(None);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(open) = self.open.pop() else {
                    return Ok(None);
                };
                let kind = match open.is_map {
                    true => Kind::Map(self.entries(&open.items).into()),
                    false => Kind::List(open.items.into()),
                };
                (
                    Value {
                        kind,
                        place: open.place,
                    },
                    open.anchor,
                    open.size_before,
                )
            }
            _ => return Ok(None),
        };
        if self.size > MAX_EXPANDED {
            let limit = MAX_EXPANDED >> 20;
            let message = format!(
                "too many values: with any alias expanded, they pass the limit of {limit} MiB"
            );
            return Err(UnplacedDiagnostic::at(place, message));
        }
        if anchor != 0 {
            self.anchors
                .insert(anchor, (value.clone(), self.size - size_before));
        }
        let Some(parent) = self.open.last_mut() else {
            return Ok(Some(value));
        };
        if parent.is_map && parent.items.len() == 2 * MAX_KEYS {
            let message = format!("this passes the limit of {MAX_KEYS} nodes or other keys");
            return Err(UnplacedDiagnostic::at(value.place, message));
        }
        parent.items.push(value);
        Ok(None)
    }

    /// A key that is written out wins over a merged one, and an earlier merge over a later one.
    fn entries(&mut self, items: &[Value]) -> Vec<YamlEntry> {
        let (mut own, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for [key, value] in items.as_chunks().0 {
            match &key.kind {
                Kind::Scalar { text, .. } if !seen.insert(text.clone()) => {
                    let note = UnplacedDiagnostic::at(key.place, format!("duplicate key `{text}`"));
                    self.notes
                        .push(note.hint(Some("it stands earlier in this mapping too")));
                }
                Kind::Scalar { text, plain: true } if &**text == "<<" => {
                    let sources = match &value.kind {
                        Kind::List(sources) => sources,
                        _ => std::slice::from_ref(value),
                    };
                    for source in sources {
                        match &source.kind {
                            Kind::Map(entries) => merged.extend(entries.iter().cloned()),
                            _ => self.notes.push(UnplacedDiagnostic::at(
                                key.place,
                                "`<<` merges only mappings",
                            )),
                        }
                    }
                }
                Kind::Scalar { text, .. } => {
                    own.push(YamlEntry {
                        key: text.clone(),
                        place: key.place,
                        value: value.clone(),
                    });
                }
                _ => self
                    .notes
                    .push(UnplacedDiagnostic::at(key.place, "a key must be text")),
            }
        }
        merged.retain(|entry| seen.insert(entry.key.clone()));
        merged.extend(own);
        merged
    }
}
