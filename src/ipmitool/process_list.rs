//! Hides a password that was given as an argument from `ps`, as ipmitool does.

use std::{fs, os::unix::fs::FileExt};

/// The end of one argument.
pub struct Hidden {
    /// How many arguments come after it.
    pub followed_by: usize,
    pub length: usize,
}

/// Overwrites each with Xs. Where the kernel does not allow that, they stay as they are.
pub fn hide(all: &[Hidden]) -> Option<()> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // `arg_start` is field 48, and field 3 is the first after the program's name.
    let start: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(48 - 3)?.parse().ok()?;
    let line = fs::read("/proc/self/cmdline").ok()?;
    let ends: Vec<_> = (0..line.len()).rev().filter(|at| line[*at] == 0).collect();
    // This is the one way to change them that needs no unsafe code.
    let memory = fs::File::options().write(true).open("/proc/self/mem").ok()?;
    for &Hidden { followed_by, length } in all {
        let offset = ends.get(followed_by)?.checked_sub(length)?;
        memory.write_all_at(&vec![b'X'; length], start + offset as u64).ok()?;
    }
    Some(())
}
