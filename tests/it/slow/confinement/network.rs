//! The hosts that an agent, `prepare` and `warm` reach.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;

#[test]
fn a_server_on_loopback_is_out_of_reach_with_or_without_the_proxy() {
    for (repo, isolation) in in_each_isolation() {
        let server = LoopbackServer::start();
        let url = server.url();
        let script = format!("{GET} --noproxy '*' {url}; {GET} --noproxy '' {url}");
        assert_eq!(
            output_of(&repo, &script, json!({"isolation": isolation})),
            ""
        );
        assert_eq!(server.asked(), [""; 0]);
        let line = format!("access: {{hosts: [\"{}\"]}}", server.host);
        assert_contains(&repo.cli("report p", 0).out, &[&line]);
        assert_contains(&repo.cli("logs p a", 0).out, &[&line]);
        assert_contains(&repo.brief("maker", 1), &["gatework board ask"]);
    }
}

#[test]
fn a_port_that_is_listed_or_named_by_a_variable_works_as_outside() {
    for (repo, isolation) in in_each_isolation() {
        let [listed, named, other] = [(); 3].map(|()| LoopbackServer::start());
        let script =
            [&listed, &named, &other].map(|server| format!("{GET} {}; echo", server.url()));
        let agent = json!({
            "isolation": isolation,
            "access": {"hosts": listed.host},
            "env": {"OPENAI_BASE_URL": named.url()},
        });
        assert_eq!(output_of(&repo, &script.join(";"), agent), "served served");
    }
}

#[test]
fn a_star_opens_the_network() {
    for (repo, isolation) in in_each_isolation() {
        let script = format!("{GET} --noproxy '*' {}", LoopbackServer::start().url());
        let agent = json!({"isolation": isolation, "access": {"hosts": "*"}});
        assert_eq!(output_of(&repo, &script, agent), "served");
        assert_contains(&repo.cli("report p", 0).out, &["could reach every host"]);
    }
}

#[test]
fn allowed_names_go_through_the_users_own_proxy_whose_login_stays_outside() {
    let mut repo = Repo::new();
    let proxy = LoopbackServer::start();
    repo.set_env(
        "http_proxy",
        &format!("http://user:{CANARY}@{}", proxy.host),
    );
    repo.configure(json!({"access": {"hosts": "*.given.test"}}));
    let script = format!(
        "for host in pypi.org a.given.test other.test; do {GET} http://$host/ > /dev/null; done; \
         cat /proc/*/environ | grep -c user:"
    );
    assert_eq!(output_of(&repo, &script, json!({})), "0");
    assert_eq!(proxy.asked(), ["http://pypi.org/", "http://a.given.test/"]);
    assert_contains(
        &proxy.lines().concat().to_lowercase(),
        &["proxy-authorization: basic"],
    );
}

#[test]
fn an_answer_takes_up_the_access_that_was_asked_for() {
    let repo = Repo::new();
    let server = LoopbackServer::start();
    let script = format!(
        "{GET} --noproxy '' {} || gatework board ask 'May I?'",
        server.url()
    );
    commit_script(&repo, &script, json!({}), json!({}));
    repo.run(4);
    assert_contains(&repo.cli("report p", 0).out, &["refused to connect"]);

    let agent = json!({"access": {"hosts": server.host}});
    commit_script(&repo, &script, agent, json!({}));
    repo.cli("board answer a yes --goal p", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.goal_file("a"), "served");
    let report = repo.cli("report p", 0).out;
    assert!(!report.contains("refused to connect"), "{report}");
}

#[test]
fn a_secret_in_the_name_of_a_refused_host_is_masked() {
    let mut repo = Repo::new();
    repo.set_env("TOKEN", "MixedCase123456");
    output_of(
        &repo,
        &format!("{GET} http://$TOKEN.test/"),
        json!({"pass_env": "TOKEN"}),
    );
    assert_eq!(
        repo.json("report p", 0)["nodes"][0]["refused_hosts"],
        json!(["$TOKEN.test"])
    );
}

#[test]
fn the_proxy_outlives_a_killed_daemon() {
    let repo = Repo::new();
    let server = LoopbackServer::start();
    let script = format!("{HOLD}; {GET} {}", server.url());
    commit_script(
        &repo,
        &script,
        json!({"access": {"hosts": server.host}}),
        json!({}),
    );
    repo.submit_until_held();
    repo.finish_agent_without_daemon();
    repo.cli("wait p", 0);
    assert_eq!(repo.goal_file("a"), "served");
}

