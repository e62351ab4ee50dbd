//! The proxy, against servers of the test's own on loopback.

use gatework_core::environment::Environment;
use gatework_core::hosts::HostRule;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, UnixStream};

use super::{ModelRoute, NetworkProxy, ProxySettings, SOCKET_NAME};

/// Starts a server that answers each request with the request's own head. It takes the part of a
/// proxy too: after a `CONNECT`, it answers the request in the tunnel with both heads.
async fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut stream = BufReader::new(stream);
            let mut heads = read_head(&mut stream).await;
            if heads.starts_with("CONNECT") {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                heads += &read_head(&mut stream).await;
            }
            let reply = format!(
                "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{heads}",
                heads.len()
            );
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    port
}

async fn read_head(stream: &mut (impl AsyncBufReadExt + Unpin)) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).await.unwrap(), 0, "{head}");
    }
    head
}

struct Served {
    folder: TempDir,
    proxy: NetworkProxy,
}

impl Served {
    fn new(host: &str, model: Option<ModelRoute>, variables: &[(&str, &str)]) -> Self {
        let environment: Environment = variables
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        let hosts = vec![HostRule::parse(host).unwrap()];
        let folder = tempfile::tempdir().unwrap();
        let settings = ProxySettings::new(hosts, model, &environment);
        let proxy = NetworkProxy::start(folder.path(), settings).unwrap();
        Self { folder, proxy }
    }

    async fn connect(&self) -> BufReader<UnixStream> {
        let socket = self.folder.path().join(SOCKET_NAME);
        BufReader::new(UnixStream::connect(socket).await.unwrap())
    }

    async fn get(&self, address: &str, header: &str) -> String {
        get_on(self.connect().await, address, header).await
    }

    async fn get_in_tunnel(&self, host: &str) -> String {
        let mut stream = self.connect().await;
        let request = format!("CONNECT {host} HTTP/1.1\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let head = read_head(&mut stream).await;
        if !head.starts_with("HTTP/1.1 200") {
            return head;
        }
        get_on(stream, "/inside", "Accept: */*").await
    }
}

async fn get_on(mut stream: BufReader<UnixStream>, address: &str, header: &str) -> String {
    let request = format!("GET {address} HTTP/1.1\r\nConnection: close\r\n{header}\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(
            text.to_lowercase().contains(&part.to_lowercase()),
            "{part}: {text}"
        );
    }
}

#[tokio::test]
async fn a_request_reaches_the_host_that_was_allowed_whatever_its_header_says() {
    let host = format!("localhost:{}", echo_server().await);
    let served = Served::new(&host, None, &[]);
    let reply = served
        .get(&format!("http://{host}/a?b"), "Host: other.test")
        .await;
    assert_has(&reply, &["GET /a?b HTTP/1.1", &format!("host: {host}")]);
}

#[tokio::test]
async fn a_tunnel_reaches_a_host_that_is_allowed() {
    let host = format!("127.0.0.1:{}", echo_server().await);
    let served = Served::new(&host, None, &[]);
    assert_has(&served.get_in_tunnel(&host).await, &["GET /inside"]);
}

#[tokio::test]
async fn each_refused_host_is_listed_once() {
    let port = echo_server().await;
    let served = Served::new("allowed.test", None, &[]);
    let host = format!("127.0.0.1:{port}");
    let reply = served
        .get(
            &format!("http://allowed.test@{host}/"),
            "Host: allowed.test",
        )
        .await;
    assert_has(
        &reply,
        &["403", &format!("access: {{hosts: [\"{host}\"]}}")],
    );
    assert_has(&served.get_in_tunnel(&host).await, &["403"]);
    assert_has(&served.get_in_tunnel("Other.test:443").await, &["403"]);
    assert_eq!(served.proxy.refused_hosts(), [&host, "Other.test"]);
}

#[tokio::test]
async fn the_users_own_proxy_gets_requests_with_its_login() {
    let own = format!("http://user:word@127.0.0.1:{}", echo_server().await);
    let served = Served::new(
        "a.test",
        None,
        &[("HTTP_PROXY", &own), ("https_proxy", &own)],
    );
    let login = "proxy-authorization: Basic dXNlcjp3b3Jk";
    let reply = served.get("http://a.test/a", "Accept: */*").await;
    assert_has(&reply, &["GET http://a.test/a", login]);
    let reply = served.get_in_tunnel("a.test:443").await;
    assert_has(&reply, &["CONNECT a.test:443", login, "GET /inside"]);
}

#[tokio::test]
async fn the_key_is_added_only_on_the_models_routes() {
    let base_url = format!("http://127.0.0.1:{}/api/", echo_server().await);
    let mut model = ModelRoute::new(&base_url, &["/v1/messages"]).unwrap();
    let placeholder = model.hide("KEY", "the-real-key").unwrap();
    let served = Served::new("localhost", Some(model), &[]);

    let header = format!("x-api-key: {placeholder}");
    let reply = served.get("/api/v1/messages?beta=true", &header).await;
    assert_has(
        &reply,
        &["GET /api/v1/messages?beta=true", "x-api-key: the-real-key"],
    );
    for (address, header) in [
        ("/api/v1/files", header.as_str()),
        ("/api/v1/messages/../files", &header),
        (&format!("{base_url}v1/messages"), &header),
        (
            "/api/v1/messages",
            &format!("anthropic-beta: {placeholder}"),
        ),
    ] {
        assert_has(&served.get(address, header).await, &[&placeholder]);
    }
}
