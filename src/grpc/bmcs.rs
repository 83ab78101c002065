//! `rackboot.v1.Bmcs`.

use std::time::Duration;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Api, Caller, ipmi_relay, order_requests::seconds};
use crate::{
    bmc::Health,
    boot::{self, MachineRef},
    inventory::{Discovery, Found, Search, Standing},
    model::{self, MacAddr, Machine, Timestamp},
    proto::v1::*,
};

const DEFAULT_SINCE: Duration = Duration::from_secs(86_400);
/// A dead BMC holds its place for seconds.
const READS_AT_ONCE: usize = 1024;

fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

fn board(row: DeliveredBoard) -> Result<model::DeliveredBoard, Status> {
    let DeliveredBoard { origin, bmc_macs, serials, username, password, name, macs, ip, labels } =
        row;
    let fault =
        |cause: &dyn std::fmt::Display| Status::invalid_argument(format!("{origin}: {cause}"));
    let parse = |macs: Vec<String>| -> Result<Vec<MacAddr>, _> {
        macs.iter().map(|mac| mac.parse().map_err(|error| fault(&error))).collect()
    };
    let ip = given(ip).map(|ip| ip.parse().map_err(|error| fault(&error))).transpose()?;
    let machine = Machine { name, macs: parse(macs)?, ip, labels, ..Machine::default() };
    let (bmc_macs, username, password) =
        (parse(bmc_macs)?, given(username), given(password).map(Into::into));
    Ok(model::DeliveredBoard { origin, bmc_macs, serials, username, password, machine })
}

fn found(Found { bmc, survey, name, standing, problem, .. }: Found) -> FoundBmc {
    let state = match standing {
        Standing::New => "new",
        Standing::Adopted => "adopted",
        Standing::Declared => "declared",
        Standing::Failed => "failed",
    };
    FoundBmc {
        address: bmc.address,
        bmc_mac: survey.bmc_mac.map(String::from).unwrap_or_default(),
        vendor: survey.vendor.unwrap_or_default(),
        model: survey.model.unwrap_or_default(),
        serial: survey.serials.into_iter().next().unwrap_or_default(),
        power: survey.power.map_or("", |state| state.name()).into(),
        macs: survey.macs.into_iter().map(String::from).collect(),
        machine: name.unwrap_or_default(),
        state: state.into(),
        problem: problem.unwrap_or_default(),
    }
}

fn health(machine: String, health: boot::Result<Health>) -> MachineHealth {
    let health = match health {
        Ok(health) => health,
        Err(refusal) => {
            return MachineHealth {
                machine,
                health: "unknown".into(),
                problem: refusal.message,
                ..Default::default()
            };
        }
    };
    let (severity, now) = (health.severity(), Timestamp::now());
    let faults = health.faults.into_iter().map(|it| PartFault {
        severity: it.severity.name().into(),
        part: it.part,
        detail: it.detail,
    });
    let events = health.events.into_iter().map(|it| BmcEvent {
        severity: it.severity.name().into(),
        time: Timestamp(now.0 - it.age.as_millis() as i64).to_string(),
        message: it.message,
    });
    MachineHealth {
        machine,
        health: severity.name().into(),
        problem: String::new(),
        power: health.power.map_or("", |state| state.name()).into(),
        sensors: health.sensors,
        power_supplies: health.supplies,
        working_power_supplies: health.working_supplies,
        faults: faults.collect(),
        events: events.collect(),
    }
}

#[tonic::async_trait]
impl bmcs_server::Bmcs for Api {
    type GetHealthStream = BoxStream<'static, Result<MachineHealth, Status>>;
    type RelayIpmiStream = BoxStream<'static, Result<IpmiResponse, Status>>;

    async fn discover_bmcs(
        &self,
        request: Request<DiscoverBmcsRequest>,
    ) -> Answer<DiscoverBmcsResponse> {
        let (Caller(actor), request) = (Caller::of(&request), request.into_inner());
        let DiscoverBmcsRequest { ranges, protocols, username, password, sheet, adopt } = request;
        let sheet = sheet.into_iter().map(board).collect::<Result<_, _>>()?;
        let search = Search {
            ranges,
            protocols,
            username,
            password: given(password).map(Into::into),
            sheet,
            adopt,
        };
        // It goes on if its caller leaves, so that no machine is declared without its password.
        let inventory = self.inventory.clone();
        let discovery = tokio::spawn(async move { inventory.discover(search, &actor).await });
        let Discovery { found: all, addresses, unmatched } =
            discovery.await.map_err(boot::Refusal::broken)??;
        let bmcs = all.into_iter().map(found).collect();
        Ok(Response::new(DiscoverBmcsResponse { bmcs, addresses: addresses as u32, unmatched }))
    }

    async fn get_health(
        &self,
        request: Request<GetHealthRequest>,
    ) -> Answer<Self::GetHealthStream> {
        let GetHealthRequest { targets, since_seconds } = request.into_inner();
        let (power, since) =
            (self.operations.power.clone(), seconds(since_seconds).unwrap_or(DEFAULT_SINCE));
        // In a task of its own, so that a caller who stops reading holds no BMC's queue.
        let read = move |subject: MachineRef| {
            let power = power.clone();
            tokio::spawn(async move {
                health(subject.name.clone(), power.health(&subject, since).await)
            })
        };
        let all = stream::iter(self.subjects(targets)?).map(read).buffer_unordered(READS_AT_ONCE);
        Ok(Response::new(
            all.map(|it| it.map_err(|error| Status::internal(error.to_string()))).boxed(),
        ))
    }

    async fn relay_ipmi(
        &self,
        request: Request<Streaming<IpmiRequest>>,
    ) -> Answer<Self::RelayIpmiStream> {
        let (Caller(actor), mut requests) = (Caller::of(&request), request.into_inner());
        let name = requests.message().await?.unwrap_or_default().name;
        let subject = MachineRef::find(&self.records.snapshot(), &name)?;
        let name = subject.name.clone();
        let (relay, config) = self.operations.relay(subject, actor.to_string()).await?;
        let login = IpmiLogin {
            uefi_disk_selector: config.uefi_disk_selector.map(Into::into),
            address: config.address,
        };
        let session = ipmi_relay::Session { access: self.access.clone(), actor, name, relay };
        Ok(Response::new(session.serve(login, requests, self.shutdown.clone()).boxed()))
    }
}
