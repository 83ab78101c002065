//! A local server that is laid out as each publisher's is, and signed by GnuPG.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::json;

use crate::support::{Data, Ran, Server, have, run};

pub const DIST: &str = "dists/stable";
pub const IMAGES: &str = "dists/stable/main/installer-amd64/current/images";
pub const NETBOOT: &str = "netboot/debian-installer/amd64";
pub const FLATCAR: &str = "amd64-usr/4230.2.0";
pub const COREOS: &str =
    "prod/streams/stable/builds/42.20250705.3.0/x86_64/fedora-coreos-42.20250705.3.0-live";
/// Keys are made then, so that a test can sign at any later time.
pub const LONG_AGO: &str = "--faked-system-time=20200101T000000!";

pub struct Mirror {
    pub server: Server,
    /// The fingerprint of the key that signs unless a test says otherwise. It is in `keyring`.
    pub key: String,
    pub keyring: PathBuf,
}

impl Mirror {
    pub fn new() -> Option<Self> {
        if !have(&["gpg", "gpgconf", "genisoimage"]) {
            return None;
        }
        let data = Data::with(&[]);
        fs::DirBuilder::new().mode(0o700).create(data.scratch("gpg")).unwrap();
        let keyring = data.scratch("keyring");
        let mut mirror = Self { server: data.serve(&[]), key: String::new(), keyring };
        mirror.key = mirror.new_key(["ed25519", "sign", "never"]);
        mirror.trust(&mirror.export(&[&mirror.key]));
        Some(mirror)
    }

    fn gpg_command(&self) -> Command {
        let mut command = Command::new("gpg");
        command.env("GNUPGHOME", self.server.data.scratch("gpg")).stdin(Stdio::null());
        command.args(["--batch", "--yes", "--pinentry-mode=loopback", "--passphrase="]);
        command
    }

    pub fn gpg(&self, args: &[&str]) -> String {
        run(self.gpg_command().args(args)).ok()
    }

    /// `kind` is its algorithm, its use and its lifetime. Returns its fingerprint.
    pub fn new_key(&self, kind: [&str; 3]) -> String {
        self.create(&[&["--quick-generate-key", "a test"], &kind[..]].concat())
    }

    pub fn new_subkey(&self, primary: &str, lifetime: &str) -> String {
        self.create(&["--quick-add-key", primary, "ed25519", "sign", lifetime])
    }

    fn create(&self, args: &[&str]) -> String {
        let status = self.gpg(&[&[LONG_AGO, "--status-fd=1"], args].concat());
        let created = status.lines().find(|line| line.contains("KEY_CREATED")).unwrap();
        created.split(' ').nth(3).unwrap().into()
    }

    /// Types `answers` into GnuPG's editor.
    pub fn edit_key(&self, key: &str, answers: &str) {
        let file = self.server.data.scratch("answers");
        fs::write(&file, answers).unwrap();
        run(self.gpg_command().arg("--command-file").arg(file).args(["--edit-key", key])).ok();
    }

    pub fn export(&self, args: &[&str]) -> Vec<u8> {
        let exported = self.gpg_command().arg("--export").args(args).output().unwrap().stdout;
        assert!(!exported.is_empty());
        exported
    }

    pub fn trust(&self, keys: &[u8]) {
        fs::write(&self.keyring, keys).unwrap();
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.server.data.path(&format!("assets/{path}"))
    }

