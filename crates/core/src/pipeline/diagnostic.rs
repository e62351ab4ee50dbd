//! Describes what is wrong with a pipeline and where, and renders that for a terminal.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The file name of YAML that gatework generates itself. Its diagnostics have no line to show.
pub(super) const GENERATED_FILE: &str = "(the command line)";
pub const MAX_DIAGNOSTICS: usize = 1000;
/// A longer line, as in generated JSON, isn't quoted.
const MAX_QUOTED_BYTES: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 4000;

/// All that is wrong with a pipeline.
#[derive(Clone, Debug)]
pub struct Diagnostics {
    /// The first diagnostics, in the order of files and lines.
    pub listed: Vec<Diagnostic>,
    pub total: usize,
}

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

/// A file that the reader has read.
pub(super) struct SourceFile {
    pub name: String,
    pub text: String,
}

/// A range of bytes in one of the reader's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    /// The index of the file, in the order of reading.
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub(super) fn point(file: usize, offset: usize) -> Self {
        Self {
            file,
            start: offset,
            end: offset,
        }
    }
}

/// A diagnostic whose span hasn't been turned into a line and a column yet.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RawDiagnostic {
    pub span: Option<Span>,
    pub message: String,
    pub hint: Option<String>,
}

impl RawDiagnostic {
    pub fn new(span: impl Into<Option<Span>>, message: impl Into<String>) -> Self {
        Self {
            span: span.into(),
            message: message.into(),
            hint: None,
        }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }
}

impl Diagnostics {
    pub(super) fn new(mut raw: Vec<RawDiagnostic>, files: &[SourceFile]) -> Self {
        // A value that many nodes share, by `defaults` or an anchor, is reported once.
        raw.sort();
        raw.dedup_by(|a, b| a.span == b.span && a.message == b.message);
        let total = raw.len();
        let line_starts: Vec<_> = files.iter().map(|file| line_starts(&file.text)).collect();
        let mut listed = Vec::new();
        for diagnostic in raw.into_iter().take(MAX_DIAGNOSTICS) {
            let line = diagnostic
                .span
                .filter(|span| files[span.file].name != GENERATED_FILE)
                .map(|span| SourceLine::find(span, &files[span.file], &line_starts[span.file]));
            listed.push(Diagnostic {
                file: line.as_ref().map(|line| line.file.into()),
                line: line.as_ref().map(|line| line.number),
                column: line.as_ref().map(|line| line.column),
                rendered: render(&diagnostic, line),
                message: diagnostic.message,
                hint: diagnostic.hint,
            });
        }
        Self { listed, total }
    }
}

/// Shows the first diagnostic on one line, and counts the rest.
impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = self.listed.first() else {
            return Ok(());
        };
        if let Some(file) = &first.file
            && let Some(line) = first.line
            && let Some(column) = first.column
        {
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

/// The line in which a span starts.
struct SourceLine<'a> {
    file: &'a str,
    number: usize,
    column: usize,
    text: &'a str,
    /// The bytes of `text` that the span covers.
    marked: Range<usize>,
}

impl<'a> SourceLine<'a> {
    fn find(span: Span, file: &'a SourceFile, line_starts: &[usize]) -> Self {
        let number = line_starts.partition_point(|start| *start <= span.start);
        let line_start = line_starts[number - 1];
        let line_end = line_starts
            .get(number)
            .map_or(file.text.len(), |next_start| next_start - 1);
        let text = &file.text[line_start..line_end];
        let start = text.floor_char_boundary(span.start - line_start);
        let end = text.floor_char_boundary(span.end - line_start);
        Self {
            file: &file.name,
            number,
            column: text[..start].chars().count() + 1,
            text,
            marked: start..end,
        }
    }
}

fn line_starts(text: &str) -> Vec<usize> {
    let after_newlines = text.match_indices('\n').map(|(newline, _)| newline + 1);
    std::iter::once(0).chain(after_newlines).collect()
}

fn render(diagnostic: &RawDiagnostic, line: Option<SourceLine>) -> String {
    let message = &diagnostic.message;
    let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
    let hint = diagnostic.hint.as_deref();
    let Some(line) = line else {
        return match hint {
            Some(hint) => format!("error: {message}\n  = help: {hint}"),
            None => format!("error: {message}"),
        };
    };
    let mut group = Group::with_title(Level::ERROR.primary_title(message));
    if (1..=MAX_QUOTED_BYTES).contains(&line.text.len()) {
        let snippet = Snippet::source(line.text)
            .line_start(line.number)
            .path(line.file)
            .annotation(AnnotationKind::Primary.span(line.marked).label(hint));
        group = group.element(snippet);
    } else {
        let origin = Origin::path(line.file)
            .line(line.number)
            .char_column(line.column);
        group = group.element(origin);
        if let Some(hint) = hint {
            group = group.element(Level::HELP.message(hint));
        }
    }
    Renderer::plain().render(&[group])
}
