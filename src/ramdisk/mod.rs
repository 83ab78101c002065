//! This binary as the only program of a system that runs from memory: it inspects, erases and images.

mod console;
mod dhcp;
mod drivers;
mod erase;
mod imaging;
mod inspect;
mod links;
mod lldp;
mod server;
mod uefi;
mod work;

use std::{
    ffi::OsString,
    fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Command, ExitCode},
    thread,
    time::Duration,
};

use console::say;
use nix::{
    mount::{MsFlags, mount},
    sys::{
        reboot::{RebootMode, reboot},
        wait::wait,
    },
    unistd::{Pid, getppid, sync},
};

use crate::model::{kernel_modules::INDEX, ramdisk::URL_ARGUMENT};

const WORKER: &str = "rackboot-ramdisk";

/// `None` unless this process is one of the ramdisk's own. On any other system it touches no disk.
pub fn main(args: &[OsString]) -> Option<ExitCode> {
    let words = Vec::from_iter(args.iter().filter_map(|arg| arg.to_str()));
    let is_ramdisk = Path::new(INDEX).is_file() && Path::new("/init").is_file();
    let outcome = match (Path::new(words.first()?).file_name()?.to_str()?, &words[1..]) {
        ("init", _) if is_ramdisk && process::id() == 1 => init(),
        ("modprobe", [.., name]) if is_ramdisk => drivers::Drivers::with(|all| all.load(name)),
        (WORKER, []) if is_ramdisk && getppid().as_raw() == 1 => {
            let url = argument(URL_ARGUMENT)?;
            stop(work::run(&url, argument("BOOTIF=")))
        }
        // For the benchmark.
        (WORKER, ["write", url, sha256, file]) => imaging::write_to_file(url, sha256, file),
        _ => return None,
    };
    Some(outcome.map_or_else(
        |error| {
            crate::terminal::note(format_args!("{error:#}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn argument(name: &str) -> Option<String> {
    let line = fs::read_to_string("/proc/cmdline").ok()?;
    line.split_whitespace().find_map(|word| word.strip_prefix(name)).map(String::from)
}

/// The kernel panics if process 1 ends, so it does nothing that can fail.
fn init() -> ! {
    for (kind, place) in [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys")] {
        _ = mount(Some(kind), place, Some(kind), MsFlags::empty(), None::<&str>);
    }
    // It is reaped below, with the orphans.
    let worker = Command::new("/init").arg0(WORKER).spawn().map(|child| child.id());
    let worker = worker.ok().map(|id| Pid::from_raw(id.cast_signed()));
    while worker.is_some() && !wait().is_ok_and(|ended| ended.pid() == worker) {}
    // The server takes the next network boot for a sign that this one did not finish.
    say("the ramdisk's program has stopped, so the machine restarts in a minute");
    thread::sleep(Duration::from_secs(60));
    stop(true)
}

fn stop(restarts: bool) -> ! {
    say(if restarts { "restarting" } else { "powering off" });
    sync();
    _ = reboot(if restarts { RebootMode::RB_AUTOBOOT } else { RebootMode::RB_POWER_OFF });
    loop {
        thread::park();
    }
}
