//! Owners who come and go in a pool that has one machine to spare.

use std::collections::{BTreeMap, VecDeque};

use serde_json::json;

use super::{Client, ask, order};
use crate::{
    reliability::clients::ticket_of,
    support::{Data, Server},
};

const POOL: usize = 3;

/// What is asked for until it is acknowledged.
#[derive(Debug)]
enum Step {
    Claim,
    Release {
        owner: String,
        machine: String,
    },
    /// A machine that was released is free once it has been provisioned.
    Provision(String),
    Boot(String),
}

pub struct Allocations {
    step: Step,
    claims: u32,
    /// Owners and their machines, oldest first.
    held: VecDeque<(String, String)>,
}

/// A machine is named after the last digit of its MAC.
fn mac(machine: &str) -> String {
    machine.replace("pool", "02:05:00:00:00:0")
}

impl Allocations {
    pub fn declare(data: &Data) -> Self {
        for name in (0..POOL).map(|number| format!("pool{number}")) {
            let machine =
                json!({"macs": [mac(&name)], "labels": {"role": "worker", "rent": "yes"}});
            data.write(&format!("machines/{name}.json"), machine.to_string());
        }
        Self { step: Step::Claim, claims: 0, held: VecDeque::new() }
    }

    fn next_owner(&self) -> String {
        format!("owner{}", self.claims)
    }

    fn claim(&mut self, data: &Data) -> Option<Step> {
        let owner = self.next_owner();
        let machine = order(data, &format!("allocation claim {owner} -l rent=yes"))?.trim().into();
        assert!(self.held.iter().all(|held| held.1 != machine), "{machine} has two owners");
        self.held.push_back((owner, machine));
        self.claims += 1;
        if self.held.len() < POOL {
            return Some(Step::Claim);
        }
        self.held.pop_front().map(|(owner, machine)| Step::Release { owner, machine })
    }
}

impl Client for Allocations {
    fn act(&mut self, data: &Data) -> Option<()> {
        self.step = match &self.step {
            Step::Claim => self.claim(data)?,
            Step::Release { owner, machine } => {
                order(data, &format!("machine release {machine} --owner={owner}"))?;
                Step::Provision(machine.clone())
            }
            Step::Provision(machine) => {
                order(data, &format!("machine provision {machine}"))?;
                Step::Boot(machine.clone())
            }
            Step::Boot(machine) => {
                let script = ask("GET", &format!("/ipxe?mac={}", mac(machine)), "")?;
                ask("GET", &format!("{}/generic", ticket_of(&script).unwrap()), "")?;
                Step::Claim
            }
        };
        Some(())
    }

    fn check(&mut self, server: &Server) {
        let listed = server.cli(&["allocation", "list", "--json"]).json();
        let mut stored = BTreeMap::new();
        for status in listed.as_array().unwrap() {
            let Some(owner) = status["allocation"]["owner"].as_str() else { continue };
            let machine = status["machine"]["name"].as_str().unwrap().to_owned();
            assert_eq!(stored.insert(owner.to_owned(), machine), None, "{owner} has two machines");
        }
        // Only the request that was not answered may have gone either way.
        match &self.step {
            Step::Claim => drop(stored.remove(&self.next_owner())),
            Step::Release { owner, machine } => match stored.remove(owner) {
                Some(kept) => assert_eq!(&kept, machine),
                None => self.step = Step::Provision(machine.clone()),
            },
            Step::Provision(_) | Step::Boot(_) => {}
        }
        assert_eq!(stored, BTreeMap::from_iter(self.held.iter().cloned()), "at {:?}", self.step);
    }
}
