//! Being a plugin: the handshake, the socket, and the end.

mod encoding;
mod provider;
mod wire;

use std::{env, fs::Permissions, os::unix::fs::PermissionsExt, time::Duration};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use control::{
    Nothing,
    grpc_controller_server::{GrpcController, GrpcControllerServer},
};
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
};
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tonic::{
    Request, Response, Status,
    transport::{Identity, Server, ServerTlsConfig},
};

mod control {
    tonic::include_proto!("plugin");
}

/// A socket's path holds about 100 bytes, and a test's or a Mac's own directory can be longer.
const LONGEST_TEMP_DIR: usize = 70;
const LARGEST_MESSAGE: usize = 256 << 20;

struct Controller(CancellationToken);

#[tonic::async_trait]
impl GrpcController for Controller {
    async fn shutdown(&self, _: Request<Nothing>) -> Result<Response<Nothing>, Status> {
        self.0.cancel();
        Ok(Response::new(Nothing {}))
    }
}

/// Resolves once Terraform has been killed, and so cannot end this process.
async fn orphaned() {
    let parent = std::os::unix::process::parent_id();
    while std::os::unix::process::parent_id() == parent {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

pub async fn serve() -> Result<()> {
    // Ctrl-C reaches the whole process group. Terraform then calls StopProvider.
    let _interrupts = signal(SignalKind::interrupt())?;

    // Whoever can connect acts with the operator's certificate. Terraform's own is on a curve that
    // ring lacks, so the directory's mode is what keeps other users out.
    let temp = Some(env::temp_dir()).filter(|it| it.as_os_str().len() <= LONGEST_TEMP_DIR);
    let dir = tempfile::Builder::new()
        .prefix("rackboot")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(temp.unwrap_or("/tmp".into()))
        .context("cannot make a directory for the plugin's socket; set TMPDIR")?;
    let path = dir.path().join("plugin");
    let listener = UnixListener::bind(&path).context("cannot open the plugin's socket")?;

    let (mut server, mut certificate) = (Server::builder(), String::new());
    if env::var_os("PLUGIN_CLIENT_CERT").is_some() {
        let own = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let identity = Identity::from_pem(own.cert.pem(), own.signing_key.serialize_pem());
        server = server.tls_config(ServerTlsConfig::new().identity(identity))?;
        certificate = STANDARD_NO_PAD.encode(own.cert.der());
    }
    println!("1|6|unix|{}|grpc|{certificate}", path.display());

    let end = CancellationToken::new();
    let provider = wire::provider_server::ProviderServer::new(provider::Provider::default());
    let serving = server
        .add_service(provider.max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(GrpcControllerServer::new(Controller(end.clone())))
        .serve_with_incoming_shutdown(UnixListenerStream::new(listener), end.cancelled());
    tokio::select! {
        served = serving => Ok(served?),
        () = orphaned() => Ok(()),
    }
}
