//! `--database` URLs, as libpq writes them.

use std::{collections::BTreeMap, env, net::IpAddr, path::PathBuf, str::FromStr};

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};

/// What is asked of the server's certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verify {
    #[default]
    Nothing,
    Authority,
    AuthorityAndName,
}

#[derive(Clone, Default)]
pub struct Tls {
    pub verify: Verify,
    /// By default, the system's authorities.
    pub roots: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The URL has no `sslmode`, and a host is not this one.
    is_by_default: bool,
}

impl Tls {
    /// What follows the cause of a failed handshake.
    pub fn advice(&self) -> &'static str {
        match self.is_by_default {
            true => {
                "; off loopback its certificate is checked, so name its authority with sslrootcert=FILE, or do without by sslmode=require or sslmode=disable"
            }
            false => "",
        }
    }

    /// No parameter may cancel a check that another asks for.
    fn new(mut given: BTreeMap<String, String>, is_local: bool) -> Result<(SslMode, Self), String> {
        for (key, variable) in [("sslmode", "PGSSLMODE"), ("sslrootcert", "PGSSLROOTCERT")] {
            if let Some(value) = env::var(variable).ok().filter(|value| !value.is_empty()) {
                given.entry(key.into()).or_insert(value);
            }
        }
        let get = |key: &str| given.get(key).map(String::as_str);
        let (mode, roots) = (get("sslmode"), get("sslrootcert"));
        let (ssl_mode, verify) = match (mode, roots) {
            (Some("verify-full"), _) | (None, Some("system")) => {
                (SslMode::Require, Verify::AuthorityAndName)
            }
            (None, _) if !is_local => (SslMode::Require, Verify::AuthorityAndName),
            (Some("disable" | "allow" | "prefer" | "require" | "verify-ca"), Some("system")) => {
                return Err(
                    "sslrootcert=system goes only with sslmode=verify-full; remove one".into()
                );
            }
            (Some("disable"), Some(_)) => {
                return Err("sslmode=disable would leave sslrootcert unused; remove one".into());
            }
            (Some("verify-ca"), None) => {
                return Err("sslmode=verify-ca needs sslrootcert=FILE".into());
            }
            // To name an authority is to ask for it, and so for TLS.
            (None | Some("allow" | "prefer" | "require" | "verify-ca"), Some(_)) => {
                (SslMode::Require, Verify::Authority)
            }
            (Some("disable"), None) => (SslMode::Disable, Verify::Nothing),
            (None | Some("allow" | "prefer"), None) => (SslMode::Prefer, Verify::Nothing),
            (Some("require"), None) => (SslMode::Require, Verify::Nothing),
            _ => {
                return Err(
                    "its sslmode is not disable, prefer, require, verify-ca or verify-full".into(),
                );
            }
        };
        let (certificate, key) =
            (get("sslcert").map(PathBuf::from), get("sslkey").map(PathBuf::from));
        if certificate.is_some() != key.is_some() {
            return Err("sslcert and sslkey go together; give both".into());
        }
        let roots = roots.filter(|roots| *roots != "system").map(PathBuf::from);
        Ok((
            ssl_mode,
            Self { verify, roots, certificate, key, is_by_default: mode.is_none() && !is_local },
        ))
    }
}

/// Whether no connection leaves this host.
fn is_local(config: &Config) -> bool {
    let is_loopback = |address: &IpAddr| address.to_canonical().is_loopback();
    let is_own = |host: &Host| match host {
        Host::Tcp(name) => {
            name.eq_ignore_ascii_case("localhost")
                || name.parse().is_ok_and(|address| is_loopback(&address))
        }
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_own) && config.get_hostaddrs().iter().all(is_loopback)
}

/// It may hold a password, so it has neither `Display` nor `Debug`.
#[derive(Clone)]
pub struct DatabaseUrl {
    /// Each with a name for messages. They are tried one by one, since one that hangs must not
    /// keep us from the next.
    pub(super) hosts: Vec<(String, Config)>,
    pub(super) tls: Tls,
}

impl FromStr for DatabaseUrl {
    type Err = String;

    /// The error never quotes the URL.
    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "give it as postgres://USER@HOST[:PORT][,HOST[:PORT]]/DATABASE";
        let rest = text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://"));
        let rest = rest.ok_or(FORM)?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        if authority.matches('@').count() > 1 || path.contains('@') {
            return Err("write @, / and ? in its password as %40, %2F and %3F".into());
        }
        let (login, hosts) = authority.split_at(authority.find('@').map_or(0, |at| at + 1));

        let (mut tls, mut others) = (BTreeMap::new(), Vec::new());
        let mut seen = BTreeMap::new();
        for pair in query.split('&').filter(|it| !it.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or(FORM)?;
            let [key, value] =
                [key, value].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
            let is_check = key.starts_with("ssl") || key == "channel_binding";
            if is_check
                && seen.insert(key.clone(), value.clone()).is_some_and(|first| first != value)
            {
                return Err(format!("it gives {key} twice; keep one"));
            }
            match key.as_str() {
                "sslmode" | "sslrootcert" | "sslcert" | "sslkey" => _ = tls.insert(key, value),
                "target_session_attrs" => {}
                _ => others.push(pair.replace('@', "%40")),
            }
        }

