//! What a request does to a BMC, judged by its bytes alone.

use super::Control;
use crate::{bmc::rmcp::Request, model::BootMode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Reads,
    /// It changes the power, the next boot, the light, the watchdog or who has the console.
    Operates,
    /// All else, and whatever is not known.
    Configures,
}

impl Request {
    pub fn effect(&self) -> Effect {
        match (self.netfn, self.command, &self.data[..]) {
            (0x00, 0x00 | 0x01 | 0x07 | 0x09 | 0x0f, _)
            | (0x00, 0x06, [3])
            | (0x04, 0x20..=0x23 | 0x25 | 0x27 | 0x29 | 0x2b | 0x2d | 0x2f, _)
            | (0x06, 0x01 | 0x04 | 0x07 | 0x08 | 0x25 | 0x2f | 0x37 | 0x38 | 0x3d | 0x41, _)
            | (0x06, 0x42 | 0x44 | 0x46 | 0x4a | 0x4b | 0x4d..=0x4f | 0x54 | 0x59, _)
            | (0x0a, 0x10 | 0x11 | 0x20..=0x23 | 0x28 | 0x40..=0x43 | 0x48 | 0x5c, _)
            | (0x0c, 0x02 | 0x22, _)
            | (0x0c, 0x04, [_, 0])
            | (0x2c, 0x01..=0x03 | 0x06 | 0x07 | 0x09 | 0x0c | 0x10 | 0x13, [0xdc, ..]) => {
                Effect::Reads
            }
            // Behind the BMC there may be another machine.
            (0x00, 0x02 | 0x04 | 0x06 | 0x08, _) | (0x06, 0x22 | 0x24 | 0x49, _)
                if self.route.is_empty() =>
            {
                Effect::Operates
            }
            _ => Effect::Configures,
        }
    }

    /// Its data, if it is this command for the BMC itself.
    pub(super) fn data_of(&self, netfn: u8, command: u8) -> Option<&[u8]> {
        ((self.netfn, self.command) == (netfn, command) && self.route.is_empty())
            .then_some(&self.data)
    }

    pub fn power_control(&self) -> Option<Control> {
        use Control::*;
        let code = self.data_of(0x00, 0x02)?.first()? & 0x0f;
        [Off, On, Cycle, Reset, Diagnostic, Soft].get(usize::from(code)).copied()
    }

    /// If it sets the boot flags: the firmware mode that they force, and whether for every boot.
    pub fn forced_mode(&self) -> Option<(Option<BootMode>, bool)> {
        let [5, flags, ..] = self.data_of(0x00, 0x08)? else { return None };
        let mode = if flags & 0x20 == 0 { BootMode::Bios } else { BootMode::Uefi };
        Some(((flags & 0x80 != 0).then_some(mode), flags & 0x40 != 0))
    }

    /// Only on Supermicro does that command just read.
    pub fn may_ask_board_id(&self) -> bool {
        self.data_of(0x30, 0x21).is_some_and(<[u8]>::is_empty)
    }

    /// In ipmitool's words. It shows no data that could be a secret.
    pub fn summary(&self) -> String {
        let bytes = |bytes: &[u8]| String::from_iter(bytes.iter().map(|it| format!(" {it:#04x}")));
        let words = match (self.netfn, self.command, &self.data[..]) {
            (0x00, 0x02, [code @ 0..=5]) => {
                let verbs = ["off", "on", "cycle", "reset", "diag", "soft"];
                format!("power {}", verbs[usize::from(*code)])
            }
            (0x00, 0x04, _) => "chassis identify".into(),
            (0x00, 0x06, _) => "chassis policy".into(),
            (0x00, 0x08, [number @ 0..=6, data @ ..]) => {
                format!("chassis bootparam set {number}{}", bytes(data))
            }
            (0x04, 0x26, [sensor, ..]) => format!("sensor thresh {sensor:#04x}"),
            (0x06, 0x02, _) => "mc reset cold".into(),
            (0x06, 0x03, _) => "mc reset warm".into(),
            (0x06, 0x22, _) => "mc watchdog reset".into(),
            (0x06, 0x24, _) => "mc watchdog set".into(),
            (0x06, 0x43, [_, id, ..]) => format!("channel setaccess {}", id & 0x3f),
            (0x06, 0x45, [id, ..]) => format!("user set name {}", id & 0x3f),
            (0x06, 0x47, [id, operation, ..]) => {
                let verbs = ["disable", "enable", "set password", "test"];
                format!("user {} {}", verbs[usize::from(operation & 3)], id & 0x3f)
            }
            (0x06, 0x49, _) => "sol deactivate".into(),
            (0x0a, 0x12, _) => "fru write".into(),
            (0x0a, 0x46, _) => "sel delete".into(),
            (0x0a, 0x47, _) => "sel clear".into(),
            (0x0a, 0x49, _) => "sel time set".into(),
            (0x0c, 0x01, [_, number, ..]) => format!("lan set parameter {number}"),
            (0x0c, 0x21, [_, number, ..]) => format!("sol set parameter {number}"),
            (netfn, command, _) => format!("raw{}", bytes(&[netfn, command])),
        };
        match self.route.last() {
            Some(hop) => format!("-b {} -t {:#04x} {words}", hop.channel, hop.address),
            None => words,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bmc::rmcp::Hop;

    #[test]
    fn only_what_is_known_to_be_harmless_reads() {
        let effect = |netfn, command, data: &[u8]| Request::new("", netfn, command, data).effect();
        assert_eq!(effect(0x0c, 0x04, &[1, 0]), Effect::Reads);
        assert_eq!(effect(0x0c, 0x04, &[1, 1]), Effect::Configures);
        assert_eq!(effect(0x2c, 0x02, &[0xdc]), Effect::Reads);
        // PICMG shares DCMI's function, and Send Message may hold any command.
        assert_eq!(effect(0x2c, 0x07, &[0x00]), Effect::Configures);
        assert_eq!(effect(0x06, 0x34, &[]), Effect::Configures);
        let off = Request::chassis("", 0x02, &[0]);
        assert_eq!(off.effect(), Effect::Operates);
        let bridged = Request { route: vec![Hop { channel: 0, address: 0x30 }], ..off };
        assert_eq!((bridged.effect(), bridged.power_control()), (Effect::Configures, None));
    }
}
