//! Chromium, driven through ChromeDriver.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{PATIENCE, Process, eventually, free_port, lab};

const FLAGS: [&str; 11] = [
    "--headless",
    "--window-size=1280,800",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    // The rest keep it from contacting anything but loopback.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    driver: Process,
    http: reqwest::Client,
    /// The session's URL.
    session: String,
    _home: TempDir,
}

impl Browser {
    pub async fn start() -> Option<Self> {
        let [chromium, chromedriver] = lab::tools(["chromium", "chromedriver"])?;
        let (home, port) = (TempDir::with_prefix("fencegate-").unwrap(), free_port());
        let mut command = Command::new(chromedriver);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", home.path());
        command.env("TMPDIR", home.path()).arg(format!("--port={port}")).process_group(0);
        let mut driver = Process::spawn(&mut command, &home.path().join("chromedriver.log"));
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let http = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        let root = format!("http://127.0.0.1:{port}");
        driver.ready(async || http.get(format!("{root}/status")).send().await.is_ok()).await;

        let mut flags = FLAGS.to_vec();
        // Chromium's sandbox does not run as root.
        flags.extend(geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "goog:chromeOptions": {"binary": chromium, "args": flags},
            "goog:loggingPrefs": {"browser": "ALL"},
        });
        let mut browser = Self { driver, http, session: format!("{root}/session"), _home: home };
        let made = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        Some(browser)
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let request = self.http.post(format!("{}{path}", self.session)).body(body.to_string());
        let reply = request.send().await.unwrap();
        let is_success = reply.status().is_success();
        let mut reply: Value = serde_json::from_str(&reply.text().await.unwrap()).unwrap();
        assert!(is_success, "{path} {body}: {}", reply["value"]["message"]);
        reply["value"].take()
    }

    /// Returns once the page has loaded.
    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    /// The value of a JavaScript expression in the page, where `$` finds an element.
    pub async fn eval(&self, expression: &str) -> Value {
        let script = format!("const $ = (it) => document.querySelector(it); return {expression}");
        self.post("/execute/sync", json!({"script": script, "args": []})).await
    }

    /// What a person could read in the first element of this kind.
    pub async fn text(&self, selector: &str) -> String {
        let text = self.eval(&format!("$({selector:?})?.innerText ?? ''")).await;
        text.as_str().unwrap().into()
    }

    pub async fn shows(&self, selector: &str, words: &str) {
        let what = format!("`{words}` in {selector}");
        eventually(&what, async || self.text(selector).await.contains(words)).await;
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}))
        });
        let keyboard = json!({"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)});
        self.post("/actions", json!({"actions": [keyboard]})).await;
    }

    /// A command of the DevTools protocol.
    pub async fn emulate(&self, what: &str, params: Value) {
        let command = json!({"cmd": format!("Emulation.{what}"), "params": params});
        self.post("/goog/cdp/execute", command).await;
    }

    /// What has come to the console since the last call, such as a breach of the page's policy.
    pub async fn console(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"})).await
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium's processes are in the driver's group.
        let group = Pid::from_raw(self.driver.id() as i32).unwrap();
        _ = kill_process_group(group, Signal::KILL);
    }
}
