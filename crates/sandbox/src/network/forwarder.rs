//! The first process inside a confined place. It offers the network proxy on the inner loopback, gives
//! the command its variables, runs it, and ends with its exit code.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gatework_core::environment::{Environment, PROXIES};
use gatework_core::hosts::HostRule;
use gatework_platform::inheritance;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixStream};

use super::{LentGatework, SOCKET_NAME};
use crate::layout::NETWORK;
use crate::signals::StopSignals;
use crate::virtual_machine::{PROXY_SOCKET, RelayedSocket};

/// The proxy has a loopback address of its own, so that it is in the way of no server of the command's.
const PROXY_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// What a forwarder is told. It travels as an argument, so it holds no secret.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Forwarder {
    proxy_port: u16,
    /// Each of these ports of the outer loopback is offered on the inner one too.
    loopback: Vec<HostRule>,
    /// The proxy's socket comes by a relay, and so is not in the folder that would be mounted.
    #[serde(default)]
    is_relayed: bool,
    /// The command gets these, over those that the forwarder has.
    pub(crate) variables: Environment,
    /// These folders come last on the command's PATH.
    pub(crate) last_on_path: Vec<PathBuf>,
}

impl Forwarder {
    pub const SUBCOMMAND: &str = "forward";

    /// The proxy's port is one that is free outside too, since the network may be shared.
    pub(crate) fn new() -> Result<Self> {
        let free = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        Ok(Self {
            proxy_port: free.context("no port is free")?.local_addr()?.port(),
            ..Self::default()
        })
    }

    /// The address of the proxy, as the command sees it.
    pub(crate) fn proxy_url(&self) -> String {
        format!("http://{PROXY_ADDRESS}:{}", self.proxy_port)
    }

    /// Points the command at the proxy, which allows these hosts. `own` are the variables that the
    /// command has otherwise.
    pub(crate) fn send_all_through_proxy(&mut self, hosts: &[HostRule], own: &Environment) {
        let mut ports = BTreeSet::new();
        let mut is_any_port_allowed = false;
        for rule in hosts.iter().filter(|rule| rule.is_localhost()) {
            match rule.port() {
                Some(port) if ports.insert(port) => self.loopback.push(rule.clone()),
                Some(_) => {}
                None => is_any_port_allowed = true,
            }
        }
        let mut direct = vec![PROXY_ADDRESS.to_string()];
        if !is_any_port_allowed {
            direct.extend(["localhost", "127.0.0.1", "0.0.0.0", "::1"].map(String::from));
        }

        let url = self.proxy_url();
        for name in PROXIES
            .iter()
            .chain(&["YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"])
        {
            let is_list = name.eq_ignore_ascii_case("no_proxy");
            let value = if is_list {
                direct.join(",")
            } else {
                url.clone()
            };
            self.variables.insert(name.to_string(), value);
        }
        self.variables
            .insert("NODE_USE_ENV_PROXY".into(), "1".into());
        let mut java = self.java_options(&direct);
        if let Some(declared) = self.variables.get(JAVA_OPTIONS).or(own.get(JAVA_OPTIONS)) {
            java = format!("{declared} {java}");
        }
        self.variables.insert(JAVA_OPTIONS.into(), java);
    }

    /// With the network open, only requests for the model go to gatework's proxy. They must not be
    /// sent to the user's own.
    pub(crate) fn keep_user_proxy(&mut self, own: &Environment) {
        let listed = own.get("no_proxy").or(own.get("NO_PROXY"));
        let list = match listed {
            Some(list) if list == "*" => return,
            Some(list) => format!("{list},{PROXY_ADDRESS}"),
            None => PROXY_ADDRESS.to_string(),
        };
        for name in ["no_proxy", "NO_PROXY"] {
            self.variables.insert(name.into(), list.clone());
        }
    }

