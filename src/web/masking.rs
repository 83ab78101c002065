//! Hides credentials that were written into a template or its metadata, from whoever can see the
//! screen. Tokens and secrets need none of this, since a preview never holds them.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::percent_decode_str;
use serde_json::Value;

const HIDDEN: &str = "<hidden>";
/// Parts of a key's name, without its dashes and underscores.
const TELLING: [&str; 11] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "authorization",
    "privatekey",
    "presharedkey",
    "keydata",
    "psk",
];
/// As much of a packed file as is searched.
const UNPACKED: u64 = 1 << 20;

/// JSON is indented too.
pub fn config(body: &[u8]) -> String {
    match serde_json::from_slice(body) {
        Ok(mut value @ Value::Object(_)) => {
            json(&mut value, false);
            format!("{value:#}")
        }
        _ => text(&String::from_utf8_lossy(body)),
    }
}

fn is_telling(key: &str) -> bool {
    let key = key.to_ascii_lowercase().replace(['-', '_'], "");
    key == "auth" || TELLING.iter().any(|word| key.contains(word))
}

/// What is left of a field whose value is nested, a switch, a path or a stand-in tells nothing.
fn is_harmless(value: &str) -> bool {
    let value = value.trim().trim_matches(['"', '\'', ',']);
    ["", "true", "false", "yes", "no", "|", ">", "|-", "{", "["].contains(&value)
        || value.starts_with("PLACEHOLDER-")
        || value.starts_with("/run/")
}

fn json(value: &mut Value, is_credential: bool) {
    match value {
        Value::String(it) => match inline_file(it) {
            Some(file) if text(&file) != file || is_credential && !is_harmless(&file) => {
                *it = format!("data:,{HIDDEN}")
            }
            Some(_) => {}
            None if is_credential && !is_harmless(it) => *it = HIDDEN.into(),
            None => *it = text(it),
        },
        Value::Array(items) => items.iter_mut().for_each(|item| json(item, is_credential)),
        Value::Object(fields) => {
            // Ignition gives an HTTP header as a name and a value.
            let is_named = fields.get("name").and_then(Value::as_str).is_some_and(is_telling);
            let path = fields.get("path").and_then(Value::as_str);
            let is_at_telling_path = path.is_some_and(|it| is_telling(it) || it.ends_with(".key"));
            let source = fields.get_mut("contents").and_then(|it| it.get_mut("source"));
            if let Some(source) = source.filter(|_| is_at_telling_path) {
                json(source, true);
            }
            for (key, field) in fields {
                json(field, is_telling(key) || (is_named && key == "value"));
            }
        }
        _ => {}
    }
}

/// The contents of one of Ignition's `data:` URLs.
fn inline_file(url: &str) -> Option<String> {
    let (kind, data) = url.strip_prefix("data:")?.split_once(',')?;
    let data: Vec<u8> = percent_decode_str(data).collect();
    let data = if kind.ends_with(";base64") { STANDARD.decode(data).ok()? } else { data };
    let mut unpacked = Vec::new();
    let is_packed =
        flate2::read::GzDecoder::new(&data[..]).take(UNPACKED).read_to_end(&mut unpacked).is_ok();
    Some(String::from_utf8_lossy(if is_packed { &unpacked } else { &data }).into())
}

/// Whether the deeper lines after this one, in YAML, are a credential.
fn opens_a_credential(line: &str) -> bool {
    line.split_once(':').is_some_and(|(key, rest)| {
        key.trim() == "chpasswd" || is_telling(key) && rest.trim_start().starts_with(['|', '>'])
    })
}

pub fn text(text: &str) -> String {
    let (mut in_key, mut block_depth) = (false, None);
    let mask = |whole: &str| {
        let line = whole.trim_end_matches(['\r', '\n']);
        let depth = line.len() - line.trim_start_matches([' ', '-']).len();
        if block_depth.is_some_and(|it| depth > it || line.is_empty()) {
            let indent = line.len() - line.trim_start().len();
            return format!("{}{HIDDEN}{}", &line[..indent], &whole[line.len()..]);
        }
        block_depth = opens_a_credential(line).then_some(depth);
        let is_fence = line.contains("PRIVATE KEY");
        let shown = match is_fence {
            true => line
                .split_once("PRIVATE KEY-----")
                .filter(|(_, rest)| rest.len() > 2)
                .map(|(start, _)| format!("{start}PRIVATE KEY-----{HIDDEN}")),
            false if in_key => return String::new(),
            false => value_at(line).map(|at| format!("{}{HIDDEN}", &line[..at])),
        };
        in_key = if is_fence {
            line.contains("-----BEGIN") && !line.contains("-----END")
        } else {
            false
        };
        let body = if in_key { format!("\n{HIDDEN}") } else { String::new() };
        format!("{}{body}{}", shown.as_deref().unwrap_or(line), &whole[line.len()..])
    };
    text.split_inclusive('\n').map(mask).collect()
}

