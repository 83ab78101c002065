//! Finding the server that a command is for.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{bail, ensure};
use clap::{Args, FromArgMatches};
use futures_util::{FutureExt, future::LocalBoxFuture};

use super::output;
use crate::{
    client::{
        Client, Credentials, Unreachable,
        contexts::{Context, Contexts},
    },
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
    /// A server saved by `context add` [default: the current context, unless a directory or --endpoint is given]
    #[arg(long, global = true, env = "RACKBOOT_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// A server's gRPC address, in place of the control socket
    #[arg(long, global = true, env = "RACKBOOT_ENDPOINT", value_name = "HOST:PORT")]
    endpoint: Option<String>,
    /// With --endpoint: the server's CA certificate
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
            self.endpoint.is_none() && self.context.is_none(),
            "this works on the server's own directories; run it there, without --endpoint or --context"
        );
        Ok(Directories { data: self.data_path(), state: self.state_path() })
    }

    /// `--endpoint`, for a command that writes it down and does not call it.
    pub fn given_endpoint(&self) -> anyhow::Result<Option<&str>> {
        ensure!(
            self.context.is_none(),
            "this does not work through a context; leave out --context, and unset RACKBOOT_CONTEXT"
        );
        let endpoint = self.endpoint.as_deref().map(|it| it.trim_start_matches("https://"));
        if let Some(Err(why)) = endpoint.map(server::host_and_port) {
            bail!("--endpoint is wrong: {why}");
        }
        Ok(endpoint)
    }

    /// The user's current context, if nothing on the command line says where to go.
    fn current_context(&self) -> Option<String> {
        let has_directory = self.data_path.is_some() || self.state_path.is_some();
        let is_free = !has_directory && self.endpoint.is_none() && self.context.is_none();
        is_free.then(|| Contexts::of_user().ok()?.current())?
    }

    /// A server on another host, with what to call each of its certificates in a warning.
    fn remote(&self) -> anyhow::Result<Option<(Context, [String; 2])>> {
        Ok(Some(match (&self.endpoint, self.context.clone().or_else(|| self.current_context())) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => bail!(
                "both a context and an endpoint are given; keep one of --context, RACKBOOT_CONTEXT, --endpoint and RACKBOOT_ENDPOINT"
            ),
            (None, Some(name)) => {
                let origins =
                    [format!("context {name}"), format!("the authority of context {name}")];
                (Contexts::of_user()?.get(&name)?, origins)
            }
            (Some(endpoint), None) => {
                let credentials =
                    Credentials::read(&self.ca_file, &self.cert_file, &self.key_file)?;
                let origins = [&self.cert_file, &self.ca_file].map(|it| it.display().to_string());
                (Context { endpoint: endpoint.clone(), credentials }, origins)
            }
        }))
    }

    /// The host by which a remote server is reached.
    pub fn host(&self) -> Option<String> {
        host_of(&self.remote().ok()??.0.endpoint)
    }

    /// Whether a server is meant, and not merely a data directory.
    pub fn is_named(&self) -> bool {
        self.endpoint.is_some()
            || self.context.is_some()
            || self.current_context().is_some()
            || (self.state_path.is_some() && self.data_path.is_none())
    }

    /// The same, for a command that reads the files in which it is typed sooner than the current context's.
    pub fn is_named_over_files(&self) -> bool {
        self.is_named()
            && !(self.current_context().is_some() && default_data_path() == Path::new("."))
    }

    /// `None` if no server is running on the state directory.
    pub async fn find(&self) -> anyhow::Result<Option<Client>> {
        let Some((Context { endpoint, credentials }, origins)) = self.remote()? else {
            return self.find_local().await;
        };
        // Both racks may have a node1.
        if let Some(name) = self.current_context()
            && let Ok(Some(_)) = self.find_local().await
        {
            bail!(
                "a server runs here, and the current context is {name:?}; pass --context {name} or --data-path {}, or run `rackboot context use --none`",
                self.data_path().display()
            );
        }
        for (pem, origin) in [&credentials.certificate, &credentials.ca].into_iter().zip(origins) {
            let (read, now) = (ClientCertificate::from_pem(pem.as_bytes()).ok(), Timestamp::now());
            // Once it has expired, the call's own error says so.
            if let Some(warning) =
                read.filter(|read| read.expires >= now).and_then(|read| read.expiry_warning(now))
            {
                output::note(format_args!("warning: {origin}: {warning}"));
            }
        }
        Client::connect(&endpoint, &credentials).await.map(Some)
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
            Err(error) => Err(Unreachable(format!(
                "cannot open the control socket in {}: {error}; run this as the server's user, or pass --endpoint",
                state.display()
            )).into()),
        }
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        self.find().await?.ok_or_else(|| {
            let state = self.state_path();
            Unreachable(format!("no server is running on {}; start `rackboot serve`, or pass --state-path or --endpoint, or use `rackboot context`", state.display())).into()
        })
    }

    /// For a command whose other flags clap does not read.
    pub fn connect_by_flags(flags: Vec<String>) -> LocalBoxFuture<'static, anyhow::Result<Client>> {
        async { Self::of_flags(flags)?.connect().await }.boxed_local()
    }

    pub fn flags() -> clap::Command {
        Self::augment_args(clap::Command::new("rackboot ipmi").no_binary_name(true))
    }

    pub fn of_flags(flags: Vec<String>) -> anyhow::Result<Self> {
        Ok(Self::from_arg_matches(&Self::flags().try_get_matches_from(flags)?)?)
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

pub fn host_of(endpoint: &str) -> Option<String> {
    let address = endpoint.trim_start_matches("https://");
    url::Url::parse(&format!("https://{address}")).ok()?.host_str().map(String::from)
}

pub async fn in_process(api: Arc<grpc::Api>) -> anyhow::Result<Client> {
    let (ours, theirs) = tokio::io::duplex(64 * 1024);
    tokio::spawn(grpc::serve_in_process(theirs, api));
    Client::over(ours).await
}
