//! Serves the page's static files, which are built into the program.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodRouter, get};
use gatework_daemon::report;

use super::PageState;

const HTML: &str = "text/html; charset=utf-8";
const SVG: &str = "image/svg+xml";
const CSS: &str = "text/css; charset=utf-8";
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

/// Pairs the path of each script with the text of that file in `page`.
macro_rules! scripts {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/", $name), include_str!(concat!("page/", $name)))),*]
    };
}

const SCRIPTS: &[(&str, &str)] = scripts![
    "actions.js",
    "api.js",
    "app.js",
    "board.js",
    "comment.js",
    "diff.js",
    "dom.js",
    "drafts.js",
    "goal.js",
    "graph.js",
    "home.js",
    "hunks.js",
    "layout.js",
    "memory.js",
    "node.js",
    "proof.js",
    "queue.js",
    "request.js",
    "review.js",
    "spend.js",
    "timeline.js",
    "work.js",
];

pub(super) fn router() -> Router<Arc<PageState>> {
    let mut router = Router::new()
        .route("/", file(HTML, include_str!("page/index.html")))
        .route("/icon.svg", file(SVG, include_str!("page/icon.svg")))
        .route("/report.css", file(CSS, report::STYLE))
        .route("/page.css", file(CSS, include_str!("page/page.css")))
        .route("/review.css", file(CSS, include_str!("page/review.css")));
    for (path, text) in SCRIPTS {
        router = router.route(path, file(JAVASCRIPT, text));
    }
    router
}

fn file(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<PageState>> {
    get(move || async move { ([(CONTENT_TYPE, content_type)], text) })
}
