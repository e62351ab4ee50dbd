//! A small HTTP server on loopback, and a proxy on it that can lose replies and go down.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Request {
    pub method: String,
    pub target: String,
    /// The names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

/// Answers each request with the bytes that `handle` returns, and hangs up. Returns its host and port.
pub fn serve(handle: impl Fn(Request) -> Vec<u8> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let handle = Arc::new(handle);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let handle = handle.clone();
            std::thread::spawn(move || {
                if let Some(request) = read_request(&stream) {
                    let _ = stream.write_all(&handle(request));
                }
            });
        }
    });
    host
}

pub fn reply(status: u16, headers: &[(&str, String)], body: &str) -> Vec<u8> {
    let mut head = format!(
        "HTTP/1.1 {status} Reply\r\nconnection: close\r\ncontent-length: {}\r\n",
        body.len()
    );
    for (name, value) in headers {
        head += &format!("{name}: {value}\r\n");
    }
    format!("{head}\r\n{body}").into()
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let header = |line: String| {
        line.split_once(": ")
            .map(|(name, value)| (name.to_lowercase(), value.into()))
    };
    let headers: BTreeMap<String, String> = lines.filter_map(header).collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |length| length.parse().unwrap())
    ];
    reader.read_exact(&mut body).ok()?;
    let mut words = first.split(' ').map(String::from);
    Some(Request {
        method: words.next()?,
        target: words.next()?,
        headers,
        body,
    })
}

pub enum Fault {
    None,
    /// The request isn't passed on.
    Down,
    /// The request is carried out, and nobody hears of it.
    LoseReply,
    /// The request is carried out, and then this process is killed.
    Kill(u32),
}

type ChooseFault = Box<dyn FnMut(&Request) -> Fault + Send>;

pub struct FaultyProxy {
    pub host: String,
    choose: Arc<Mutex<ChooseFault>>,
}

impl FaultyProxy {
    pub fn to(upstream: String) -> Self {
        let choose: Arc<Mutex<ChooseFault>> = Arc::new(Mutex::new(Box::new(|_| Fault::None)));
        let shared = choose.clone();
        let host = serve(move |request| {
            let fault = shared.lock().unwrap()(&request);
            if let Fault::Down = fault {
                return reply(503, &[], "down");
            }
            let answer = forward(&upstream, request);
            match fault {
                Fault::Kill(pid) => {
                    std::process::Command::new("kill")
                        .args(["-9", &pid.to_string()])
                        .status()
                        .unwrap();
                    Vec::new()
                }
                Fault::LoseReply => Vec::new(),
                Fault::None | Fault::Down => answer,
            }
        });
        Self { host, choose }
    }

    pub fn set(&self, choose: impl FnMut(&Request) -> Fault + Send + 'static) {
        *self.choose.lock().unwrap() = Box::new(choose);
    }
}

fn forward(upstream: &str, mut request: Request) -> Vec<u8> {
    request.headers.insert("connection".into(), "close".into());
    let mut stream = TcpStream::connect(upstream).unwrap();
    let mut head = format!("{} {} HTTP/1.1\r\n", request.method, request.target);
    for (name, value) in &request.headers {
        head += &format!("{name}: {value}\r\n");
    }
    stream.write_all(format!("{head}\r\n").as_bytes()).unwrap();
    stream.write_all(&request.body).unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    answer
}
