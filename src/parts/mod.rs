//! Builds each part of a server from those below it. Only a program's entry point holds them all.

mod follower;
mod maintenance;

use std::sync::Arc;

use crate::{
    access::{Access, Sessions},
    addresses::Addresses,
    assets::{Assets, Binaries, Programs},
    boot::{Refusal, Result},
    catalog::Catalog,
    checks::Checker,
    configs::Renderer,
    console::Consoles,
    identity::{AgentListener, Identity},
    images::Images,
    inventory::Inventory,
    keys::Keys,
    leases::Leases,
    metrics::Metrics,
    netboot::Netboot,
    operations::Operations,
    power::Power,
    presence::Presence,
    records::Records,
    replicas::Replicas,
    secrets::Secrets,
    settings::Settings,
    state::{State, Store},
    status::Status,
    timeline::Timeline,
    transport::Shutdown,
};

pub struct Parts {
    pub access: Arc<Access>,
    pub assets: Arc<Assets>,
    pub catalog: Arc<Catalog>,
    pub checker: Arc<Checker>,
    pub consoles: Arc<Consoles>,
    pub identity: Arc<Identity>,
    pub inventory: Arc<Inventory>,
    pub keys: Arc<Keys>,
    pub leases: Arc<Leases>,
    pub listener: Arc<AgentListener>,
    pub metrics: Arc<Metrics>,
    pub netboot: Arc<Netboot>,
    pub operations: Arc<Operations>,
    pub power: Arc<Power>,
    pub presence: Arc<Presence>,
    pub records: Arc<Records>,
    pub secrets: Arc<Secrets>,
    pub sessions: Arc<Sessions>,
    pub settings: Arc<Settings>,
    pub shutdown: Shutdown,
    pub state: State,
    pub status: Arc<Status>,
    pub timeline: Arc<Timeline>,
}

impl Parts {
    pub async fn new(
        settings: Settings,
        catalog: Arc<Catalog>,
        store: Option<Store>,
    ) -> Result<Arc<Self>> {
        // First, so that a start that fails later has still noted who had each name.
        if let Some(store) = &store
            && store.read(|tx| tx.has_names_to_pin())?
        {
            let snapshot = catalog.snapshot();
            store.write(move |tx| tx.pin_names(&snapshot)).await?;
        }
        let state_dir = store.as_ref().map(Store::dir);
        let assets = Assets::new(settings.assets_path.clone(), state_dir);
        let binaries = Arc::new(Binaries::new(assets.clone(), state_dir));
        let images =
            Arc::new(Images::new(assets.clone(), state_dir, settings.max_image_streams as usize));
        let (assets, settings, state) = (Arc::new(assets), Arc::new(settings), State::from(store));
        let (replicas, shutdown) = (Replicas::of(&state), Shutdown::default());
        let metrics = Arc::new(Metrics::new().map_err(Refusal::broken)?);
        let access = Access::load(&state, &catalog)?;
        let sessions = Sessions::new(&access);
        let leases = Leases::new(&settings, &state);
        let timeline = Timeline::new(&state, &catalog, &metrics);
        let presence = Arc::new(Presence::new(replicas.clone()));
        let keys = Keys::load(&settings, &state, &presence).await?;
        let listener = AgentListener::new(&settings, &keys);
        let records = Arc::new(Records {
            addresses: Addresses::new(&leases, &replicas),
            catalog: catalog.clone(),
            presence: presence.clone(),
            settings: settings.clone(),
            state: state.clone(),
            timeline: timeline.clone(),
            is_full: false.into(),
        });
        records.load_inspections()?;
        let secrets = Arc::new(Secrets {
            groups: Default::default(),
            keys: keys.clone(),
            presence: presence.clone(),
            records: records.clone(),
            timeline: timeline.clone(),
        });
        secrets.give_secrets_ids().await?;
        let power = Power::new(&records, &secrets, &replicas);
        let identity = Arc::new(Identity {
            binaries: binaries.clone(),
            keys: keys.clone(),
            listener: listener.clone(),
            presence: presence.clone(),
            records: records.clone(),
            replicas: replicas.clone(),
            secrets: secrets.clone(),
            settings: settings.clone(),
            shutdown: shutdown.clone(),
            timeline: timeline.clone(),
        });
        let renderer = Arc::new(Renderer {
            identity: identity.clone(),
            keys: keys.clone(),
            secrets: secrets.clone(),
            turns: Default::default(),
        });
        let checker = Arc::new(Checker {
            assets: assets.clone(),
            binaries: binaries.clone(),
            records: records.clone(),
            renderer: renderer.clone(),
            secrets: secrets.clone(),
            settings: settings.clone(),
        });
        let status = Arc::new(Status {
            power: power.clone(),
            presence: presence.clone(),
            records: records.clone(),
            timeline: timeline.clone(),
        });
        let netboot = Arc::new(Netboot {
            assets: assets.clone(),
            catalog: catalog.clone(),
            identity: identity.clone(),
            keys: keys.clone(),
            metrics: metrics.clone(),
            records: records.clone(),
            renderer: renderer.clone(),
            settings: settings.clone(),
            timeline: timeline.clone(),
            images: images.clone(),
            programs: Arc::new(Programs::new(binaries.clone())),
            firmware_boots: Default::default(),
            other_hosts: Default::default(),
        });
        let consoles = Arc::new(Consoles {
            identity: identity.clone(),
            power: power.clone(),
            records: records.clone(),
            replicas: replicas.clone(),
            status: status.clone(),
            timeline: timeline.clone(),
            open: Default::default(),
        });
        let operations = Arc::new(Operations {
            images,
            renderer: renderer.clone(),
            checker: checker.clone(),
            consoles: consoles.clone(),
            listener: listener.clone(),
            metrics: metrics.clone(),
            power: power.clone(),
            presence: presence.clone(),
            records: records.clone(),
            settings: settings.clone(),
            shutdown: shutdown.clone(),
            staggers: Default::default(),
            status: status.clone(),
            timeline: timeline.clone(),
        });
        let inventory = Arc::new(Inventory {
            addresses: records.addresses.clone(),
            catalog: catalog.clone(),
            consoles: consoles.clone(),
            power: power.clone(),
            presence: presence.clone(),
            records: records.clone(),
            secrets: secrets.clone(),
            status: status.clone(),
            timeline: timeline.clone(),
        });
        let parts = Arc::new(Self {
            access,
            assets,
            catalog,
            checker,
            consoles,
            identity,
            inventory,
            keys,
            leases,
            listener,
            metrics,
            netboot,
            operations,
            power,
            presence,
            records,
            secrets,
            sessions,
            settings,
            shutdown,
            state,
            status,
            timeline,
        });
        parts.follow_replicas().map(|()| parts)
    }
}
