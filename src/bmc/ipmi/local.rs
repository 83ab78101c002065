//! The machine's own BMC, through the kernel's driver.

use std::{io, path::Path, time::Duration};

use ipmi_rs::connection::{
    Address, Channel, IpmiConnection, LogicalUnit, Message, Request, RequestTargetAddress,
};
use tokio::sync::mpsc;

use super::Command;
use crate::bmc::{
    Cause,
    rmcp::{Hop, Reply},
};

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
        let Some(target) = target(&request.route, request.lun) else {
            let advice = "the local device cannot reach that controller; name the BMC with -H";
            drop(answer.send(Err(Cause::Config(advice.into()))));
            continue;
        };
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

/// The driver bridges by itself, but only once.
fn target(route: &[Hop], lun: u8) -> Option<RequestTargetAddress> {
    let lun = LogicalUnit::from_low_bits(lun);
    match *route {
        [] => Some(RequestTargetAddress::Bmc(lun)),
        [Hop { channel, address }] => {
            Some(RequestTargetAddress::BmcOrIpmb(Address(address), Channel::new(channel)?, lun))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use ipmi_rs::connection::Response;
    use tokio::sync::oneshot;

    use super::*;
    use crate::bmc::rmcp;

    /// Answers with the request's address and data, or fails if it has no data.
    struct Echo(Vec<u8>);

    impl IpmiConnection for Echo {
        type SendError = io::Error;
        type RecvError = io::Error;
        type Error = io::Error;

        fn send(&mut self, request: &mut Request) -> io::Result<()> {
            let head = [0xc9, request.netfn_raw(), request.target().lun().value(), request.cmd()];
            self.0 = [&head, request.data()].concat();
            if request.data().is_empty() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
        }

        fn recv(&mut self) -> io::Result<Response> {
            Ok(Response::new(Message::new_raw(0, 0, self.0.clone()), 0).unwrap())
        }

        fn send_recv(&mut self, request: &mut Request) -> io::Result<Response> {
            self.send(request).and_then(|()| self.recv())
        }
    }

    #[test]
    fn the_driver_is_given_one_hop_and_never_the_wrong_one_of_two() {
        let hop = Hop { channel: 6, address: 0x2c };
        let (channel, lun) = (Channel::new(6).unwrap(), LogicalUnit::from_low_bits(1));
        let expected = RequestTargetAddress::BmcOrIpmb(Address(0x2c), channel, lun);
        assert_eq!([target(&[hop], 1), target(&[hop, hop], 1)], [Some(expected), None]);
    }

    #[test]
    fn requests_and_replies_pass_through_the_driver_and_a_failure_is_named() {
        let (commands, receiver) = mpsc::channel(2);
        let [failed, answered] = [&[][..], &[7]].map(|data| {
            let (answer, outcome) = oneshot::channel();
            let request = rmcp::Request { lun: 2, ..rmcp::Request::new("Reading", 4, 0x2d, data) };
            assert!(commands.try_send(Command::Request(request, answer)).is_ok());
            outcome
        });
        drop(commands);
        run(Echo(Vec::new()), receiver);
        let failure = failed.blocking_recv().unwrap().unwrap_err().to_string();
        assert!(failure.starts_with("Reading failed"), "{failure}");
        let expected = Reply { code: 0xc9, data: vec![4, 2, 0x2d, 7] };
        assert_eq!(answered.blocking_recv().unwrap(), Ok(expected));
    }
}
