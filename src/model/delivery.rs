//! A supplier's list of the boards in a delivery.

use super::{MacAddr, Machine, Sensitive};

#[derive(Clone, Debug, Default)]
pub struct DeliveredBoard {
    /// What errors call it, such as "row 7".
    pub origin: String,
    pub bmc_macs: Vec<MacAddr>,
    pub serials: Vec<String>,
    pub username: Option<String>,
    pub password: Option<Sensitive>,
    /// What the row gives of its name, MACs, address and labels.
    pub machine: Machine,
}

/// Where the one board with one of these MACs is, or else the one with one of these serial numbers.
/// The nodes of one chassis may share a serial number, which then names none.
pub fn find_board(
    boards: &[DeliveredBoard],
    macs: &[MacAddr],
    serials: &[String],
) -> Option<usize> {
    let only = |is_it: &dyn Fn(&DeliveredBoard) -> bool| {
        let mut found = (0..boards.len()).filter(|at| is_it(&boards[*at]));
        found.next().filter(|_| found.next().is_none())
    };
    // A heading may say only "MAC" for the BMC's.
    let by_mac = |mac| only(&|it| it.bmc_macs.contains(mac) || it.machine.macs.contains(mac));
    let by_serial =
        |serial: &String| only(&|it| it.serials.iter().any(|own| own.eq_ignore_ascii_case(serial)));
    macs.iter().find_map(by_mac).or_else(|| serials.iter().find_map(by_serial))
}
