//! Mistakes in a pipeline, each with its place, and how they are shown.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::sentence::FLAGS;

/// The most mistakes that are listed.
pub const MAX_LISTED: usize = 1000;
/// A longer line, as in generated JSON, isn't quoted.
const MAX_QUOTED: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Mistake)]
pub struct Diagnostic {
    pub file: Option<String>,
    pub line: Option<usize>,
    pub column: Option<usize>,
    pub message: String,
    pub hint: Option<String>,
    /// All of the above with the line quoted, for a terminal.
    pub rendered: String,
}

#[derive(Clone, Debug)]
pub struct Diagnostics {
    pub listed: Vec<Diagnostic>,
    pub total: usize,
}

/// Bytes of one of the reader's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

/// A mistake whose place isn't a line and column yet.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnplacedDiagnostic {
    pub place: Option<Place>,
    pub message: String,
    pub hint: Option<String>,
}

impl UnplacedDiagnostic {
    pub fn at(place: impl Into<Option<Place>>, message: impl Into<String>) -> Self {
        Self {
            place: place.into(),
            message: message.into(),
            hint: None,
        }
    }

    pub fn hint(self, hint: Option<impl Into<String>>) -> Self {
        Self {
            hint: hint.map(Into::into),
            ..self
        }
    }
}

impl Diagnostics {
    /// `files` holds the name and text that each place refers to.
    pub(super) fn new(mut notes: Vec<UnplacedDiagnostic>, files: &[(String, String)]) -> Self {
        // A value that many nodes share, by `defaults` or an anchor, is one mistake.
        notes.sort();
        notes.dedup_by(|a, b| (a.place, &a.message) == (b.place, &b.message));
        let total = notes.len();
        let starts = Vec::from_iter(files.iter().map(|(_, text)| line_starts(text)));
        let listed = notes.into_iter().take(MAX_LISTED).map(|note| {
            let spot = note
                .place
                .filter(|place| files[place.file].0 != FLAGS)
                .map(|place| Spot::new(place, &files[place.file], &starts[place.file]));
            Diagnostic {
                file: spot.as_ref().map(|spot| spot.file.into()),
                line: spot.as_ref().map(|spot| spot.line),
                column: spot.as_ref().map(|spot| spot.column),
                rendered: render(&note, spot),
                message: note.message,
                hint: note.hint,
            }
        });
        Self {
            listed: listed.collect(),
            total,
        }
    }
}

/// The first mistake, on one line.
impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = self.listed.first() else {
            return Ok(());
        };
        if let (Some(file), Some(line), Some(column)) = (&first.file, first.line, first.column) {
            write!(f, "{file}:{line}:{column}: ")?;
        }
        f.write_str(&first.message)?;
        match self.total - 1 {
            0 => Ok(()),
            more => write!(f, " (and {more} more)"),
        }
    }
}

impl std::error::Error for Diagnostics {}

struct Spot<'a> {
    file: &'a str,
    line: usize,
    column: usize,
    text: &'a str,
    span: std::ops::Range<usize>,
}

impl<'a> Spot<'a> {
    fn new(place: Place, (file, text): &'a (String, String), starts: &[usize]) -> Self {
        let line = starts.partition_point(|start| *start <= place.start);
        let from = starts[line - 1];
        let text = &text[from..starts.get(line).map_or(text.len(), |next| next - 1)];
        let [start, end] = [place.start, place.end].map(|at| text.floor_char_boundary(at - from));
        Self {
            file,
            line,
            column: text[..start].chars().count() + 1,
            text,
            span: start..end,
        }
    }
}

fn line_starts(text: &str) -> Vec<usize> {
    [0].into_iter()
        .chain(text.match_indices('\n').map(|(at, _)| at + 1))
        .collect()
}

fn render(note: &UnplacedDiagnostic, spot: Option<Spot>) -> String {
    let message = &note.message[..note.message.floor_char_boundary(4 * MAX_QUOTED)];
    let mut group = Group::with_title(Level::ERROR.primary_title(message));
    let mut hint = note.hint.as_deref();
    match spot {
        Some(spot) if spot.text.len() <= MAX_QUOTED && !spot.text.is_empty() => {
            let mark = AnnotationKind::Primary.span(spot.span).label(hint.take());
            let line = Snippet::source(spot.text)
                .line_start(spot.line)
                .path(spot.file);
            group = group.element(line.annotation(mark));
        }
        Some(spot) => {
            group = group.element(
                Origin::path(spot.file)
                    .line(spot.line)
                    .char_column(spot.column),
            );
        }
        None => {
            return format!(
                "error: {message}{}",
                hint.map(|hint| format!("\n  = help: {hint}"))
                    .unwrap_or_default()
            );
        }
    }
    Renderer::plain().render(&[group.elements(hint.map(|hint| Level::HELP.message(hint)))])
}

/// The name that was probably meant, if any is close.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if typed.len() > 200 {
        return None;
    }
    let typed = typed.to_lowercase();
    let close = |name: &'a str| {
        let lower = name.to_lowercase();
        let distance = strsim::osa_distance(&typed, &lower);
        let shorter = typed.len().min(lower.len());
        let extends = shorter >= 3 && (lower.starts_with(&typed) || typed.starts_with(&lower));
        (distance <= shorter.div_ceil(3) || extends).then_some((distance, name))
    };
    names
        .into_iter()
        .filter_map(close)
        .min()
        .map(|(_, name)| name)
}
