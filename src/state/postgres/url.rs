//! `--database` URLs, as libpq writes them.

use std::{env, path::PathBuf, str::FromStr};

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{SslMode, TargetSessionAttrs},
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

        let (mut tls, mut mode, mut others) = (Tls::default(), "prefer", Vec::new());
        for pair in query.split('&').filter(|it| !it.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or(FORM)?;
            let file = Some(PathBuf::from(&*percent_decode_str(value).decode_utf8_lossy()));
            match key {
                "sslmode" => mode = value,
                "sslrootcert" if value == "system" => mode = "verify-full",
                "sslrootcert" => tls.roots = file,
                "sslcert" => tls.certificate = file,
                "sslkey" => tls.key = file,
                "target_session_attrs" => {}
                _ => others.push(pair.replace('@', "%40")),
            }
        }
        // As in libpq, to name an authority is to ask for it.
        let lax = if tls.roots.is_some() { Verify::Authority } else { Verify::Nothing };
        let ssl_mode;
        (ssl_mode, tls.verify) = match mode {
            "disable" => (SslMode::Disable, Verify::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, lax),
            "require" => (SslMode::Require, lax),
            "verify-ca" => (SslMode::Require, Verify::Authority),
            "verify-full" => (SslMode::Require, Verify::AuthorityAndName),
            _ => {
                return Err(
                    "its sslmode is not disable, prefer, require, verify-ca or verify-full".into(),
                );
            }
        };
        if tls.verify == Verify::Authority && tls.roots.is_none() {
            return Err("sslmode=verify-ca needs sslrootcert=FILE".into());
        }
        if tls.certificate.is_some() != tls.key.is_some() {
            return Err("sslcert and sslkey go together; give both".into());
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
            config.ssl_mode(ssl_mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
            Ok((if host.is_empty() { "its socket" } else { host }.to_owned(), config))
        };
        Ok(Self { hosts: hosts.split(',').map(host).collect::<Result<_, _>>()?, tls })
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
            ("postgres://me:hunter2@a/b?colour=red", "colour"),
        ] {
            let error = text.parse::<DatabaseUrl>().err().unwrap();
            assert!(error.contains(advice) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
