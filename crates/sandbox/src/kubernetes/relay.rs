//! Carries the connections to a socket in a pod over one `exec`, to the board's socket here.
//!
//! A frame is a connection's number, a length and that many bytes. The pod can reach nothing else
//! this way, and the board still asks each request for its token.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, mpsc};

use gatework_core::sync::lock;

pub const SUBCOMMAND: &str = "relay";
pub(super) const FRAME_BYTES: usize = 64 << 10;
const MAX_CONNECTIONS: usize = 256;
/// In place of a length.
const CLOSE: u32 = 0;
const OPEN: u32 = u32::MAX;
const LISTENING: u32 = u32::MAX - 1;

struct Relay {
    frames: mpsc::Sender<Vec<u8>>,
    open: Mutex<HashMap<u32, OwnedWriteHalf>>,
}

fn frame(id: u32, length: u32, bytes: &[u8]) -> Vec<u8> {
    [&id.to_be_bytes(), &length.to_be_bytes(), bytes].concat()
}

/// The pod's end. It returns once its input ends.
pub async fn serve(socket: &Path) -> io::Result<()> {
    let _ = std::fs::remove_file(socket);
    listen(
        tokio::io::join(tokio::io::stdin(), tokio::io::stdout()),
        UnixListener::bind(socket)?,
    )
    .await
}

async fn listen(line: impl AsyncRead + AsyncWrite, listener: UnixListener) -> io::Result<()> {
    let (relay, queue) = Relay::new();
    let accept = async {
        let _ = relay.frames.send(frame(0, LISTENING, &[])).await;
        for id in 1.. {
            let (connection, _) = listener.accept().await?;
            let _ = relay.frames.send(frame(id, OPEN, &[])).await;
            relay.add(id, connection);
        }
        Ok(())
    };
    tokio::select! {
        ended = accept => ended,
        ended = relay.run(line, queue, None) => ended,
    }
}

/// The daemon's end. `is_listening` is told once the other end is.
pub(super) async fn pass_on(
    line: impl AsyncRead + AsyncWrite,
    board: &Path,
    is_listening: &Notify,
) -> io::Result<()> {
    let (relay, queue) = Relay::new();
    relay.run(line, queue, Some((board, is_listening))).await
}

impl Relay {
    fn new() -> (Self, mpsc::Receiver<Vec<u8>>) {
        let (frames, queue) = mpsc::channel(16);
        (
            Self {
                frames,
                open: Mutex::default(),
            },
            queue,
        )
    }

    fn add(&self, id: u32, connection: UnixStream) {
        let ((mut reader, writer), frames) = (connection.into_split(), self.frames.clone());
        lock(&self.open).insert(id, writer);
        tokio::spawn(async move {
            let mut buffer = vec![0; FRAME_BYTES];
            loop {
                let read = reader.read(&mut buffer).await.unwrap_or(0);
                if frames
                    .send(frame(id, read as u32, &buffer[..read]))
                    .await
                    .is_err()
                    || read == 0
                {
                    break;
                }
            }
        });
    }

    async fn run(
        &self,
        line: impl AsyncRead + AsyncWrite,
        mut queue: mpsc::Receiver<Vec<u8>>,
        board: Option<(&Path, &Notify)>,
    ) -> io::Result<()> {
        let (from, mut to) = tokio::io::split(line);
        let send = async {
            while let Some(frame) = queue.recv().await {
                to.write_all(&frame).await?;
                to.flush().await?;
            }
            Ok(())
        };
        tokio::select! {
            ended = send => ended,
            ended = self.receive(from, board) => ended,
        }
    }

    async fn receive(
        &self,
        mut from: impl AsyncRead + Unpin,
        board: Option<(&Path, &Notify)>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; FRAME_BYTES];
        while let Ok(id) = from.read_u32().await {
            match (from.read_u32().await?, board) {
                (LISTENING, Some((_, is_listening))) => is_listening.notify_one(),
                (OPEN, Some((board, _))) => match UnixStream::connect(board).await {
                    Ok(connection) if lock(&self.open).len() < MAX_CONNECTIONS => {
                        self.add(id, connection)
                    }
                    _ => drop(self.frames.send(frame(id, CLOSE, &[])).await),
                },
                (CLOSE, _) => drop(lock(&self.open).remove(&id)),
                (length, _) => {
                    let bytes = buffer
                        .get_mut(..length as usize)
                        .ok_or(io::ErrorKind::InvalidData)?;
                    from.read_exact(bytes).await?;
                    let Some(mut writer) = lock(&self.open).remove(&id) else {
                        continue;
                    };
                    if writer.write_all(bytes).await.is_ok() {
                        lock(&self.open).insert(id, writer);
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn connections_keep_their_own_bytes_and_each_end_sees_the_other_close() {
        let folder = tempfile::tempdir().unwrap();
        let (inside, board) = (folder.path().join("inside"), folder.path().join("board"));
        let ((near, far), is_listening) = (tokio::io::duplex(100), Notify::new());
        let clients = async {
            is_listening.notified().await;
            let mut refused = UnixStream::connect(&inside).await.unwrap();
            assert_eq!(
                refused.read(&mut [0]).await.unwrap(),
                0,
                "there is no board yet"
            );
            let listener = UnixListener::bind(&board).unwrap();
            tokio::spawn(async move {
                while let Ok((mut connection, _)) = listener.accept().await {
                    tokio::spawn(async move {
                        let mut bytes = Vec::new();
                        connection.read_to_end(&mut bytes).await.unwrap();
                        connection.write_all(&bytes).await.unwrap();
                    });
                }
            });
            let echoes = (1..=5).map(async |byte| {
                let (sent, mut echoed) = (vec![byte; 300_000], Vec::new());
                let mut connection = UnixStream::connect(&inside).await.unwrap();
                connection.write_all(&sent).await.unwrap();
                connection.shutdown().await.unwrap();
                connection.read_to_end(&mut echoed).await.unwrap();
                assert!(echoed == sent);
            });
            futures_util::future::join_all(echoes).await;
        };
        tokio::select! {
            () = clients => {}
            ended = listen(far, UnixListener::bind(&inside).unwrap()) => panic!("{ended:?}"),
            ended = pass_on(near, &board, &is_listening) => panic!("{ended:?}"),
        }
    }
}
