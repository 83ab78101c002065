//! Ranges and conditional requests (RFC 9110 sections 13 and 14), for files and rendered text.

use std::{
    collections::VecDeque,
    fs::{File, Metadata},
    io,
    ops::Range,
    os::unix::fs::FileExt,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{Either, StreamBody};
use httpdate::HttpDate;
use hyper::{
    HeaderMap, Response, StatusCode,
    body::Frame,
    header::{self, HeaderName},
};

use super::{
    Call,
    reply::{self, Amend, Body, Reply},
};
use crate::transport::http::Outbox;

const CHUNK: u64 = 128 * 1024;
/// A request for more gets the whole content.
const MAX_RANGES: usize = 64;

pub struct Content {
    source: Source,
    size: u64,
    modified: Option<HttpDate>,
    content_type: String,
}

enum Source {
    Memory(Bytes),
    File(Arc<File>),
}

enum Piece {
    Ready(Bytes),
    Unread(Arc<File>, Range<u64>),
}

#[derive(Debug, PartialEq)]
enum BadRange {
    Malformed,
    PastTheEnd,
}

impl Content {
    pub fn memory(content_type: &str, bytes: Bytes) -> Self {
        let size = bytes.len() as u64;
        Self {
            source: Source::Memory(bytes),
            size,
            modified: None,
            content_type: content_type.into(),
        }
    }

    pub fn file(content_type: &str, file: File, found: &Metadata) -> Self {
        // `HttpDate` panics outside these years. Go also takes the epoch for "no date".
        let in_range = |seconds| (1..253_402_300_800).contains(&seconds);
        let modified = found
            .modified()
            .ok()
            .filter(|_| in_range(std::os::unix::fs::MetadataExt::mtime(found)));
        let (source, content_type) = (Source::File(Arc::new(file)), content_type.into());
        Self { source, size: found.len(), modified: modified.map(HttpDate::from), content_type }
    }

    pub(super) fn reply(self, call: &Call) -> Reply {
        let reply = match self.unmet_condition(&call.headers) {
            Some(status) => Response::new(reply::whole(Bytes::new())).code(status),
            None => self.ranges(call),
        };
        match self.modified {
            Some(modified) => reply.header(header::LAST_MODIFIED, modified.to_string()),
            None => reply,
        }
    }

    /// There are no entity tags, so only `*` matches.
    fn unmet_condition(&self, headers: &HeaderMap) -> Option<StatusCode> {
        let changed_since = |name| Some(self.modified? > date(headers, name)?);
        let fails = match headers.get(header::IF_MATCH) {
            Some(tags) => tags != "*",
            None => changed_since(header::IF_UNMODIFIED_SINCE) == Some(true),
        };
        let is_known = match headers.get(header::IF_NONE_MATCH) {
            Some(tags) => tags == "*",
            None => changed_since(header::IF_MODIFIED_SINCE) == Some(false),
        };
        fails
            .then_some(StatusCode::PRECONDITION_FAILED)
            .or(is_known.then_some(StatusCode::NOT_MODIFIED))
    }

    fn ranges(&self, Call { headers, outbox, .. }: &Call) -> Reply {
        let assemble = |kind: &str, pieces| assemble(kind, pieces, outbox.clone());
        let is_same = !headers.contains_key(header::IF_RANGE)
            || (self.modified.is_some() && date(headers, header::IF_RANGE) == self.modified);
        let asked = headers.get(header::RANGE).filter(|asked| is_same && !asked.is_empty());
        let size = self.size;
        let ranges = asked
            .map_or(Ok(Vec::new()), |asked| parse_ranges(asked.to_str().unwrap_or_default(), size));
        let position =
            |range: &Range<u64>| format!("bytes {}-{}/{size}", range.start, range.end - 1);
        let unsatisfiable = |why| reply::failure(StatusCode::RANGE_NOT_SATISFIABLE, why);
        match ranges.as_deref() {
            Err(BadRange::Malformed) => unsatisfiable("invalid range"),
            Err(BadRange::PastTheEnd) => unsatisfiable("invalid range: failed to overlap")
                .header(header::CONTENT_RANGE, format!("bytes */{size}")),
            Ok([]) => assemble(&self.content_type, vec![self.piece(0..size)]),
            Ok([range]) => assemble(&self.content_type, vec![self.piece(range.clone())])
                .code(StatusCode::PARTIAL_CONTENT)
                .header(header::CONTENT_RANGE, position(range)),
            Ok(ranges) => {
                let boundary = format!("{:032x}", fastrand::u128(..));
                let mut pieces = Vec::new();
                for range in ranges {
                    let (line_end, at) =
                        (if pieces.is_empty() { "" } else { "\r\n" }, position(range));
                    let head = format!(
                        "{line_end}--{boundary}\r\nContent-Range: {at}\r\nContent-Type: {}\r\n\r\n",
                        self.content_type
                    );
                    pieces.extend([Piece::Ready(head.into()), self.piece(range.clone())]);
                }
                pieces.push(Piece::Ready(format!("\r\n--{boundary}--\r\n").into()));
                assemble(&format!("multipart/byteranges; boundary={boundary}"), pieces)
                    .code(StatusCode::PARTIAL_CONTENT)
            }
        }
    }

    fn piece(&self, range: Range<u64>) -> Piece {
        match &self.source {
            Source::Memory(bytes) if range == (0..self.size) => Piece::Ready(bytes.clone()),
            // A slice would hold the whole in memory, and be counted as its own length.
            Source::Memory(bytes) => {
                Piece::Ready(bytes[range.start as usize..range.end as usize].to_vec().into())
            }
            Source::File(file) => Piece::Unread(file.clone(), range),
        }
    }
}

fn date(headers: &HeaderMap, name: HeaderName) -> Option<HttpDate> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

/// Ranges that are not empty, and lie within `size`. None at all means the whole.
fn parse_ranges(header: &str, size: u64) -> Result<Vec<Range<u64>>, BadRange> {
    let number = |text: &str| text.trim().parse::<u64>().map_err(|_| BadRange::Malformed);
    let specs = header.strip_prefix("bytes=").ok_or(BadRange::Malformed)?;
    let mut ranges = Vec::new();
    for spec in specs.split(',').map(str::trim).filter(|spec| !spec.is_empty()) {
        ranges.push(match spec.split_once('-').ok_or(BadRange::Malformed)? {
            ("", last) => size.saturating_sub(number(last)?)..size,
            (from, "") => number(from)?..size,
            (from, to) if number(from)? > number(to)? => return Err(BadRange::Malformed),
            (from, to) => number(from)?..number(to)?.saturating_add(1).min(size),
        });
    }
    let asked = ranges.len();
    ranges.retain(|range| !range.is_empty());
    if asked > 0 && ranges.is_empty() && size > 0 {
        return Err(BadRange::PastTheEnd);
    }
    let total = ranges.iter().fold(0u64, |sum, range| sum.saturating_add(range.end - range.start));
    Ok(if total > size || asked > MAX_RANGES { Vec::new() } else { ranges })
}

fn assemble(content_type: &str, pieces: Vec<Piece>, outbox: Option<Outbox>) -> Reply {
    let length = |piece: &Piece| match piece {
        Piece::Ready(bytes) => bytes.len() as u64,
        Piece::Unread(_, range) => range.end - range.start,
    };
    let length: u64 = pieces.iter().map(length).sum();
    let ready = pieces.iter().map(|piece| match piece {
        Piece::Ready(bytes) => Some(bytes.clone()),
        Piece::Unread(..) => None,
    });
    let body = match ready.collect::<Option<Vec<_>>>().as_deref() {
        Some([bytes]) => reply::whole(bytes.clone()),
        Some(all) => reply::whole(all.concat().into()),
        None => streamed(pieces.into(), outbox),
    };
    Response::new(body)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CONTENT_LENGTH, length)
        .header(header::ACCEPT_RANGES, "bytes")
}

