//! `rackboot_machine`.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    allocation, announce, catalog,
    common::{at_most_one, has_version, name_field, parse_mac, present_name, refuse_other},
    declaration::{attributes, expected, message},
    duties, provision,
};
use crate::{
    api::{
        Call, Withheld, describe, found, is_unreachable, target,
        v1::{self, MachineStatus, OtherEdit, try_edit_request::Edit},
    },
    generations,
    ledger::Fact,
    resource::Resource,
    schema::{self, Field, Kind::*, Role::*, drift},
    value::Read,
};

pub struct Machine;

async fn find(call: &Call, machine: &Value) -> Result<Option<MachineStatus>> {
    let status = call.machine(&machine["name"].text()).await?;
    Ok(status.filter(|it| it.declared && machine["name"] == it.name()))
}

fn macs(machine: &Value) -> Vec<String> {
    machine["macs"].texts().iter().filter_map(|mac| parse_mac(mac)).collect()
}

fn declared_macs(status: &MachineStatus) -> Vec<String> {
    status.machine.iter().flat_map(|it| it.macs.clone()).collect()
}

/// What stays of a machine under any name.
fn card(mac: &str) -> String {
    format!("the card {mac}")
}

/// The same, of one that is declared with no MAC.
fn bmc(machine: &Value) -> Option<String> {
    message(machine)
        .bmc
        .filter(|_| machine["bmc"]["address"].is_string())
        .map(|it| format!("the BMC {}", it.address))
}

/// Whether a block's new MACs share none with the old, which makes it other hardware.
fn is_swapped(old: &[String], new: &[String]) -> bool {
    !old.is_empty() && !new.is_empty() && !old.iter().any(|mac| new.contains(mac))
}

/// The declaration that a put would overwrite. It refuses a name that is another machine's.
async fn overwritten(call: &Call, before: &Value, after: &Value) -> Result<Option<MachineStatus>> {
    let named = find(call, after).await?;
    if before.is_null() {
        let found =
            named.as_ref().and_then(|it| it.machine.clone()).map(|it| attributes(it, after));
        refuse_other(&after["name"], found, &expected(after))?;
    } else if before["name"] != after["name"] {
        ensure!(
            named.is_none(),
            "the server has another machine named {}; choose another name",
            after["name"]
        );
        return find(call, before).await;
    }
    Ok(named)
}

/// An unset list of MACs keeps those that an inspection found.
fn declaration(after: &Value, old: Option<&MachineStatus>) -> v1::Machine {
    let mut machine = message(after);
    if after["macs"].is_null() {
        machine.macs = old.map(declared_macs).unwrap_or_default();
    }
    machine
}

/// A write-only password may be new at every apply, and only its version says that it is meant to be.
fn keeps_password(before: &Value, after: &Value) -> bool {
    let is_same = |name: &&str| before["bmc"][name] == after["bmc"][name];
    after["bmc"]["password_wo"].is_string()
        && ["password_wo_version", "address", "username", "options"].iter().all(is_same)
        && !is_swapped(&macs(before), &macs(after))
}

async fn revoke(call: &Call, status: &MachineStatus) -> Result<()> {
    if status.agent.is_some() {
        let request = v1::RevokeTokensRequest { name: status.name().into(), keep_key: false };
        call.identity().revoke_tokens(request).await?;
    }
    Ok(())
}

fn plan_swap(call: &Call, old: &MachineStatus, after: &Value) -> Result<()> {
    let name = old.name();
    let detail = match after["macs"].is_known() {
        true if !is_swapped(&declared_macs(old), &macs(after)) => return Ok(()),
        true => "It shares no MAC with the machine that had the name, so it is other hardware",
        false => "Its MACs are not known until apply. If none is the same, it is other hardware",
    };
    ensure!(
        old.allocation.is_none() || !after["macs"].is_known(),
        "{name} is allocated to {:?}, and would become other hardware; release it first",
        old.owner()
    );
    call.explain(
        format!("The hardware of {name} changes. {}", announce::revokes(name)),
        format!(
            "{detail}. The old machine is left running. The new one is not installed until its provision's triggers change, and gets its own secrets at the next apply. If only the cards were replaced, keep one old MAC in the list for one apply."
        ),
    );
    Ok(())
}

/// Refuses to take the key from a machine that nothing will stop.
async fn check_agent(call: &Call, name: &str) -> Result<()> {
    let refusal = format!(
        "{name} has an enrolled agent, and nothing in this plan releases it. If you renamed its block, add `moved`. To leave it running with no key and no secrets, set forget = true and apply that first. To stop it, and take those away, run `rackboot machine release {name}`"
    );
    count_on_destroy(call, (&provision::object(name), provision::key_of(name)), refusal).await
}

/// Refuses unless this client has a block for `object`, whose destroy may be planned later. The ledger
/// refuses if that block turns out to need `thing`. Old state has no generations to tell by.
async fn count_on_destroy(
    call: &Call,
    (object, thing): (&str, String),
    refusal: String,
) -> Result<()> {
    let is_ours =
        generations::get(call, object).await?.is_some_and(|it| it.note == call.session.client);
    ensure!(is_ours || call.generation.is_none(), refusal);
    call.ledger().remove(thing, refusal)
}

