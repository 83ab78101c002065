//! Arguments and output.

mod agent;
mod agent_token;
mod agents;
mod allocation;
mod assets;
mod backup;
mod bmc;
mod catalog;
mod cert;
mod completion;
mod connect;
mod console;
mod context;
mod database;
mod declare;
mod dhcp;
mod doctor;
mod enrolment;
mod events;
mod failure;
mod fleet;
mod hardware;
mod health;
mod init;
mod inspect;
mod inventory;
mod lease;
mod list;
mod listings;
mod logging;
mod machine;
mod manual;
mod order;
mod orders;
mod output;
mod power;
mod provision;
mod rollout;
mod secret;
mod serve;
mod sheet;
mod timeline;
mod token;
mod trial;
mod ui;
mod wait;

use std::{env, ffi::OsString, path::Path, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use connect::Server;
use output::{Output, Reported};

use crate::ipmitool;

/// Boots bare-metal servers from the network: DHCP, TFTP, HTTP, gRPC and IPMI in one binary.
#[derive(Parser)]
#[command(name = "rackboot", version, max_term_width = 100)]
#[command(after_help = "Examples:
  rackboot serve --address 0.0.0.0:8080 --dhcp proxy --dhcp-interface eth1
  rackboot machine add node1 --mac 0c:c4:7a:00:00:01 --bmc 192.0.2.111 --bmc-password-file pw
  rackboot machine provision node1 --wait")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve,
    /// Make a data directory from an example
    Init(init::Init),
    /// Download kernels and initrds
    #[command(subcommand)]
    Assets(assets::Command),
    /// Check ports, loaders, certificates, the clock, BMC logins and the network, or one BMC in depth; exit 1 on an error
    Doctor(doctor::Doctor),
    /// Validate a data directory, without a running server; exit 1 on an error
    #[command(after_help = "Example:
  rackboot check --data-path /var/lib/rackboot")]
    Check(inspect::Check),
    /// Say what a machine would boot, and why
    #[command(after_help = "Examples:
  rackboot explain node1
  rackboot explain 0c:c4:7a:00:00:01 --label os=installed")]
    Explain(inspect::Explain),
    /// Print a machine's config, with placeholders for credentials; this does not count as a boot
    #[command(after_help = "Examples:
  rackboot render node1
  rackboot render node1 ipxe")]
    Render(inspect::Render),
    /// Test a profile by rendering its templates for its groups, without storing it; exit 1 on an error
    Try(trial::Try),
    /// Declare, inspect and provision machines
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot machine list
  rackboot machine provision 'node[01-40]' --wait
  rackboot machine timeline node1 --follow")]
    Machine(machine::Command),
    /// List and cancel operations, such as provisions and erases
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot operation list --live
  rackboot operation cancel node1")]
    Operation(orders::OperationCommand),
    /// Wipe and reinstall a live cluster, a few machines at a time
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot rollout start 'node[01-40]' --dry-run
  rackboot rollout start --changed --selector role=worker --max-unavailable 2 --yes
  rackboot rollout status")]
    Rollout(rollout::Command),
    /// Pause or resume automatic installs and new allocations
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot automation status
  rackboot automation resume")]
    Automation(orders::AutomationCommand),
    /// Give each machine of a pool to one owner at a time
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot allocation claim workspace-12 --selector pool=dev
  rackboot allocation list")]
    Allocation(allocation::Command),
    /// Find BMCs, and declare the machines behind them
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot bmc discover 192.0.2.0/24 --username ADMIN --password-file pw
  rackboot bmc discover 192.0.2.0/24 --sheet delivery.csv --adopt")]
    Bmc(bmc::Command),
    /// Read machines' power state, or power them on or off and wait for the change
    Power(power::Power),
    /// Set machines' boot device, and read it back
    #[command(after_help = "Examples:
  rackboot bootdev pxe node1
  rackboot bootdev disk --selector rack=7 --persistent")]
    Bootdev(power::Bootdev),
    /// Insert or eject machines' virtual CD, over Redfish
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot media insert http://192.0.2.1/live.iso node1
  rackboot media eject node1")]
    Media(power::Media),
    /// Attach to a machine's serial console
    Console(console::Console),
    /// Manage groups, which select machines and name their profile
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot group list
  rackboot group show workers")]
    Group(catalog::Command),
    /// Manage profiles, which say what to boot
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot profile list
  rackboot profile show flatcar-live")]
    Profile(catalog::Command),
    /// Manage templates, named ignition/NAME, cloud/NAME, generic/NAME or files/NAME
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot template list
  rackboot template show ignition/worker.bu")]
    Template(catalog::Command),
    /// List DHCP leases
    #[command(subcommand)]
    #[command(after_help = "Example:
  rackboot lease list --all")]
    Lease(lease::Command),
    /// Show DHCP and TFTP status, or print config for another DHCP server
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot dhcp status
  rackboot dhcp snippet dnsmasq")]
    Dhcp(dhcp::Command),
    /// Manage secrets, which are stored encrypted and delivered to machines
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot secret put join-key --group workers --file join.key
  rackboot secret list")]
    Secret(secret::Command),
    /// Revoke a machine's tokens, or change the signing key
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot token revoke node1
  rackboot token rotate-key")]
    Token(token::Command),
    /// Run the agent, which keeps this machine's tokens and secrets current and runs its hooks
    #[command(after_help = "Example:
  rackboot agent join < token")]
    Agent(agent::Agent),
    /// Print a one-time link that signs in to the web page
    Ui(ui::Ui),
    /// Print every machine's events as they happen
    Events(events::Events),
    /// Show who changed what, and when
    Audit(events::Audit),
    /// Issue, list and revoke clients' certificates
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot cert issue dashboard --role read-only --out dashboard/
  rackboot cert revoke dashboard")]
    Cert(cert::Command),
    /// Save servers' addresses and certificates, so that commands need no flags
    #[command(subcommand)]
    #[command(after_help = "Examples:
  rackboot context add laptop.json --name lab
  rackboot context use lab")]
    Context(context::Command),
    /// Write the catalog, the state and the keys to one file, while the server runs
    Backup(backup::Backup),
    /// Restore a backup, with the server stopped
    #[command(after_help = "Example:
  rackboot restore rackboot.tar.gz --data-path /var/lib/rackboot")]
    Restore(backup::Restore),
    /// Load data into the PostgreSQL database that replicas share
    #[command(subcommand)]
    Database(database::Command),
    /// Talk to one BMC, in ipmitool's syntax: directly, or with --machine through the server
    Ipmi,
    /// Print a shell's completion script
    Completions(completion::Completions),
    /// Write a man page for each command
    ManPages(manual::ManPages),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let args: Vec<OsString> = env::args_os().collect();
    completion::answer_shell(|| manual::commands(Cli::command()));
    let mut json = false;
    let program = args.first().and_then(|path| Path::new(path).file_name()?.to_str());
    // These have the syntax of the programs that they replace, which clap cannot express.
    let result = match (program, args.get(1).and_then(|word| word.to_str())) {
        (Some("init" | "modprobe" | "rackboot-ramdisk"), _)
            if let Some(code) = crate::ramdisk::main(&args) =>
        {
            return code;
        }
        (Some("ipmitool"), _) => {
            return ipmitool::main(args[1..].to_vec(), Server::connect_by_flags);
        }
        (Some("matchbox"), _) => serve::main(serve::Persona::Matchbox, &args[1..]),
        (_, Some("ipmi")) => return ipmitool::main(args[2..].to_vec(), Server::connect_by_flags),
        (_, Some("serve")) => serve::main(serve::Persona::Rackboot, &args[2..]),
        _ => match Cli::try_parse_from(&args) {
            Ok(cli) => {
                json = cli.output.json;
                run(cli)
            }
            Err(error) => return failure::report_usage(&error, &args),
        },
    };
    result.unwrap_or_else(|error| failure::report(&error, json))
}

