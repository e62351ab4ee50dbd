//! The live page, in a real browser.

use serde_json::{Value, json};

use crate::harness::browser::{Browser, ENTER, ESCAPE, RIGHT};
use crate::harness::*;
use crate::ui::Ui;

/// Markup that sets `window.hacked` if a page ever takes it for more than text.
pub const HOSTILE: &str =
    r#"<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>"#;

/// A repository with its page open in a browser.
pub struct Session {
    pub browser: Browser,
    pub ui: Ui,
    pub repo: Repo,
}

impl Session {
    pub fn open(repo: Repo) -> Self {
        let ui = Ui::start(&repo);
        let browser = Browser::open(&ui.url);
        Self { browser, ui, repo }
    }
}

/// Commits three nodes that each need a person, and whose agents say hostile things. `<b>page`
/// needs approval, `zone` asks a question, and `late` is held and then fails once.
fn project_that_needs_a_person() -> Repo {
    let repo = Repo::new();
    std::fs::write(
        repo.scratch.join("hostile"),
        format!("{HOSTILE}\u{1b}[2Jbeacon"),
    )
    .unwrap();
    std::fs::write(
        repo.scratch.join("handoff"),
        json!({"summary": HOSTILE, "risks": [HOSTILE]}).to_string(),
    )
    .unwrap();
    let agents = json!({
        "writer": "cat $S/hostile; echo; cp $S/handoff $GATEWORK_HANDOFF; \
            { cat $S/hostile; echo; echo try $GATEWORK_ATTEMPT; } > page",
        "asker": format!("grep -q Lisbon $GATEWORK_BRIEF && touch zone || \
            {{ {BINARY} board send person hello; {BINARY} board ask \"$(cat $S/hostile)\"; \
            }}"),
        "slow": format!("echo first-line; {HOLD}; echo second-line; [ $GATEWORK_ATTEMPT = 1 ] && \
            echo > junk || touch late"),
    });
    let nodes = json!({
        "<b>page": with_keys(node_making("page", "writer"), json!({"approval": true})),
        "zone": node_making("zone", "asker"),
        "late": with_keys(node_making("late", "slow"), json!({"attempts": 1})),
    });
    repo.commit_with_agents(agents, json!({"nodes": nodes}));
    repo
}

#[test]
fn a_person_takes_a_goal_with_hostile_text_from_its_inbox_to_landed() {
    let session = Session::open(project_that_needs_a_person());
    submit_to_an_empty_inbox(&session);
    reject_the_first_change(&session);
    cancel_then_retry(&session);
    settle_what_waits(&session);
    land_past_a_file_in_the_way(&session);
    look_at_the_board(&session);
    // The one error is the landing that was refused.
    let errors = session.browser.take_errors();
    assert!(errors.len() == 1 && errors[0].contains("409"), "{errors:?}");
    assert_eq!(session.browser.eval("window.hacked ?? null"), Value::Null);
    open_the_saved_report(&session);
}

fn submit_to_an_empty_inbox(session: &Session) {
    let Session { browser, repo, .. } = session;
    browser.wait_for_text("main", &["Nothing waits for you", "No goals yet"]);
    assert_eq!(browser.eval("location.hash"), "#/");

    repo.cli("submit p.yaml", 0);
    browser.wait_for_text(
        ".cards",
        &[
            "<b>page waits for approval",
            "zone has a question",
            HOSTILE,
            "1 message for you",
        ],
    );
    assert_eq!(browser.eval("document.title"), "(3) gatework");
    browser.screenshot("inbox");
    browser.click(".card", "message", "Read");
    browser.wait_for_text("dialog", &["hello"]);
    browser.press(ESCAPE);
}

