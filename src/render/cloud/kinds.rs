//! How cloud-init tells the kinds of user-data apart.

pub const CONFIG: &str = "#cloud-config";
pub const ARCHIVE: &str = "#cloud-config-archive";
pub const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub fn is_jinja(text: &str) -> bool {
    let first = text.lines().next().unwrap_or_default();
    let squeezed: String = first.split_whitespace().collect();
    squeezed.eq_ignore_ascii_case("##template:jinja")
}

/// cloud-init reads a message as MIME if it has a `MIME-Version` header.
pub fn is_mime(text: &str) -> bool {
    let is_header = |line: &&str| {
        line.starts_with([' ', '\t'])
            || line.starts_with("From ")
            || line.split_once(':').is_some_and(|(name, _)| !name.contains([' ', '#']))
    };
    let mut headers = text.lines().take_while(is_header);
    headers.any(|line| line.to_ascii_lowercase().starts_with("mime-version:"))
}
