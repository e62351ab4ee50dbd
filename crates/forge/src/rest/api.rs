//! Calls the routes of one repository with its token, and turns each refusal into an error that names
//! the missing right.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use gatework_core::text::{clean_line, first_line};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::Method;
use url::Url;

use super::Dialect;
use crate::http::{Credentials, Reply, Transport};
use crate::token::Token;
use crate::{ForgeAddress, ForgeError, ForgeErrorKind, Result};

/// A list that is longer than this is refused.
const MAX_PAGES: usize = 200;

/// What a token must be allowed to do for a request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Right {
    ReadRepository,
    ReadIssues,
    Comment,
    ReadPulls,
    WritePulls,
    ReadStatuses,
    WriteStatuses,
    ReadChecks,
    ReadLogs,
}

/// How one kind of forge wants to be called.
pub(crate) struct ApiStyle {
    /// This gives the address that all routes start at. It ends with a slash.
    pub root: fn(&ForgeAddress) -> String,
    pub headers: &'static [(&'static str, &'static str)],
    pub page_size: &'static str,
    /// Otherwise a list may go on though no header says so.
    pub links_every_page: bool,
    pub time_between_posts: Duration,
    pub name_of_right: fn(Right) -> &'static str,
}

pub(crate) struct Api {
    pub transport: Transport,
    pub address: ForgeAddress,
    style: ApiStyle,
    root: Url,
    token: Token,
    credentials: Credentials,
    last_post: Cell<Option<Instant>>,
}

impl Api {
    pub fn new<D: Dialect>(transport: Transport, address: ForgeAddress, token: Token) -> Self {
        let style = D::STYLE;
        let root: Url = (style.root)(&address)
            .parse()
            .unwrap_or_else(|_| address.root().clone());
        let mut headers = vec![("authorization", format!("token {}", token.value))];
        headers.extend(
            style
                .headers
                .iter()
                .map(|(name, value)| (*name, value.to_string())),
        );
        Self {
            credentials: Credentials {
                origin: root.origin(),
                headers,
            },
            transport,
            address,
            style,
            root,
            token,
            last_post: Cell::new(None),
        }
    }

    /// Returns the address of a route of the repository. `route` is empty, or starts with a slash.
    pub fn in_repository(&self, route: &str) -> Result<Url> {
        self.url(&format!("repos/{}{route}", self.address.repository()))
    }

    pub fn url(&self, route: &str) -> Result<Url> {
        let joined = self.root.join(route);
        joined.map_err(|error| {
            ForgeError::new(ForgeErrorKind::Refused, format!("bad address: {error}"))
        })
    }

    pub fn get<T: DeserializeOwned>(&self, route: &str, right: Right) -> Result<T> {
        self.get_url(&self.in_repository(route)?, right)
    }

    pub fn get_url<T: DeserializeOwned>(&self, url: &Url, right: Right) -> Result<T> {
        self.parse(&self.request(&Method::GET, url, None, right)?)
    }

    pub fn get_text(&self, route: &str, right: Right) -> Result<String> {
        Ok(self
            .request(&Method::GET, &self.in_repository(route)?, None, right)?
            .body)
    }

    pub fn post<T: DeserializeOwned>(&self, route: &str, body: &Value, right: Right) -> Result<T> {
        let since_last = self
            .last_post
            .replace(None)
            .map_or(Duration::MAX, |last| last.elapsed());
        std::thread::sleep(self.style.time_between_posts.saturating_sub(since_last));
        let reply = self.request(
            &Method::POST,
            &self.in_repository(route)?,
            Some(body),
            right,
        );
        self.last_post.set(Some(Instant::now()));
        self.parse(&reply?)
    }

    pub fn patch(&self, route: &str, body: &Value, right: Right) -> Result<()> {
        self.request(
            &Method::PATCH,
            &self.in_repository(route)?,
            Some(body),
            right,
        )?;
        Ok(())
    }

    /// Gets every page of a list.
    pub fn list<T: DeserializeOwned>(&self, route: &str, right: Right) -> Result<Vec<T>> {
        self.list_in(route, None, right)
    }