fn reject_the_first_change(session: &Session) {
    let Session { browser, repo, .. } = session;
    browser.click(".card", "<b>page", "Review");
    browser.click(".work > summary", "<b>page", "Report");
    browser.wait_for_text(
        "aside",
        &[
            "test -e page: passed",
            &format!("The agent warns: {HOSTILE}"),
            &format!("+{HOSTILE}\u{fffd}[2Jbeacon"),
        ],
    );
    browser.click("aside", "", "Log");
    browser.wait_for_text(".log", &[&format!("{HOSTILE}beacon")]);
    browser.click("aside", "", "Reject");
    browser.press("Say it twice");
    browser.click("dialog", "", "Reject");
    wait_until("the second attempt", || {
        repo.json("status p", 0)["nodes"]["<b>page"]["attempts"] == 2
    });
    assert_contains(&repo.brief("writer", 2), &["Say it twice"]);
}

fn cancel_then_retry(session: &Session) {
    let Session { browser, ui, repo } = session;
    browser.visit(&ui.at("goals/p/graph/late/log"));
    browser.wait_for_text(".log", &["first-line"]);
    assert!(!browser.text(".log").contains("second-line"));
    browser.click(".card", "running", "Cancel goal");
    browser.click("dialog", "", "Cancel goal");
    browser.wait_for_text("h1", &["cancelled"]);
    repo.release();
    browser.click(".card", "cancelled", "Retry");
    browser.wait_for_text(".log", &["second-line"]);
    browser.click("aside", "rejected", "Retry node");
    browser.wait_for_text("aside h2", &["accepted"]);
}

fn settle_what_waits(session: &Session) {
    let Session { browser, ui, .. } = session;
    browser.visit(&ui.at(""));
    browser.click(".card", "zone has a question", "Answer");
    browser.press("Lisbon");
    browser.click("dialog", "", "Answer");
    browser.click(".card", "<b>page waits", "Approve");
    browser.wait_for_text(".cards", &["p is ready to land"]);
}

fn land_past_a_file_in_the_way(session: &Session) {
    let Session { browser, repo, .. } = session;
    repo.sh("echo mine > late");
    browser.click(".card", "ready to land", "Land");
    browser.click("dialog", "", "Land");
    browser.wait_for_text("dialog .problem", &["late"]);
    repo.sh("rm late");
    browser.click("dialog", "", "Land");
    browser.wait_for_text(".cards", &["Nothing waits for you"]);
    assert_eq!(repo.sh("tail -n 1 page; ls zone late"), "try 2\nlate\nzone");
    assert_contains(
        &repo.cli("report p", 0).out,
        &[
            "Approved     by a person",
            "A person answered: Lisbon",
            "✓ 2. writer",
        ],
    );
}

fn look_at_the_board(session: &Session) {
    let Session { browser, ui, .. } = session;
    browser.visit(&ui.at("goals/p/board"));
    browser.wait_for_text("main", &["Tasks", "Lisbon", HOSTILE]);
    browser.screenshot("board");
}

fn open_the_saved_report(session: &Session) {
    let Session { browser, repo, .. } = session;
    let file = repo.scratch.join("report.html");
    std::fs::write(&file, repo.cli("report p --format html", 0).out).unwrap();
    browser.visit(&format!("file://{}", file.display()));
    browser.click("table", "", "<b>page");
    browser.wait_for_text("details[open]", &["What attempt 2 changed", HOSTILE]);
    assert_eq!(browser.eval("window.hacked ?? null"), Value::Null);
    assert_eq!(browser.take_errors(), [""; 0]);
}

#[test]
fn the_memory_is_searched_with_its_markup_shown_as_text() {
    let Session { browser, ui, repo } = &Session::open(Repo::new());
    repo.cli("memory add --problem <i>segfault --solution <b>reboot", 0);
    browser.visit(&ui.at("memory"));
    wait_until("the search field", || {
        browser.eval("document.querySelector('input') != null") == true
    });
    browser.eval("document.querySelector('input').focus()");
    browser.press(&format!("segfault{ENTER}"));
    browser.wait_for_text(".cards", &["proposed", "<i>segfault", "<b>reboot"]);
    browser.screenshot("memory");
    assert_eq!(browser.take_errors(), [""; 0]);
}

/// Returns a node of the agent `scripted` that reads only what it needs.
fn node(owns: &str, needs: Value) -> Value {
    with_keys(
        node_making(owns, "scripted"),
        json!({"needs": needs, "inputs": []}),
    )
}

