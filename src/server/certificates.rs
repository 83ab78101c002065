//! Which certificates the listeners use.

use std::{collections::BTreeSet, net::SocketAddr, path::PathBuf};

use anyhow::Context;

use super::flags::Flags;
use crate::{
    host,
    keys::Keys,
    transport::{TlsFiles, TlsServer},
};

const BAD_NAME: &str = "cannot make a certificate; check --server-name";
pub const MATCHBOX_TLS: [&str; 3] =
    ["/etc/matchbox/server.crt", "/etc/matchbox/server.key", "/etc/matchbox/ca.crt"];

pub fn for_http(flags: &Flags) -> anyhow::Result<Option<TlsServer>> {
    let files = TlsFiles {
        certificate: flags.web_cert_file.clone(),
        key: flags.web_key_file.clone(),
        client_roots: None,
    };
    flags.web_ssl.then(|| TlsServer::from_files(files)).transpose()
}

pub fn for_grpc(flags: &Flags, keys: &Keys) -> anyhow::Result<TlsServer> {
    let given = [&flags.cert_file, &flags.key_file, &flags.ca_file];
    if given.iter().any(|path| path.is_some()) {
        let [certificate, key, roots] =
            [0, 1, 2].map(|at| given[at].clone().unwrap_or(PathBuf::from(MATCHBOX_TLS[at])));
        return TlsServer::from_files(TlsFiles { certificate, key, client_roots: Some(roots) });
    }
    let keys = keys.loaded().ok().context(
        "gRPC needs certificates; pass --cert-file, --key-file and --ca-file, or a writable --state-path for the server's own",
    )?;
    TlsServer::from_authority(&keys.authority.live, own_names(flags), true).context(BAD_NAME)
}

/// For a web page that was given none.
pub fn for_page(flags: &Flags, keys: &Keys) -> anyhow::Result<TlsServer> {
    let keys = keys.loaded().ok().context(
        "off loopback the web page needs a certificate; pass --admin-cert-file and --admin-key-file, a writable --state-path for the server's own, or --admin-plain-http",
    )?;
    TlsServer::from_authority(&keys.authority.live, own_names(flags), false).context(BAD_NAME)
}

/// The likeliest way for another host to reach gRPC, by a name that the certificate has.
pub fn endpoint(flags: &Flags, bound: SocketAddr) -> Option<String> {
    let host_of = |url: &String| Some(url::Url::parse(url).ok()?.host_str()?.to_owned());
    let host = match bound.ip().is_unspecified() {
        false => host_of(&format!("https://{}", flags.rpc_address.as_ref()?)),
        true => (flags.server_name.first().cloned())
            .or_else(|| flags.public_url.as_ref().and_then(host_of))
            .or_else(host::name),
    }?;
    let as_ip = host.parse().map(|ip| SocketAddr::new(ip, bound.port()).to_string());
    Some(as_ip.unwrap_or_else(|_| format!("{host}:{}", bound.port())))
}

/// Every name by which a client may reach this host. The certificate is made at each start.
fn own_names(flags: &Flags) -> Vec<String> {
    let mut names = BTreeSet::from(["localhost", "127.0.0.1", "::1"].map(String::from));
    names.extend(host::name());
    names.extend(host::addresses().map(|address| address.to_string()));
    let urls = flags.public_url.iter().cloned().chain(
        flags
            .rpc_address
            .iter()
            .chain(&flags.admin.admin_address)
            .map(|it| format!("https://{it}")),
    );
    names.extend(urls.filter_map(|url| {
        Some(url::Url::parse(&url).ok()?.host_str()?.trim_matches(['[', ']']).to_owned())
    }));
    names.retain(|name| !name.is_empty() && name.is_ascii());
    names.extend(flags.server_name.iter().cloned());
    names.into_iter().collect()
}
