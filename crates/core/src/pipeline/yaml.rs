//! Parses YAML into a tree of untyped text with spans.
//!
//! It reads the parser's events rather than deserializing, because a deserializer stops at the
//! first error, and turns `1.10` into a number before anyone knows that text was wanted.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle};

use super::diagnostic::{RawDiagnostic, Span};
use super::expansion::{MAX_EXPANDED_BYTES, weight};

/// The most entries in one mapping, and so the most nodes in a pipeline.
pub const MAX_KEYS: usize = 25_000;
const MAX_DEPTH: usize = 64;
/// The parser gives this id to a value that has no anchor.
const NO_ANCHOR: usize = 0;

pub struct YamlDocument {
    pub root: Value,
    /// The document's size with every alias written out.
    pub expanded_bytes: usize,
}

#[derive(Clone)]
pub struct Value {
    pub kind: ValueKind,
    pub span: Span,
}

#[derive(Clone)]
pub enum ValueKind {
    /// A scalar is plain if it is neither quoted nor a block.
    Scalar {
        text: Rc<str>,
        is_plain: bool,
    },
    List(Rc<[Value]>),
    Map(Rc<[YamlEntry]>),
}

#[derive(Clone)]
pub struct YamlEntry {
    pub key: Rc<str>,
    /// The span of the key.
    pub span: Span,
    pub value: Value,
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(&self.kind, ValueKind::Scalar { text, is_plain: true }
            if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.kind, ValueKind::Map(_))
    }

    pub fn is_empty_list(&self) -> bool {
        self.items().is_empty()
    }

    /// Returns the items of a list. Any other value stands for a list of itself alone.
    pub fn items(&self) -> &[Value] {
        match &self.kind {
            ValueKind::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns the value under a key, if this is a mapping that has the key.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let ValueKind::Map(entries) = &self.kind else {
            return None;
        };
        let entry = entries.iter().find(|entry| &*entry.key == key)?;
        Some(&entry.value)
    }
}

/// Parses the file with this index. A problem that leaves the rest readable is added to
/// `diagnostics`, and any other is the error.
pub fn parse(
    text: &str,
    file: usize,
    diagnostics: &mut Vec<RawDiagnostic>,
) -> Result<YamlDocument, RawDiagnostic> {
    let mut builder = TreeBuilder {
        file,
        diagnostics,
        open: Vec::new(),
        anchors: HashMap::new(),
        expanded_bytes: 0,
    };
    let mut root = None;
    for event in Parser::new_from_str(text) {
        let (event, event_span) = event.map_err(|error| {
            let offset = error.marker().byte_offset().unwrap_or(text.len());
            syntax_error(text, Span::point(file, offset), &error.info())
        })?;
        let Some(document) = builder.add_event(event, event_span)? else {
            continue;
        };
        if document.is_null() {
            continue;
        }
        if root.is_some() {
            let message = "a file holds one YAML document, and this is a second";
            return Err(RawDiagnostic::new(document.span, message));
        }
        root = Some(document);
    }
    let Some(root) = root else {
        return Err(RawDiagnostic::new(
            Span::point(file, 0),
            "the file is empty",
        ));
    };
    Ok(YamlDocument {
        root,
        expanded_bytes: builder.expanded_bytes,
    })
}

fn syntax_error(text: &str, span: Span, problem: &str) -> RawDiagnostic {
    // The parser reads ahead, and so may meet its own limit before the builder meets ours.
    if problem.contains("recursion limit") {
        return too_deep(span);
    }
    let mut diagnostic = RawDiagnostic::new(span, format!("invalid YAML: {problem}"));
    diagnostic.hint = syntax_hint(text, span.start).map(String::from);
    diagnostic
}

fn too_deep(span: Span) -> RawDiagnostic {
    RawDiagnostic::new(span, format!("nesting passes the limit of {MAX_DEPTH}"))
}

fn syntax_hint(text: &str, offset: usize) -> Option<&'static str> {
    let (before, after) = text.split_at_checked(offset)?;
    let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
    if after.starts_with(['*', '!']) {
        Some("put a pattern that starts with `*` or `!` in quotes")
    } else if text[line_start..].trim_start_matches(' ').starts_with('\t') {
        Some("indent with spaces, not tabs")
    } else if before.contains(":\u{a0}") {
        Some("a no-break space follows a colon above; use a plain one")
    } else if after.starts_with([':', '{', '[']) {
        Some("if this is part of a command or a pattern, put the whole of it in quotes")
    } else {
        None
    }
}

struct TreeBuilder<'a> {
    file: usize,
    diagnostics: &'a mut Vec<RawDiagnostic>,
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, AnchoredValue>,
    /// The size of all values so far, with every alias written out.
    expanded_bytes: usize,
}

/// A list or mapping whose end is still to come.
struct OpenCollection {
    is_map: bool,
    anchor: usize,
    span: Span,
    /// The builder's `expanded_bytes` when the collection began.
    bytes_before: usize,
    /// In a mapping, keys and values alternate.
    items: Vec<Value>,
}

#[derive(Clone)]
struct AnchoredValue {
    value: Value,
    expanded_bytes: usize,
}

