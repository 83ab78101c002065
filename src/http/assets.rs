//! `/assets/`, as Go's file server answers.

use std::{
    fmt::Write,
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use hyper::{Method, header};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    Answer, Call, Routes,
    content::Content,
    reply::{self, HTML},
    sniff::{SNIFFED_BYTES, sniff},
};
use crate::{assets::Assets, boot::Refusal, tasks::Blocking};

const INDEX: &str = "index.html";
/// Between two complaints, so that a client cannot fill the log.
const QUIET_TIME: Duration = Duration::from_secs(1);
const IN_LINKS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'/');

enum Found {
    File(Content, u64),
    Listing(Vec<String>),
    Elsewhere(String),
}

impl Routes {
    /// `path` is clean, and is empty or starts with a slash.
    pub(super) async fn asset(&self, path: &str, call: &Call) -> Answer {
        if path.is_empty() && self.assets.root().is_some() {
            return Ok(reply::redirect("/assets/", &call.query));
        }
        let (name, may_list) = (path.to_owned(), self.list_assets);
        let found = self.netboot.blocking(move |netboot| {
            let program = |(file, found): (File, std::fs::Metadata)| {
                Found::File(Content::file(reply::BINARY, file, &found), found.len())
            };
            Ok(match netboot.programs.open(&name) {
                Some(made) => made.map(program),
                None => find(&netboot.assets, &name, may_list),
            })
        });
        let found = found.await?;
        let is_first_read =
            call.method != Method::HEAD && !call.headers.contains_key(header::RANGE);
        match found {
            Ok(Found::Elsewhere(location)) => Ok(reply::redirect(&location, &call.query)),
            Ok(Found::Listing(names)) => Ok(reply::typed(HTML, listing(&names))),
            Ok(Found::File(content, size)) => {
                if is_first_read {
                    self.netboot.note_asset(call.peer, path, Some(size));
                }
                Ok(content.reply(call))
            }
            Err(error) => {
                self.netboot.note_asset(call.peer, path, None);
                Err(refusal(path.trim_start_matches('/'), &error))
            }
        }
    }
}

/// A reply explains nothing, and sends the operator to the log.
fn refusal(path: &str, error: &io::Error) -> Refusal {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    static LOGGED: Mutex<Option<Instant>> = Mutex::new(None);
    let (refusal, advice) = match error.kind() {
        NotFound | NotADirectory | InvalidInput | InvalidFilename => return Refusal::absent(error),
        PermissionDenied => (Refusal::denied(error), "let the server's user read it"),
        _ => (Refusal::unavailable(error), "check the file and its links"),
    };
    let mut logged = LOGGED.lock();
    if logged.is_none_or(|at| at.elapsed() > QUIET_TIME) {
        *logged = Some(Instant::now());
        tracing::error!("cannot open the asset {path:?}: {error}; {advice}");
    }
    refusal
}

fn find(assets: &Assets, path: &str, may_list: bool) -> io::Result<Found> {
    let bare = path.trim_end_matches('/');
    let name = bare.rsplit('/').next().unwrap_or_default();
    if name == INDEX && bare == path {
        return Ok(Found::Elsewhere("./".into()));
    }
    let (file, found) = assets.open(bare)?;
    let link = utf8_percent_encode(name, IN_LINKS);
    match (found.is_dir(), path.ends_with('/')) {
        (false, false) => {
            Ok(Found::File(Content::file(&content_type(name, &file), file, &found), found.len()))
        }
        (false, true) => Ok(Found::Elsewhere(format!("../{link}"))),
        (true, false) => Ok(Found::Elsewhere(format!("{link}/"))),
        (true, true) => match assets.open(&format!("{path}{INDEX}")) {
            Ok((file, found)) if found.is_file() => {
                Ok(Found::File(Content::file(HTML, file, &found), found.len()))
            }
            _ if may_list => assets.list(path).map(Found::Listing),
            _ => Err(ErrorKind::NotFound.into()),
        },
    }
}

fn content_type(name: &str, file: &File) -> String {
    match mime_guess::from_path(name).first_raw() {
        Some(known) if known.starts_with("text/") => format!("{known}; charset=utf-8"),
        Some(known) => known.into(),
        None => {
            let mut start = [0; SNIFFED_BYTES];
            let read = file.read_at(&mut start, 0).unwrap_or(0);
            sniff(&start[..read]).into()
        }
    }
}

fn listing(names: &[String]) -> String {
    let mut page =
        "<!doctype html>\n<meta name=\"viewport\" content=\"width=device-width\">\n<pre>\n"
            .to_owned();
    for name in names {
        let shown = name.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let _ = writeln!(page, "<a href=\"{}\">{shown}</a>", utf8_percent_encode(name, IN_LINKS));
    }
    page + "</pre>\n"
}
