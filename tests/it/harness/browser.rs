//! Drives a real headless Chromium through the WebDriver protocol.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use base64::Engine;
use serde_json::{Value, json};

use super::resources::assert_may_be_slow;
use super::{project_file, wait_until};

// WebDriver stands these characters in for keys that type nothing.
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const RIGHT: &str = "\u{e014}";
pub const DOWN: &str = "\u{e015}";
pub const TAB: &str = "\u{e004}";
const CONTROL: &str = "\u{e009}";

/// WebDriver gives the id of an element under this key.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

const DRIVER_STARTS: usize = 5;

/// A browser with one window. Dropping it ends the browser.
pub struct Browser {
    driver: Child,
    session: String,
    _home: tempfile::TempDir,
}

impl Browser {
    /// Starts a browser at this address. It can reach no host but loopback.
    pub fn open(url: &str) -> Self {
        assert_may_be_slow("Chromium");
        let home = tempfile::tempdir().unwrap();
        let (driver, port) = start_driver(home.path());
        let mut browser = Self {
            driver,
            session: format!("http://127.0.0.1:{port}/session"),
            _home: home,
        };
        let args = [
            "--headless",
            // Chromium's own sandbox doesn't start for root.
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
        browser.emulate(1400, "light");
        browser.visit(url);
        browser
    }

    fn http_client() -> ureq::Agent {
        ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .build()
            .into()
    }

    fn try_post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let mut reply = Self::http_client()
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

    /// Sets the width of the window, and the colour scheme that the user prefers.
    pub fn emulate(&self, width: u32, scheme: &str) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}),
        );
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    pub fn visit(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    pub fn reload(&self) {
        self.post("/refresh", json!({}));
    }

    /// Makes every request of the page fail, or lets them through again.
    pub fn set_offline(&self, is_offline: bool) {
        self.devtools("Network.enable", json!({}));
        self.devtools(
            "Network.emulateNetworkConditions",
            json!({"offline": is_offline, "latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}),
        );
    }

    /// Returns the value of a JavaScript expression on the page.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// Returns the text of every element that matches, one after another.
    pub fn text(&self, selector: &str) -> String {
        let all = self.eval(&format!(
            "[...document.querySelectorAll({selector:?})].map(one => one.innerText).join('\\n')"
        ));
        all.as_str().unwrap().into()
    }

    /// Waits until each part is in the text of the elements that match.
    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, parts: &[&str]) {
        wait_until(&format!("{parts:?} in `{selector}`"), || {
            let text = self.text(selector);
            parts.iter().all(|part| text.contains(part))
        });
    }

    /// Really clicks the last control with this label, among the elements that match the selector
    /// and hold the text `within`. It waits for such a control to appear.
    #[track_caller]
    pub fn click(&self, selector: &str, within: &str, label: &str) {
        let find = format!(
            "[...document.querySelectorAll({selector:?})]
                .filter(one => one.innerText.includes({within:?}))
                .flatMap(one => [...one.querySelectorAll('a, button, summary')])
                .findLast(one => one.innerText.startsWith({label:?}))"
        );
        self.click_found(&format!("`{label}` in `{selector}` with `{within}`"), &find);
    }

    /// Really clicks the first element that matches, once there is one.
    #[track_caller]
    pub fn click_on(&self, selector: &str) {
        self.click_found(selector, &format!("document.querySelector({selector:?})"));
    }

    /// `find` is a JavaScript expression for the element.
    #[track_caller]
    fn click_found(&self, what: &str, find: &str) {
        // The driver would scroll the element only to the window's edge, where a bar may cover it.
        let find = format!(
            "(one => (one?.scrollIntoView({{block: 'center', inline: 'nearest'}}), one))({find})"
        );
        wait_until(what, || {
            let found = self.eval(&find);
            let Some(id) = found[ELEMENT].as_str() else {
                return false;
            };
            self.try_post(&format!("/element/{id}/click"), json!({}))
                .is_ok()
        });
    }

    /// Types these keys into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let mut strokes = Vec::new();
        for key in keys.chars() {
            strokes.push(json!({"type": "keyDown", "value": key}));
            strokes.push(json!({"type": "keyUp", "value": key}));
        }
        self.strike(&strokes);
    }

    /// Presses one key while the Control key is held.
    pub fn press_with_control(&self, key: &str) {
        self.strike(&[
            json!({"type": "keyDown", "value": CONTROL}),
            json!({"type": "keyDown", "value": key}),
            json!({"type": "keyUp", "value": key}),
            json!({"type": "keyUp", "value": CONTROL}),
        ]);
    }

    fn strike(&self, strokes: &[Value]) {
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}),
        );
    }

    /// Saves a picture in `target/screenshots` for a person to look at, and asserts that the page
    /// is no wider than its window.
    #[track_caller]
    pub fn screenshot(&self, name: &str) {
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

    /// Returns what was logged since the last call: errors in scripts, requests that failed, and
    /// whatever the content security policy stopped.
    pub fn take_errors(&self) -> Vec<String> {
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
            let script = json!({"script": "return document.body.innerText", "args": []});
            if let Ok(text) = self.try_post("/execute/sync", script) {
                eprintln!("The page: {text}");
            }
            if let Ok(log) = self.try_post("/se/log", json!({"type": "browser"})) {
                eprintln!("Its console: {log}");
            }
        }
        let _ = Self::http_client().delete(&self.session).call();
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}

/// Starts the driver, and returns it with its port.
///
/// The driver takes a port that is free on one of IPv4 and IPv6, and exits if that port is taken on
/// the other. So it gets several tries.
fn start_driver(home: &Path) -> (Child, u16) {
    let mut failures = Vec::new();
    for _ in 0..DRIVER_STARTS {
        match try_start_driver(home) {
            Ok(started) => return started,
            Err(failure) => failures.push(failure),
        }
    }
    panic!("chromedriver never gave a port:\n{}", failures.join("\n"));
}

/// The error has the driver's exit status, and all that it printed.
fn try_start_driver(home: &Path) -> Result<(Child, u16), String> {
    let stderr_file = home.join("chromedriver.stderr");
    let mut driver = Command::new("chromedriver")
        .arg("--port=0")
        .env("HOME", home)
        .stdout(Stdio::piped())
        .stderr(File::create(&stderr_file).unwrap())
        .spawn()
        .expect("chromedriver is missing; scripts/test installs it");
    let mut lines = BufReader::new(driver.stdout.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let mut stdout = String::new();
    while let Some(line) = lines.next() {
        if let Some((_, port)) = line.split_once("successfully on port ")
            && let Ok(port) = port.trim_end_matches('.').parse()
        {
            // The driver would block if nothing read the rest of its output.
            std::thread::spawn(move || lines.count());
            return Ok((driver, port));
        }
        stdout += &format!("{line}\n");
    }
    let status = driver.wait().unwrap();
    let stderr = std::fs::read_to_string(stderr_file).unwrap_or_default();
    Err(format!("{status}\n{stdout}{stderr}"))
}