    fn java_options(&self, direct: &[String]) -> String {
        let mut options = Vec::new();
        for scheme in ["http", "https"] {
            options.push(format!("-D{scheme}.proxyHost={PROXY_ADDRESS}"));
            options.push(format!("-D{scheme}.proxyPort={}", self.proxy_port));
        }
        options.push(format!("-Dhttp.nonProxyHosts={}", direct.join("|")));
        // Maven 3.9 and Maven 4 heed those properties only when told to.
        options.push("-Daether.connector.http.useSystemProperties=true".into());
        options.push("-Daether.transport.apache.useSystemProperties=true".into());
        options.join(" ")
    }

    /// Returns the words that go before a command, for it to run under this forwarder.
    pub(crate) fn command(&self, gatework: &LentGatework) -> Result<Vec<String>> {
        let mut words = gatework.command.clone();
        words.push(Self::SUBCOMMAND.into());
        words.push(serde_json::to_string(self)?);
        words.push("--".into());
        Ok(words)
    }

    /// Has the forwarder reach the proxy that listens in this folder by a relay, which it returns.
    pub(crate) fn use_relay(&mut self, folder: &Path, gatework: &LentGatework) -> RelayedSocket {
        self.is_relayed = true;
        gatework.relay(folder.join(SOCKET_NAME), PROXY_SOCKET)
    }

    /// Runs inside. `settings` is the JSON that `command` put on the command line.
    pub async fn run(settings: &str, argv: &[String]) -> Result<i32> {
        let forwarder: Self = serde_json::from_str(settings)?;
        // The command gets these signals too, and the forwarder must outlast it.
        let _signals = StopSignals::listen()?;
        forwarder.listen().await?;

        let (program, arguments) = argv.split_first().context("there is no command")?;
        let mut command = tokio::process::Command::new(program);
        inheritance::reset_signals(command.as_std_mut());
        command.args(arguments).envs(&forwarder.variables);
        if !forwarder.last_on_path.is_empty() {
            command.env("PATH", forwarder.search_path());
        }
        match command.status().await {
            Ok(status) => Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0))),
            Err(error) => {
                eprintln!("gatework: can't run {program}: {error}");
                // A shell exits with this code for a command that it can't find.
                Ok(127)
            }
        }
    }

    fn search_path(&self) -> String {
        let inherited = std::env::var("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
        let mut path = self.variables.get("PATH").cloned().unwrap_or(inherited);
        for folder in &self.last_on_path {
            path += &format!(":{}", folder.display());
        }
        path
    }

    async fn listen(&self) -> Result<()> {
        let socket = if self.is_relayed {
            PROXY_SOCKET.into()
        } else {
            Path::new(NETWORK).join(SOCKET_NAME)
        };
        let serve =
            |listener, target| drop(tokio::spawn(forward_each(listener, socket.clone(), target)));
        let listener = TcpListener::bind((PROXY_ADDRESS, self.proxy_port)).await;
        serve(listener.context("can't listen for the proxy")?, None);
        for rule in &self.loopback {
            let port = rule.port().unwrap_or_default();
            match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
                Ok(listener) => serve(listener, Some(rule.clone())),
                Err(error) => eprintln!(
                    "gatework: {rule} is reached only through the proxy, since that port can't \
                     be offered here ({error}); one from 1024 up can"
                ),
            }
            // There may be no IPv6.
            if let Ok(listener) = TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await {
                serve(listener, Some(rule.clone()));
            }
        }
        Ok(())
    }
}

/// With a target, each connection becomes a tunnel to it. Without one, it talks to the proxy itself.
async fn forward_each(listener: TcpListener, socket: PathBuf, target: Option<HostRule>) {
    loop {
        match listener.accept().await {
            Ok((inner, _)) => drop(tokio::spawn(forward(inner, socket.clone(), target.clone()))),
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
        }
    }
}

async fn forward(mut inner: TcpStream, socket: PathBuf, target: Option<HostRule>) -> Result<()> {
    inner.set_nodelay(true)?;
    let mut proxy = BufReader::new(UnixStream::connect(socket).await?);
    if let Some(target) = target {
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n");
        proxy.write_all(request.as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(proxy.read_line(&mut head).await? > 0, "the proxy hung up");
        }
        ensure!(
            head.starts_with("HTTP/1.1 200"),
            "the proxy opened no tunnel"
        );
    }
    copy_bidirectional(&mut inner, &mut proxy).await?;
    Ok(())
}