#[test]
fn prepare_reaches_the_hosts_of_the_bases_manifests_but_none_that_an_agent_adds() {
    for mut repo in on_each_engine() {
        let proxy = LoopbackServer::start();
        repo.set_env("http_proxy", &proxy.url());
        repo.commit("echo http://old.test/ > requirements.txt");
        let run = format!("for url in $(cat requirements.txt); do {GET} $url || exit; done");
        let prepare = json!({"run": run, "inputs": "requirements.txt"});
        let node = with_keys(
            node_making("requirements.txt", "maker"),
            json!({"attempts": 1}),
        );
        repo.commit_with_agents(
            json!({"maker": "echo http://new.test/ > requirements.txt"}),
            json!({"sandbox": {"prepare": prepare}, "nodes": {"a": node}}),
        );
        assert_contains(
            repo.run(1)["reason"].as_str().unwrap(),
            &[r#"access: {hosts: ["new.test"]}"#],
        );
        assert_eq!(proxy.asked(), ["http://old.test/"]);
    }
}

#[test]
fn prepare_reaches_only_what_it_is_given() {
    for repo in on_each_engine() {
        let [given, other] = [(); 2].map(|()| LoopbackServer::start());
        repo.sh("echo mirror > ~/.npmrc; chmod -R a+rX ~ ..");
        let run = format!(
            "({GET} {}; {GET} --noproxy '*' {}; cat ~/.npmrc) > got",
            given.url(),
            other.url()
        );
        let prepare = json!({"run": run, "access": {"hosts": given.host, "read": "~/.npmrc"}});
        commit_script(
            &repo,
            "cat got",
            json!({}),
            json!({"sandbox": {"prepare": prepare}}),
        );
        repo.run(0);
        assert_eq!(repo.goal_file("a"), "servedmirror");
        assert_contains(&repo.cli("report p", 0).out, &["prepare may read ~/.npmrc"]);
    }
}

#[test]
fn a_warm_that_was_refused_a_host_runs_again_once_that_is_given() {
    let repo = Repo::new();
    let server = LoopbackServer::start();
    let warm = format!("{GET} --noproxy '' {}", server.url());
    commit_script(&repo, "true", json!({}), json!({"sandbox": {"warm": warm}}));
    repo.run(0);
    assert_contains(
        &repo.cli("report p", 0).out,
        &["refused to connect", &server.host],
    );
    repo.configure(json!({"access": {"hosts": server.host}}));
    repo.cli("gate p.yaml", 1);
    assert_eq!(server.asked(), ["/"]);
}

#[test]
fn an_agent_installs_a_package_with_pip_and_with_cargo() {
    let mut repo = Repo::new();
    repo.inherit_env(|name| {
        name.contains("CERT")
            || name.contains("_CA")
            || name.contains("INDEX")
            || name.starts_with("RUSTUP_")
            || name.to_lowercase().ends_with("_proxy")
    });
    if let (Err(_), Ok(home)) = (std::env::var("RUSTUP_HOME"), std::env::var("HOME")) {
        repo.set_env("RUSTUP_HOME", &format!("{home}/.rustup"));
    }
    let script = "set -e; cd /tmp
        python3 -m pip install --quiet --target site six==1.16.0
        PYTHONPATH=site python3 -c 'import six; print(six.__version__)'
        cargo new --quiet --lib user; cd user; cargo add --quiet itoa@=1.0.11; cargo check --quiet
        ls ~/.cargo/registry/src/*";
    assert_eq!(output_of(&repo, script, json!({})), "1.16.0 itoa-1.0.11");
}

/// A model's API behind TLS, which answers with the key that it was sent, backwards.
const HTTPS_SERVER: &str = r#"
import http.server, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.headers["x-api-key"][::-1].encode())
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("server.pem", "server.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.timeout = 90
server.handle_request()
"#;

/// Returns what an agent that stands in for Claude Code gets from that server.
fn reply_over_tls(trusts_certificate: bool) -> String {
    let mut repo = Repo::new();
    repo.sh(
        "cd $S; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
         -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE \
         -keyout server.key -out server.pem",
    );
    let mut python = repo.command("/usr/bin/python3");
    python.args(["-c", HTTPS_SERVER]).current_dir(&repo.scratch);
    let mut server = python
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut port = String::new();
    BufReader::new(server.stdout.take().unwrap())
        .read_line(&mut port)
        .unwrap();

    repo.set_env(
        "ANTHROPIC_BASE_URL",
        &format!("https://localhost:{}", port.trim()),
    );
    repo.set_env("ANTHROPIC_API_KEY", "dummy-key-123");
    if trusts_certificate {
        let certificate = repo.scratch.join("server.pem");
        repo.set_env("NODE_EXTRA_CA_CERTS", certificate.to_str().unwrap());
    }
    let script = r#"curl --silent -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1/models > a
        echo '{"type": "result", "subtype": "success"}'"#;
    let agent = json!({"use": "claude", "run": ["sh", "-c", script, "sh"]});
    let node = with_keys(node_making("a", "maker"), json!({"task": "Ask."}));
    repo.commit_json(&json!({"agents": {"maker": agent}, "nodes": {"a": node}}));
    repo.run(0);
    server.wait().unwrap();
    repo.goal_file("a")
}

#[test]
fn the_key_goes_to_the_model_over_tls_with_the_users_certificates() {
    assert_eq!(reply_over_tls(true), "321-yek-ymmud");
}

#[test]
fn the_key_goes_to_no_server_whose_certificate_is_unknown() {
    assert_contains(
        &reply_over_tls(false),
        &["couldn't get through", "certificate"],
    );
}