impl TreeBuilder<'_> {
    /// Returns a document when the event completes one.
    fn add_event(
        &mut self,
        event: Event,
        event_span: granit_parser::Span,
    ) -> Result<Option<Value>, RawDiagnostic> {
        let range = event_span.byte_range().unwrap_or(0..0);
        let span = Span {
            file: self.file,
            start: range.start,
            end: range.end,
        };
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            let tag_start = event_span.tag_start().and_then(|it| it.byte_offset());
            let tag_span = Span::point(self.file, tag_start.unwrap_or(span.start));
            let message = format!("YAML takes `{}` for a tag", tag.original());
            let hint = "put a pattern or command that starts with `!` in quotes";
            return Err(RawDiagnostic::new(tag_span, message).with_hint(hint));
        }
        let is_map = matches!(event, Event::MappingStart { .. });
        let value = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => self.scalar(&value, style, anchor_id, span),
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, span)?,
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.open_collection(is_map, anchor_id, span)?;
                return Ok(None);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match self.open.pop() {
                Some(collection) => self.close_collection(collection),
                None => return Ok(None),
            },
            _ => return Ok(None),
        };
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            let message = format!(
                "too many values: with any alias expanded, they pass the limit of {limit} MiB"
            );
            return Err(RawDiagnostic::new(span, message));
        }
        self.add_to_parent(value)
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, anchor: usize, span: Span) -> Value {
        // The parser spells an omitted value `~`.
        let is_omitted = matches!(style, ScalarStyle::Plain { implicit: true, .. });
        let kind = ValueKind::Scalar {
            text: Rc::from(if is_omitted { "" } else { text }),
            is_plain: matches!(style, ScalarStyle::Plain { .. }),
        };
        let value = Value { kind, span };
        let bytes = weight(text.len());
        self.expanded_bytes += bytes;
        self.define_anchor(anchor, &value, bytes);
        value
    }

    fn alias(&mut self, anchor: usize, span: Span) -> Result<Value, RawDiagnostic> {
        let Some(anchored) = self.anchors.get(&anchor).cloned() else {
            return Err(RawDiagnostic::new(span, "this alias contains itself"));
        };
        self.expanded_bytes += anchored.expanded_bytes;
        Ok(anchored.value)
    }

    fn open_collection(
        &mut self,
        is_map: bool,
        anchor: usize,
        span: Span,
    ) -> Result<(), RawDiagnostic> {
        if self.open.len() == MAX_DEPTH {
            return Err(too_deep(span));
        }
        self.open.push(OpenCollection {
            is_map,
            anchor,
            span,
            bytes_before: self.expanded_bytes,
            items: Vec::new(),
        });
        self.expanded_bytes += weight(0);
        Ok(())
    }

    fn close_collection(&mut self, collection: OpenCollection) -> Value {
        let kind = if collection.is_map {
            ValueKind::Map(self.entries(&collection.items).into())
        } else {
            ValueKind::List(collection.items.into())
        };
        let span = collection.span;
        let value = Value { kind, span };
        let bytes = self.expanded_bytes - collection.bytes_before;
        self.define_anchor(collection.anchor, &value, bytes);
        value
    }

    fn define_anchor(&mut self, anchor: usize, value: &Value, expanded_bytes: usize) {
        if anchor != NO_ANCHOR {
            let anchored = AnchoredValue {
                value: value.clone(),
                expanded_bytes,
            };
            self.anchors.insert(anchor, anchored);
        }
    }

    /// Gives the value back if it has no parent, and so is a whole document.
    fn add_to_parent(&mut self, value: Value) -> Result<Option<Value>, RawDiagnostic> {
        let Some(parent) = self.open.last_mut() else {
            return Ok(Some(value));
        };
        if parent.is_map && parent.items.len() == 2 * MAX_KEYS {
            let message = format!("this passes the limit of {MAX_KEYS} nodes or other keys");
            return Err(RawDiagnostic::new(value.span, message));
        }
        parent.items.push(value);
        Ok(None)
    }

    /// Pairs up a mapping's keys and values, and applies `<<`. A key that is written out wins over
    /// a merged one, and an earlier merge wins over a later one.
    fn entries(&mut self, items: &[Value]) -> Vec<YamlEntry> {
        let mut written = Vec::new();
        let mut merged = Vec::new();
        let mut seen = HashSet::new();
        for [key, value] in items.as_chunks().0 {
            let ValueKind::Scalar { text, is_plain } = &key.kind else {
                let diagnostic = RawDiagnostic::new(key.span, "a key must be text");
                self.diagnostics.push(diagnostic);
                continue;
            };
            if !seen.insert(text.clone()) {
                let diagnostic = RawDiagnostic::new(key.span, format!("duplicate key `{text}`"))
                    .with_hint("it stands earlier in this mapping too");
                self.diagnostics.push(diagnostic);
            } else if *is_plain && &**text == "<<" {
                self.merge(key.span, value, &mut merged);
            } else {
                written.push(YamlEntry {
                    key: text.clone(),
                    span: key.span,
                    value: value.clone(),
                });
            }
        }
        merged.retain(|entry| seen.insert(entry.key.clone()));
        merged.extend(written);
        merged
    }

    fn merge(&mut self, key_span: Span, sources: &Value, merged: &mut Vec<YamlEntry>) {
        for source in sources.items() {
            if let ValueKind::Map(entries) = &source.kind {
                merged.extend_from_slice(entries);
            } else {
                let diagnostic = RawDiagnostic::new(key_span, "`<<` merges only mappings");
                self.diagnostics.push(diagnostic);
            }
        }
    }
}