/// Where the first credential of a line starts.
fn value_at(line: &str) -> Option<usize> {
    let in_url = line.match_indices("://").map(|(at, _)| at + 3).find(|at| {
        let authority = line[*at..].split(['/', ' ']).next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
    });
    let piped = line.split_once('|').filter(|(_, to)| to.contains("chpasswd")).map(|_| 0);
    let plain = line.find("--plaintext ").map(|at| at + "--plaintext ".len());
    [in_url, piped, plain, keyed_value_at(line)].into_iter().flatten().min()
}

/// In `KEY: VALUE`, `KEY=VALUE`, `--KEY VALUE`, a crypt hash, or a preseed's
/// `d-i QUESTION password VALUE`.
fn keyed_value_at(line: &str) -> Option<usize> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let mut at = 0;
    for piece in line.split_inclusive(|c| !is_word(c)) {
        let word = piece.trim_end_matches(|c| !is_word(c));
        let rest = line[at + word.len()..].trim_start_matches(['"', '\'']);
        let takes_a_word = word.starts_with("--") || word == "password" && line.starts_with("d-i ");
        let value = rest
            .trim_start()
            .strip_prefix([':', '='])
            .or(rest.strip_prefix(' ').filter(|_| takes_a_word));
        if let Some(value) = value.filter(|it| is_telling(word) && !is_harmless(it)) {
            return Some(line.len() - value.trim_start().len());
        }
        at += piece.len();
    }
    ["$1$", "$2a$", "$2b$", "$2y$", "$5$", "$6$", "$y$"]
        .iter()
        .filter_map(|start| line.find(start))
        .min()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_go_from_text_and_the_rest_stays() {
        let cases = [
            ("  passwd: hunter2\r\nname: é\n", "  passwd: <hidden>\r\nname: é\n"),
            ("password: |\n  hunter2\nname: a\n", "password: |\n  <hidden>\nname: a\n"),
            ("chpasswd:\n  list: a:hunter2\nb: c", "chpasswd:\n  <hidden>\nb: c"),
            ("echo a:hunter2 | chpasswd", "<hidden>"),
            ("curl http://a:hunter2@b/", "curl http://<hidden>"),
            ("curl http://b:80/a@b", "curl http://b:80/a@b"),
            ("rootpw --plaintext hunter2", "rootpw --plaintext <hidden>"),
            ("PrivateKey = hunter2", "PrivateKey = <hidden>"),
            ("client-key-data: hunter2", "client-key-data: <hidden>"),
            ("export API_KEY=hunter2", "export API_KEY=<hidden>"),
            ("kubeadm join --token hunter2", "kubeadm join --token <hidden>"),
            (
                "d-i passwd/root-password password hunter2",
                "d-i passwd/root-password password <hidden>",
            ),
            ("rootpw --iscrypted $6$hunter2", "rootpw --iscrypted <hidden>"),
            (
                "-----BEGIN EC PRIVATE KEY-----\nhunter2\n-----END EC PRIVATE KEY-----\nx",
                "-----BEGIN EC PRIVATE KEY-----\n<hidden>\n-----END EC PRIVATE KEY-----\nx",
            ),
            (
                r"key: -----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----",
                "key: -----BEGIN PRIVATE KEY-----<hidden>",
            ),
        ];
        for (written, shown) in cases {
            assert_eq!(config(written.as_bytes()), shown);
        }
        let plain =
            "lock_passwd: true\nTOKEN=PLACEHOLDER-TOKEN\npath: /etc/token\n# the token is new\n";
        assert_eq!(config(plain.as_bytes()), plain);
    }

    #[test]
    fn credentials_go_from_ignition_and_from_the_files_in_it() {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        packed.write_all(b"password=hunter2").unwrap();
        let packed = format!("data:;base64,{}", STANDARD.encode(packed.finish().unwrap()));
        let ignition = |hash: &str, file: &str, packed: &str| {
            json!({
                "passwd": {"users": [{"name": "core", "passwordHash": hash}]},
                "httpHeaders": [{"name": "Authorization", "value": hash}],
                "files": [{"path": "/etc/token", "contents": {"source": format!("data:,{hash}")}}],
                "sources": [file, packed, "data:,hello%0A"],
            })
        };
        let written = ignition("hunter2", "data:,secret%3A%20hunter2", &packed).to_string();
        let shown: Value = serde_json::from_str(&config(written.as_bytes())).unwrap();
        assert_eq!(shown, ignition(HIDDEN, "data:,<hidden>", "data:,<hidden>"));
    }
}
