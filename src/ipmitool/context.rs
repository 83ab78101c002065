//! The options and the logins of one run.

use super::{
    options::{Options, Password, Target},
    report::Failure,
};
use crate::{
    bmc::{ipmi::Ipmi, read_secret, rmcp::Login},
    terminal::{self, note},
};

/// What a command works with. The logins live here so that they are closed after a signal too.
pub struct Context {
    pub options: Options,
    pub ipmi: Option<Ipmi>,
    pub console: Option<crate::bmc::Console>,
}

impl Context {
    /// Logs in on first use, which each command puts after it has checked its arguments.
    pub async fn ipmi(&mut self) -> Result<&mut Ipmi, Failure> {
        let options = &self.options;
        let ipmi = match &mut self.ipmi {
            Some(ipmi) => return Ok(ipmi),
            empty => empty.insert(match &options.target {
                Target::Local(path) => Ipmi::local(path)?,
                Target::Remote { host, port } => {
                    let password = match &options.password {
                        Password::Given(bytes) => bytes.clone(),
                        Password::File(path) => read_secret(path, "password").await?.into(),
                        Password::Ask => terminal::ask_secret("Password: ").await?.into(),
                    };
                    Ipmi::remote(host, *port, Login { password, ..options.login.clone() })
                }
            }),
        };
        (ipmi.patience, ipmi.uefi_disk_selector) = (options.patience, options.uefi_disk_selector);
        ipmi.log_in().await?;
        if options.verbose {
            let suite = ipmi.suite().map(|suite| format!(" with cipher suite {}", suite.id));
            note(format_args!("connected to {}{}", options.address(), suite.unwrap_or_default()));
        }
        Ok(ipmi)
    }
}
