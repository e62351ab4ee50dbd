//! Reads a streamed reply while it arrives: as single lines, or as text that ends at a line's end.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use gatework_daemon::wire::GoalEvent;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio_util::codec::{Decoder, FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

/// Once this much of one line has arrived, [`ReplyText`] passes it on without waiting for its end.
const MAX_HELD_BYTES: usize = 1 << 20;
const READ_BUFFER_BYTES: usize = 64 << 10;

/// The lines of a reply, without their line ends. The stream ends early if the daemon goes away.
pub type ReplyLines = BoxStream<'static, String>;

type BodyReader = StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>;

/// Splits a reply that has one record on each line. A record is of use only when whole, so a line
/// may have any length.
pub fn split<B>(body: B) -> ReplyLines
where
    B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let mut lines = FramedRead::new(body_reader(body), LinesCodec::new());
    Box::pin(async_stream::stream! {
        while let Some(Ok(line)) = lines.next().await {
            yield line;
        }
    })
}

/// Returns the event in one line of the event stream, if the line holds one.
pub fn parse_event(line: &str) -> Option<GoalEvent> {
    serde_json::from_str(line.strip_prefix("data: ")?).ok()
}

/// Reads a reply that is passed on as it is, such as a log.
///
/// `LinesCodec` doesn't fit here, because it drops line ends and fails on a long line or on bytes
/// that aren't UTF-8.
pub struct ReplyText {
    pieces: FramedRead<BodyReader, WholeLinesCodec>,
    is_cut_off: bool,
}

impl ReplyText {
    pub(super) fn new<B>(body: B) -> Self
    where
        B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
    {
        let codec = WholeLinesCodec::default();
        Self {
            pieces: FramedRead::with_capacity(body_reader(body), codec, READ_BUFFER_BYTES),
            is_cut_off: false,
        }
    }

    /// Leaves out the first `count` bytes, which an earlier reply has already brought.
    pub fn skip_bytes(mut self, count: usize) -> Self {
        self.pieces.decoder_mut().skipped_bytes = count;
        self
    }

    /// Returns the whole lines that have arrived, or what is left at the end of the reply.
    pub async fn next(&mut self) -> Option<String> {
        if self.is_cut_off {
            return None;
        }
        if let Ok(text) = self.pieces.next().await? {
            return Some(text);
        }
        self.is_cut_off = true;
        let mut rest = self.pieces.read_buffer_mut().split();
        self.pieces.decoder_mut().decode_eof(&mut rest).ok()?
    }

    /// Returns how many bytes have been read, the skipped ones included.
    pub fn bytes_read(&self) -> usize {
        self.pieces.decoder().bytes_read
    }

    /// Says whether the daemon went away before the end of the reply.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }
}

/// Cuts text after the last line end, so that no character or escape sequence is cut in two.
#[derive(Default)]
struct WholeLinesCodec {
    skipped_bytes: usize,
    bytes_read: usize,
}

impl WholeLinesCodec {
    fn take(&mut self, buffer: &mut BytesMut, length: usize) -> Option<String> {
        if length == 0 {
            return None;
        }
        self.bytes_read += length;
        Some(String::from_utf8_lossy(&buffer.split_to(length)).into_owned())
    }
}

impl Decoder for WholeLinesCodec {
    type Item = String;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<String>> {
        let left_to_skip = self.skipped_bytes.saturating_sub(self.bytes_read);
        let skipped = left_to_skip.min(buffer.len());
        buffer.advance(skipped);
        self.bytes_read += skipped;

        let length = match buffer.iter().rposition(|byte| *byte == b'\n') {
            Some(line_end) => line_end + 1,
            None if buffer.len() > MAX_HELD_BYTES => buffer.len(),
            None => 0,
        };
        Ok(self.take(buffer, length))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<String>> {
        if let Some(text) = self.decode(buffer)? {
            return Ok(Some(text));
        }
        let length = buffer.len();
        Ok(self.take(buffer, length))
    }
}

fn body_reader<B>(body: B) -> BodyReader
where
    B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    StreamReader::new(body.into_data_stream().map_err(io::Error::other).boxed())
}

#[cfg(test)]
mod tests {
    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    type TestBody = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

    fn frames(chunks: &[&[u8]]) -> Vec<io::Result<Frame<Bytes>>> {
        let frame = |chunk: &&[u8]| Ok(Frame::data(Bytes::copy_from_slice(chunk)));
        chunks.iter().map(frame).collect()
    }

    fn body(chunks: &[&[u8]]) -> TestBody {
        StreamBody::new(futures_util::stream::iter(frames(chunks)).boxed())
    }

    fn cut_off_body(chunks: &[&[u8]]) -> TestBody {
        let mut frames = frames(chunks);
        frames.push(Err(io::ErrorKind::UnexpectedEof.into()));
        StreamBody::new(futures_util::stream::iter(frames).boxed())
    }

    async fn pieces(text: &mut ReplyText) -> Vec<String> {
        let mut pieces = Vec::new();
        while let Some(piece) = text.next().await {
            pieces.push(piece);
        }
        pieces
    }

    #[tokio::test]
    async fn a_long_record_arrives_whole() {
        let long = "x".repeat(3 * MAX_HELD_BYTES);
        let lines = split(body(&[b"first\n", long.as_bytes(), b"\n"]));
        assert!(lines.collect::<Vec<_>>().await == ["first", &long]);
    }

    #[tokio::test]
    async fn half_a_record_is_dropped_when_the_reply_is_cut_off() {
        let lines = split(cut_off_body(&[b"whole\nha"]));
        assert_eq!(lines.collect::<Vec<_>>().await, ["whole"]);
    }

    #[tokio::test]
    async fn text_is_not_cut_inside_a_character() {
        let mut text = ReplyText::new(body(&[b"a\r\n\xc3", b"\xa9\nend"]));
        assert_eq!(pieces(&mut text).await, ["a\r\n", "é\n", "end"]);
    }

    #[tokio::test]
    async fn text_goes_on_after_bytes_that_are_not_utf8() {
        let mut text = ReplyText::new(body(&[b"\xff\n", b"more\n"]));
        assert_eq!(pieces(&mut text).await, ["\u{fffd}\n", "more\n"]);
    }

    #[tokio::test]
    async fn a_long_line_of_text_is_passed_on_before_its_end() {
        let long = "x".repeat(MAX_HELD_BYTES + 1);
        let mut text = ReplyText::new(body(&[long.as_bytes(), b"end\n"]));
        assert!(pieces(&mut text).await == [&long, "end\n"]);
    }

    #[tokio::test]
    async fn text_resumes_where_a_reply_was_cut_off() {
        let mut first = ReplyText::new(cut_off_body(&[b"one\ntw"]));
        assert_eq!(pieces(&mut first).await, ["one\n", "tw"]);
        assert!(first.is_cut_off());

        let second = ReplyText::new(body(&[b"one\n", b"two\n"]));
        let mut second = second.skip_bytes(first.bytes_read());
        assert_eq!(pieces(&mut second).await, ["o\n"]);
        assert_eq!(second.bytes_read(), 8);
        assert!(!second.is_cut_off());
    }
}