/// Runs the goal `invoices`, which ends with nodes that are accepted, paused, rejected and waiting.
fn invoices() -> Repo {
    let repo = Repo::new();
    let check = |name: &str, run: &str| json!({"checks": {"name": name, "run": run}});
    let script = r#"
        echo '{"input_tokens": 41000, "output_tokens": 2300, "usd": 0.21}' > $GATEWORK_USAGE
        case $GATEWORK_NODE in
        export)
            sleep 1
            quoting=$([ $GATEWORK_ATTEMPT = 1 ] && echo NONE || echo MINIMAL)
            printf 'import csv\n\ndef write(rows, out):\n' > export.py
            echo "    csv.writer(out, quoting=csv.QUOTE_$quoting).writerows(rows)" >> export.py
            echo '{"summary": "Writes invoices as CSV. All tests pass.",
                "risks": "Excel may read long ids as numbers."}' > $GATEWORK_HANDOFF;;
        changelog) echo CSV >> docs.py;;
        *) echo pass > $GATEWORK_NODE.py;;
        esac"#;
    let export = json!({
        "task": "Write invoices as CSV.",
        "approval": true,
        "contract": check("quotes", "grep QUOTE_MINIMAL export.py"),
    });
    let nodes = json!({
        "model": node("model.py", json!([])),
        "export": with_keys(node("export.py", json!("model")), export),
        "tax": with_keys(node("tax.py", json!("model")), json!({
            "attempts": 1,
            "contract": check("rounding", "echo 'expected 242, got 241'; false"),
        })),
        "cli": node("cli.py", json!(["export", "model"])),
        "docs": node("docs.py", json!([])),
        "changelog": node("docs.py", json!([])),
    });
    repo.commit_with_agents(
        json!({"scripted": script}),
        json!({"name": "invoices", "nodes": nodes}),
    );
    repo.commit("git mv p.yaml invoices.yaml");
    repo.cli("run invoices.yaml", 4);
    repo
}

#[test]
fn the_graph_of_a_goal_can_be_walked_by_keyboard() {
    let Session { browser, ui, .. } = &Session::open(invoices());
    browser.visit(&ui.at("goals/invoices"));
    browser.wait_for_text(
        ".canvas",
        &[
            "model\n✓accepted",
            "export\n?paused",
            "tax\n✗rejected",
            "cli\n○waiting",
        ],
    );
    let dashes = "['needs', 'serialized'].map(kind => [...document.querySelectorAll(`.canvas \
        .${kind}`)].map(edge => getComputedStyle(edge).strokeDasharray != 'none'))";
    assert_eq!(
        browser.eval(dashes),
        json!([[false, false, false, false], [true]])
    );

    browser.eval(
        "[...document.querySelectorAll('.node')].find(node => \
         node.title.startsWith('export')).focus()",
    );
    browser.press(&format!("{RIGHT}{ENTER}"));
    browser.wait_for_text("aside h2", &["cli"]);
    browser.press(ESCAPE);
    wait_until("the node to close", || browser.text("aside").is_empty());
    assert_contains(&browser.eval("document.activeElement.title"), &["cli"]);
    assert_eq!(browser.take_errors(), [""; 0]);
}

#[test]
fn every_page_fits_any_window_in_both_themes() {
    let Session { browser, ui, .. } = &Session::open(invoices());
    browser.visit(&ui.at("goals/invoices/graph/export"));
    browser.click("aside", "", "What attempt 2 changed");
    browser.wait_for_text("aside mark", &["NONE", "MINIMAL"]);
    let background = || browser.eval("getComputedStyle(document.body).backgroundColor");
    let light = background();
    browser.screenshot("graph");
    browser.emulate(1400, "dark");
    assert_ne!(background(), light);
    browser.screenshot("graph-dark");
    for (page, parts) in [
        (
            "goals/invoices/timeline",
            &["Critical path: model → export", "waited"][..],
        ),
        (
            "goals/invoices/report",
            &["expected 242, got 241", "export: the agent warns"],
        ),
        ("goals/invoices/graph/tax", &["expected 242, got 241"]),
        ("spend", &["$1.26", "scripted"]),
        ("goals", &["3 of 6"]),
        ("", &["export waits for approval", "tax was rejected"]),
    ] {
        browser.visit(&ui.at(page));
        browser.wait_for_text("main", parts);
        for (width, scheme) in [(380, "dark"), (1400, "light")] {
            browser.emulate(width, scheme);
            browser.screenshot(&format!("{width}-{}", page.replace('/', "-")));
        }
    }
    browser.click("#top", "", "Theme");
    browser.click("#top", "", "Theme");
    assert_ne!(background(), light);
    assert_eq!(browser.take_errors(), [""; 0]);
}