#[tonic::async_trait]
impl Resource for Machine {
    fn fields(&self) -> Vec<Field> {
        let bmc = vec![
            Required.field("address", Text, "HOST, ipmi://HOST[:PORT] or redfish://HOST[:PORT]."),
            Required.field("username", Text, "The BMC's user."),
            Optional.field("password", Text, "The server keeps it encrypted.").sensitive(),
            Optional
                .field("password_wo", Text, "In place of a password, and in no plan or state.")
                .write_only(),
            Optional.field("password_wo_version", Number, "A change here stores password_wo."),
            Optional.field("password_file", Text, "A path on the server, in place of a password."),
            Optional.field("options", Map, "The other keys of a machine file's bmc section."),
        ];
        let own = [
            name_field(),
            Optional.field(
                "macs",
                List,
                "One for each network card that may boot. If unset, an inspection finds them.",
            ),
            Optional.field("ip", Text, "An IPv4 address that DHCP reserves for it."),
            Optional.field("ip6", Text, "The same for IPv6."),
            Optional.field("network", Text, "Its installed system's network, from jsonencode."),
            catalog::disk_field(),
            Optional.field(
                "metadata_json",
                Text,
                "Variables for templates, from jsonencode. Each outranks its group's.",
            ),
            Optional.field("labels", Map, "For groups and allocations to select by."),
            Optional.field(
                "trust",
                Choice(&["network", "armed", "open"]),
                "Outranks the server's.",
            ),
            Optional.field(
                "forget",
                Flag,
                "Destroying it also drops the record that it is installed.",
            ),
            Optional.field(
                "locked",
                Flag,
                "It cannot be installed or erased. If unset, its lock is left as it is.",
            ),
            Optional.field("bmc", Block(bmc), ""),
        ];
        own.into_iter().chain(duties::fields()).collect()
    }

    fn validate(&self, config: &Value) -> Result<()> {
        if let Some(mac) = config["macs"]
            .items()
            .iter()
            .find(|it| it.as_str().is_some_and(|it| parse_mac(it).is_none()))
        {
            bail!("{mac} is not a MAC; write one as in 0c:c4:7a:00:00:01");
        }
        has_version(&config["bmc"], "password_wo")?;
        at_most_one(&config["bmc"], &["password", "password_wo", "password_file"])
    }

