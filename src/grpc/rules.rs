//! For every call: the role that it takes, and what the audit log says of it.

use prost::Message;

use crate::{
    access::Change,
    model::{
        AuditEntry, ClientCertificate,
        MachineAction::{
            self, Boot, BootDevice, Cancel, Erase, Inspect, Lock, Media, Provision, Release, Unlock,
        },
        PowerAction,
        Role::{self, Admin, Operator, ReadOnly},
    },
    proto::{serverpb as matchbox, v1},
};

pub enum Rule {
    /// It changes nothing, so only a denial is recorded.
    Reads(Role),
    /// Given the request, what it changes; or `None` if this one only reads.
    Changes(fn(&[u8]) -> Option<Change>),
}

/// A request that does not decode is refused by its handler, so what is said of it matters little.
fn read<T: Message + Default>(bytes: &[u8]) -> T {
    T::decode(bytes).unwrap_or_default()
}

/// `changes!([essential] ROLE, REQUEST, |it| (ACTION, TARGET))`
macro_rules! changes {
    (essential $role:expr, $request:ty, |$it:pat_param| $words:expr) => {
        Rule::Changes(|bytes| {
            let $it: $request = read(bytes);
            let (action, target) = $words;
            Some(Change::new($role, action, target).essential_if(true))
        })
    };
    ($role:expr, $request:ty, |$it:pat_param| $words:expr) => {
        Rule::Changes(|bytes| {
            let $it: $request = read(bytes);
            let (action, target) = $words;
            Some(Change::new($role, action, target))
        })
    };
}

