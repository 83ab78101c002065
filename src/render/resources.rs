//! Reads `files/` for a translation, and turns contents into data URLs.

use std::{cell::Cell, collections::HashMap, io::Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::{LocalFile, LocalFiles, error::Problem, ignition::clean_path, tree::Node};
use crate::model::text;

/// Below this, starting the compressor costs more than the rest of a request.
const MIN_COMPRESSED: usize = 512;
const MAX_REMEMBERED: usize = 32 << 20;
/// What one config may take from `files/`. Ignition holds a config in memory several times over.
const MAX_EMBEDDED: usize = 64 << 20;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

#[derive(Clone, Debug)]
pub struct DataUrl {
    pub url: String,
    pub gzip: bool,
}

/// The contents that one template compressed lately. Most are the same for every machine.
#[derive(Debug, Default)]
pub struct Encodings(Mutex<Remembered>);

#[derive(Debug, Default)]
struct Remembered {
    urls: HashMap<Vec<u8>, DataUrl>,
    bytes: usize,
}

pub struct Resources<'a> {
    files: &'a dyn LocalFiles,
    encodings: &'a Encodings,
    read_files: Cell<bool>,
    embedded: Cell<usize>,
}

impl<'a> Resources<'a> {
    pub fn new(files: &'a dyn LocalFiles, encodings: &'a Encodings) -> Self {
        Self { files, encodings, read_files: Cell::new(false), embedded: Cell::new(0) }
    }

    /// Whether the outcome depends on `files/`.
    pub fn read_files(&self) -> bool {
        self.read_files.get()
    }

    pub fn read(&self, local: &Node) -> Result<&'a [u8], Problem> {
        match self.files.local(&self.resolve(local)?) {
            Some(file) if file.link.is_some() && file.contents.is_empty() => Err(local.problem(
                "the local file {} is a link to nothing inside files/; copy its target there",
            )),
            Some(file) => self.embed(local, file).map(|()| &*file.contents),
            None => Err(local.problem("the local file {} is not in files/; put it there")),
        }
    }

    pub fn read_text(&self, local: &Node) -> Result<String, Problem> {
        let text = text::decode(self.read(local)?);
        Ok(text
            .map_err(|_| local.problem("the local file {} is not text; save it as UTF-8"))?
            .into())
    }

    /// The files below a directory, by their paths within it, in the order of a walk.
    pub fn tree(&self, local: &Node) -> Result<Vec<(&'a str, &'a LocalFile)>, Problem> {
        let dir = self.resolve(local)?;
        let mut files = Vec::new();
        for (path, file) in self.files.tree(&dir) {
            let rest =
                if dir.is_empty() { Some(path) } else { path.strip_prefix(&format!("{dir}/")) };
            self.embed(local, file)?;
            files.extend(rest.map(|rest| (rest, file)));
        }
        if files.is_empty() {
            return Err(
                local.problem("the tree {} is not a directory with files in files/; create it")
            );
        }
        files.sort_by(|(a, _), (b, _)| a.split('/').cmp(b.split('/')));
        Ok(files)
    }

    fn resolve(&self, local: &Node) -> Result<String, Problem> {
        self.read_files.set(true);
        match clean_path(local.text().trim_start_matches('/')) {
            path if path == "." => Ok(String::new()),
            path if path.split('/').next() == Some("..") => {
                Err(local.problem("the local path {} leaves files/; move the file there"))
            }
            path => Ok(path),
        }
    }

    fn embed(&self, local: &Node, file: &LocalFile) -> Result<(), Problem> {
        self.embedded.set(self.embedded.get() + file.contents.len() + 256);
        if self.embedded.get() > MAX_EMBEDDED {
            return Err(
                local.problem("with {}, local files come to over 64 MiB; serve them as assets")
            );
        }
        Ok(())
    }

    /// The shortest of percent-encoding, base64 and, if allowed, base64 of gzip.
    pub fn data_url(&self, contents: &[u8], may_compress: bool) -> DataUrl {
        if !may_compress || contents.len() < MIN_COMPRESSED {
            return DataUrl { url: uncompressed(contents), gzip: false };
        }
        if let Some(known) = self.encodings.0.lock().urls.get(contents) {
            return known.clone();
        }
        let plain = uncompressed(contents);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        let packed = encoder.write_all(contents).and_then(|()| encoder.finish());
        let best = match packed.map(|packed| base64_url(&packed)) {
            Ok(url) if url.len() + "gzip".len() < plain.len() => DataUrl { url, gzip: true },
            _ => DataUrl { url: plain, gzip: false },
        };
        let mut remembered = self.encodings.0.lock();
        if remembered.bytes > MAX_REMEMBERED || remembered.urls.len() > 1024 {
            *remembered = Remembered::default();
        }
        remembered.bytes += contents.len() + best.url.len();
        remembered.urls.insert(contents.to_vec(), best.clone());
        best
    }
}

pub fn percent_url(contents: &[u8]) -> String {
    let mut url = String::with_capacity(contents.len() * 3 / 2 + 8);
    url += "data:,";
    url.extend(percent_encode(contents, ESCAPED));
    url
}

fn base64_url(contents: &[u8]) -> String {
    let mut url = String::from("data:;base64,");
    STANDARD.encode_string(contents, &mut url);
    url
}

fn uncompressed(contents: &[u8]) -> String {
    let url = percent_url(contents);
    let base64_length = "data:;base64,".len() + contents.len().div_ceil(3) * 4;
    if base64_length < url.len() { base64_url(contents) } else { url }
}
