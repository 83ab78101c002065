//! Gives the gRPC API its parts.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::FutureExt;

use crate::{
    catalog::Catalog,
    doctor::{Doctor, HostChecks},
    grpc::Api,
    parts::Parts,
    settings::Settings,
};

/// The API, with `host` as the first checks of `rackboot doctor`.
pub fn with_host_checks(parts: &Parts, host: HostChecks) -> Arc<Api> {
    let doctor = Doctor {
        assets: parts.assets.clone(),
        checker: parts.checker.clone(),
        power: parts.power.clone(),
        records: parts.records.clone(),
        host,
    };
    Arc::new(Api {
        access: parts.access.clone(),
        catalog: parts.catalog.clone(),
        checker: parts.checker.clone(),
        consoles: parts.consoles.clone(),
        identity: parts.identity.clone(),
        inventory: parts.inventory.clone(),
        keys: parts.keys.clone(),
        leases: parts.leases.clone(),
        metrics: parts.metrics.clone(),
        operations: parts.operations.clone(),
        records: parts.records.clone(),
        secrets: parts.secrets.clone(),
        sessions: parts.sessions.clone(),
        shutdown: parts.shutdown.clone(),
        status: parts.status.clone(),
        timeline: parts.timeline.clone(),
        doctor,
    })
}

/// For commands that read a data directory with no server.
pub async fn offline(data_path: &Path, assets_path: Option<PathBuf>) -> anyhow::Result<Arc<Api>> {
    let catalog = Arc::new(Catalog::open(data_path, None)?);
    let parts = Parts::new(Settings::offline(assets_path), catalog, None).await?;
    Ok(with_host_checks(&parts, Box::new(|| async { Vec::new() }.boxed())))
}
