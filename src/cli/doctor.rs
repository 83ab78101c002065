//! `doctor`.

use std::ffi::OsString;

use super::{Output, Reported, Server, connect::in_process, output, serve};
use crate::{client::v1::DoctorRequest, server::doctor::unstarted_api};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot doctor                                               # ask the running server
  rackboot doctor -- --dhcp proxy --dhcp-interface eth1         # before starting one")]
pub struct Doctor {
    /// The flags of a server that is not running yet
    #[arg(last = true, value_name = "SERVE FLAGS")]
    flags: Vec<OsString>,
}

impl Doctor {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let running = if self.flags.is_empty() { server.find().await? } else { None };
        let client = match running {
            Some(client) => client,
            None => {
                output::note("note: this checks a server that is yet to be started, as this user");
                let flags = serve::gather(serve::Persona::Rackboot, &self.flags)?.flags;
                in_process(unstarted_api(flags, server.data_path(), server.state_path()).await?)
                    .await?
            }
        };
        let it = client.catalog().doctor(DoctorRequest {}).await?.into_inner();
        output.either(&it, || {
            let rows = it.findings.iter().cloned().map(|it| [it.severity, it.check, it.message]);
            output::table(["RESULT", "CHECK", "FINDING"], rows)
        })?;
        if it.findings.iter().any(|it| it.severity == "error") {
            Err(Reported.into())
        } else {
            Ok(())
        }
    }
}
