//! The options and the logins of one run.

use futures_util::future::LocalBoxFuture;

use super::{
    cache::CacheFile,
    files,
    options::{Options, Password, Target},
    report::{Failure, Outcome, Report, print},
};
use crate::{
    bmc::{
        Cause, Console,
        ipmi::{Ipmi, sdr::split_records},
        read_secret,
        rmcp::Login,
    },
    client::{self, Client},
    terminal::{self, note},
};

pub const HELP: &str = include_str!("help.txt");

/// Finds the server, given the flags that name it.
pub type Connect = fn(Vec<String>) -> LocalBoxFuture<'static, anyhow::Result<Client>>;

/// What a command works with. The logins live here so that they are closed after a signal too.
pub struct Context {
    pub options: Options,
    pub ipmi: Option<Ipmi>,
    pub console: Option<Console>,
    pub is_in_shell: bool,
    pub connect: Option<Connect>,
    pub cache: Option<CacheFile>,
}

impl Context {
    pub fn new(options: Options) -> Self {
        Self { options, ipmi: None, console: None, is_in_shell: false, connect: None, cache: None }
    }

    /// Logs in on first use, which each command puts after it has checked its arguments.
    pub async fn ipmi(&mut self) -> Result<&mut Ipmi, Failure> {
        let options = &mut self.options;
        let ipmi = match &mut self.ipmi {
            Some(ipmi) => {
                ipmi.addressing = options.addressing;
                return Ok(ipmi);
            }
            empty => {
                let (ipmi, address) = open(options, self.connect).await?;
                self.cache = CacheFile::load(&address, &ipmi);
                empty.insert(ipmi)
            }
        };
        ipmi.log_in().await.map_err(Failure::Login)?;
        if options.verbose {
            let suite = ipmi.suite().map(|suite| format!(" with cipher suite {}", suite.id));
            note(format_args!("connected to {}{}", options.address(), suite.unwrap_or_default()));
        }
        Ok(ipmi)
    }

    /// Logs out. The next command logs in again.
    pub async fn close(&mut self) {
        if let Some(console) = self.console.take() {
            console.close().await;
        }
        if let Some(mut ipmi) = self.ipmi.take() {
            ipmi.close().await;
            self.cache.take().and_then(|cache| cache.save(&ipmi));
        }
    }

    /// Reports a failure that does not end the command.
    pub fn complain(&self, cause: Cause) {
        note(format_args!("error: {}", cause.at(&self.options.address())));
    }

    /// Prints what a command came to, and says whether it worked.
    pub fn show(&self, outcome: Outcome) -> Result<bool, String> {
        let report = match outcome {
            Ok(report) => report,
            Err(Failure::Help) => Report::plain(HELP),
            Err(Failure::Usage(message) | Failure::Server(message)) => {
                note(format_args!("error: {message}"));
                return Ok(false);
            }
            Err(Failure::Bmc(cause) | Failure::Login(cause)) => {
                self.complain(cause);
                return Ok(false);
            }
        };
        match report.json {
            Some(json) if self.options.json => print(&format!("{json:#}\n"))?,
            _ => print(&report.text)?,
        }
        Ok(!report.failed)
    }
}

pub async fn server(options: &Options, connect: Option<Connect>) -> Result<Client, Failure> {
    let connect = connect.ok_or("there is no server here")?;
    Ok(connect(options.server_flags.clone()).await?)
}

/// Also returns the BMC's address.
async fn open(options: &mut Options, connect: Option<Connect>) -> Result<(Ipmi, String), Failure> {
    let mut address = options.address();
    let mut ipmi = match &options.target {
        Target::Local(path) => Ipmi::local(path)?,
        Target::Machine(name) => {
            let client = server(options, connect).await?;
            let ipmi;
            (ipmi, address) =
                client::ipmi::open(&client, name).await.map_err(anyhow::Error::from)?;
            ipmi
        }
        Target::Remote { host, port } => {
            let password: Vec<u8> = match &options.password {
                Password::Given(bytes) => bytes.clone(),
                Password::File(path) => read_secret(path, "password").await?.into(),
                Password::Ask => terminal::ask_secret("Password: ").await?.into(),
            };
            options.password = Password::Given(password.clone());
            Ipmi::remote(host, *port, Login { password, ..options.login.clone() })
        }
    };
    ipmi.patience = options.patience;
    ipmi.uefi_disk_selector = options.uefi_disk_selector.or(ipmi.uefi_disk_selector);
    ipmi.addressing = options.addressing;
    if let Some(path) = &options.records_file {
        let records = files::read(path).await.and_then(|bytes| {
            let records = split_records(&bytes).filter(|records| !records.is_empty());
            records.ok_or(format!("{path} is not a whole file from sdr dump"))
        });
        let warn = |why: &String| note(format_args!("{why}; reading the BMC's records instead"));
        ipmi.stored_records = records.inspect_err(warn).ok();
    }
    Ok((ipmi, address))
}
