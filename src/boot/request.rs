//! What a request says.

use std::net::IpAddr;

use percent_encoding::percent_decode_str;

use super::{Refusal, Whereabouts};
use crate::model::{Labels, MacAddr, SystemUuid, identifies_nobody};

/// Labels are stored with a boot, so a peer must not choose their size.
const MAX_QUERY: usize = 8192;

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// What the client claims.
    pub labels: Labels,
    pub raw_query: String,
    pub peer: Option<IpAddr>,
    /// What the server knows of its machine's addresses, and of its own. `None` where that has no say.
    pub whereabouts: Option<Whereabouts>,
    /// The server's URL as this client can reach it, with no final slash.
    pub base_url: String,
}

impl Request {
    /// Reads labels from a query string, by the rules of Go's `net/url` and of matchbox.
    pub fn from_query(query: &str) -> Result<Self, Refusal> {
        if query.len() > MAX_QUERY {
            return Err(Refusal::invalid(format!("the query is longer than {MAX_QUERY} bytes")));
        }
        let mut labels = Labels::new();
        // One pass finds that most queries have nothing to decode and nothing to refuse.
        let is_plain = query.bytes().all(|byte| byte.is_ascii_graphic() && !b"%+;".contains(&byte));
        for pair in query.split('&').filter(|it| !it.is_empty() && (is_plain || !it.contains(';')))
        {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            if is_plain {
                labels.entry(key.into()).or_insert_with(|| value.into());
                continue;
            }
            let (Some(key), Some(value)) = (unescape(key), unescape(value)) else { continue };
            // YAML also breaks lines at U+2028 and U+2029.
            let breaks_lines = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
            if key.contains(breaks_lines) || value.contains(breaks_lines) {
                return Err(Refusal::invalid(format!(
                    "the label {key:?} holds a control character"
                )));
            }
            labels.entry(key).or_insert(value);
        }
        labels.retain(|key, value| {
            !key.eq_ignore_ascii_case("mac")
                || MacAddr::normalise(value).map(|normal| *value = normal).is_ok()
        });
        Ok(Self { labels, raw_query: query.to_owned(), ..Self::default() })
    }

    /// A request that says nothing but its MAC.
    pub fn for_mac(mac: MacAddr) -> Self {
        let labels = Labels::from([("mac".into(), mac.to_string())]);
        Self { labels, raw_query: format!("mac={}", mac.hyphenated()), ..Self::default() }
    }

    pub fn mac(&self) -> Option<MacAddr> {
        self.labels.get("mac")?.parse().ok()
    }

    /// Whether it asks for the disk's config, as the installer of matchbox's two-stage flow does.
    pub fn is_second_stage(&self) -> bool {
        self.labels.get("os").is_some_and(|os| os == "installed")
    }

    /// The firmware's UUID, unless it is one that many machines share.
    pub fn uuid(&self) -> Option<SystemUuid> {
        SystemUuid::parse(self.labels.get("uuid").filter(|it| !identifies_nobody("uuid", it))?)
    }
}

fn unescape(text: &str) -> Option<String> {
    let is_escape = |rest: &str| rest.get(..2).is_some_and(|it| hex::decode(it).is_ok());
    let sound = text.split('%').skip(1).all(is_escape);
    sound.then(|| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn labels(query: &str) -> serde_json::Value {
        json!(Request::from_query(query).unwrap().labels)
    }

    #[test]
    fn a_query_decodes_as_in_go() {
        let want = json!({"a": "1", "b": "x y!", "c": ""});
        assert_eq!(labels("a=1&a=2&b=x+y%21&c&d=%zz&e=1;f=2&g=%2&&"), want);
        assert_eq!(labels("a=1&a=2&b=x=y&c&&"), json!({"a": "1", "b": "x=y", "c": ""}));
    }

    #[test]
    fn the_first_mac_counts_even_when_it_is_bad() {
        assert_eq!(labels("mac=bad&mac=02005e10000a"), json!({}));
        assert_eq!(labels("MAC=0200.5E10.000A"), json!({"MAC": "02:00:5e:10:00:0a"}));
    }

    #[test]
    fn a_label_cannot_break_a_line() {
        for query in ["a=1%0A2", "a%0D=1", "a=%00", "a=%C2%85", "a=%E2%80%A8"] {
            assert!(Request::from_query(query).is_err(), "{query}");
        }
    }
}
