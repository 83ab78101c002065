//! One boot's configs, by ticket, and NoCloud seeds by MAC.

use bytes::Bytes;
use hyper::{Method, StatusCode, header};

use super::{
    Answer, Call, Routes,
    content::Content,
    reply::{self, Amend, JSON, Reply},
    sniff::sniff,
};
use crate::{
    boot::{ConfigKind, InstallerReport, Refusal, Request},
    model::{screen, text},
    netboot::Via,
};

/// What a seed's directory lists, as a metadata service would.
const SEED_FILES: &str = "meta-data\nnetwork-config\nuser-data\nvendor-data\n";

impl Routes {
    pub(super) async fn by_ticket(&self, ticket: &str, rest: &[&str], call: &mut Call) -> Answer {
        match rest {
            ["cloud-init"] => self.seed(Via::Ticket(ticket), "", call).await,
            ["cloud-init", file] => self.seed(Via::Ticket(ticket), file, call).await,
            ["installed" | "failed" | "stopped" | "ramdisk" | "disk"]
                if call.method != Method::POST =>
            {
                Ok(post_only())
            }
            ["ramdisk"] => self.ramdisk_report(ticket, call).await,
            ["image"] => self.ramdisk_image(ticket, call).await,
            ["disk"] => self.choose_disk(ticket, call).await,
            [word @ ("installed" | "failed" | "stopped")] => {
                let boot = self.identity.boot_of_installer(ticket)?;
                self.identity.report(&boot, None, install_outcome(word, call).await?).await?;
                Ok(reply::text("ok\n"))
            }
            ["approved", "ignition"] => self.patient_ignition(Via::Ticket(ticket), call).await,
            [name] => {
                let part = ConfigKind::from_name(name)
                    .filter(|part| !part.is_seed())
                    .ok_or_else(reply::no_route)?;
                Ok(config_reply(part, self.config(Via::Ticket(ticket), part, call).await?, call))
            }
            _ => Err(reply::no_route()),
        }
    }

    pub(super) async fn patient_ignition(&self, via: Via<'_>, call: &mut Call) -> Answer {
        call.is_patient = true;
        let config = self.config(via, ConfigKind::Ignition, call).await?;
        Ok(config_reply(ConfigKind::Ignition, config, call))
    }

    pub(super) async fn seed_by_mac(&self, mac: &str, file: &str, call: &Call) -> Answer {
        let request = Request::for_mac(mac.parse().map_err(Refusal::absent)?);
        self.seed(Via::Labels(self.located(request, call)), file, call).await
    }

    pub(super) fn agent_binary(&self, hash: &str, call: &Call) -> Answer {
        let file = self.identity.agent_binary(hash).ok_or_else(reply::no_route)?;
        let found = file.metadata().map_err(Refusal::unavailable)?;
        Ok(Content::file(reply::BINARY, file, &found).reply(call))
    }

    async fn seed(&self, via: Via<'_>, file: &str, call: &Call) -> Answer {
        if file.is_empty() {
            return Ok(reply::text(SEED_FILES));
        }
        let part = ConfigKind::from_name(file)
            .filter(|part| part.is_seed())
            .ok_or_else(reply::no_route)?;
        Ok(config_reply(part, self.config(via, part, call).await?, call))
    }
}

pub(super) fn config_reply(part: ConfigKind, body: Bytes, call: &Call) -> Reply {
    match part {
        ConfigKind::Ignition | ConfigKind::DiskIgnition => reply::typed(JSON, body).private(),
        _ => Content::memory(sniff(&body), body).reply(call).private(),
    }
}

/// An installer's report. A failure's body gives the reason.
pub(super) async fn install_outcome(
    word: &str,
    call: &mut Call,
) -> Result<InstallerReport, Refusal> {
    let body = call.read_body().await?;
    // What an installer printed has colours and progress bars. Drawing is slow, and only the end is kept.
    let why = || text::quotation(&screen::transcript(&body[body.len().saturating_sub(2048)..]));
    Ok(match word {
        "installed" => InstallerReport::Installed,
        "stopped" => InstallerReport::Stopped(why()),
        _ => InstallerReport::Failed(why()),
    })
}

pub(super) fn post_only() -> Reply {
    reply::failure(StatusCode::METHOD_NOT_ALLOWED, "405 use POST").header(header::ALLOW, "POST")
}