/// `None` for a call that nobody has classed. Only an admin may make one, and it is recorded.
#[rustfmt::skip]
pub fn rule(service: &str, method: &str) -> Option<Rule> {
    Some(match (service.strip_prefix("rackboot.v1.").unwrap_or(service), method) {
        ("grpc.health.v1.Health", "Check" | "Watch")
        | ("grpc.reflection.v1.ServerReflection", "ServerReflectionInfo")
        | ("grpc.reflection.v1alpha.ServerReflection", "ServerReflectionInfo")
        | ("rpcpb.Groups", "GroupGet" | "GroupList")
        | ("rpcpb.Profiles", "ProfileGet" | "ProfileList")
        | ("rpcpb.Select", "SelectGroup" | "SelectProfile")
        | ("Catalog", "ListEntries" | "GetEntry" | "Check" | "Explain")
        | ("Allocations", "GetAllocation")
        | ("Bmcs", "GetHealth")
        | ("Machines", "ListMachines" | "GetMachine" | "WatchTimeline" | "GetTimeline")
        | ("Orders", "DryRun" | "ListOperations" | "GetOperation" | "GetAutomation")
        | ("Rollouts", "GetRollout" | "WatchRollout" | "ListRollouts")
        | ("Fleet", "FindMachines" | "WaitUntilReady")
        | ("Machines", "SearchMachines")
        | ("Operations", "GetEndpoint")
        | ("Leases", "ListLeases" | "GetNetworkStatus")
        | ("Identity", "ExportKeys")
        | ("Secrets", "ListSecrets")
        | ("Plans", "TryEdit" | "GetMachineById" | "ListGenerations")
        | ("Operations", "WatchEvents" | "ListAudit" | "ListCertificates") => Rule::Reads(ReadOnly),
        // A template may hold a password.
        ("rpcpb.Ignition", "IgnitionGet") | ("rpcpb.Generic", "GenericGet") | ("Catalog", "Render") => Rule::Reads(Admin),
        ("Fleet", "GetConsoleLog") => Rule::Reads(MachineAction::Console.role()),

        ("Operations", "CreateSignIn") => changes!(essential ReadOnly, v1::CreateSignInRequest, |it| (AuditEntry::SIGN_IN, it.role)),

        ("Fleet", "Power") => Rule::Changes(power),
        ("Fleet", "SetBootDevice") => changes!(BootDevice.role(), v1::SetBootDeviceRequest, |it| {
            (flagged(&format!("bootdev {}", it.device), it.persistent, "persistent"), targets(it.targets))
        }),
        ("Fleet", "Provision") => changes!(Provision.role(), v1::ProvisionRequest, |it| (flagged(Provision.name(), it.force, "force"), targets(it.targets))),
        ("Fleet", "Boot") => changes!(Boot.role(), v1::BootRequest, |it| {
            let start = it.start.unwrap_or_default();
            (flagged(&format!("{} --profile {}", Boot.name(), it.profile), start.force, "force"), targets(start.targets))
        }),
        ("Fleet", "Inspect") => changes!(Inspect.role(), v1::InspectRequest, |it| (Inspect.name(), targets(it.start.unwrap_or_default().targets))),
        ("Fleet", "Erase") => changes!(Erase.role(), v1::EraseRequest, |it| {
            let (start, words) = (it.start.unwrap_or_default(), flagged(Erase.name(), it.secure, "secure"));
            let words = it.disks.iter().fold(words, |words, disk| format!("{words} --disk {disk}"));
            (flagged(&words, start.force, "force"), targets(start.targets))
        }),
        ("Fleet", "Release") => changes!(Release.role(), v1::ReleaseRequest, |it| {
            let words = flagged(&flagged(Release.name(), it.wipe, "wipe"), it.skip_hooks, "skip-hooks");
            (flagged(&words, it.force, "force"), targets(it.targets))
        }),
        ("Orders", "CancelOperations") => changes!(essential Cancel.role(), v1::CancelOperationsRequest, |it| (flagged(Cancel.name(), it.force, "force"), targets(it.targets))),
        ("Orders", "LockMachines") => Rule::Changes(lock),
        ("Orders", "SetAutomation") => Rule::Changes(automation),
        ("Rollouts", "StartRollout") => Rule::Changes(start_rollout),
        ("Rollouts", "PauseRollout") => changes!(Cancel.role(), v1::RolloutRef, |it| ("pause", rollout(it))),
        ("Rollouts", "ResumeRollout") => changes!(Provision.role(), v1::ResumeRolloutRequest, |it| (flagged("resume", it.retry, "retry"), rollout(it.rollout.unwrap_or_default()))),
        ("Rollouts", "AbortRollout") => changes!(Cancel.role(), v1::RolloutRef, |it| ("abort", rollout(it))),
        ("Fleet", "Console") => changes!(MachineAction::Console.role(), v1::ConsoleRequest, |it| (flagged("console", it.force, "force"), it.name)),
        ("Bmcs", "RelayIpmi") => changes!(MachineAction::Ipmi.role(), v1::IpmiRequest, |it| (MachineAction::Ipmi.name(), it.name)),
        ("Allocations", "ClaimAllocation") => changes!(Operator, v1::ClaimAllocationRequest, |it| ("allocate", it.owner)),
        // It runs the caller's own templates.
        ("Catalog", "TryProfile") => Rule::Reads(Admin),
        ("Plans", "TakeGeneration") => changes!(Operator, v1::TakeGenerationRequest, |it| ("take a generation", it.object)),
        ("Plans", "DropGeneration") => changes!(Operator, v1::Generation, |it| ("drop a generation", it.object)),
        // They log in to BMCs.
        ("Catalog", "Doctor" | "DoctorMachine") => Rule::Reads(Operator),
        ("Identity", "CancelProvision") => changes!(essential Cancel.role(), v1::CancelProvisionRequest, |it| ("cancel provision", it.name)),
        ("Identity", "Approve") => changes!(Operator, v1::ApproveRequest, |it| (approval(&it), it.name)),
        ("Fleet", "UpgradeAgents") => changes!(Operator, v1::UpgradeAgentsRequest, |it| ("upgrade agent", targets(it.targets))),
        ("Identity", "RevokeTokens") => changes!(Operator, v1::RevokeTokensRequest, |it| (flagged("revoke tokens", it.keep_key, "keep-key"), it.name)),

        // Each of the rest chooses what machines run as root, or hands out a credential.
        ("Fleet", "SetMedia") => changes!(Media.role(), v1::SetMediaRequest, |it| (media(it.image), targets(it.targets))),
        ("Catalog", "PutEntry") => changes!(Admin, v1::PutEntryRequest, |it| ("put", path(&it.kind, &it.name))),
        ("Catalog", "DeleteEntry") => changes!(Admin, v1::DeleteEntryRequest, |it| ("delete", path(&it.kind, &it.name))),
        ("Catalog", "RenameGroup") => changes!(Admin, v1::RenameGroupRequest, |it| (format!("rename to {}", it.new_name), path("groups", &it.name))),
        ("Machines", "PutMachine") => changes!(MachineAction::Declare.role(), v1::PutMachineRequest, |it| ("put", path("machines", &it.machine.unwrap_or_default().name))),
        ("Machines", "UpdateMachines") => changes!(MachineAction::Declare.role(), v1::UpdateMachinesRequest, |it| {
            (flagged(&updated(&it), it.dry_run, "dry-run"), targets(Some(v1::Targets { names: it.names, selector: it.selector })))
        }),
        ("Machines", "ImportMachines") => changes!(Admin, v1::ImportMachinesRequest, |it| (flagged("import", it.dry_run, "dry-run"), imported(&it.machines))),
        ("Machines", "RenameMachine") => changes!(Admin, v1::RenameMachineRequest, |it| (format!("rename to {}", it.new_name), path("machines", &it.name))),
        ("Machines", "DeleteMachine") => changes!(Admin, v1::DeleteMachineRequest, |it| (flagged("delete", it.forget, "forget"), path("machines", &it.name))),
        ("Bmcs", "DiscoverBmcs") => changes!(Admin, v1::DiscoverBmcsRequest, |it| (flagged("discover", it.adopt, "adopt"), it.ranges.join(" "))),
        ("Identity", "RenewAuthority") => changes!(Admin, v1::RenewAuthorityRequest, |_| ("renew", "the authority")),
        ("Identity", "ReplaceAuthority") => changes!(Admin, v1::ReplaceAuthorityRequest, |it| (flagged(&flagged("replace", it.finish, "finish"), it.force, "force"), "the authority")),
        ("Identity", "AnnounceAddress") => changes!(Admin, v1::AnnounceAddressRequest, |it| ("move agents", it.server)),
        ("Identity", "CreateJoinToken") => changes!(Admin, v1::CreateJoinTokenRequest, |it| ("make a join token", it.name)),
        ("Identity", "RotateKey") => changes!(Admin, v1::RotateKeyRequest, |it| (flagged("rotate", it.at_once, "now"), if it.tickets { "the ticket key" } else { "the signing key" })),
        ("Secrets", "PutSecret") => changes!(Admin, v1::PutSecretRequest, |it| ("put secret", secret(it.scope, &it.name))),
        ("Secrets", "DeleteSecret") => changes!(Admin, v1::DeleteSecretRequest, |it| ("delete secret", secret(it.scope, &it.name))),
        ("Operations", "NoteCertificate") => changes!(Admin, v1::NoteCertificateRequest, |it| (ClientCertificate::ISSUE, certificate(&it.pem))),
        ("Operations", "RevokeCertificate") => changes!(Admin, v1::RevokeCertificateRequest, |it| ("revoke certificate", it.name + &certificate(&it.pem))),
        ("rpcpb.Groups", "GroupPut") => changes!(Admin, matchbox::GroupPutRequest, |it| ("put", path("groups", &it.group.unwrap_or_default().id))),
        ("rpcpb.Groups", "GroupDelete") => changes!(Admin, matchbox::GroupDeleteRequest, |it| ("delete", path("groups", &it.id))),
        ("rpcpb.Profiles", "ProfilePut") => changes!(Admin, matchbox::ProfilePutRequest, |it| ("put", path("profiles", &it.profile.unwrap_or_default().id))),
        ("rpcpb.Profiles", "ProfileDelete") => changes!(Admin, matchbox::ProfileDeleteRequest, |it| ("delete", path("profiles", &it.id))),
        ("rpcpb.Ignition", "IgnitionPut") => changes!(Admin, matchbox::IgnitionPutRequest, |it| ("put", path("ignition", &it.name))),
        ("rpcpb.Ignition", "IgnitionDelete") => changes!(Admin, matchbox::IgnitionDeleteRequest, |it| ("delete", path("ignition", &it.name))),
        ("rpcpb.Generic", "GenericPut") => changes!(Admin, matchbox::GenericPutRequest, |it| ("put", path("generic", &it.name))),
        ("rpcpb.Generic", "GenericDelete") => changes!(Admin, matchbox::GenericDeleteRequest, |it| ("delete", path("generic", &it.name))),
        _ => return None,
    })
}

