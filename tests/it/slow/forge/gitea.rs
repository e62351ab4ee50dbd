//! Starts one real Gitea for all the tests, and gives each test a repository on it.
//!
//! `owner` owns each repository, `bot` may write there and is whom gatework acts as, and `stranger` may
//! only read. A page has three items, so that nearly every list has several.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::ops::Deref;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{commit_settings, text};
use crate::harness::{Repo, expect_exit, project_file, wait_until};

const PASSWORD: &str = "made-up-1234";
/// Gitea refuses to run as root.
const NOBODY: u32 = 65534;

static SERVER: LazyLock<Server> = LazyLock::new(Server::start);

struct Server {
    host: String,
    /// This shell ends Gitea and removes its folder once its input closes, which is when the tests end.
    _keeper: Child,
}

impl Server {
    fn start() -> Self {
        expect_exit(
            Command::new(project_file("scripts/install-gitea"))
                .output()
                .unwrap(),
            0,
            "install-gitea",
        );
        let folder = tempfile::Builder::new()
            .prefix("gatework-gitea-")
            .tempdir()
            .unwrap()
            .keep();
        fs::copy(project_file("target/gitea/bin/gitea"), folder.join("gitea")).unwrap();
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        fs::write(folder.join("app.ini"), settings(&folder, port)).unwrap();

        let script = format!(
            "./gitea -c app.ini migrate
            for name in owner bot stranger; do
                ./gitea -c app.ini admin user create --username $name --password {PASSWORD} \\
                    --email $name@example.com --must-change-password=false
            done
            ./gitea -c app.ini web < /dev/null &
            read -r _ || kill -9 $!
            wait; rm -rf \"$HOME\""
        );
        let mut keeper = Command::new("sh");
        keeper
            .args(["-c", &script])
            .current_dir(&folder)
            .env_clear()
            .env("HOME", &folder)
            .env("PATH", "/usr/bin:/bin");
        if folder.metadata().unwrap().uid() == 0 {
            for path in [folder.clone(), folder.join("app.ini")] {
                chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
            keeper.uid(NOBODY).gid(NOBODY);
        }
        let keeper = keeper
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let server = Self {
            host: format!("127.0.0.1:{port}"),
            _keeper: keeper.spawn().unwrap(),
        };
        wait_until("Gitea to start", || {
            TcpStream::connect(&server.host).is_ok()
        });
        server
    }
}

fn settings(folder: &Path, port: u16) -> String {
    format!(
        "WORK_PATH = {}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$100$50
[api]
MAX_RESPONSE_ITEMS = 3
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Error
",
        folder.display()
    )
}

/// A repository whose `origin` is on Gitea, with the settings of `commit_settings`.
pub struct OnGitea {
    pub repo: Repo,
    /// This is like `owner/shop-1`.
    pub name: String,
}

impl Deref for OnGitea {
    type Target = Repo;

    fn deref(&self) -> &Repo {
        &self.repo
    }
}

impl OnGitea {
    pub fn new() -> Self {
        Self::with_settings(json!({}))
    }

    pub fn with_settings(more: Value) -> Self {
        let name = fresh_name("shop");
        call(
            "owner",
            "POST",
            "/user/repos",
            json!({"name": name, "default_branch": "main"}),
        );
        call(
            "owner",
            "PUT",
            &format!("/repos/owner/{name}/collaborators/bot"),
            json!({"permission": "write"}),
        );
        Self::pushed_to(format!("owner/{name}"), more)
    }

    /// The repository must exist, and be empty.
    pub fn pushed_to(name: String, more: Value) -> Self {
        let mut repo = Repo::new();
        commit_settings(&repo, more);
        repo.set_env(
            "GITEA_TOKEN",
            &token(
                "bot",
                &[
                    "write:repository",
                    "write:issue",
                    "read:organization",
                    "read:user",
                ],
            ),
        );
        repo.sh(&format!(
            "git config --global credential.helper '!f() {{ echo username=bot; echo password={PASSWORD}; }}; f'
            git remote add origin http://{}/{name}.git
            git push -qu origin main",
            host()
        ));
        let shop = Self { repo, name };
        wait_until("Gitea to see the push", || {
            call(
                "owner",
                "GET",
                &format!("/repos/{}", shop.name),
                Value::Null,
            )["empty"]
                == false
        });
        shop
    }

    pub fn get(&self, route: &str) -> Value {
        self.call("owner", "GET", route, Value::Null)
    }

    #[track_caller]
    pub fn call(&self, who: &str, method: &str, route: &str, body: Value) -> Value {
        call(who, method, &format!("/repos/{}/{route}", self.name), body)
    }

    #[track_caller]
    pub fn post(&self, who: &str, route: &str, body: Value) -> Value {
        self.call(who, "POST", route, body)
    }

    /// Runs the goal `g`, and opens its pull request, which has the number 1.
    pub fn with_pull_request() -> Self {
        let shop = Self::new();
        shop.cli("do Improve --id g --pr", 0);
        shop.take_calls();
        shop
    }

