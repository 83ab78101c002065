//! One address: whether a BMC is there, which password it has, and what it tells.

use std::{net::IpAddr, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::timeout;

use super::ranges::Protocol;
use crate::{
    bmc::{self, Answer, Cause, Manner, Survey},
    boot::{MachineRef, Result},
    inventory::Inventory,
    model::{BmcConfig, BmcScheme, DeliveredBoard, MacAddr, Machine, Sensitive, find_board},
    snapshot::BmcIdentity,
};

/// Some BMCs take seconds over each of the dozens of Redfish requests.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Search {
    pub ranges: Vec<String>,
    pub protocols: Vec<String>,
    pub username: String,
    /// For a BMC that the sheet has none for.
    pub password: Option<Sensitive>,
    pub sheet: Vec<DeliveredBoard>,
    pub adopt: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    New,
    Adopted,
    /// It was so before.
    Declared,
    Failed,
}

pub struct Found {
    pub ip: IpAddr,
    /// With the login that worked, if it is new.
    pub bmc: BmcConfig,
    pub survey: Survey,
    /// Its place in the sheet.
    pub row: Option<usize>,
    pub name: Option<String>,
    pub standing: Standing,
    pub problem: Option<String>,
}

/// An address at which something answered.
pub struct Host {
    pub ip: IpAddr,
    /// The card that the network says is there.
    card: Option<MacAddr>,
    answers: Vec<(Protocol, std::result::Result<Answer, Cause>)>,
}

pub struct Visitor<'a> {
    inventory: &'a Inventory,
    search: &'a Search,
    protocols: Vec<Protocol>,
    passwords: Arc<[Sensitive]>,
}

impl<'a> Visitor<'a> {
    pub fn new(inventory: &'a Inventory, search: &'a Search, protocols: Vec<Protocol>) -> Self {
        let listed = search.sheet.iter().filter_map(|board| board.password.as_ref());
        let passwords = search.password.iter().chain(listed).cloned().collect();
        Self { inventory, search, protocols, passwords }
    }

    pub async fn probe(&self, ip: IpAddr) -> Option<Host> {
        let probes = self.protocols.iter().map(|it| bmc::probe(it.scheme, (ip, it.port).into()));
        let answers = self.protocols.iter().zip(join_all(probes).await);
        let answers =
            Vec::from_iter(answers.filter_map(|(it, answer)| Some((*it, answer.transpose()?))));
        // At once, since the kernel forgets neighbours quickly when it has many.
        (!answers.is_empty()).then(|| Host {
            ip,
            card: self.inventory.addresses.card_at(ip),
            answers,
        })
    }

    pub async fn visit(&self, host: Host) -> Found {
        let roots = host.answers.iter().filter_map(|(_, answer)| match answer {
            Ok(Answer::Redfish(root)) => Some(root),
            _ => None,
        });
        let claimed = Vec::from_iter(
            host.card.into_iter().chain(roots.clone().flat_map(|it| it.macs.clone())),
        );
        let serials = Vec::from_iter(roots.clone().flat_map(|root| root.serials.clone()));
        let mut found = Found {
            ip: host.ip,
            bmc: BmcConfig { address: host.answers[0].0.address(host.ip), ..BmcConfig::default() },
            survey: Survey::default(),
            row: find_board(&self.search.sheet, &claimed, &serials),
            name: None,
            standing: Standing::New,
            problem: None,
        };
        let read = async {
            match self.declared(&host) {
                Some(machine) => {
                    self.read_declared(&machine, &mut found).await.map_err(|it| it.message)
                }
                None => self.read_new(&host, &mut found).await.map_err(|cause| cause.to_string()),
            }
        };
        let late = || Err("it takes too long to answer; try again".into());
        found.problem = timeout(PATIENCE, read).await.unwrap_or_else(|_| late()).err();
        if found.problem.is_some() {
            found.standing = Standing::Failed;
        }
        let survey = &mut found.survey;
        // What it says once it has shown that it knows its password outranks what it claimed.
        let proved = Vec::from_iter(survey.bmc_mac.into_iter().chain(survey.macs.iter().copied()));
        found.row = find_board(&self.search.sheet, &proved, &survey.serials).or(found.row);
        let board = found.row.map(|row| &self.search.sheet[row]);
        // A router may answer for the addresses behind it, so a card counts only if the sheet has it.
        let is_listed = |mac: &MacAddr| {
            board.is_some_and(|it| it.bmc_macs.contains(mac) || it.machine.macs.contains(mac))
        };
        let bmc_mac = claimed.into_iter().find(is_listed);
        let vendor = roots.into_iter().find_map(|root| root.vendor.clone());
        let macs = board.map(|board| board.machine.macs.clone()).unwrap_or_default();
        survey.complete(Survey { vendor, serials, bmc_mac, macs, ..Survey::default() });
        found
    }