    pub fn read(&self, path: &str) -> Vec<u8> {
        fs::read(self.path(path)).unwrap()
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        self.server.data.write(&format!("assets/{path}"), contents);
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    pub fn sum(&self, path: &str, program: &str) -> String {
        run(Command::new(program).arg(self.path(path))).ok().split(' ').next().unwrap().into()
    }

    /// `how` has the keys and the kind of signature.
    pub fn sign_as(&self, path: &str, output: &str, how: &[&str]) {
        let mut gpg = self.gpg_command();
        run(gpg.arg("--output").arg(self.path(output)).args(how).arg(self.path(path))).ok();
    }

    pub fn sign(&self, path: &str, ending: &str) {
        self.sign_as(path, &format!("{path}{ending}"), &["-u", &self.key, "--detach-sign"]);
    }

    /// Signs Debian's Release as its InRelease.
    pub fn clearsign(&self, how: &[&str]) {
        let (release, signed) = (format!("{DIST}/Release"), format!("{DIST}/InRelease"));
        self.sign_as(&release, &signed, &[how, &["--clearsign"]].concat());
    }

    /// Signs each component's list of packages.
    pub fn debian_packages(&self, indexes: &[(&str, &str)]) {
        let mut release = "Suite: stable\nSHA256:\n".to_owned();
        for (component, index) in indexes {
            let path = format!("{DIST}/{component}/binary-amd64/Packages");
            self.write(&path, index);
            run(Command::new("xz").arg(self.path(&path))).ok();
            let sum = self.sum(&format!("{path}.xz"), "sha256sum");
            release += &format!(" {sum} 1 {component}/binary-amd64/Packages.xz\n");
        }
        self.write(&format!("{DIST}/Release"), release);
        self.clearsign(&["-u", &self.key]);
    }

    pub fn debian(&self, kernel: &str, initrd: &str) {
        let line = |(name, contents)| {
            let path = format!("{IMAGES}/{NETBOOT}/{name}");
            self.write(&path, contents);
            format!("{}  ./{NETBOOT}/{name}\n", self.sum(&path, "sha256sum"))
        };
        let files = [("linux", kernel), ("initrd.gz", initrd), ("bootnetx64.efi", "d-i shim")];
        self.write(&format!("{IMAGES}/SHA256SUMS"), files.map(line).concat());
        self.debian_release("Suite: stable\nCodename: trixie\n");
    }

    pub fn debian_release(&self, fields: &str) {
        let list = format!("{IMAGES}/SHA256SUMS");
        let section = |(heading, program)| {
            let (sum, size) = (self.sum(&list, program), self.read(&list).len());
            format!("{heading}:\n {sum} {size:8} {}\n", &list[DIST.len() + 1..])
        };
        let sums = [("MD5Sum", "md5sum"), ("SHA256", "sha256sum")].map(section).concat();
        self.write(&format!("{DIST}/Release"), format!("{fields}{sums}"));
        self.clearsign(&["-u", &self.key]);
    }

    pub fn fedora_coreos(&self) {
        for key in ["kernel", "initramfs", "rootfs"] {
            let path = format!("{COREOS}-{key}.x86_64");
            self.write(&path, key);
            self.sign(&path, ".sig");
        }
        self.coreos_stream();
    }

    /// Lists the files as they are now.
    pub fn coreos_stream(&self) {
        let pxe = ["kernel", "initramfs", "rootfs"].map(|key| {
            let path = format!("{COREOS}-{key}.x86_64");
            let location = format!("https://builds.coreos.fedoraproject.org/{path}");
            (key.to_owned(), json!({"location": location, "sha256": self.sum(&path, "sha256sum")}))
        });
        let pxe = serde_json::Map::from_iter(pxe);
        let metal = json!({"release": "42.20250705.3.0", "formats": {"pxe": pxe}});
        let stream = json!({"architectures": {"x86_64": {"artifacts": {"metal": metal}}}});
        self.write("streams/stable.json", stream.to_string());
    }

    pub fn flatcar(&self) {
        for dir in ["amd64-usr/current", FLATCAR] {
            let about = "FLATCAR_VERSION=4230.2.0\nFLATCAR_BUILD_ID=\"2025-06-23-1016\"\n";
            self.write(&format!("{dir}/version.txt"), about);
            self.sign(&format!("{dir}/version.txt"), ".sig");
        }
        for end in ["pxe.vmlinuz", "pxe_image.cpio.gz", "image.bin.bz2"] {
            let name = format!("flatcar_production_{end}");
            let path = format!("{FLATCAR}/{name}");
            self.write(&path, end);
            let digest = |kind: &str| {
                let sum = self.sum(&path, &format!("{}sum", kind.to_lowercase()));
                format!("# {kind} HASH\n{sum}  {name}\n")
            };
            self.write(&format!("{path}.DIGESTS"), ["MD5", "SHA1", "SHA512"].map(digest).concat());
            self.sign(&path, ".sig");
            self.sign(&format!("{path}.DIGESTS"), ".sig");
        }
    }

    pub fn ubuntu(&self, with_shim: bool) {
        let disc = Data::with(&[
            ("casper/vmlinuz", "casper's kernel"),
            ("casper/initrd", "casper's initrd"),
            ("casper/hwe-initrd", "no"),
        ]);
        if with_shim {
            disc.write("EFI/boot/bootx64.efi", "the disc's shim");
        }
        (0..80).for_each(|number| disc.write(&format!("casper/filler{number}.squashfs"), ""));
        // Not xorriso, which has threads and on a busy machine can crash as it exits.
        let mut mkisofs = Command::new("genisoimage");
        mkisofs.args(["-r", "-J", "-o"]).arg(disc.scratch("iso"));
        run(mkisofs.arg(disc.path(""))).ok();
        let name = "ubuntu-24.04.10-live-server-amd64.iso";
        self.write(&format!("24.04/{name}"), fs::read(disc.scratch("iso")).unwrap());
        let sum = self.sum(&format!("24.04/{name}"), "sha256sum");
        let others = ["ubuntu-24.04.9-live-server-amd64.iso", "ubuntu-24.04.11-desktop-amd64.iso"]
            .map(|other| format!("{} *{other}\n", "0".repeat(64)));
        self.write("24.04/SHA256SUMS", format!("{sum} *{name}\n{}", others.concat()));
        self.sign("24.04/SHA256SUMS", ".gpg");
    }

    pub fn url(&self) -> String {
        self.server.url("/assets")
    }

    /// Fetches from this mirror, with its keyring. `args` start with the system.
    pub fn fetch(&self, data: &Data, args: &[&str]) -> Ran {
        let keyring = self.keyring.to_str().unwrap();
        fetch(data, &[args, &["--mirror", &self.url(), "--keyring", keyring]].concat())
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let home = self.server.data.scratch("gpg");
        run(Command::new("gpgconf").env("GNUPGHOME", home).args(["--kill", "gpg-agent"]));
    }
}

pub fn fetch(data: &Data, args: &[&str]) -> Ran {
    run(data.command(&["assets", "fetch"]).args(args).env("NO_PROXY", "*").env("no_proxy", "*"))
}