#[test]
fn a_graph_of_200_nodes_stays_readable() {
    // The node `base` fails, so that the 199 others need no agent.
    let mut nodes = json!({"base": with_keys(node("base", json!([])), json!({"attempts": 1}))});
    for number in 1..200 {
        let needs = if number < 150 {
            "base".into()
        } else {
            format!("port-{}", number - 100)
        };
        nodes[format!("port-{number}")] = node(&format!("f{number}"), json!(needs));
    }
    let repo = Repo::new();
    repo.commit_with_agents(
        json!({"scripted": "false"}),
        json!({"name": "wide", "nodes": nodes}),
    );
    repo.cli("run p.yaml", 1);

    let Session { browser, ui, .. } = &Session::open(repo);
    browser.visit(&ui.at("goals/wide"));
    browser.wait_for_text(".tools", &["199 blocked"]);
    let boxes = "[...document.querySelectorAll('.node')].map(node => node.getBoundingClientRect())";
    let apart = "(a, b) => a.right <= b.left || b.right <= a.left || a.bottom <= b.top || \
        b.bottom <= a.top";
    assert_eq!(
        browser.eval(&format!(
            "{boxes}.filter((a, i, all) => a.width > 100 && all.every((b, j) => i == j || \
             ({apart})(a, b))).length"
        )),
        200
    );
    browser.screenshot("200-nodes");
    browser.eval("document.querySelector('input').focus()");
    browser.press("port-199");
    assert_eq!(browser.text(".node:not(.dim) b"), "port-199");
    assert_eq!(browser.take_errors(), [""; 0]);
}

#[test]
fn the_page_says_why_it_cannot_reach_the_daemon() {
    let Session { browser, ui, repo } = &Session::open(Repo::with_accepted_goal());
    browser.wait_for_text(".cards", &["p is ready to land"]);
    repo.cli("daemon stop", 0);
    browser.wait_for_text("#trouble", &["the daemon is stopped"]);
    assert_eq!(repo.daemon_status()["running"], false);
    browser.eval("localStorage.clear()");
    browser.visit(&ui.at("goals"));
    browser.wait_for_text("#trouble", &["with its token"]);
}

#[test]
fn temporary_queue() {
    let Session { browser, ui, .. } = &Session::open(Repo::with_accepted_goal());
    browser.wait_for_text(".cards", &["ready to land"]);
    browser.eval(r#"(real => window.fetch = async (url, o) => { if (url == '/api/queue') window.sentBody = o.body; const r = await real(url, o); if (url != '/api/goals') return r;
      const {goals:[g]} = await r.json();
      return Response.json({goals: [g, {...g, id:'tax', state:'stale', reason:'main has moved', left_out:'check `unit` fails on top of export'}, {...g,id:'two',queue:{branch:'main',place:2}}, {...g,id:'one',state:'running',queue:{branch:'main',place:1}}, {...g,id:'rel',left_out:'x',queue:{branch:'release/1',place:1}}]}) })(window.fetch.bind(window))"#);
    browser.wait_for_text(".queue", &["two"]);
    browser.screenshot("tmp-queue");
    browser.click(".heading", "", "Land all");
    browser.click("dialog", "", "Land all");
    wait_until("x", || !browser.text("dialog .problem").is_empty());
    println!(
        "{} {}",
        browser.text("dialog"),
        browser.eval("window.sentBody")
    );
    browser.press(ESCAPE);
    browser.visit(&ui.at("goals/rel"));
    browser.wait_for_text("main", &["on release/1, at place 1", "left it out: x"]);
}
