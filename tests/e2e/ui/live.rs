//! The page in Chromium.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Ui;
use super::browser::Browser;
use crate::support::{Gateway, Rack, eventually};

const ENTER: &str = "\u{e007}";
const REASON: &str = "<img src=x onerror=alert(1)> \u{202e}evil";

#[tokio::test]
async fn an_open_page_follows_the_gateway_and_never_looks_healthy_when_it_is_stale() {
    let Some(browser) = Browser::start().await else { return };
    let rack = Rack::new(4).await;
    let mut gateway = Gateway::start(rack.config()).await;
    let mut ui = Ui::of(&gateway, &["--rack-label=side"]).await;
    browser.open(&ui.url("/")).await;
    browser.shows("main", "4 machines · 4\u{a0}not checked").await;
    gateway.cli(&["check"]).await.exits(0);
    browser.shows("main", "Nothing needs attention").await;
    assert!(browser.text(".group").await.starts_with("side even"));
    assert_eq!(browser.console().await, json!([]));

    stale(&browser, &mut gateway, &mut ui).await;
    // The browser has logged its failed connections.
    browser.console().await;
    a_fence_arrives_during_a_search(&browser, &gateway).await;
    a_breach_arrives_on_the_machines_page(&browser, &rack).await;

    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true});
    browser.emulate("setDeviceMetricsOverride", phone).await;
    for path in ["/", "/machine?name=node-1", "/history", "/cluster"] {
        browser.open(&ui.url(path)).await;
        assert_eq!(browser.eval("document.documentElement.scrollWidth").await, 360, "{path}");
    }
    assert_eq!(browser.console().await, json!([]));
}

async fn stale(browser: &Browser, gateway: &mut Gateway, ui: &mut Ui) {
    let green = browser.eval("getComputedStyle($('#verdict .icon')).color").await;
    let is_green = format!("it.checkVisibility() && getComputedStyle(it).color == {green}");
    let any_green = format!("[...document.querySelectorAll('body *')].some((it) => {is_green})");
    let says = async |words: &str| {
        browser.shows("body", words).await;
        let text = browser.text("body").await;
        assert!(text.contains("The present state is unknown") && text.contains("node-3"), "{text}");
        assert!(!text.contains("Nothing needs attention") && !text.contains("Live"), "{text}");
        assert_eq!(browser.eval(&any_green).await, false, "{words}");
    };
    let recovers = async || {
        browser.shows("main", "Nothing needs attention").await;
        eventually("green", async || browser.eval(&any_green).await == true).await;
    };

    gateway.signal(Signal::STOP);
    says("What you see is").await;
    assert!(browser.eval("document.title").await.as_str().unwrap().starts_with("Stale"));
    gateway.signal(Signal::CONT);
    recovers().await;

    ui.process.signal(Signal::STOP);
    says("Its server has sent nothing for").await;
    ui.process.signal(Signal::CONT);
    recovers().await;

    browser.emulate("setScriptExecutionDisabled", json!({"value": true})).await;
    browser.open(&ui.url("/")).await;
    says("Its script does not run").await;
    browser.emulate("setScriptExecutionDisabled", json!({"value": false})).await;
    browser.open(&ui.url("/")).await;

    gateway.kill().await;
    says("The gateway is away").await;
    gateway.launch().await;
    gateway.cli(&["check"]).await.exits(0);
    recovers().await;
}

async fn a_fence_arrives_during_a_search(browser: &Browser, gateway: &Gateway) {
    browser.press("/side=odd").await;
    let tiles = "[...document.querySelectorAll('.tile')].map((it) => it.dataset.key)";
    eventually("the search", async || browser.eval(tiles).await == json!(["node-1", "node-3"]))
        .await;
    assert_eq!(browser.eval("new URLSearchParams(location.search).get('q')").await, "side=odd");

    gateway.cli(&["fence", "node-1", "--hold=repair", "--reason", REASON]).await.exits(0);
    browser.shows(".tile", "held off").await;
    browser.shows("#holds", "<img src=x onerror=alert(1)> \u{fffd}evil").await;
    assert_eq!(browser.eval("$('main img')").await, Value::Null);
    // The keys still go where they went.
    browser.press(" node-1").await;
    assert_eq!(browser.eval("$('#q').value").await, "side=odd node-1");
    eventually("the search", async || browser.eval(tiles).await == json!(["node-1"])).await;
    browser.eval("$('.tile').focus()").await;
    browser.press(ENTER).await;
}

async fn a_breach_arrives_on_the_machines_page(browser: &Browser, rack: &Rack) {
    browser.shows(".fence", "confirmed off after").await;
    browser.shows("#devices", "it answers").await;
    let marks = |lane: usize, shape: &str| {
        format!("document.querySelectorAll('.lane')[{lane}].querySelectorAll('{shape}').length")
    };
    let commands = marks(0, ".mark");
    assert_eq!(browser.eval(&commands).await, rack.machines[1].commands().len());
    assert!(browser.eval(&marks(1, "circle.ring")).await.as_u64() >= Some(2));

    browser.eval("$('.fence summary').focus()").await;
    browser.press(ENTER).await;
    browser.eval("$('#fences').scrollIntoView()").await;
    let place = "Math.round($('.fence').getBoundingClientRect().top)";
    let before = browser.eval(place).await.as_i64().unwrap();
    rack.machines[1].set_on(true);
    browser.shows("#attention", "node-1 came on while it was held off").await;
    browser.shows("#attention", "fencegate holds node-1").await;
    browser.shows(".steps", "breach").await;
    assert_eq!(browser.eval("document.activeElement === $('.fence summary')").await, true);
    let after = browser.eval(place).await.as_i64().unwrap();
    assert!(before.abs_diff(after) <= 2, "what was in view moved from {before} to {after}");
}
