//! `ui`.

use anyhow::Context;
use serde_json::json;
use url::{Host, Url};

use super::{Output, Server, output};
use crate::server::public_url;
use crate::{client::v1::CreateSignInRequest, host, model::Role};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot ui
  rackboot ui --role read-only --url https://rackboot.example.com")]
pub struct Ui {
    /// Sign in with a lower role than your own: operator or read-only
    #[arg(long)]
    role: Option<Role>,
    /// The web page's URL, if the browser reaches it by a host name, a proxy or a tunnel [default: the server's --admin-address]
    #[arg(long, env = "RACKBOOT_UI_URL", value_parser = public_url)]
    url: Option<String>,
}

/// A listener on every address is reached by the name that this command used, or by this host's.
fn reachable(listening: &str, server: &Server) -> anyhow::Result<String> {
    let mut url =
        Url::parse(listening).context("the server gave no URL for its page; pass --url")?;
    let is_everywhere = match url.host() {
        Some(Host::Ipv4(address)) => address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_unspecified(),
        _ => false,
    };
    if is_everywhere {
        url.set_host(server.host().or_else(host::name).as_deref())
            .context("this host has no name; pass --url")?;
    }
    Ok(url.into())
}

impl Ui {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let request =
            CreateSignInRequest { role: self.role.map(|it| it.to_string()).unwrap_or_default() };
        let made = server.connect().await?.operations().create_sign_in(request).await?.into_inner();
        let page = self.url.map_or_else(|| reachable(&made.url, server), |url| Ok(url + "/"))?;
        // A fragment is sent to no server or proxy, so neither a log nor a link's preview spends it.
        let link = format!("{page}#code={}", made.code);
        let (role, seconds) = (made.role, made.lifetime_seconds);
        output.either(&json!({"link": link, "role": role, "lifetime_seconds": seconds}), || {
            output::note(format_args!(
                "This link signs in once, as {role}, within {} minutes:",
                seconds / 60
            ));
            output::line(&link)
        })
    }
}