fn run(Cli { command, server, output }: Cli) -> anyhow::Result<ExitCode> {
    let (server, output) = (&server, &output);
    let work = async {
        match command {
            Command::Serve | Command::Ipmi => {
                anyhow::bail!("`serve` and `ipmi` must be the first word")
            }
            Command::Init(command) => command.run(output),
            Command::Completions(command) => command.run(),
            Command::Context(command) => command.run(server, output),
            Command::ManPages(command) => command.run(Cli::command()),
            Command::Assets(command) => command.run(server, output),
            Command::Doctor(command) => command.run(server, output).await,
            Command::Backup(command) => command.run(server, output),
            Command::Restore(command) => command.run(server, output).await,
            Command::Database(command) => command.run(server, output).await,
            Command::Check(command) => command.run(server, output).await,
            Command::Explain(command) => command.run(server, output).await,
            Command::Render(command) => command.run(server, output).await,
            Command::Machine(command) => command.run(server, output).await,
            Command::Operation(command) => command.run(server, output).await,
            Command::Automation(command) => command.run(server, output).await,
            Command::Rollout(command) => command.run(server, output).await,
            Command::Try(command) => command.run(server, output).await,
            Command::Allocation(command) => command.run(server, output).await,
            Command::Bmc(command) => command.run(server, output).await,
            Command::Power(command) => command.run(server, output).await,
            Command::Bootdev(command) => command.run(server, output).await,
            Command::Media(command) => command.run(server, output).await,
            Command::Console(command) => command.run(server, output).await,
            Command::Group(command) => command.run(catalog::Noun::Group, server, output).await,
            Command::Profile(command) => command.run(catalog::Noun::Profile, server, output).await,
            Command::Template(command) => {
                command.run(catalog::Noun::Template, server, output).await
            }
            Command::Lease(command) => command.run(server, output).await,
            Command::Dhcp(command) => command.run(server, output).await,
            Command::Secret(command) => command.run(server, output).await,
            Command::Token(command) => command.run(server, output).await,
            Command::Agent(command) => command.run(output).await,
            Command::Ui(command) => command.run(server, output).await,
            Command::Events(command) => command.run(server, output).await,
            Command::Audit(command) => command.run(server, output).await,
            Command::Cert(command) => command.run(server, output).await,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn examples(command: &clap::Command) -> String {
        let own = command.get_after_help().map(|it| format!("{it}\n")).unwrap_or_default();
        own + &command.get_subcommands().map(examples).collect::<String>()
    }

    #[test]
    fn every_command_has_examples_and_they_parse() {
        // These two have a syntax and a help of their own.
        let is_ours = |name: &str| !["serve", "ipmi"].contains(&name);
        for command in Cli::command().get_subcommands().filter(|it| is_ours(it.get_name())) {
            assert!(examples(command).contains("rackboot "), "{} has none", command.get_name());
        }
        let all = examples(&Cli::command()).replace("\\\n", " ").replace('\'', "");
        for line in all.split(['\n', '|']).filter(|it| it.trim().starts_with("rackboot ")) {
            let words = line.split(['<', '>', '#', '&', '$']).next().unwrap().split_whitespace();
            if words.clone().nth(1).is_some_and(is_ours) {
                assert_eq!(
                    Cli::try_parse_from(words).err().map(|it| it.to_string()),
                    None,
                    "{line}"
                );
            }
        }
    }
}