/// That of a request with nothing in it.
pub fn least_role(service: &str, method: &str) -> Option<Role> {
    match rule(service, method)? {
        Rule::Reads(role) => Some(role),
        Rule::Changes(change) => change(&[]).map(|change| change.role),
    }
}

fn power(bytes: &[u8]) -> Option<Change> {
    let v1::PowerRequest { action, boot_device, targets: machines, force, .. } = read(bytes);
    let words = flagged(
        &format!("power {action}"),
        !boot_device.is_empty(),
        &format!("boot {boot_device}"),
    );
    let role = MachineAction::of_power(&action).map_or(Operator, MachineAction::role);
    let change = Change::new(role, flagged(&words, force, "force"), targets(machines));
    let is_off = MachineAction::of_power(&action) == Some(PowerAction::Off.into());
    (role > ReadOnly).then(|| change.essential_if(is_off))
}

fn lock(bytes: &[u8]) -> Option<Change> {
    let v1::LockMachinesRequest { targets: machines, locked } = read(bytes);
    let action = if locked { Lock } else { Unlock };
    Some(Change::new(action.role(), action.name(), targets(machines)))
}

/// Anyone who can provision may hold installs back. To resume them may wipe a rack.
fn automation(bytes: &[u8]) -> Option<Change> {
    let v1::SetAutomationRequest { paused } = read(bytes);
    Some(if paused {
        Change::new(Operator, "pause", "automation")
    } else {
        Change::new(Admin, "resume", "automation")
    })
}

