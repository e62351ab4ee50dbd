//! Reads the earlier versions of an issue's body. Gitea's API lacks them, so this asks the routes of its
//! web pages. Those take no token, and so answer only for a public repository.

use std::cmp::Reverse;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::Method;

use crate::rest::Api;
use crate::{EarlierBody, Issue, Result, Seconds};

/// With this many versions, Gitea may have dropped some.
const MAX_VERSIONS: usize = 20;

static TIME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"<relative-time [^<>]*datetime="([^"]+)""#));
static REMOVED_OR_TAG: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"<span class=['"]gd['"]>[^<]*</span>|<[^>]*>"#));

#[derive(Deserialize)]
struct VersionList {
    /// An issue that was never edited has none.
    results: Option<Vec<Version>>,
}

#[derive(Deserialize)]
struct Version {
    /// This is the HTML of a menu's entry, which has the time.
    name: String,
    /// A later version has a larger id.
    value: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionDetail {
    diff_html: String,
}

pub(super) fn body_before(api: &Api, issue: &Issue, time: Seconds) -> Result<EarlierBody> {
    let Some(list) = get::<VersionList>(api, issue, "list?comment_id=0")? else {
        return Ok(EarlierBody::Unknown);
    };
    let mut versions = list.results.unwrap_or_default();
    // Gitea sorts them by the second, which leaves the order of a quick edit open.
    versions.sort_by_key(|version| Reverse(version.value));
    let Some(times) = versions.iter().map(time_of).collect::<Option<Vec<_>>>() else {
        return Ok(EarlierBody::Unknown);
    };
    let oldest = times.len().saturating_sub(1);
    let wanted = times
        .iter()
        .position(|edited| *edited < time)
        .unwrap_or(oldest);
    if wanted == 0 {
        // The issue was read before this list, so its body is no newer than the latest version.
        return Ok(EarlierBody::Known(issue.body.clone()));
    }
    if versions.len() >= MAX_VERSIONS {
        return Ok(EarlierBody::Lost);
    }
    let route = format!("detail?comment_id=0&history_id={}", versions[wanted].value);
    let text =
        get::<VersionDetail>(api, issue, &route)?.and_then(|detail| text_after(&detail.diff_html));
    // A version that its author has deleted is empty.
    Ok(text
        .filter(|text| !text.is_empty())
        .map_or(EarlierBody::Lost, EarlierBody::Known))
}

fn get<T: DeserializeOwned>(api: &Api, issue: &Issue, route: &str) -> Result<Option<T>> {
    let repository = api.address.repository();
    let route = format!(
        "{repository}/issues/{}/content-history/{route}",
        issue.number
    );
    let Ok(url) = api.address.root().join(&route) else {
        return Ok(None);
    };
    let reply = api.transport.send(&Method::GET, &url, None, None)?;
    Ok(serde_json::from_str(&reply.body)
        .ok()
        .filter(|_| reply.status == 200))
}

fn time_of(version: &Version) -> Option<Seconds> {
    let time: Timestamp = TIME.captures(&version.name)?[1].parse().ok()?;
    Some(time.as_second())
}

/// Takes the HTML that shows an edit, and returns the text that the edit has led to.
fn text_after(diff: &str) -> Option<String> {
    let escaped = REMOVED_OR_TAG.replace_all(diff, "");
    Some(quick_xml::escape::unescape(&escaped).ok()?.into())
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}
