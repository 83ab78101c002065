//! Checks that a body is user-data that cloud-init takes.

mod duplicates;
mod jinja;
mod kinds;

use self::kinds::{ARCHIVE, CONFIG};
pub use self::{
    duplicates::{Duplicate, Search},
    kinds::{GZIP_MAGIC, is_jinja, is_mime},
};
use super::error::{Problem, Warnings};
use crate::document::{Value, yaml};

/// First lines whose body only the machine can judge.
const OPAQUE: [&str; 6] =
    ["#!", "#include", "#cloud-boothook", "#part-handler", "#upstart-job", "#cloud-config-jsonp"];

/// Gives the keys that cloud-init would drop.
pub fn check(body: &[u8], warnings: &mut Warnings) -> Result<Vec<Duplicate>, Problem> {
    let lossy = String::from_utf8_lossy(body);
    let first = lossy.lines().next().unwrap_or_default().trim_end();
    if first.starts_with("#!") && lossy.split('\n').next().is_some_and(|it| it.ends_with('\r')) {
        warnings
            .add(Problem::new(1, "a script with CRLF line ends will not start; save it with LF"));
    }
    if body.starts_with(GZIP_MAGIC) || is_jinja(first) || is_mime(&lossy) {
        return Ok(Search::in_user_data(body));
    }
    if OPAQUE.iter().any(|start| first.starts_with(start)) {
        return Ok(Vec::new());
    }
    if first != CONFIG && first != ARCHIVE {
        return Err(Problem::new(
            1,
            "this is not user-data; make the very first line #cloud-config, #!, #include, \
             #cloud-boothook, \"## template: jinja\" or a MIME header",
        ));
    }
    let text = str::from_utf8(body)
        .map_err(|_| Problem::new(0, "the cloud config is not UTF-8 text; save it as UTF-8"))?;
    let stream = yaml::parse(text)?;
    if let Some(line) = stream.second_line {
        return Err(Problem::new(line, "cloud-init takes one YAML document; remove this one"));
    }
    let Some(root) = &stream.first else { return Ok(Vec::new()) };
    match (first, &root.value) {
        (CONFIG, Value::Map(_)) | (ARCHIVE, Value::List(_)) | (_, Value::Null) => {
            Ok(Search::in_stream(&stream))
        }
        (CONFIG, _) => {
            Err(Problem::new(root.line, "a cloud config is a map; write \"key: value\" lines"))
        }
        _ => Err(Problem::new(root.line, "an archive is a list; start each part with \"- \"")),
    }
}
