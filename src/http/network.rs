//! The routes that our own DHCP leads to.

use hyper::Method;

use super::{
    Answer, Call, Routes,
    content::Content,
    reply::{self, Amend},
};
use crate::{
    boot::script::{Flavour, ipxe},
    tasks::Blocking,
};

impl Routes {
    /// For UEFI HTTP boot.
    pub(super) async fn loader(&self, name: &str, call: &Call) -> Answer {
        let wanted = name.to_owned();
        let found = self.assets.blocking(move |assets| Ok(assets.open_loader(&wanted))).await?;
        let Some((file, opened)) = found else {
            let script = ipxe::autoexec(&self.settings.base_url(call.local), call.local.is_ipv4());
            return (name == "autoexec.ipxe")
                .then(|| reply::text(script))
                .ok_or_else(reply::no_route);
        };
        // Firmware asks for the size first.
        if call.method != Method::HEAD {
            self.netboot.note_loader(call.peer, name, opened.len());
        }
        let content_type = if name.ends_with(".efi") { "application/efi" } else { reply::BINARY };
        Ok(Content::file(content_type, file, &opened).reply(call))
    }

    /// The script for the machine that `/start.ipxe` describes.
    pub(super) async fn machine_script(&self, call: &Call) -> Answer {
        let said = self.labels(call)?;
        let request =
            self.netboot.identify(ipxe::facts_in(said.labels), call.peer, said.base_url)?;
        Ok(reply::text(self.script(request, Flavour::Ipxe, call).await?).private())
    }
}
