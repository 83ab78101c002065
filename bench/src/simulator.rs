//! OpenIPMI's simulated BMC.

use std::{fs, net::Ipv4Addr, path::Path, process::Command};

use anyhow::Result;

use crate::process::Process;

pub const USER: &str = "admin";
pub const PASSWORD: &str = "simulated";

/// `parts` are the simulator's commands that add sensors and the like.
pub async fn start(data: &Path, address: Ipv4Addr, parts: &str) -> Result<Process> {
    let dir = data.join(format!("simulators/{address}"));
    fs::create_dir_all(&dir)?;
    let config = format!(
        "name \"node\"\nset_working_mc 0x20\nstartlan 1\naddr {address} 623\npriv_limit admin\n\
         allowed_auths_admin md5\nguid a123456789abcdefa123456789abcdef\nendlan\n\
         user 2 true \"{USER}\" \"{PASSWORD}\" admin 10 md5\n"
    );
    fs::write(dir.join("lan.conf"), config)?;
    let board = "mc_setbmc 0x20\nmc_add 0x20 0x20 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02";
    fs::write(dir.join("bmc.emu"), format!("{board}\n{parts}mc_enable 0x20\n"))?;
    let mut command = Command::new("ipmi_sim");
    command.args(["-n", "-c", "lan.conf", "-s", ".", "-f", "bmc.emu"]).current_dir(&dir);
    let mut process = Process::spawn(&mut command, &dir.join("log"))?;
    let socket = format!(" {:08X}:026F ", u32::from_ne_bytes(address.octets()));
    let listens = async || fs::read_to_string("/proc/net/udp").is_ok_and(|it| it.contains(&socket));
    process.until(listens).await?;
    Ok(process)
}
