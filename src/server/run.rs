//! Wires the listeners to their parts, and shuts them down.

use std::{env, io::ErrorKind, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    admin, agents, certificates,
    config_file::ConfigFile,
    dns, doctor,
    flags::Flags,
    network,
    settings::{assets_path, settings},
};
use crate::{
    catalog::Catalog,
    grpc,
    host::{default_data_path, require_directory},
    http::{self, Signer},
    keys, maintenance,
    parts::Parts,
    state::{StateDir, StateError, Store},
    transport::{self, ControlSocket, Listener},
};

/// Serves until a signal stops it.
pub fn run(flags: &Flags, config: Option<&ConfigFile>) -> anyhow::Result<()> {
    // Each download holds two descriptors, and the usual soft limit is 1024.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(64)
        .build()?;
    let served = runtime.block_on(serve(flags, config));
    runtime.shutdown_timeout(Duration::from_secs(1));
    served
}

async fn serve(flags: &Flags, config: Option<&ConfigFile>) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Files and certificates reload by themselves, so a habitual SIGHUP has nothing to do.
    let _hangup = signal(SignalKind::hangup())?;
    let parts = start(flags, config).await?;
    tracing::info!("ready");
    tell_systemd(NotifyState::Ready);

    let mut signalled =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    tokio::select! {
        () = signalled() => {}
        () = parts.run_maintenance() => {}
    }
    tracing::info!("stopping, once what is under way has ended");
    tell_systemd(NotifyState::Stopping);
    let drained = tokio::select! {
        drained = parts.shutdown.drain(Duration::from_secs(flags.stop_timeout.into())) => drained,
        () = signalled() => false,
    };
    if !drained {
        tracing::warn!("cut off what was still under way");
    }
    parts.timeline.flush().await;
    Ok(())
}

/// Does nothing unless the unit is of `Type=notify`.
fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}; check NOTIFY_SOCKET");
    }
}

async fn start(flags: &Flags, config: Option<&ConfigFile>) -> anyhow::Result<Arc<Parts>> {
    let data_path = flags.data_path.clone().unwrap_or_else(default_data_path);
    require_directory("--data-path", &data_path)?;
    let assets_path = assets_path(flags, &data_path)?;
    let (signer, web_tls) = (signer(flags)?, certificates::for_http(flags)?);

    // Ports come before the state, so that a second server is told of the likelier mistake.
    let web = Listener::bind("HTTP", "--address", &flags.address).await?;
    let rpc = match flags.rpc_address.as_deref() {
        None | Some("") => None,
        Some(address) => Some(Listener::bind("gRPC", "--rpc-address", address).await?),
    };
    let state_path = flags.state_path.clone().unwrap_or_else(|| data_path.join("state"));
    let store = match flags.database.as_deref().filter(|url| !url.is_empty()) {
        Some(url) => {
            Some(Store::join_to_serve(StateDir::lock(&state_path)?, maintenance::parse_url(url)?)?)
        }
        None => open_state(&state_path)?,
    };
    let state_dir = store.as_ref().map(|store| store.dir().to_owned());
    let is_replica = store.as_ref().is_some_and(|store| store.shared().is_some());

    let key_file = flags.secret_key_file.as_deref();
    if let Some(store) = &store {
        // The catalog's last good versions need it. A fault is told when the keys are loaded.
        drop(keys::unlock(store, key_file, flags.discard_secrets).await);
    }

    let catalog = Arc::new(Catalog::open(&data_path, store.clone())?);
    catalog.watch().context("cannot watch the data directory")?;
    let mut settings = settings(flags, web.address, assets_path);
    settings.rpc_endpoint = rpc.as_ref().and_then(|rpc| certificates::endpoint(flags, rpc.address));
    let parts = Parts::new(settings, catalog, store).await?;
    state_dir.iter().for_each(|state| maintenance::Served::record(state, &data_path, key_file));
    // After the parts, which give a replica the authority that all of them share.
    let rpc =
        rpc.map(|it| anyhow::Ok((it, certificates::for_grpc(flags, &parts.keys)?))).transpose()?;
    parts.identity.issuer_advice().iter().for_each(|advice| tracing::warn!("{advice}"));
    parts.records.automation_advice().iter().for_each(|advice| tracing::warn!("{advice}"));
    let (api, shutdown) = (doctor::running_api(flags, &parts, state_dir.clone()), &parts.shutdown);
    let snapshot = parts.records.snapshot();
    let (groups, profiles, machines) =
        (snapshot.groups.list().len(), snapshot.profiles.len(), snapshot.machines.iter().count());
    let source = if is_replica { "the database".into() } else { data_path.display().to_string() };
    tracing::info!("loaded {source}: groups {groups}, profiles {profiles}, machines {machines}");

    if state_dir.is_some() {
        agents::start(flags, &parts).await?;
    }
    admin::start(
        &flags.admin,
        || certificates::for_page(flags, &parts.keys),
        (&parts, api.clone()),
    )
    .await?;
    network::start(&flags.network, flags.dns.name_service(), config, &parts).await?;
    dns::start(&flags.dns, &flags.network.dhcp_interface, &parts).await?;
    parts.state.store().iter().for_each(|store| store.started());
    tracing::info!("serving {} on {}", if flags.web_ssl { "HTTPS" } else { "HTTP" }, web.address);
    let routes = http::Routes {
        assets: parts.assets.clone(),
        identity: parts.identity.clone(),
        metrics: parts.metrics.clone(),
        netboot: parts.netboot.clone(),
        settings: parts.settings.clone(),
        signer,
        list_assets: !flags.no_asset_listing,
    };
    shutdown.spawn(transport::http::serve(web, web_tls, routes, shutdown.clone()));
    if let Some((listener, tls)) = rpc {
        tracing::info!("serving gRPC on {}", listener.address);
        shutdown.spawn(grpc::serve_tls(listener, tls, api.clone(), shutdown.clone()));
    }
    match state_dir.as_deref().map(ControlSocket::bind) {
        Some(Ok(socket)) => {
            shutdown.spawn(grpc::serve_control(socket, api.clone(), shutdown.clone()))
        }
        // Some network file systems hold no sockets, and machines can boot without one.
        Some(Err(error)) => {
            tracing::warn!("cannot make the control socket: {error}; commands will need --endpoint")
        }
        None => {}
    }
    Ok(parts)
}

fn signer(flags: &Flags) -> anyhow::Result<Option<Arc<Signer>>> {
    let passphrase =
        env::var("RACKBOOT_PASSPHRASE").or(env::var("MATCHBOX_PASSPHRASE")).unwrap_or_default();
    let ring = flags.key_ring_path.as_ref().filter(|path| !path.is_empty());
    ring.map(|path| Signer::open(path.as_ref(), &passphrase).map(Arc::new)).transpose()
}

/// `None` where the directory is read-only, as matchbox's may be, and has never held state.
fn open_state(path: &Path) -> anyhow::Result<Option<Store>> {
    match StateDir::lock(path) {
        Err(StateError::Directory { cause, .. })
            if matches!(
                cause.kind(),
                ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied
            ) =>
        {
            ensure!(
                !StateDir::may_hold_state(path),
                "cannot write to the state in {}: {cause}. Without it the server cannot know which disks are installed; mend the disk, run as the directory's owner, or copy it to a writable --state-path",
                path.display()
            );
            tracing::warn!(
                "{} is read-only, so the server keeps no state, and refuses tokens, installs and leases; pass a writable --state-path to have them",
                path.display()
            );
            Ok(None)
        }
        locked => Ok(Some(Store::open(locked?)?)),
    }
}
