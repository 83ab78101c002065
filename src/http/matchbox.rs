//! matchbox's routes, and their OpenPGP signatures.

use bytes::Bytes;

use super::{
    Answer, Call, Routes,
    boots::config_reply,
    reply::{self, Amend, BINARY, TEXT},
};
use crate::{
    boot::{
        ConfigKind, Refusal,
        script::{BOOTSTRAP, Flavour},
    },
    netboot::Via,
};

impl Routes {
    pub(super) async fn matchbox(&self, name: &str, call: &Call) -> Answer {
        match name.rsplit_once('.') {
            Some((route, "sig")) => {
                Ok(reply::typed(BINARY, self.signature(route, false, call).await?))
            }
            Some((route, "asc")) => {
                Ok(reply::typed(TEXT, self.signature(route, true, call).await?))
            }
            // Probes and scripts look for this word.
            _ if name.is_empty() => Ok(reply::text("matchbox\n")),
            _ => {
                let body = self.matchbox_body(name, call).await?;
                Ok(match ConfigKind::from_name(name) {
                    Some(part) => config_reply(part, body, call),
                    // The type is matchbox's own mistake, which its clients have come to expect.
                    None if name == "metadata" => reply::typed("plain/text", body),
                    // A script may hold a ticket.
                    None => reply::text(body).private(),
                })
            }
        }
    }

    async fn matchbox_body(&self, route: &str, call: &Call) -> Result<Bytes, Refusal> {
        Ok(match route {
            "boot.ipxe" | "boot.ipxe.0" => BOOTSTRAP.into(),
            "ipxe" => self.script(self.labels(call)?, Flavour::MatchboxIpxe, call).await?.into(),
            "grub" => self.script(self.labels(call)?, Flavour::MatchboxGrub, call).await?.into(),
            "metadata" => self.netboot.metadata(&self.labels(call)?)?.into(),
            name => {
                let part = ConfigKind::from_name(name)
                    .filter(|part| !part.is_seed())
                    .ok_or_else(reply::no_route)?;
                self.config(Via::Labels(self.labels(call)?), part, call).await?
            }
        })
    }

    async fn signature(
        &self,
        route: &str,
        armoured: bool,
        call: &Call,
    ) -> Result<Vec<u8>, Refusal> {
        let signer = self.signer.clone().ok_or_else(reply::no_route)?;
        let body = self.matchbox_body(route, call).await?;
        let sign = || signer.sign(&body, armoured).map_err(Refusal::broken);
        let signed = self.netboot.renderer.turns.take(Some(call.peer), sign);
        signed.await.inspect_err(|refusal| tracing::error!("cannot sign /{route}: {refusal}"))
    }
}