    #[track_caller]
    pub fn only_pull(&self) -> Value {
        let pulls = self.get("pulls?state=all");
        assert_eq!(pulls.as_array().unwrap().len(), 1, "{pulls}");
        pulls[0].clone()
    }

    pub fn head(&self) -> String {
        text(&self.only_pull()["head"]["sha"]).into()
    }

    /// Returns the state of the status `gatework`, or an empty text.
    pub fn status_of(&self, commit: &str) -> String {
        let combined = self.get(&format!("commits/{commit}/status"));
        let mut statuses = combined["statuses"].as_array().into_iter().flatten();
        let own = statuses.find(|status| status["context"] == "gatework");
        own.map(|status| text(&status["status"]).into())
            .unwrap_or_default()
    }

    pub fn comments_of_gatework(&self, number: u64) -> Vec<String> {
        let comments = self.get(&format!("issues/{number}/comments"));
        let own = comments
            .as_array()
            .unwrap()
            .iter()
            .filter(|comment| comment["user"]["login"] == "bot");
        own.map(|comment| text(&comment["body"]).into()).collect()
    }

    /// Opens an issue as `author`, has the owner label it, and returns its number.
    pub fn labelled_issue(&self, author: &str, body: &str) -> u64 {
        let issue = self.post(
            author,
            "issues",
            json!({"title": "Totals are wrong", "body": body}),
        );
        let number = issue["number"].as_u64().unwrap();
        self.label(number, "gatework");
        number
    }

    /// Takes the label off first, if the issue has it.
    pub fn label(&self, number: u64, name: &str) {
        let labels = self.get("labels");
        let known = labels
            .as_array()
            .unwrap()
            .iter()
            .find(|label| label["name"] == name)
            .cloned();
        let label = known.unwrap_or_else(|| {
            self.post("owner", "labels", json!({"name": name, "color": "#00aabb"}))
        });
        self.call(
            "owner",
            "DELETE",
            &format!("issues/{number}/labels/{}", label["id"]),
            Value::Null,
        );
        self.post(
            "owner",
            &format!("issues/{number}/labels"),
            json!({"labels": [label["id"]]}),
        );
    }

    pub fn review(&self, who: &str, event: &str, body: &str) {
        let pull = self.only_pull();
        let review = json!({"event": event, "body": body, "commit_id": pull["head"]["sha"]});
        self.post(who, &format!("pulls/{}/reviews", pull["number"]), review);
    }

    pub fn merge(&self, number: u64, style: &str) {
        let route = format!("/repos/{}/pulls/{number}/merge", self.name);
        wait_until("Gitea to merge", || {
            send("owner", "POST", &route, json!({"Do": style})).is_ok()
        });
    }

    /// Has a colleague commit on a branch in a clone of their own, and push. Returns that commit.
    pub fn colleague_pushes(&self, branch: &str, script: &str) -> String {
        self.sh(&format!(
            "rm -rf ../colleague; git clone -q http://{}/{}.git ../colleague; cd ../colleague
            git switch -q {branch} 2> /dev/null || git switch -qc {branch}
            {script}
            git add -A; git -c user.name=Ada commit -qm 'By a colleague'; git push -q origin {branch}
            git rev-parse HEAD",
            host(),
            self.name
        ))
    }

    /// Returns a file as the forge's branch has it.
    pub fn pushed_file(&self, branch: &str, path: &str) -> String {
        self.sh(&format!("git fetch -q; git show origin/{branch}:{path}"))
    }
}

pub fn host() -> &'static str {
    &SERVER.host
}

pub fn fresh_name(start: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(1);
    format!("{start}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

pub fn token(user: &str, scopes: &[&str]) -> String {
    let request = json!({"name": fresh_name("token"), "scopes": scopes});
    text(&call(user, "POST", &format!("/users/{user}/tokens"), request)["sha1"]).into()
}

/// Returns the address at which `who` can push to a repository.
pub fn push_address(who: &str, repository: &str) -> String {
    format!("http://{who}:{PASSWORD}@{}/{repository}.git", host())
}

#[track_caller]
pub fn call(who: &str, method: &str, route: &str, body: Value) -> Value {
    match send(who, method, route, body) {
        Ok(reply) => reply,
        Err(refusal) => panic!("{method} {route}: {refusal}"),
    }
}

fn send(who: &str, method: &str, route: &str, body: Value) -> Result<Value, String> {
    let request = ureq::http::Request::builder()
        .method(method)
        .uri(format!("http://{}/api/v1{route}", host()))
        .header(
            "authorization",
            format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{who}:{PASSWORD}"))
            ),
        )
        .header("content-type", "application/json");
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .build()
        .new_agent();
    let mut reply = match body {
        Value::Null => agent.run(request.body(()).unwrap()),
        body => agent.run(request.body(body.to_string()).unwrap()),
    }
    .unwrap();
    let answer = reply.body_mut().read_to_string().unwrap();
    if !reply.status().is_success() {
        return Err(format!("{} {answer}", reply.status()));
    }
    Ok(serde_json::from_str(&answer).unwrap_or_default())
}
