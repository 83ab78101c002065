//! Scratch root filesystems, on a network that holds only loopback.

use std::{
    fs, panic,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use nix::{
    sched::{CloneFlags, unshare},
    unistd::Uid,
};
use tempfile::TempDir;

use crate::support::{PATIENCE, Ran, Server, find, have, run, skip};

/// NoCloud alone, and only the modules that need no running system.
const CLOUD_CONFIG: &str = "\
datasource_list: [NoCloud]
network: {config: disabled}
cloud_init_modules: [bootcmd, write-files, set_hostname]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts-vendor, scripts-user]
system_info: {distro: debian}
";

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/consumers").join(name)
}

pub struct Lab {
    image: PathBuf,
}

impl Lab {
    /// Runs `test` on a thread with a network of its own, which a server started there shares.
    pub fn run(test: impl FnOnce(&Self) + Send) {
        let root = Uid::effective().is_root() || skip("a chroot needs root");
        if !root || !have(&["apt-get", "chroot", "ip", "mount", "unshare"]) {
            return;
        }
        if run(Command::new("unshare").args(["--net", "--mount", "true"])).code != Some(0) {
            skip("this machine allows no namespaces");
            return;
        }
        let lab = Self { image: run(&mut Command::new(script("root"))).ok().trim_end().into() };
        let isolated = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            run(Command::new(find("ip").unwrap()).args(["link", "set", "lo", "up"])).ok();
            test(&lab);
        };
        thread::scope(|scope| {
            scope.spawn(isolated).join().unwrap_or_else(|it| panic::resume_unwind(it))
        });
    }

    /// A machine that has never booted.
    pub fn machine(&self) -> Machine<'_> {
        let machine = Machine { image: &self.image, root: TempDir::new().unwrap() };
        for dir in ["dev", "run", "tmp", "usr", "sysroot", "var/log"] {
            fs::create_dir_all(machine.path(dir)).unwrap();
        }
        let copy = |parts: &[&str], to: &str| {
            let parts = parts.iter().map(|part| self.image.join(part));
            run(Command::new("cp").arg("-a").args(parts).arg(machine.path(to))).ok();
        };
        copy(&["bin", "etc", "lib", "lib64", "sbin"], "");
        copy(&["etc"], "sysroot");
        machine.write("sysroot/etc/selinux/config", "SELINUXTYPE=none\n");
        machine.write("etc/cloud/cloud.cfg", CLOUD_CONFIG);
        machine.write("proc/sys/kernel/random/boot_id", "00000000-0000-4000-8000-000000000001\n");
        machine.write("proc/uptime", "1.00 1.00\n");
        machine
    }
}

/// Asks for a boot script as a loader would, and gives the command line that it sets.
pub fn kernel_arguments(server: &Server, mac: &str) -> String {
    let script = server.get(&format!("/ipxe?mac={mac}")).ok();
    let line = script.lines().find_map(|line| line.strip_prefix("kernel ")?.split_once(' '));
    line.unwrap_or_else(|| panic!("no kernel arguments in:\n{script}")).1.to_owned()
}

pub struct Machine<'a> {
    image: &'a Path,
    root: TempDir,
}

impl Machine<'_> {
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn write(&self, path: &str, contents: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
    }

    /// Runs a program of the image. Both consumers retry for ever, hence the limit.
    pub fn run(&self, words: &[&str]) -> Ran {
        let mut command = Command::new(script("enter"));
        command.args([self.image, self.root.path()]).stdin(Stdio::null());
        run(command.args(["timeout", &PATIENCE.as_secs().to_string()]).args(words))
    }

    fn boot(&self, cmdline: &str) {
        fs::remove_dir_all(self.path("run")).unwrap();
        fs::create_dir(self.path("run")).unwrap();
        self.write("proc/cmdline", cmdline);
    }

    /// Boots into Ignition, which writes under `sysroot/`. Gives the last stage that ran.
    pub fn ignition(&self, cmdline: &str) -> Ran {
        self.boot(cmdline);
        let flags = ["-platform=metal", "-root=/sysroot", "-log-to-stdout", "-stage"];
        let stage = |name| self.run(&[&["ignition"][..], &flags, &[name]].concat());
        let fetched = stage("fetch");
        if fetched.code == Some(0) { stage("files") } else { fetched }
    }

    /// Boots into cloud-init, and gives its log.
    pub fn cloud_init(&self, cmdline: &str) -> String {
        self.boot(cmdline);
        let log = || self.read("var/log/cloud-init.log");
        for stage in ["init --local", "init", "modules --mode=config", "modules --mode=final"] {
            let ran = self.run(&Vec::from_iter(["cloud-init"].into_iter().chain(stage.split(' '))));
            assert_eq!(ran.code, Some(0), "{stage}: {}\n{}", ran.stderr, log());
        }
        log()
    }
}
