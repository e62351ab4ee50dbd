//! A mock of GitHub Enterprise with one repository, `ada/shop`, whose git data is a bare repository.
//!
//! It gives two items a page, and answers conditional requests. `github` checks its routes and replies
//! against GitHub's own description of them.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use gatework_core::record::Digest;
use serde_json::{Value, json};

use super::http::{Request, reply, serve};
use super::{commit_settings, text};
use crate::harness::{Repo, with_keys};

pub const TOKEN: &str = "ghs_madeup0123456789";
pub const LABELLED: &str = "2026-01-01T12:00:00Z";
const PAGE_SIZE: usize = 2;

pub struct OnGitHub {
    pub repo: Repo,
    state: Arc<Mutex<MockState>>,
}

#[derive(Default)]
pub struct MockState {
    bare: PathBuf,
    /// Each list is here by its route below the repository, such as `issues/1/events`.
    pub lists: BTreeMap<String, Vec<Value>>,
    /// This is the reply to the query for an issue's edits.
    pub edited_issue: Value,
    /// The next requests whose target has the first text get these replies instead.
    pub refusals: Vec<(&'static str, Vec<u8>)>,
    /// A job's log is at this address.
    pub log_address: String,
    pub exchanges: Vec<Exchange>,
}

pub struct Exchange {
    pub request: Request,
    pub time: Instant,
    pub status: u16,
    pub reply: Value,
}

impl Deref for OnGitHub {
    type Target = Repo;

    fn deref(&self) -> &Repo {
        &self.repo
    }
}

impl OnGitHub {
    pub fn new() -> Self {
        let mut repo = Repo::new();
        commit_settings(&repo, json!({}));
        let bare = repo.folder.path().join("shop.git");
        let state = Arc::new(Mutex::new(MockState {
            bare: bare.clone(),
            ..MockState::default()
        }));
        let shared = state.clone();
        let host = serve(move |request| shared.lock().unwrap().answer(request));
        repo.set_env("GH_HOST", &host);
        repo.set_env("GITHUB_TOKEN", TOKEN);
        repo.set_env("GITEA_TOKEN", "for-gitea-0123456789");
        let bare = bare.display();
        repo.sh(&format!(
            "git init -q --bare {bare}; git remote add origin http://{host}/ada/shop.git
            git config url.{bare}.insteadOf http://{host}/ada/shop.git; git push -qu origin main"
        ));
        Self { repo, state }
    }

    pub fn mock(&self) -> MutexGuard<'_, MockState> {
        self.state.lock().unwrap()
    }

    /// Adds an issue of `stranger`'s that `labeller` has labelled, and returns its number.
    pub fn labelled_issue(&self, labeller: &str, body: &str) -> usize {
        let mut mock = self.mock();
        let number = mock.next_number();
        let issue = json!({
            "number": number, "title": "Totals are wrong", "body": body, "user": user("stranger"),
            "labels": [{"name": "gatework"}], "state": "open", "updated_at": LABELLED,
        });
        mock.add("issues", issue);
        let event = json!({"event": "labeled", "actor": user(labeller), "created_at": LABELLED, "label": {"name": "gatework"}});
        mock.add(&format!("issues/{number}/events"), event);
        number
    }

    pub fn pull(&self) -> Value {
        let mock = self.mock();
        assert_eq!(mock.list("pulls").len(), 1);
        mock.with_head(mock.list("pulls")[0].clone())
    }
}

/// `ada` may write, and gatework is the app `actions[bot]`.
pub fn user(login: &str) -> Value {
    json!({"id": login.len(), "login": login, "type": if login.ends_with("[bot]") { "Bot" } else { "User" }})
}

impl MockState {
    pub fn list(&self, route: &str) -> Vec<Value> {
        self.lists.get(route).cloned().unwrap_or_default()
    }

    /// Returns the item with the id that it has got.
    pub fn add(&mut self, route: &str, item: Value) -> Value {
        let id = 100 + self.lists.values().map(Vec::len).sum::<usize>();
        let item = with_keys(item, json!({"id": id}));
        self.lists
            .entry(route.into())
            .or_default()
            .push(item.clone());
        item
    }

    fn next_number(&self) -> usize {
        1 + self.list("issues").len() + self.list("pulls").len()
    }

    fn answer(&mut self, request: Request) -> Vec<u8> {
        let refusal = self
            .refusals
            .iter()
            .position(|(part, _)| request.target.contains(part));
        let (status, json, bytes) = match refusal {
            Some(index) => (0, Value::Null, self.refusals.remove(index).1),
            None => self.usual_answer(&request),
        };
        self.exchanges.push(Exchange {
            request,
            time: Instant::now(),
            status,
            reply: json,
        });
        bytes
    }

    fn usual_answer(&mut self, request: &Request) -> (u16, Value, Vec<u8>) {
        let (mut status, mut json) = self.route(request);
        let mut headers = Vec::new();
        if let Value::Array(items) = &json {
            let (start, page) = request
                .target
                .rsplit_once("&page=")
                .unwrap_or((&request.target, "1"));
            let page: usize = page.parse().unwrap();
            if items.len() > page * PAGE_SIZE {
                headers.push((
                    "link",
                    format!(
                        "<http://{}{start}&page={}>; rel=\"next\"",
                        request.headers["host"],
                        page + 1
                    ),
                ));
            }
            json = items
                .iter()
                .skip((page - 1) * PAGE_SIZE)
                .take(PAGE_SIZE)
                .cloned()
                .collect();
        }
        let mut body = json.to_string();
        let etag = format!(
            "\"{}\"",
            Digest::of([&body, &format!("{headers:?}")]).short()
        );
        if request.headers.get("if-none-match") == Some(&etag) {
            (status, body) = (304, String::new());
        }
        headers.push(("etag", etag));
        if status == 302 {
            headers.push(("location", self.log_address.clone()));
        }
        let bytes = reply(status, &headers, &body);
        (status, json, bytes)
    }

