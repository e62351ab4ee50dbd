//! An HTTP server on loopback that notes what it is asked.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

/// It answers every request with `served`. That lets it stand in for a user's own proxy too.
pub struct LoopbackServer {
    /// Its address and port, as `hosts` would list them.
    pub host: String,
    heads: Arc<Mutex<Vec<Vec<String>>>>,
}

impl LoopbackServer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            host: listener.local_addr().unwrap().to_string(),
            heads: Arc::default(),
        };
        let heads = server.heads.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect();
                heads.lock().unwrap().push(head);
                let reply =
                    "HTTP/1.1 200 OK\r\ncontent-length: 6\r\nconnection: close\r\n\r\nserved";
                let _ = stream.write_all(reply.as_bytes());
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.host)
    }

    /// Returns the path or address of each request so far.
    pub fn asked(&self) -> Vec<String> {
        let heads = self.heads.lock().unwrap();
        let targets = heads
            .iter()
            .filter_map(|head| head.first()?.split(' ').nth(1));
        targets.map(String::from).collect()
    }

    /// Returns the lines of all the requests' heads.
    pub fn lines(&self) -> Vec<String> {
        self.heads.lock().unwrap().concat()
    }
}