    /// With a `field`, each page is an object that has the list under that name.
    pub fn list_in<T: DeserializeOwned>(
        &self,
        route: &str,
        field: Option<&str>,
        right: Right,
    ) -> Result<Vec<T>> {
        let mut first = self.in_repository(route)?;
        let separator = if first.query().is_some() { "&" } else { "" };
        let query = format!(
            "{}{separator}{}",
            first.query().unwrap_or_default(),
            self.style.page_size
        );
        first.set_query(Some(&query));

        let mut items = Vec::new();
        let mut seen = HashSet::new();
        let mut url = first.clone();
        for next_number in 2..MAX_PAGES + 2 {
            let reply = self.request(&Method::GET, &url, None, right)?;
            let mut page: Value = self.parse(&reply)?;
            let page = field.map_or(page.clone(), |field| {
                page.get_mut(field).map(Value::take).unwrap_or_default()
            });
            let count_before = items.len();
            // An item can be on two pages, and a route that has no pages gives the same each time.
            for item in self
                .convert::<Option<Vec<Value>>>(page)?
                .unwrap_or_default()
            {
                if seen.insert(item.get("id").unwrap_or(&item).to_string()) {
                    items.push(self.convert(item)?);
                }
            }
            // Gitea's links have the address that it thinks it has, so its pages are counted instead.
            if self.style.links_every_page {
                let Some(next) = reply.next_page() else {
                    return Ok(items);
                };
                url = self.url(next)?;
            } else if items.len() == count_before
                || (reply.link.is_some() && reply.next_page().is_none())
            {
                return Ok(items);
            } else {
                url.set_query(Some(&format!("{query}&page={next_number}")));
            }
        }
        let reason = format!("{} has more than {MAX_PAGES} pages", first.path());
        Err(ForgeError::new(ForgeErrorKind::Refused, reason))
    }

    pub fn request(
        &self,
        method: &Method,
        url: &Url,
        body: Option<&Value>,
        right: Right,
    ) -> Result<Reply> {
        let reply = self
            .transport
            .send(method, url, Some(&self.credentials), body)?;
        if (200..300).contains(&reply.status) {
            return Ok(reply);
        }
        let host = self.address.host();
        let request = format!("{method} {}", url.path());
        let said = self.message_of(&reply);
        let (kind, reason) = match reply.status {
            401 => {
                let source = &self.token.source;
                let reason = format!(
                    "{host} doesn't take the token from {source}, which may have expired{said}"
                );
                (ForgeErrorKind::Unauthorized, reason)
            }
            403 => return Err(self.lacks(right, &format!("{host} refuses {request}{said}"))),
            // A forge hides what a token may not see.
            404 | 410 => {
                let hidden = self.lacks(right, "if it is there").reason;
                (
                    ForgeErrorKind::NotFound,
                    format!("{host} finds nothing at {request}{said}; {hidden}"),
                )
            }
            status => (
                ForgeErrorKind::Refused,
                format!("{host} answers {request} with {status}{said}"),
            ),
        };
        Err(ForgeError::new(kind, reason))
    }

    pub fn lacks(&self, right: Right, what_happened: &str) -> ForgeError {
        let reason = format!(
            "{what_happened}, the token from {} needs {} on {}",
            self.token.source,
            (self.style.name_of_right)(right),
            self.address.repository()
        );
        ForgeError::new(ForgeErrorKind::Unauthorized, reason)
    }

    pub fn parse<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        serde_json::from_str(&reply.body).map_err(|error| self.unreadable(error))
    }

    fn convert<T: DeserializeOwned>(&self, value: Value) -> Result<T> {
        serde_json::from_value(value).map_err(|error| self.unreadable(error))
    }

    /// A proxy may answer with a page of its own while the forge is down.
    fn unreadable(&self, error: serde_json::Error) -> ForgeError {
        let reason = format!("can't read the reply of {}: {error}", self.address.host());
        ForgeError::new(ForgeErrorKind::Unavailable, reason)
    }

    /// Returns what the forge says of a refusal, in brackets, or else nothing.
    fn message_of(&self, reply: &Reply) -> String {
        let json: Value = serde_json::from_str(&reply.body).unwrap_or_default();
        let parts = [&json["message"], &json["errors"][0]["message"]];
        let parts: Vec<&str> = parts.into_iter().filter_map(Value::as_str).collect();
        let message = parts.join(": ").replace(&self.token.value, "[the token]");
        if message.is_empty() {
            return message;
        }
        format!(" ({})", clean_line(&first_line(&message)))
    }
}

/// Makes any text fit to stand in a path or a query.
pub(crate) fn encoded(text: &str) -> String {
    const SPECIAL: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, SPECIAL).to_string()
}
