//! Whatever Ignition fetches. No message quotes a URL, which may hold a password.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};

use super::{Checked, Checker, Spec, refuse};
use crate::render::{error::Problem, tree::Node};

/// Go does not mind what the unused bits of the last character hold.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

impl Checker<'_> {
    pub(super) fn references(&mut self, ignition: &Node) -> Checked {
        self.resource(ignition.at("config.replace"))?;
        for list in ["config.merge", "config.append", "security.tls.certificate_authorities"] {
            for reference in ignition.at(list).items() {
                let needed = self.spec >= Spec(3, 1) || (self.is_v3() && list != "config.merge");
                let absent = needed && !reference.get("source").is_set();
                refuse(
                    absent,
                    reference,
                    "a merged config or an authority has no source; add one",
                )?;
                self.resource(reference)?;
            }
        }
        let proxies = [ignition.at("proxy.http_proxy"), ignition.at("proxy.https_proxy")];
        proxies.into_iter().filter(|proxy| !proxy.is_null()).try_for_each(check_http)?;
        let plain = proxies[1].text().starts_with("http:");
        self.warn(
            plain,
            proxies[1],
            "HTTPS goes through a proxy that is reached in the clear; use an https proxy",
        );
        Ok(())
    }

    pub(super) fn resource(&mut self, resource: &Node) -> Checked {
        let (source, compression) = (resource.field("source"), resource.get("compression"));
        refuse(
            !matches!(compression.text(), "" | "gzip"),
            compression,
            "the compression {} is unknown; use gzip, or none",
        )?;
        if source.is_set() {
            self.source(&source)?;
        }
        let hash = resource.at("verification.hash");
        if !hash.is_null() {
            refuse(
                self.is_v3() && source.is_null(),
                hash,
                "a hash has no source to verify; add one",
            )?;
            let sound = match hash.text().split_once('-') {
                Some(("sha512", sum)) => sum.len() == 128,
                Some(("sha256", sum)) => {
                    sum.len() == 64 && self.spec >= Spec(2, 4) && self.spec != Spec(3, 0)
                }
                _ => false,
            };
            refuse(
                !sound,
                hash,
                "the hash is malformed; write sha512- and 128 hex digits, or from spec 3.1 sha256- and 64",
            )?;
        }
        let headers = resource.get("http_headers");
        if self.is_v3() && headers.is_set() {
            let http = matches!(scheme(source.text()).as_deref(), Some("http" | "https"));
            refuse(!http, headers, "HTTP headers need an http or https source; remove them")?;
            for header in headers.items() {
                let empty = !header.get("name").is_set()
                    || (header.has("value") && !header.get("value").is_set());
                refuse(empty, header, "an HTTP header has an empty name or value; fill it in")?;
            }
        }
        Ok(())
    }

    fn source(&mut self, source: &Node) -> Checked {
        let url = source.text();
        let rest = url.split_once(':').map_or("", |(_, rest)| rest);
        let no_version = || {
            let query = rest.split_once('?').map_or("", |(_, query)| query);
            query.split('&').any(|pair| pair == "versionId" || pair == "versionId=")
        };
        match &*scheme(url).ok_or_else(|| malformed(source))? {
            "http" | "https" | "tftp" => Ok(()),
            "data" => refuse(
                !is_data(rest),
                source,
                "the data URL is malformed; write \"data:,\" and percent-encoded text, or \"data:;base64,\" and base64",
            ),
            "s3" => refuse(no_version(), source, "the S3 URL has an empty versionId; remove it"),
            "gs" if self.spec >= Spec(3, 2) || self.spec == Spec(2, 4) => Ok(()),
            "arn" if self.spec >= Spec(3, 4) => {
                let parts: Vec<&str> = rest.splitn(5, ':').collect();
                let sound = matches!(parts[..], [_, "s3", _, _, object] if object.strip_prefix("accesspoint/").unwrap_or(object).contains('/'));
                refuse(
                    !sound || no_version(),
                    source,
                    "the ARN is not that of an S3 object; correct it",
                )
            }
            "oem" if !self.is_v3() => Ok(()),
            "oem" if self.raw => {
                self.warn(
                    true,
                    source,
                    "only Flatcar's Ignition takes an oem URL; use another scheme elsewhere",
                );
                Ok(())
            }
            _ => Err(source.problem(
                "this spec cannot fetch from the URL's scheme; use http, https, tftp, s3 or data",
            )),
        }
    }
}

pub fn check_http(url: &Node) -> Checked {
    let scheme = scheme(url.text()).ok_or_else(|| malformed(url))?;
    refuse(scheme != "http" && scheme != "https", url, "the URL is not http or https; change it")
}

fn malformed(url: &Node) -> Problem {
    url.problem("the URL is malformed; give it a scheme such as https://, and check its host, port and % escapes")
}

/// The scheme of a URL that Go would parse. The `url` crate follows browsers, which both mend
/// what Go refuses and refuse what Go takes.
fn scheme(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once(':')?;
    let (rest, fragment) = rest.split_once('#').unwrap_or((rest, ""));
    let place = rest.split('?').next()?;
    let sound = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.bytes().all(|c| c.is_ascii_alphanumeric() || b"+-.".contains(&c))
        && !rest.bytes().any(|c| c.is_ascii_control())
        && is_escaped(fragment)
        && (!place.starts_with('/') || is_escaped(place))
        && place.strip_prefix("//").and_then(|it| it.split('/').next()).is_none_or(is_authority);
    sound.then(|| scheme.to_ascii_lowercase())
}

fn is_authority(authority: &str) -> bool {
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let port = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.rsplit_once(']').map_or("]", |(_, port)| port),
        None => host.rfind(':').map_or("", |at| &host[at..]),
    };
    let digits = |port: &str| port.bytes().all(|c| c.is_ascii_digit());
    (port.is_empty() || port.strip_prefix(':').is_some_and(digits))
        && !host.contains([' ', '\\', '^', '`', '{', '|', '}'])
        && user.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._:~!$&'()*+,;=%@".contains(&c))
}

fn is_escaped(text: &str) -> bool {
    let two_digits = |it: &str| matches!(it.as_bytes(), [a, b, ..] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
    text.split('%').skip(1).all(two_digits)
}

/// Whether the text after `data:` follows RFC 2397.
fn is_data(rest: &str) -> bool {
    let Some((header, data)) = rest.split_once(',') else { return false };
    let (header, base64) = header.strip_suffix(";base64").map_or((header, false), |it| (it, true));
    let mut parts = header.split(';');
    let typed = parts.next().is_some_and(|media| media.is_empty() || media.contains('/'));
    let excluded =
        |c| matches!(c, b'<' | b'>' | b'#' | b'"' | b'{' | b'}' | b'|' | b'\\' | b'^' | b'`');
    typed
        && parts.all(|parameter| parameter.contains('='))
        && match base64 {
            true => BASE64.decode(data).is_ok(),
            false => data.bytes().all(|c| c.is_ascii_graphic() && !excluded(c)) && is_escaped(data),
        }
}