    fn route(&mut self, request: &Request) -> (u16, Value) {
        if request.headers.get("authorization") != Some(&format!("token {TOKEN}")) {
            return (401, json!({"message": "Bad credentials"}));
        }
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let (path, query) = request
            .target
            .split_once('?')
            .unwrap_or((&request.target, ""));
        if path == "/api/graphql" {
            return (200, self.graphql(&body));
        }
        let Some(route) = path.strip_prefix("/api/v3/repos/ada/shop") else {
            return (
                403,
                json!({"message": "Resource not accessible by integration"}),
            );
        };
        let route = route.trim_start_matches('/');
        let parts: Vec<&str> = route.split('/').collect();
        match request.method.as_str() {
            "GET" => self.read(route, &parts, query),
            _ if body == json!({}) => (422, json!({"message": "Invalid request"})),
            method => self.write(method, route, &parts, body),
        }
    }

    fn read(&self, route: &str, parts: &[&str], query: &str) -> (u16, Value) {
        let numbered = |list: &str, number: &str| {
            self.list(list)
                .into_iter()
                .find(|item| item["number"] == number.parse::<u64>().unwrap())
        };
        let found = match parts {
            [""] => Some(json!({"default_branch": "main"})),
            ["collaborators", login, "permission"] => {
                Some(json!({"permission": if *login == "ada" { "write" } else { "read" }}))
            }
            ["issues", number] => numbered("issues", number),
            ["pulls", number] => numbered("pulls", number).map(|pull| self.with_head(pull)),
            ["pulls"] => {
                let is_asked = |pull: &Value| {
                    query.contains(&format!(
                        "head=ada%3A{}&",
                        text(&pull["head"]["ref"]).replace('/', "%2F")
                    ))
                };
                Some(
                    self.list("pulls")
                        .into_iter()
                        .filter(is_asked)
                        .map(|pull| self.with_head(pull))
                        .collect(),
                )
            }
            ["commits", commit, "status"] => {
                let all = self.list(&format!("statuses/{commit}"));
                let latest: BTreeMap<String, &Value> = all
                    .iter()
                    .map(|status| (status["context"].to_string(), status))
                    .collect();
                Some(json!({"statuses": latest.values().collect::<Vec<_>>()}))
            }
            ["commits", _, "check-runs"] => Some(json!({"check_runs": self.list(route)})),
            ["actions", "runs"] => Some(json!({"workflow_runs": []})),
            ["actions", "jobs", _, "logs"] => return (302, Value::Null),
            _ => Some(self.list(route).into()),
        };
        found.map_or((404, json!({"message": "Not Found"})), |json| (200, json))
    }

    fn write(&mut self, method: &str, route: &str, parts: &[&str], body: Value) -> (u16, Value) {
        match (method, parts) {
            ("POST", ["pulls"]) => {
                let number = self.next_number();
                let branch = |name: &Value| json!({"ref": name, "sha": "", "repo": {"id": 1}});
                let pull = json!({
                    "number": number, "node_id": "PR_1", "html_url": format!("https://github.example/ada/shop/pull/{number}"),
                    "title": body["title"], "body": body["body"], "user": user("actions[bot]"), "labels": [], "state": "open",
                    "merged_at": null, "draft": body["draft"] == true, "created_at": LABELLED,
                    "head": branch(&body["head"]), "base": branch(&body["base"]),
                });
                let pull = self.add("pulls", pull);
                (201, self.with_head(pull))
            }
            ("POST", ["issues", _, "comments"]) => (
                201,
                self.add(
                    route,
                    with_keys(body, json!({"user": user("actions[bot]")})),
                ),
            ),
            ("POST", ["statuses", _]) => (201, self.add(route, body)),
            ("PATCH", ["pulls", _]) => {
                let pull = &mut self.lists.get_mut("pulls").unwrap()[0];
                pull["body"] = body["body"].clone();
                (200, pull.clone())
            }
            ("PATCH", ["issues", "comments", id]) => {
                let comment = self
                    .lists
                    .values_mut()
                    .flatten()
                    .find(|item| item["id"] == id.parse::<u64>().unwrap())
                    .unwrap();
                comment["body"] = body["body"].clone();
                (200, comment.clone())
            }
            _ => (404, json!({"message": "Not Found"})),
        }
    }

    fn graphql(&mut self, body: &Value) -> Value {
        let query = text(&body["query"]);
        if query.contains("userContentEdits") {
            return json!({"data": {"repository": {"issue": self.edited_issue}}});
        }
        assert_eq!(body["variables"]["id"], "PR_1");
        self.lists.get_mut("pulls").unwrap()[0]["draft"] =
            json!(query.contains("convertPullRequestToDraft"));
        json!({"data": {}})
    }

    /// Fills in the commit of the pull request's branch, and points the pull request's own ref at that.
    fn with_head(&self, mut pull: Value) -> Value {
        let branch = format!("refs/heads/{}", text(&pull["head"]["ref"]));
        let git = |args: &[&str]| {
            Command::new("git")
                .arg("-C")
                .arg(&self.bare)
                .args(args)
                .output()
                .unwrap()
                .stdout
        };
        git(&[
            "update-ref",
            &format!("refs/pull/{}/head", pull["number"]),
            &branch,
        ]);
        pull["head"]["sha"] = String::from_utf8(git(&["rev-parse", &branch]))
            .unwrap()
            .trim()
            .into();
        pull
    }
}