    fn declared(&self, host: &Host) -> Option<Arc<Machine>> {
        let snapshot = self.inventory.records.snapshot();
        host.answers.iter().find_map(|(protocol, _)| {
            let bmc = BmcConfig { address: protocol.address(host.ip), ..BmcConfig::default() };
            let bmc = BmcIdentity::of(&Machine { bmc: Some(bmc), ..Machine::default() })?;
            snapshot.machines.get(snapshot.machines.claiming_bmc(&bmc).next()?).cloned()
        })
    }

    /// With its own login, since its password may have been changed since the delivery.
    async fn read_declared(&self, machine: &Arc<Machine>, found: &mut Found) -> Result<()> {
        let (subject, power) = (MachineRef::of_machine(machine), &self.inventory.power);
        (found.name, found.standing) = (Some(machine.name.clone()), Standing::Declared);
        found.bmc.address = power.bmc_of(&subject)?.address;
        found.survey = power.survey(&subject).await?;
        Ok(())
    }

    /// The first protocol that works is the one to declare. A later one may know more MACs.
    async fn read_new(&self, host: &Host, found: &mut Found) -> std::result::Result<(), Cause> {
        let board = found.row.map(|row| &self.search.sheet[row]);
        let username = board.and_then(|it| it.username.as_ref()).unwrap_or(&self.search.username);
        let likely = board.and_then(|it| it.password.clone()).or(self.search.password.clone());
        let mut failure = None;
        for (protocol, answer) in &host.answers {
            let proved = found.bmc.password.clone();
            let mut config = BmcConfig {
                address: protocol.address(host.ip),
                username: username.clone(),
                ..BmcConfig::default()
            };
            let read = async {
                let answer = answer.as_ref().map_err(Cause::clone)?;
                let turn = self
                    .inventory
                    .power
                    .bmcs
                    .turn(&config, Manner::InTurn)
                    .await
                    .map_err(|it| it.cause)?;
                match answer {
                    Answer::Ipmi if self.passwords.is_empty() => Err(self.no_password()),
                    Answer::Ipmi => turn.survey_ipmi(&config, self.passwords.clone()).await,
                    Answer::Redfish(root) => {
                        let password =
                            proved.clone().or(likely.clone()).ok_or_else(|| self.no_password())?;
                        (config.password, config.tls_pin) =
                            (Some(password.clone()), root.pin.clone());
                        Ok((turn.survey_redfish(&config, root).await?, password))
                    }
                }
            };
            match read.await {
                Ok((more, _)) if proved.is_some() => found.survey.complete(more),
                Ok((survey, password)) => {
                    let ipmi = host
                        .answers
                        .iter()
                        .find(|it| it.0.scheme == BmcScheme::Ipmi && it.1.is_ok());
                    let ipmi_port = ipmi
                        .map(|it| it.0.port)
                        .filter(|port| *port != bmc::IPMI_PORT && *port != protocol.port);
                    found.bmc = BmcConfig { password: Some(password), ipmi_port, ..config };
                    found.survey = survey;
                }
                // Another try, even over the other protocol, would count towards a lockout.
                Err(
                    cause @ (Cause::WrongPassword(_) | Cause::UnknownUser(_) | Cause::Denied(_)),
                ) if proved.is_none() => {
                    return Err(cause);
                }
                Err(cause) => failure = failure.or(Some(cause)),
            }
        }
        failure.filter(|_| found.bmc.password.is_none()).map_or(Ok(()), Err)
    }

    fn no_password(&self) -> Cause {
        Cause::Config(match self.search.sheet.is_empty() {
            true => "no login was tried; give --sheet or --password-file".into(),
            false => "no login was tried, since no row of the sheet with a password has its MAC or serial number; add one, or give --password-file".into(),
        })
    }
}