fn start_rollout(bytes: &[u8]) -> Option<Change> {
    let v1::StartRolloutRequest { targets: machines, only_changed, force, dry_run, .. } =
        read(bytes);
    let words = flagged(&flagged("start rollout", only_changed, "changed"), force, "force");
    (!dry_run).then(|| Change::new(Provision.role(), words, targets(machines)))
}

fn rollout(v1::RolloutRef { id, key }: v1::RolloutRef) -> String {
    format!("rollout {id}{key}").trim_end().into()
}

fn approval(request: &v1::ApproveRequest) -> String {
    match &request.address {
        Some(_) => flagged("approve", true, "address"),
        None if request.forget_addresses => flagged("approve", true, "forget-addresses"),
        None => flagged("approve", request.same_machine, "same-machine"),
    }
}

fn flagged(action: &str, is_set: bool, flag: &str) -> String {
    if is_set { format!("{action} --{flag}") } else { action.into() }
}

fn path(kind: &str, name: &str) -> String {
    format!("{kind}/{name}")
}

fn targets(targets: Option<v1::Targets>) -> String {
    let v1::Targets { mut names, selector } = targets.unwrap_or_default();
    names.extend(selector.iter().map(|(key, value)| format!("{key}={value}")));
    names.join(" ")
}

/// Labels choose a machine's group, and are no secret. Any other value may be one.
fn updated(request: &v1::UpdateMachinesRequest) -> String {
    let set = request.set.clone().unwrap_or_default();
    let named = [
        ("mac", !set.macs.is_empty()),
        ("add-mac", !request.add_macs.is_empty()),
        ("remove-mac", !request.remove_macs.is_empty()),
        ("ip", !set.ip.is_empty()),
        ("ip6", !set.ip6.is_empty()),
        ("network", !set.network.is_empty()),
        ("metadata", !set.metadata.is_empty()),
        ("bmc", set.bmc.is_some()),
        ("disk", !set.disk.is_empty()),
        ("trust", !set.trust.is_empty()),
        ("agent", !set.agents.is_empty() || !set.named_agents.is_empty()),
        ("hooks", set.hooks.is_some()),
    ];
    let words = named
        .iter()
        .fold("set".into(), |words: String, (flag, is_set)| flagged(&words, *is_set, flag));
    let labels = set.labels.iter().map(|(key, value)| format!(" --label {key}={value}"));
    let unset = request.unset.iter().map(|key| format!(" --unset {key}"));
    words + &String::from_iter(labels.chain(unset))
}

fn imported(rows: &[v1::ImportedMachine]) -> String {
    let names: Vec<_> =
        rows.iter().flat_map(|row| &row.machine).map(|it| it.name.as_str()).collect();
    format!("{} machines: {}", rows.len(), names.join(" "))
}

/// A URL's login and query may be credentials.
fn media(image: Option<String>) -> String {
    let Some(image) = image else { return "eject media".into() };
    let shown = url::Url::parse(&image)
        .map(|it| format!(" {}{}", it.host_str().unwrap_or_default(), it.path()));
    format!("insert media{}", shown.unwrap_or_default())
}

fn secret(scope: Option<v1::Scope>, name: &str) -> String {
    match scope.unwrap_or_default() {
        v1::Scope { machine, .. } if !machine.is_empty() => format!("{name} of machines/{machine}"),
        v1::Scope { group, .. } => format!("{name} of groups/{group}"),
    }
}

fn certificate(pem: &[u8]) -> String {
    ClientCertificate::from_pem(pem).map(|it| it.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_of_the_api_has_a_rule() {
        let files = prost_types::FileDescriptorSet::decode(crate::proto::DESCRIPTORS).unwrap().file;
        for (file, service) in
            files.iter().flat_map(|file| file.service.iter().map(move |it| (file, it)))
        {
            let name = format!("{}.{}", file.package(), service.name());
            // Agents have a listener of their own, and no roles.
            for method in service.method.iter().filter(|_| name != v1::agent_server::SERVICE_NAME) {
                assert!(
                    rule(&name, method.name()).is_some(),
                    "add {name}/{} to `rule`",
                    method.name()
                );
            }
        }
    }

    #[test]
    fn a_login_in_an_images_url_is_not_recorded() {
        let image = "https://user:password@mirror.example/live.iso?signature=secret";
        assert_eq!(media(Some(image.into())), "insert media mirror.example/live.iso");
    }
}
