//! Carries the connections to a socket in a container over one `exec`, to a socket on the daemon's
//! machine. That is the board's or the network proxy's, and the container can reach nothing else this way.
//!
//! A frame is a connection's number, a length, and that many bytes. Each connection may have only a few
//! frames under way, so one whose reader has paused holds up no other.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use gatework_core::sync::lock;
use gatework_platform::ShortPath;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, Semaphore, mpsc};

pub(crate) const FRAME_BYTES: usize = 64 << 10;
const FRAMES_UNDER_WAY: usize = 8;
const MAX_CONNECTIONS: usize = 256;

// A frame with one of these in place of its length has no bytes.
/// The sender has no more to write on the connection.
const CLOSE: u32 = 0;
/// The inner end has accepted a new connection.
const OPEN: u32 = u32::MAX;
/// The inner end has made its socket.
const LISTENING: u32 = u32::MAX - 1;
/// One frame has been passed on, so another may be sent.
const DELIVERED: u32 = u32::MAX - 2;

/// Runs the inner end on this process's input and output, until the input ends.
pub async fn serve(socket: &Path) -> io::Result<()> {
    let _ = std::fs::remove_file(socket);
    let stream = tokio::io::join(tokio::io::stdin(), tokio::io::stdout());
    run_inner_end(stream, UnixListener::bind(socket)?).await
}

async fn run_inner_end(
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
pub(crate) struct OuterEnd<'a> {
    pub socket: &'a Path,
    /// This is notified once the inner end listens.
    pub inner_listens: &'a Notify,
}

impl OuterEnd<'_> {
    pub async fn run(&self, stream: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let (relay, outgoing) = Relay::new();
        relay.run(stream, outgoing, Some(self)).await
    }
}

/// What both ends have in common.
struct Relay {
    outgoing: mpsc::Sender<Vec<u8>>,
    /// What has arrived for each connection that the other end still writes on.
    inboxes: Mutex<HashMap<u32, mpsc::Sender<Vec<u8>>>>,
    /// A connection's window lasts until both of its directions have ended.
    windows: Mutex<HashMap<u32, Weak<Semaphore>>>,
}

impl Relay {
    /// Also returns the queue of outgoing frames, for `run`.
    fn new() -> (Self, mpsc::Receiver<Vec<u8>>) {
        let (sender, receiver) = mpsc::channel(16);
        let relay = Self {
            outgoing: sender,
            inboxes: Mutex::default(),
            windows: Mutex::default(),
        };
        (relay, receiver)
    }

    async fn run(
        &self,
        stream: impl AsyncRead + AsyncWrite,
        mut outgoing: mpsc::Receiver<Vec<u8>>,
        outer: Option<&OuterEnd<'_>>,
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
            result = self.receive(reader, outer) => result,
        }
    }

    async fn receive(
        &self,
        mut frames: impl AsyncRead + Unpin,
        outer: Option<&OuterEnd<'_>>,
    ) -> io::Result<()> {
        while let Ok(id) = frames.read_u32().await {
            let length = frames.read_u32().await?;
            match (length, outer) {
                (LISTENING, Some(outer)) => outer.inner_listens.notify_one(),
                (OPEN, Some(outer)) => self.connect(id, outer.socket).await,
                (CLOSE, _) => drop(lock(&self.inboxes).remove(&id)),
                (DELIVERED, _) => {
                    if let Some(window) = lock(&self.windows).get(&id).and_then(Weak::upgrade) {
                        window.add_permits(1);
                    }
                }
                _ if length as usize > FRAME_BYTES => return Err(io::ErrorKind::InvalidData.into()),
                _ => {
                    let mut bytes = vec![0; length as usize];
                    frames.read_exact(&mut bytes).await?;
                    self.deliver(id, bytes);
                }
            }
        }
        Ok(())
    }

    async fn connect(&self, id: u32, socket: &Path) {
        match connect_to(socket).await {
            Ok(connection) if self.has_room_for(id) => self.add(id, connection),
            _ => self.send_control(id, CLOSE).await,
        }
    }

    fn has_room_for(&self, id: u32) -> bool {
        let mut windows = lock(&self.windows);
        windows.retain(|_, window| window.strong_count() > 0);
        windows.len() < MAX_CONNECTIONS && !windows.contains_key(&id)
    }

    /// Starts to pass on a connection's bytes, in both directions.
    fn add(&self, id: u32, stream: UnixStream) {
        let connection = Connection {
            id,
            outgoing: self.outgoing.clone(),
            window: Arc::new(Semaphore::new(FRAMES_UNDER_WAY)),
        };
        let mut windows = lock(&self.windows);
        windows.retain(|_, window| window.strong_count() > 0);
        windows.insert(id, Arc::downgrade(&connection.window));
        let (inbox, received) = mpsc::channel(FRAMES_UNDER_WAY);
        lock(&self.inboxes).insert(id, inbox);
        let (reader, writer) = stream.into_split();
        tokio::spawn(connection.clone().send_from(reader));
        tokio::spawn(connection.write_to(writer, received));
    }

    /// An inbox is full only if the other end sends more than it may, which closes the connection.
    fn deliver(&self, id: u32, bytes: Vec<u8>) {
        let mut inboxes = lock(&self.inboxes);
        if inboxes
            .get(&id)
            .is_some_and(|inbox| inbox.try_send(bytes).is_err())
        {
            inboxes.remove(&id);
        }
    }

    async fn send_control(&self, id: u32, code: u32) {
        let _ = self.outgoing.send(frame(id, code, &[])).await;
    }
}

