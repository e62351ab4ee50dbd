//! Real headless Chromium, through the WebDriver protocol.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use base64::Engine;
use serde_json::{Value, json};

use crate::harness::{project_file, until};

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const RIGHT: &str = "\u{e014}";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    driver: Child,
    session: String,
    _home: tempfile::TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("HOME", home.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut driver = command
            .spawn()
            .expect("chromedriver is missing; scripts/test installs it");
        let mut lines = BufReader::new(driver.stdout.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let port = lines
            .find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', "")))
            .unwrap();
        std::thread::spawn(move || lines.count());
        let mut browser = Self {
            driver,
            session: format!("http://127.0.0.1:{port}/session"),
            _home: home,
        };
        let args = [
            "--headless",
            // Its own sandbox doesn't start for root.
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let started = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser.look_as(1400, "light");
        browser.go(url);
        browser
    }

    fn agent() -> ureq::Agent {
        ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .build()
            .into()
    }

    fn try_post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let mut reply = Self::agent()
            .post(format!("{}{path}", self.session))
            .send(body.to_string())
            .unwrap();
        let value =
            serde_json::from_reader::<_, Value>(reply.body_mut().as_reader()).unwrap()["value"]
                .take();
        if reply.status().is_success() {
            Ok(value)
        } else {
            Err(value)
        }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, body).unwrap()
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": command, "params": params}),
        )
    }

    pub fn look_as(&self, width: u32, scheme: &str) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}),
        );
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    pub fn go(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    pub fn text(&self, selector: &str) -> String {
        let all = self.eval(&format!(
            "[...document.querySelectorAll({selector:?})].map(one => one.innerText).join('\\n')"
        ));
        all.as_str().unwrap().into()
    }

    #[track_caller]
    pub fn sees(&self, selector: &str, parts: &[&str]) {
        until(&format!("{parts:?} in `{selector}`"), || {
            let text = self.text(selector);
            parts.iter().all(|part| text.contains(part))
        });
    }

    /// A real click, on the last control with that label in what has that text.
    #[track_caller]
    pub fn click(&self, (selector, within): (&str, &str), label: &str) {
        let find = format!(
            "[...document.querySelectorAll({selector:?})].filter(one => one.innerText.includes({within:?}))
                .flatMap(one => [...one.querySelectorAll('a, button, summary')]).findLast(one => one.innerText.startsWith({label:?}))"
        );
        until(
            &format!("`{label}` in `{selector}` with `{within}`"),
            || {
                self.eval(&find)[ELEMENT].as_str().is_some_and(|id| {
                    self.try_post(&format!("/element/{id}/click"), json!({}))
                        .is_ok()
                })
            },
        );
    }

    /// Into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes =
            Vec::from_iter(keys.chars().flat_map(|key| {
                ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}))
            }));
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}),
        );
    }

    /// Kept in `target/screenshots` for a person to look at. No page may be wider than its window.
    #[track_caller]
    pub fn shoot(&self, name: &str) {
        let png = self.devtools("Page.captureScreenshot", json!({}));
        let folder = project_file("target/screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        let png = base64::prelude::BASE64_STANDARD
            .decode(png["data"].as_str().unwrap())
            .unwrap();
        std::fs::write(folder.join(format!("{name}.png")), png).unwrap();
        assert_eq!(
            self.eval("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{name} is too wide"
        );
    }

    /// Errors in scripts, requests that failed, and what the content security policy stopped.
    pub fn complaints(&self) -> Vec<String> {
        let log = self.post("/se/log", json!({"type": "browser"}));
        log.as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["level"] == "SEVERE")
            .map(|entry| entry["message"].to_string())
            .collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self
                .try_post(
                    "/execute/sync",
                    json!({"script": "return document.body.innerText", "args": []}),
                )
                .map(|text| eprintln!("The page: {text}"));
            let _ = self
                .try_post("/se/log", json!({"type": "browser"}))
                .map(|log| eprintln!("Its console: {log}"));
        }
        let _ = Self::agent().delete(&self.session).call();
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
