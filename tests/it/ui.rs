//! The live page, in a real browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Child;

use serde_json::{Map, Value, json};

use crate::browser::*;
use crate::harness::*;

const HOSTILE: &str = r#"<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>"#;

struct Ui {
    process: Child,
    url: String,
}

impl Ui {
    fn start(repo: &Repo) -> Self {
        let (mut process, mut line) = (repo.spawn("ui --json"), String::new());
        BufReader::new(process.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        Self {
            process,
            url: serde_json::from_str::<Value>(&line).unwrap()["url"]
                .as_str()
                .unwrap()
                .into(),
        }
    }

    fn at(&self, page: &str) -> String {
        format!("{}#/{page}", self.url.split_once('#').unwrap().0)
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn only_the_page_itself_with_its_token_can_look_or_decide() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "");
    repo.run(0);
    let ui = Ui::start(&repo);
    let (host, token) = ui
        .url
        .strip_prefix("http://")
        .unwrap()
        .split_once("/#token=")
        .unwrap();
    let ask = |line: &str, headers: &str| {
        let (mut stream, mut reply, body) = (
            std::net::TcpStream::connect(host).unwrap(),
            String::new(),
            r#"{"do": "land"}"#,
        );
        write!(
            stream,
            "{line} HTTP/1.0\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    };
    let (own, bearer) = (
        format!("Host: {host}"),
        format!("Authorization: Bearer {token}"),
    );
    for (headers, status) in [
        (own.clone(), "401"),
        (format!("{own}\r\n{bearer}0"), "401"),
        (format!("{own}\r\nCookie: token={token}"), "401"),
        (bearer.clone(), "403"),
        (
            format!("{}\r\n{bearer}", own.replace("127.0.0.1", "rebound.test")),
            "403",
        ),
        (
            format!("{own}\r\n{bearer}\r\nOrigin: http://127.0.0.1:1"),
            "403",
        ),
        (format!("{own}\r\n{bearer}\r\nOrigin: null"), "403"),
    ] {
        for line in [
            "GET /api/goals",
            "GET /api/goals/p/logs?node=a",
            "POST /api/goals/p",
        ] {
            assert_eq!(&ask(line, &headers)[9..12], status, "{line} with {headers}");
        }
    }
    assert_eq!(repo.status("p"), "accepted: a accepted");
    let page = ask("GET /", &own);
    has(
        &page,
        &[
            "200 OK",
            "content-security-policy: default-src 'none'; script-src 'self';",
            "frame-ancestors 'none'",
        ],
    );
    assert!(!page.contains(token));
    has(
        &ask(
            "POST /api/goals/p",
            &format!("{own}\r\n{bearer}\r\nOrigin: http://{host}"),
        ),
        &["200 OK"],
    );
    assert_eq!(repo.status("p"), "landed: a accepted");
    has(
        &repo
            .cli(&format!("ui --port {}", host.split_once(':').unwrap().1), 3)
            .err,
        &["can't listen on port"],
    );
}

#[test]
fn a_person_takes_a_goal_from_its_inbox_to_landed_and_agents_text_stays_text() {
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
        "writer": "cat $S/hostile; echo; cp $S/handoff $GATEWORK_HANDOFF; { cat $S/hostile; echo; echo try $GATEWORK_ATTEMPT; } > page",
        "asker": format!("grep -q Lisbon $GATEWORK_BRIEF && touch zone || {{ {BINARY} board send person hello; {BINARY} board ask \"$(cat $S/hostile)\"; }}"),
        "slow": format!("echo first-line; {HOLD}; echo second-line; [ $GATEWORK_ATTEMPT = 1 ] && echo > junk || touch late"),
    });
    let nodes = json!({
        "<b>page": with(making("page", "writer"), json!({"approval": true})),
        "zone": making("zone", "asker"),
        "late": with(making("late", "slow"), json!({"attempts": 1})),
    });
    repo.cast(agents, json!({"nodes": nodes}));
    let ui = Ui::start(&repo);
    let browser = Browser::open(&ui.url);
    browser.sees("main", &["Nothing waits for you", "No goals yet"]);
    assert_eq!(browser.eval("location.hash"), "#/");

    repo.cli("submit p.yaml", 0);
    browser.sees(
        ".cards",
        &[
            "<b>page waits for approval",
            "zone has a question",
            HOSTILE,
            "1 message for you",
        ],
    );
    assert_eq!(browser.eval("document.title"), "(3) gatework");
    browser.shoot("inbox");
    browser.click((".card", "message"), "Read");
    browser.sees("dialog", &["hello"]);
    browser.press(ESCAPE);

    browser.click((".card", "<b>page"), "Review");
    browser.sees(
        "aside",
        &[
            "test -e page: passed",
            &format!("The agent warns: {HOSTILE}"),
            &format!("+{HOSTILE}\u{fffd}[2Jbeacon"),
        ],
    );
    browser.click(("aside", ""), "Log");
    browser.sees(".log", &[&format!("{HOSTILE}beacon")]);
    browser.click(("aside", ""), "Reject");
    browser.press("Say it twice");
    browser.click(("dialog", ""), "Reject");
    until("the second attempt", || {
        repo.json("status p", 0)["nodes"]["<b>page"]["attempts"] == 2
    });
    has(&repo.brief("writer", 2), &["Say it twice"]);

    browser.go(&ui.at("goals/p/graph/late/log"));
    browser.sees(".log", &["first-line"]);
    assert!(!browser.text(".log").contains("second-line"));
    browser.click((".card", "running"), "Cancel goal");
    browser.click(("dialog", ""), "Cancel goal");
    browser.sees("h1", &["cancelled"]);
    repo.release();
    browser.click((".card", "cancelled"), "Retry");
    browser.sees(".log", &["second-line"]);
    browser.click(("aside", "rejected"), "Retry node");
    browser.sees("aside h2", &["accepted"]);

    browser.go(&ui.at(""));
    browser.click((".card", "zone has a question"), "Answer");
    browser.press("Lisbon");
    browser.click(("dialog", ""), "Answer");
    browser.click((".card", "<b>page waits"), "Approve");
    browser.sees(".cards", &["p is ready to land"]);
    repo.sh("echo mine > late");
    browser.click((".card", "ready to land"), "Land");
    browser.click(("dialog", ""), "Land");
    browser.sees("dialog .problem", &["late"]);
    repo.sh("rm late");
    browser.click(("dialog", ""), "Land");
    browser.sees(".cards", &["Nothing waits for you"]);
    assert_eq!(repo.sh("tail -n 1 page; ls zone late"), "try 2\nlate\nzone");

    has(
        &repo.cli("report p", 0).out,
        &[
            "Approved     by a person",
            "A person answered: Lisbon",
            "✓ 2. writer",
        ],
    );
    browser.go(&ui.at("goals/p/board"));
    browser.sees("main", &["Tasks", "Lisbon", HOSTILE]);
    browser.shoot("board");
    repo.cli("memory add --problem <i>segfault --solution <b>reboot", 0);
    browser.go(&ui.at("memory"));
    browser.eval("document.querySelector('input').focus()");
    browser.press(&format!("segfault{ENTER}"));
    browser.sees(".cards", &["proposed", "<i>segfault", "<b>reboot"]);
    browser.shoot("memory");
    let complaints = browser.complaints();
    assert!(
        complaints.len() == 1 && complaints[0].contains("409"),
        "{complaints:?}"
    );

    let file = repo.scratch.join("report.html");
    std::fs::write(&file, repo.cli("report p --format html", 0).out).unwrap();
    assert_eq!(browser.eval("window.hacked ?? null"), Value::Null);
    browser.go(&format!("file://{}", file.display()));
    browser.click(("table", ""), "<b>page");
    browser.sees("details[open]", &["What attempt 2 changed", HOSTILE]);
    assert_eq!(
        (browser.eval("window.hacked ?? null"), browser.complaints()),
        (Value::Null, Vec::new())
    );
}

#[test]
fn a_goal_is_drawn_timed_and_priced_in_both_themes_on_any_window_and_by_keyboard() {
    let repo = Repo::new();
    let check = |name: &str, run: &str| json!({"checks": {"name": name, "run": run}});
    let node = |owns: &str, needs: Value| {
        with(
            making(owns, "scripted"),
            json!({"needs": needs, "inputs": []}),
        )
    };
    let script = r#"
        echo '{"input_tokens": 41000, "output_tokens": 2300, "usd": 0.21}' > $GATEWORK_USAGE
        case $GATEWORK_NODE in
        export)
            sleep 1
            printf 'import csv\n\ndef write(rows, out):\n    csv.writer(out, quoting=csv.QUOTE_%s).writerows(rows)\n' $([ $GATEWORK_ATTEMPT = 1 ] && echo NONE || echo MINIMAL) > export.py
            echo '{"summary": "Writes invoices as CSV. All tests pass.", "risks": "Excel may read long ids as numbers."}' > $GATEWORK_HANDOFF;;
        changelog) echo CSV >> docs.py;;
        *) echo pass > $GATEWORK_NODE.py;;
        esac"#;
    let export = json!({"task": "Write invoices as CSV.", "approval": true, "contract": check("quotes", "grep QUOTE_MINIMAL export.py")});
    let nodes = json!({
        "model": node("model.py", json!([])),
        "export": with(node("export.py", json!("model")), export),
        "tax": with(node("tax.py", json!("model")), json!({"attempts": 1, "contract": check("rounding", "echo 'expected 242, got 241'; false")})),
        "cli": node("cli.py", json!(["export", "model"])),
        "docs": node("docs.py", json!([])),
        "changelog": node("docs.py", json!([])),
    });
    repo.cast(
        json!({"scripted": script}),
        json!({"name": "invoices", "nodes": nodes}),
    );
    repo.commit("git mv p.yaml invoices.yaml");
    repo.cli("run invoices.yaml", 4);
    let ui = Ui::start(&repo);
    let browser = Browser::open(&ui.url);
    browser.go(&ui.at("goals/invoices"));
    browser.sees(
        ".canvas",
        &[
            "model\n✓accepted",
            "export\n?paused",
            "tax\n✗rejected",
            "cli\n○waiting",
        ],
    );
    let dashes = "['needs', 'serialized'].map(kind => [...document.querySelectorAll(`.canvas .${kind}`)].map(edge => getComputedStyle(edge).strokeDasharray != 'none'))";
    assert_eq!(
        browser.eval(dashes),
        json!([[false, false, false, false], [true]])
    );

    browser.eval("[...document.querySelectorAll('.node')].find(node => node.title.startsWith('export')).focus()");
    browser.press(&format!("{RIGHT}{ENTER}"));
    browser.sees("aside h2", &["cli"]);
    browser.press(ESCAPE);
    until("the node to close", || browser.text("aside").is_empty());
    has(&browser.eval("document.activeElement.title"), &["cli"]);

    browser.go(&ui.at("goals/invoices/graph/export"));
    browser.click(("aside", ""), "What attempt 2 changed");
    browser.sees("aside mark", &["NONE", "MINIMAL"]);
    let background = || browser.eval("getComputedStyle(document.body).backgroundColor");
    let light = background();
    browser.shoot("graph");
    browser.look_as(1400, "dark");
    assert_ne!(background(), light);
    browser.shoot("graph-dark");
    for (page, parts) in [
        (
            "goals/invoices/timeline",
            &["Critical path: model → export", "waited"][..],
        ),
        (
            "goals/invoices/report",
            &["expected 242, got 241", "export's agent warns"],
        ),
        ("goals/invoices/graph/tax", &["expected 242, got 241"]),
        ("spend", &["$1.26", "scripted"]),
        ("goals", &["3 of 6"]),
        ("", &["export waits for approval", "tax was rejected"]),
    ] {
        browser.go(&ui.at(page));
        browser.sees("main", parts);
        for (width, scheme) in [(380, "dark"), (1400, "light")] {
            browser.look_as(width, scheme);
            browser.shoot(&format!("{width}-{}", page.replace('/', "-")));
        }
    }
    browser.click(("#top", ""), "Theme");
    browser.click(("#top", ""), "Theme");
    assert_ne!(background(), light);

    // One node fails, so that the 199 others need no agent.
    let many = (1..200).map(|at| {
        (
            format!("port-{at}"),
            node(
                &format!("f{at}"),
                json!(if at < 150 {
                    "base".into()
                } else {
                    format!("port-{}", at - 100)
                }),
            ),
        )
    });
    let nodes = Map::from_iter(many.chain([(
        "base".into(),
        with(node("base", json!([])), json!({"attempts": 1})),
    )]));
    repo.cast(
        json!({"scripted": "false"}),
        json!({"name": "wide", "nodes": nodes}),
    );
    repo.cli("run p.yaml", 1);
    browser.go(&ui.at("goals/wide"));
    browser.sees(".tools", &["199 blocked"]);
    let boxes = "[...document.querySelectorAll('.node')].map(node => node.getBoundingClientRect())";
    let apart = "(a, b) => a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top";
    assert_eq!(browser.eval(&format!("{boxes}.filter((a, i, all) => a.width > 100 && all.every((b, j) => i == j || ({apart})(a, b))).length")), 200);
    browser.shoot("200-nodes");
    browser.eval("document.querySelector('input').focus()");
    browser.press("port-199");
    assert_eq!(browser.text(".node:not(.dim) b"), "port-199");
    assert_eq!(browser.complaints(), [""; 0]);

    repo.cli("daemon stop", 0);
    browser.sees("#trouble", &["the daemon is stopped"]);
    assert_eq!(repo.daemon()["running"], false);
    browser.eval("localStorage.clear()");
    browser.go(&ui.at("goals"));
    browser.sees("#trouble", &["with its token"]);
}