        let host = |host: &str| {
            let one = format!("postgres://{login}{host}{path}?{}", others.join("&"));
            let mut config: Config =
                one.parse().map_err(|error| format!("{}; {FORM}", super::error::cause(&error)))?;
            if config.get_hosts().is_empty() {
                return Err(format!("it names no host; {FORM}"));
            }
            if let (None, Ok(password)) = (config.get_password(), env::var("PGPASSWORD")) {
                config.password(password);
            }
            if config.get_application_name().is_none() {
                config.application_name("rackboot");
            }
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
            Ok((if host.is_empty() { "its socket" } else { host }.to_owned(), config))
        };
        let mut hosts: Vec<_> = hosts.split(',').map(host).collect::<Result<_, _>>()?;
        let (ssl_mode, tls) = Tls::new(tls, hosts.iter().all(|(_, config)| is_local(config)))?;
        hosts.iter_mut().for_each(|(_, config)| _ = config.ssl_mode(ssl_mode));
        Ok(Self { hosts, tls })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_gets_the_login_and_the_options() {
        let text = "postgresql://me:p%40ss@a,[::1]:6432/rack?sslmode=require&sslrootcert=/a%20b";
        let DatabaseUrl { hosts, tls } = text.parse().unwrap();
        assert_eq!((tls.verify, tls.roots), (Verify::Authority, Some("/a b".into())));
        let seen: Vec<_> = hosts.iter().map(|(name, it)| (&**name, it.get_ports())).collect();
        assert_eq!(seen, [("a", &[5432][..]), ("[::1]:6432", &[6432])]);
        for (_, config) in &hosts {
            assert_eq!(
                (config.get_password(), config.get_dbname()),
                (Some(&b"p@ss"[..]), Some("rack"))
            );
            assert_eq!(config.get_ssl_mode(), SslMode::Require);
        }
    }

    #[test]
    fn a_certificate_is_checked_off_loopback_unless_the_url_says_not_to() {
        use {SslMode::*, Verify::*};
        for (rest, expected) in [
            ("db/b", (Require, AuthorityAndName)),
            ("db/b?sslrootcert=ca", (Require, AuthorityAndName)),
            ("127.0.0.1,192.0.2.1/b", (Require, AuthorityAndName)),
            ("localhost/b?hostaddr=192.0.2.1", (Require, AuthorityAndName)),
            ("/b?host=db", (Require, AuthorityAndName)),
            ("localhost/b?ssl%6dode=verify%2Dfull", (Require, AuthorityAndName)),
            ("localhost/b?sslrootcert=system", (Require, AuthorityAndName)),
            ("db/b?sslmode=prefer&sslrootcert=ca", (Require, Authority)),
            ("db/b?sslmode=require", (Require, Nothing)),
            ("db/b?sslmode=disable", (Disable, Nothing)),
            ("localhost,[::1],127.0.0.9/b", (Prefer, Nothing)),
            ("/b?host=/run/postgresql", (Prefer, Nothing)),
        ] {
            let DatabaseUrl { hosts, tls } = format!("postgres://me@{rest}").parse().unwrap();
            assert_eq!((hosts[0].1.get_ssl_mode(), tls.verify), expected, "{rest}");
        }
    }

    #[test]
    fn a_wrong_url_is_explained_and_not_quoted() {
        for (text, advice) in [
            ("mysql://me:hunter2@a/b", "postgres://"),
            ("postgres://me:hunter2@@a/b", "%40"),
            ("postgres://me:hun/hunter2@a/b", "%2F"),
            ("postgres://me:hunter2@/b", "no host"),
            ("postgres://me:hunter2@a:x/b", "port"),
            ("postgres://me:hunter2@a/b?sslmode=yes", "verify-full"),
            ("postgres://me:hunter2@a/b?sslmode=verify-ca", "sslrootcert"),
            ("postgres://me:hunter2@a/b?sslcert=c", "sslkey"),
            ("postgres://me:hunter2@a/b?sslrootcert=system&sslmode=require", "only with"),
            ("postgres://me:hunter2@a/b?sslmode=prefer&sslrootcert=%73ystem", "only with"),
            ("postgres://me:hunter2@a/b?sslrootcert=ca&sslmode=disable", "unused"),
            ("postgres://me:hunter2@a/b?sslmode=verify-full&sslmode=require", "twice"),
            ("postgres://me:hunter2@a/b?sslmode=verify-full&ssl%6Dode=disable", "twice"),
            ("postgres://me:hunter2@a/b?channel_binding=require&channel_binding=disable", "twice"),
            ("postgres://me:hunter2@a/b?colour=red", "colour"),
        ] {
            let error = text.parse::<DatabaseUrl>().err().unwrap();
            assert!(error.contains(advice) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