/// Takes a chunk only when the peer has taken the last. A file that shrinks ends its own transfer.
fn streamed(pieces: VecDeque<Piece>, outbox: Option<Outbox>) -> Body {
    let chunks = stream::try_unfold((pieces, outbox), |(mut pieces, outbox)| async move {
        let bytes = match pieces.pop_front() {
            None => return io::Result::Ok(None),
            Some(Piece::Ready(bytes)) => bytes,
            Some(Piece::Unread(_, range)) if range.is_empty() => Bytes::new(),
            Some(Piece::Unread(file, range)) => {
                let chunk = match &outbox {
                    Some(outbox) => outbox.post(file.clone(), range.clone()).await?,
                    None => read_chunk(file.clone(), range.clone()).await?,
                };
                let rest = range.start + chunk.len() as u64..range.end;
                if !rest.is_empty() {
                    pieces.push_front(Piece::Unread(file, rest));
                }
                chunk
            }
        };
        Ok(Some((Frame::data(bytes), (pieces, outbox))))
    });
    Either::Right(StreamBody::new(chunks.boxed()))
}

async fn read_chunk(file: Arc<File>, Range { start, end }: Range<u64>) -> io::Result<Bytes> {
    let read = tokio::task::spawn_blocking(move || {
        let mut chunk = vec![0; CHUNK.min(end - start) as usize];
        file.read_exact_at(&mut chunk, start).map(|()| chunk.into())
    });
    read.await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_cut_to_the_content() {
        let parse = |header| parse_ranges(header, 10);
        assert_eq!(parse("bytes=0-1, 8-99,20-"), Ok(vec![0..2, 8..10]));
        assert_eq!(parse("bytes=-3,0-0"), Ok(vec![7..10, 0..1]));
        assert_eq!(parse("bytes=0-18446744073709551615,0-"), Ok(vec![]));
        assert_eq!(parse_ranges("bytes=0-", 0), Ok(vec![]));
        for header in ["bytes=10-", "bytes=-0"] {
            assert_eq!(parse(header), Err(BadRange::PastTheEnd), "{header}");
        }
        for header in ["lines=1-2", "bytes=3-2", "bytes=-", "bytes=--1", "bytes=1"] {
            assert_eq!(parse(header), Err(BadRange::Malformed), "{header}");
        }
    }
}
