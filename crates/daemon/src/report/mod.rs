//! Builds what people read of a goal, such as its summary and its report.
//!
//! `gather` builds a `Report` from the stored records. `document` decides what a report says, and
//! `text`, `markdown` and `html` show that. `junit` and `in_toto` are for programs, and read the
//! `Report` itself. The types here that derive `ToSchema` are wire types, so what the `wire` module
//! says of those holds for them too.

pub mod board;
mod document;
mod gather;
mod graph;
mod html;
mod in_toto;
mod junit;
mod markdown;
pub mod memory;
mod model;
mod next_steps;
mod redundancy;
mod risks;
mod stats;
mod summary;
#[cfg(test)]
mod tests;
pub mod text;
mod timeline;
mod units;

use serde::Deserialize;
use utoipa::ToSchema;

use crate::RequestError;
use document::ReportDocument;
pub use document::open_risks;
pub use gather::{Sources, changes_of, has_passed};
pub use graph::GraphReport;
pub use html::STYLE;
pub use markdown::markdown_line;
pub use model::{
    AssemblyReport, AttemptReport, Consumed, GateReport, NodeReport, OwnerReport, Report,
};
pub use next_steps::next_steps;
use redundancy::Redundancy;
pub use stats::{Figures, Stats};
pub use summary::{NodeSummary, Summary};
pub use timeline::Timeline;
pub use units::{cost, duration, spending};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Text,
    Markdown,
    Html,
    Junit,
    #[serde(rename = "in-toto")]
    InToto,
    #[default]
    Json,
}

impl Report {
    /// `colour` applies to the text form only.
    pub fn render(&self, format: Format, colour: bool) -> Result<String, RequestError> {
        Ok(match format {
            Format::Text => text::render(&ReportDocument::new(self), colour),
            Format::Markdown => markdown::render(&ReportDocument::new(self)),
            Format::Html => html::render(&ReportDocument::new(self)),
            Format::Junit => junit::render(self)?,
            Format::InToto => in_toto::render(self)?,
            Format::Json => serde_json::to_string_pretty(self).map_err(anyhow::Error::from)? + "\n",
        })
    }

    /// Returns HTML for a page that has `STYLE`. It is the whole report, or only the section of its
    /// first node.
    pub fn embedded(&self, only_node: bool) -> String {
        let document = ReportDocument::new(self);
        let mut sections = document.sections.iter();
        match sections.find(|section| section.position.is_some()) {
            Some(section) if only_node => html::part(section),
            _ => html::whole(&document),
        }
    }
}
