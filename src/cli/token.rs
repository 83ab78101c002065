//! `token`.

use super::{Output, Server};
use crate::client::v1::{RevokeTokensRequest, RotateKeyRequest};

#[derive(clap::Subcommand)]
pub enum Command {
    /// End all of a machine's tokens, and drop its agent's key
    Revoke {
        #[arg(value_name = "MAC|NAME")]
        name: String,
        /// Leave its agent enrolled, so that it gets new tokens at once
        #[arg(long)]
        keep_key: bool,
    },
    /// Sign with a new key; tokens of the old one hold until they expire
    RotateKey,
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let mut identity = server.connect().await?.identity();
        match self {
            Self::Revoke { name, keep_key } => {
                let it = identity
                    .revoke_tokens(RevokeTokensRequest { name: name.clone(), keep_key })
                    .await?;
                let what = if keep_key { "the tokens" } else { "the tokens and the key" };
                output.done(it.get_ref(), format_args!("revoked {what} of {name}"))
            }
            Self::RotateKey => {
                let it = identity.rotate_key(RotateKeyRequest {}).await?.into_inner();
                output.done(&it, format_args!("the signing key is now {}", it.key_id))
            }
        }
    }
}
