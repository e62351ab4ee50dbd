//! Carries the connections to a socket in a pod over one `exec`, to the board's socket on the
//! daemon's machine.
//!
//! A frame is a connection's number, a length, and that many bytes. The pod can reach nothing else
//! this way, and the board still asks each request for its token.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use gatework_core::sync::lock;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, mpsc};

pub(super) const FRAME_BYTES: usize = 64 << 10;
const MAX_CONNECTIONS: usize = 256;

// A frame with one of these in place of its length has no bytes.
/// The sender has no more to write on the connection.
const CLOSE: u32 = 0;
/// The pod's end has accepted a new connection.
const OPEN: u32 = u32::MAX;
/// The pod's end has made its socket.
const LISTENING: u32 = u32::MAX - 1;

/// Runs the pod's end on this process's input and output, until the input ends.
pub async fn serve(socket: &Path) -> io::Result<()> {
    let _ = std::fs::remove_file(socket);
    let stream = tokio::io::join(tokio::io::stdin(), tokio::io::stdout());
    run_pod_end(stream, UnixListener::bind(socket)?).await
}

async fn run_pod_end(
    stream: impl AsyncRead + AsyncWrite,
    listener: UnixListener,
) -> io::Result<()> {
    let (relay, outgoing) = Relay::new();
    let accept = async {
        relay.send_control(0, LISTENING).await;
        for id in 1.. {
            let (connection, _) = listener.accept().await?;
            relay.send_control(id, OPEN).await;
            relay.add(id, connection);
        }
        Ok(())
    };
    tokio::select! {
        result = accept => result,
        result = relay.run(stream, outgoing, None) => result,
    }
}

/// The end of the relay that is on the daemon's machine.
pub(super) struct BoardEnd<'a> {
    pub socket: &'a Path,
    /// This is notified once the pod's end listens.
    pub pod_listens: &'a Notify,
}

impl BoardEnd<'_> {
    pub async fn run(&self, stream: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let (relay, outgoing) = Relay::new();
        relay.run(stream, outgoing, Some(self)).await
    }
}

/// What both ends have in common.
struct Relay {
    outgoing: mpsc::Sender<Vec<u8>>,
    connections: Mutex<HashMap<u32, OwnedWriteHalf>>,
}

impl Relay {
    /// Also returns the queue of outgoing frames, for `run`.
    fn new() -> (Self, mpsc::Receiver<Vec<u8>>) {
        let (sender, receiver) = mpsc::channel(16);
        let relay = Self {
            outgoing: sender,
            connections: Mutex::default(),
        };
        (relay, receiver)
    }

    async fn run(
        &self,
        stream: impl AsyncRead + AsyncWrite,
        mut outgoing: mpsc::Receiver<Vec<u8>>,
        board: Option<&BoardEnd<'_>>,
    ) -> io::Result<()> {
        let (reader, mut writer) = tokio::io::split(stream);
        let send = async {
            while let Some(frame) = outgoing.recv().await {
                writer.write_all(&frame).await?;
                writer.flush().await?;
            }
            Ok(())
        };
        tokio::select! {
            result = send => result,
            result = self.receive(reader, board) => result,
        }
    }

    async fn receive(
        &self,
        mut frames: impl AsyncRead + Unpin,
        board: Option<&BoardEnd<'_>>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; FRAME_BYTES];
        while let Ok(id) = frames.read_u32().await {
            let length = frames.read_u32().await?;
            match (length, board) {
                (LISTENING, Some(board)) => board.pod_listens.notify_one(),
                (OPEN, Some(board)) => self.connect(id, board.socket).await,
                (CLOSE, _) => {
                    lock(&self.connections).remove(&id);
                }
                _ => {
                    let bytes = buffer
                        .get_mut(..length as usize)
                        .ok_or(io::ErrorKind::InvalidData)?;
                    frames.read_exact(bytes).await?;
                    self.deliver(id, bytes).await;
                }
            }
        }
        Ok(())
    }