    /// A new name for the same hardware is a rename.
    fn replaces(&self, before: &Value, after: &Value) -> Result<Vec<&'static str>> {
        let is_other = match after["macs"].is_null() {
            true => before["bmc"]["address"] != after["bmc"]["address"],
            false => !after["macs"].is_known() || is_swapped(&macs(before), &macs(after)),
        };
        Ok(Vec::from_iter((is_other && before["name"] != after["name"]).then_some("name")))
    }

    async fn object(&self, call: &Call, value: &Value) -> Result<Option<String>> {
        let name = present_name(call, "machine", &value["name"]).await?;
        Ok(name.map(|name| format!("machine {name}")))
    }

    async fn plan_put(&self, call: &Call, before: &Value, after: &mut Value) -> Result<()> {
        let (ledger, name) = (call.ledger(), after["name"].text());
        let is_known = schema::is_known(&self.fields(), after);
        let old = match (is_known, before.is_null()) {
            (true, _) => overwritten(call, before, after).await?,
            (false, true) => None,
            (false, false) => find(call, before).await?,
        };
        let present =
            old.as_ref().map(|it| it.name().to_owned()).or(macs(after).into_iter().next());
        ledger.set_present_name(
            "machine",
            &name,
            present.filter(|it| *it != name && !name.is_empty()),
        );
        ledger.set(Fact::Locked, &name, after["locked"] == true);
        ledger.set(Fact::Unlocked, &name, after["locked"] == false);
        old.iter().try_for_each(|old| plan_swap(call, old, after))?;
        if !is_known {
            let may_regroup = old.is_some_and(|it| it.agent.is_some())
                && (before["labels"] != after["labels"] || before["macs"] != after["macs"]);
            return if may_regroup {
                announce::may_regroup(call, &before["name"].text()).await
            } else {
                Ok(())
            };
        }
        let mut machine = declaration(after, old.as_ref());
        old.iter().for_each(|old| machine.name = old.name().into());
        let is_relabelled = before["labels"] != after["labels"];
        if is_relabelled || before["macs"] != after["macs"] {
            let mut labels = machine.labels.clone();
            labels.extend(machine.macs.first().map(|mac| ("mac".into(), mac.clone())));
            if announce::would_install(call, "", labels).await.unwrap_or(false) {
                ledger.set(Fact::MachineInstalls, &name, true);
                call.warn(announce::installs_itself(&name));
            }
        }
        let regrouping =
            old.filter(|old| is_relabelled && old.agent.is_some()).map(|_| OtherEdit {
                name: machine.name.clone(),
                is_machine: true,
                labels: machine.labels.clone(),
                is_deleted: false,
            });
        match announce::try_edit(call, Edit::PutMachine(machine.into()), regrouping).await {
            // Its address or its BMC may be that of one which goes first.
            Err(error) if ledger.any(Fact::Undeclared).is_some() && !is_unreachable(&error) => {
                call.warn(format!(
                    "As things are now, the server would refuse {name}: {}",
                    describe(&error)
                ));
                Ok(())
            }
            tried => tried,
        }
    }

    async fn plan_delete(&self, call: &Call, state: &Value) -> Result<bool> {
        let Some(status) = find(call, state).await? else { return Ok(false) };
        let (ledger, name, forgets) = (call.ledger(), status.name(), state["forget"].is_true());
        let is_released = ledger.has(Fact::Released, name);
        if status.allocation.is_some() && !is_released {
            let refusal = format!(
                "{name} is allocated to {:?}; destroy that allocation first",
                status.owner()
            );
            let allocation = allocation::object(status.owner());
            count_on_destroy(call, (&allocation, allocation.clone()), refusal).await?;
        }
        ensure!(
            !(forgets && status.locked),
            "{name} is locked, and to forget it would lift the lock; set locked = false and apply that first"
        );
        let cards = declared_macs(&status).into_iter().map(|mac| card(&mac));
        for part in cards.chain(bmc(state)) {
            let refusal = format!(
                "this plan destroys machine {name}, and gives {part} to another block, so it would lose its key and its secrets. If you renamed a block or a key, add `moved {{ from = OLD, to = NEW }}`, and the machine is renamed in place. If a list shifted under count, use for_each"
            );
            ledger.remove(part, refusal)?;
        }
        if forgets && status.lifecycle == "installed" {
            call.warn(format!("This plan forgets that {name} is installed, so a group with auto_install that selects it would wipe its disk"));
        }
        if !is_released {
            if status.agent.is_some()
                && status.in_service
                && !forgets
                && status.allocation.is_none()
            {
                check_agent(call, name).await?;
            }
            call.warn(announce::revokes(name));
        }
        ledger.set(Fact::Undeclared, name, true);
        Ok(true)
    }

    async fn plan_stay(&self, call: &Call, value: &Value) -> Result<()> {
        let cards = macs(value).into_iter().map(|mac| card(&mac));
        let mut parts = cards.chain(bmc(value).filter(|_| value["macs"].is_null()));
        parts.try_for_each(|part| call.ledger().need(part))
    }

    fn import(&self, id: &str) -> Result<Value> {
        Ok(json!({"name": id}))
    }

    async fn read(&self, call: &Call, state: &Value) -> Result<Option<Value>> {
        let found = find(call, state).await?;
        ensure!(!found.as_ref().is_some_and(|status| status.withheld), Withheld);
        Ok(found.map(|status| {
            let found = attributes(status.machine.unwrap_or_default(), state);
            let mut state = drift(state, &expected(state), &found);
            if !state["locked"].is_null() {
                state["locked"] = status.locked.into();
            }
            state
        }))
    }

    async fn put(&self, call: &Call, before: &Value, after: &Value) -> Result<Value> {
        let (old, new_name) = (overwritten(call, before, after).await?, after["name"].text());
        let mut machine = declaration(after, old.as_ref());
        if let Some(old) = &old {
            if is_swapped(&declared_macs(old), &machine.macs) {
                ensure!(old.allocation.is_none(), "{} is allocated; release it first", old.name());
                revoke(call, old).await?;
            }
            if old.name() != new_name {
                let request = v1::RenameMachineRequest {
                    name: old.name().into(),
                    new_name: new_name.clone(),
                };
                call.machines().rename_machine(request).await?;
                call.ledger().set_new_name("machine", old.name(), &new_name);
            }
            machine
                .bmc
                .iter_mut()
                .filter(|_| keeps_password(before, after))
                .for_each(|bmc| bmc.password.clear());
        }
        call.ledger().set_present_name("machine", &new_name, None);
        let request = v1::PutMachineRequest { machine: Some(machine), replace: old.is_some() };
        let status = call.machines().put_machine(request).await?.into_inner();
        if let Some(locked) = after["locked"].as_bool().filter(|it| *it != status.locked) {
            let request = v1::LockMachinesRequest { targets: target(&new_name), locked };
            call.orders().lock_machines(request).await?;
        }
        Ok(json!({}))
    }

    async fn delete(&self, call: &Call, state: &Value) -> Result<()> {
        let Some(status) = find(call, state).await? else { return Ok(()) };
        ensure!(
            status.allocation.is_none(),
            "{} is allocated to {:?}; release it first",
            status.name(),
            status.owner()
        );
        revoke(call, &status).await?;
        let request = v1::DeleteMachineRequest {
            name: status.name().into(),
            forget: state["forget"].is_true(),
        };
        found(call.machines().delete_machine(request).await).map(drop)
    }
}