impl Drop for Relay {
    /// Ends the connections that wait for their turn to send.
    fn drop(&mut self) {
        for window in lock(&self.windows).values().filter_map(Weak::upgrade) {
            window.close();
        }
    }
}

#[derive(Clone)]
struct Connection {
    id: u32,
    outgoing: mpsc::Sender<Vec<u8>>,
    /// This has a permit for each frame that may still be sent.
    window: Arc<Semaphore>,
}

impl Connection {
    async fn send_from(self, mut reader: OwnedReadHalf) {
        let mut buffer = vec![0; FRAME_BYTES];
        while let Ok(permit) = self.window.acquire().await {
            permit.forget();
            // The end of the connection and an error both make an empty frame, which is `CLOSE`.
            let read = reader.read(&mut buffer).await.unwrap_or(0);
            let frame = frame(self.id, read as u32, &buffer[..read]);
            if self.outgoing.send(frame).await.is_err() || read == 0 {
                break;
            }
        }
    }

    async fn write_to(self, mut writer: OwnedWriteHalf, mut received: mpsc::Receiver<Vec<u8>>) {
        while let Some(bytes) = received.recv().await {
            // What nobody reads any more is dropped, so that its sender can come to an end.
            let _ = writer.write_all(&bytes).await;
            let _ = self.outgoing.send(frame(self.id, DELIVERED, &[])).await;
        }
    }
}

/// The socket's path may be longer than an address can be.
async fn connect_to(socket: &Path) -> io::Result<UnixStream> {
    let folder = ShortPath::to(socket.parent().unwrap_or(socket))?;
    let name = socket.file_name().unwrap_or_default().to_string_lossy();
    UnixStream::connect(folder.join(&name)).await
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
        let board = OuterEnd {
            socket: &folder.path().join("board"),
            inner_listens: &Notify::new(),
        };
        let (near, far) = tokio::io::duplex(1000);
        let clients = async {
            board.inner_listens.notified().await;
            clients(&in_pod, board.socket).await;
        };
        tokio::select! {
            () = clients => {}
            result = run_inner_end(far, UnixListener::bind(&in_pod).unwrap()) => panic!("{result:?}"),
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
    async fn a_connection_that_is_not_read_holds_up_no_other() {
        with_relay(async |in_pod, board| {
            start_echo_server(board);
            let mut paused = UnixStream::connect(in_pod).await.unwrap();
            paused.write_all(&vec![0; 2 << 20]).await.unwrap();
            paused.shutdown().await.unwrap();
            paused.readable().await.unwrap();
            assert_echoed(in_pod, vec![1; 1 << 20]).await;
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
