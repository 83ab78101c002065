//! The machine's own BMC, through the kernel's driver.

use std::{io, path::Path, time::Duration};

use ipmi_rs::connection::{IpmiConnection, LogicalUnit, Message, Request, RequestTargetAddress};
use tokio::sync::mpsc;

use super::Command;
use crate::bmc::{Cause, rmcp::Reply};

/// The kernel gives up on a request after five seconds, and then answers for it.
const TIMEOUT: Duration = Duration::from_secs(15);

pub fn open(path: &Path) -> Result<ipmi_rs::File, Cause> {
    ipmi_rs::File::new(path, TIMEOUT).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::PermissionDenied => "run as root",
            _ => "load the ipmi_si and ipmi_devintf modules, or name a remote BMC with -H",
        };
        Cause::Config(format!("cannot open the device: {error}; {advice}"))
    })
}

/// Serves `commands` until their sender is dropped. It blocks.
pub fn run(
    mut device: impl IpmiConnection<Error = io::Error>,
    mut commands: mpsc::Receiver<Command>,
) {
    while let Some(Command::Request(request, answer)) = commands.blocking_recv() {
        let message = Message::new_raw(request.netfn, request.command, request.data);
        let target = RequestTargetAddress::Bmc(LogicalUnit::from_low_bits(request.lun));
        let outcome = match device.send_recv(&mut Request::new(message, target)) {
            Ok(response) => Ok(Reply { code: response.cc(), data: response.data().to_vec() }),
            Err(error) => Err(Cause::Other(format!(
                "{} failed: {error}; look for the driver's messages in the kernel log",
                request.what
            ))),
        };
        drop(answer.send(outcome));
    }
}