    async fn connect(&self, id: u32, socket: &Path) {
        match UnixStream::connect(socket).await {
            Ok(connection) if lock(&self.connections).len() < MAX_CONNECTIONS => {
                self.add(id, connection);
            }
            _ => self.send_control(id, CLOSE).await,
        }
    }

    /// Starts to send on whatever arrives on a connection.
    fn add(&self, id: u32, connection: UnixStream) {
        let (mut reader, writer) = connection.into_split();
        lock(&self.connections).insert(id, writer);
        let outgoing = self.outgoing.clone();
        tokio::spawn(async move {
            let mut buffer = vec![0; FRAME_BYTES];
            loop {
                // The end of the connection and an error both make an empty frame, which is `CLOSE`.
                let read = reader.read(&mut buffer).await.unwrap_or(0);
                let sent = outgoing.send(frame(id, read as u32, &buffer[..read])).await;
                if sent.is_err() || read == 0 {
                    break;
                }
            }
        });
    }

    /// Writes to a connection, and closes it if that fails.
    async fn deliver(&self, id: u32, bytes: &[u8]) {
        // The writer leaves the map meanwhile, since the lock can't be held across the write.
        let Some(mut writer) = lock(&self.connections).remove(&id) else {
            return;
        };
        if writer.write_all(bytes).await.is_ok() {
            lock(&self.connections).insert(id, writer);
        }
    }

    async fn send_control(&self, id: u32, code: u32) {
        let _ = self.outgoing.send(frame(id, code, &[])).await;
    }
}

fn frame(id: u32, length: u32, bytes: &[u8]) -> Vec<u8> {
    [&id.to_be_bytes(), &length.to_be_bytes(), bytes].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs both ends while `clients` runs. That gets the pod's socket and the board's, at which
    /// nothing listens yet.
    async fn with_relay(clients: impl AsyncFnOnce(&Path, &Path)) {
        let folder = tempfile::tempdir().unwrap();
        let in_pod = folder.path().join("in-pod");
        let board = BoardEnd {
            socket: &folder.path().join("board"),
            pod_listens: &Notify::new(),
        };
        let (near, far) = tokio::io::duplex(100);
        let clients = async {
            board.pod_listens.notified().await;
            clients(&in_pod, board.socket).await;
        };
        tokio::select! {
            () = clients => {}
            result = run_pod_end(far, UnixListener::bind(&in_pod).unwrap()) => panic!("{result:?}"),
            result = board.run(near) => panic!("{result:?}"),
        }
    }

    /// The server answers only once it has seen the client close, and then closes too.
    fn start_echo_server(socket: &Path) {
        let listener = UnixListener::bind(socket).unwrap();
        tokio::spawn(async move {
            while let Ok((mut connection, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let mut bytes = Vec::new();
                    connection.read_to_end(&mut bytes).await.unwrap();
                    connection.write_all(&bytes).await.unwrap();
                });
            }
        });
    }

    async fn assert_echoed(socket: &Path, sent: Vec<u8>) {
        let mut connection = UnixStream::connect(socket).await.unwrap();
        connection.write_all(&sent).await.unwrap();
        connection.shutdown().await.unwrap();
        let mut echoed = Vec::new();
        connection.read_to_end(&mut echoed).await.unwrap();
        assert!(echoed == sent);
    }

    #[tokio::test]
    async fn connections_are_closed_until_the_board_listens() {
        with_relay(async |in_pod, board| {
            let mut refused = UnixStream::connect(in_pod).await.unwrap();
            assert_eq!(refused.read(&mut [0]).await.unwrap(), 0);
            start_echo_server(board);
            assert_echoed(in_pod, vec![1]).await;
        })
        .await;
    }

    #[tokio::test]
    async fn concurrent_connections_keep_their_own_bytes() {
        with_relay(async |in_pod, board| {
            start_echo_server(board);
            let echoes = (1..=5).map(|byte| assert_echoed(in_pod, vec![byte; 300_000]));
            futures_util::future::join_all(echoes).await;
        })
        .await;
    }
}
