//! Finding the server that a command is for.

use std::{io::ErrorKind, path::PathBuf, sync::Arc};

use anyhow::{anyhow, ensure};
use clap::{Args, FromArgMatches};
use futures_util::{FutureExt, future::LocalBoxFuture};

use super::output;
use crate::{
    client::{Client, Credentials},
    grpc,
    host::{default_data_path, require_directory},
    maintenance::Directories,
    model::{ClientCertificate, Timestamp},
    server,
    state::StateDir,
    transport::connect_control,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Finding the server")]
pub struct Server {
    /// The data directory [default: this directory if it has groups/ or profiles/, else /var/lib/rackboot]
    #[arg(long, global = true, env = "RACKBOOT_DATA_PATH", value_name = "DIR")]
    data_path: Option<PathBuf>,
    /// The server's state directory, which holds its control socket [default: state/ in the data directory]
    #[arg(long, global = true, env = "RACKBOOT_STATE_PATH", value_name = "DIR")]
    state_path: Option<PathBuf>,
    /// A server's gRPC address, in place of the control socket
    #[arg(long, global = true, env = "RACKBOOT_ENDPOINT", value_name = "HOST:PORT")]
    endpoint: Option<String>,
    /// With --endpoint: the server's authority
    #[arg(
        long,
        global = true,
        env = "RACKBOOT_CLIENT_CA_FILE",
        value_name = "FILE",
        default_value = "ca.crt"
    )]
    ca_file: PathBuf,
    /// With --endpoint: this client's certificate
    #[arg(
        long,
        global = true,
        env = "RACKBOOT_CLIENT_CERT_FILE",
        value_name = "FILE",
        default_value = "client.crt"
    )]
    cert_file: PathBuf,
    /// With --endpoint: this client's key
    #[arg(
        long,
        global = true,
        env = "RACKBOOT_CLIENT_KEY_FILE",
        value_name = "FILE",
        default_value = "client.key"
    )]
    key_file: PathBuf,
}

impl Server {
    pub fn data_path(&self) -> PathBuf {
        self.data_path.clone().unwrap_or_else(default_data_path)
    }

    pub fn state_path(&self) -> PathBuf {
        self.state_path.clone().unwrap_or_else(|| self.data_path().join("state"))
    }

    /// The data directory and the state directory, for a command that needs them itself.
    pub fn directories(&self) -> anyhow::Result<Directories> {
        ensure!(
            !self.is_remote(),
            "this works on the server's own directories; run it there, without --endpoint"
        );
        Ok(Directories { data: self.data_path(), state: self.state_path() })
    }

    pub fn is_remote(&self) -> bool {
        self.endpoint.is_some()
    }

    /// The host in `--endpoint`.
    pub fn host(&self) -> Option<String> {
        let endpoint = self.endpoint.as_ref()?.trim_start_matches("https://");
        url::Url::parse(&format!("https://{endpoint}")).ok()?.host_str().map(String::from)
    }

    /// Whether the command line names a server, and not merely a data directory.
    pub fn is_named(&self) -> bool {
        self.endpoint.is_some() || (self.state_path.is_some() && self.data_path.is_none())
    }

    /// `None` if no server is running on the state directory.
    pub async fn find(&self) -> anyhow::Result<Option<Client>> {
        if let Some(endpoint) = &self.endpoint {
            let credentials = Credentials {
                ca: self.ca_file.clone(),
                certificate: self.cert_file.clone(),
                key: self.key_file.clone(),
            };
            for path in [&self.cert_file, &self.ca_file] {
                let read =
                    std::fs::read(path).ok().and_then(|pem| ClientCertificate::from_pem(&pem).ok());
                // Once it has expired, the call's own error says so.
                let (now, path) = (Timestamp::now(), path.display());
                if let Some(warning) = read
                    .filter(|read| read.expires >= now)
                    .and_then(|read| read.expiry_warning(now))
                {
                    output::note(format_args!("warning: {path}: {warning}"));
                }
            }
            return Client::connect(endpoint, &credentials).await.map(Some);
        }
        self.find_local().await
    }

    /// The same, by the control socket alone.
    pub async fn find_local(&self) -> anyhow::Result<Option<Client>> {
        let state = self.state_path();
        match connect_control(&state).await {
            Ok(stream) => Client::over(stream).await.map(Some),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                Ok(None)
            }
            Err(error) => Err(anyhow!(
                "cannot open the control socket in {}: {error}; run this as the server's user, or pass --endpoint",
                state.display()
            )),
        }
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        self.find().await?.ok_or_else(|| {
            let state = self.state_path();
            anyhow!("no server is running on {}; start `rackboot serve`, or pass --state-path or --endpoint", state.display())
        })
    }

    /// For a command whose other flags clap does not read.
    pub fn connect_by_flags(flags: Vec<String>) -> LocalBoxFuture<'static, anyhow::Result<Client>> {
        let connect = async {
            let command =
                Self::augment_args(clap::Command::new("rackboot ipmi").no_binary_name(true));
            Self::from_arg_matches(&command.try_get_matches_from(flags)?)?.connect().await
        };
        connect.boxed_local()
    }

    /// The server, or with none running, the data directory itself. Returns whether it is a server.
    pub async fn connect_or_open(&self) -> anyhow::Result<(Client, bool)> {
        if self.is_named() {
            return Ok((self.connect().await?, true));
        }
        match self.find().await? {
            Some(client) => Ok((client, true)),
            // A replica's catalog is not in its data directory.
            None if StateDir::is_replica(&self.state_path()) => Ok((self.connect().await?, true)),
            None => Ok((self.open(None).await?, false)),
        }
    }

    /// Serves the data directory to this process alone, with no state.
    pub async fn open(&self, assets_path: Option<PathBuf>) -> anyhow::Result<Client> {
        let data_path = self.data_path();
        require_directory("--data-path", &data_path)?;
        let assets_path = assets_path.or(Some(data_path.join("assets")));
        in_process(server::api::offline(&data_path, assets_path).await?).await
    }
}

pub async fn in_process(api: Arc<grpc::Api>) -> anyhow::Result<Client> {
    let (ours, theirs) = tokio::io::duplex(64 * 1024);
    tokio::spawn(grpc::serve_in_process(theirs, api));
    Client::over(ours).await
}
