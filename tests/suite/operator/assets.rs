//! `assets fetch`, from a local server that is laid out as each publisher's is.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
    thread,
};

use serde_json::json;

use crate::support::{Data, Ran, Server, assert_has, have, run};

/// Serves `assets/`.
struct Mirror(Server);

impl Mirror {
    fn new() -> Self {
        Self(Data::with(&[]).serve(&[]))
    }

    /// Returns the file's checksum, by `program`.
    fn publish(&self, path: &str, contents: impl AsRef<[u8]>, program: &str) -> String {
        let path = format!("assets/{path}");
        self.0.data.write(&path, contents);
        run(Command::new(program).arg(self.0.data.path(&path)))
            .ok()
            .split(' ')
            .next()
            .unwrap()
            .into()
    }

    fn debian(&self, kernel: &str, initrd: &str) {
        let images = "dists/stable/main/installer-amd64/current/images";
        let line = |(name, contents)| {
            let path = format!("netboot/debian-installer/amd64/{name}");
            format!(
                "{}  ./{path}\n",
                self.publish(&format!("{images}/{path}"), contents, "sha256sum")
            )
        };
        self.publish(
            &format!("{images}/SHA256SUMS"),
            [("linux", kernel), ("initrd.gz", initrd)].map(line).concat(),
            "md5sum",
        );
    }
}

fn fetch(data: &Data, system: &str, mirror: &str) -> Ran {
    run(data
        .command(&["assets", "fetch", system, "--mirror", mirror])
        .env("NO_PROXY", "*")
        .env("no_proxy", "*"))
}

#[test]
fn each_publishers_files_are_what_its_example_lacked() {
    if !have(&["xorriso"]) {
        return;
    }
    let mirror = Mirror::new();
    mirror.debian("d-i kernel", "d-i initrd");

    let pxe = ["kernel", "initramfs", "rootfs"].map(|key| {
        let path =
            format!("prod/streams/stable/builds/42.1/x86_64/fedora-coreos-42.1-live-{key}.x86_64");
        let location = format!("https://builds.coreos.fedoraproject.org/{path}");
        (
            key.to_owned(),
            json!({"location": location, "sha256": mirror.publish(&path, key, "sha256sum")}),
        )
    });
    let metal = json!({"release": "42.1", "formats": {"pxe": serde_json::Map::from_iter(pxe)}});
    mirror.publish(
        "streams/stable.json",
        json!({"architectures": {"x86_64": {"artifacts": {"metal": metal}}}}).to_string(),
        "md5sum",
    );

    for dir in ["current", "4230.2.0"] {
        mirror.publish(
            &format!("amd64-usr/{dir}/version.txt"),
            "FLATCAR_BUILD=4230\nFLATCAR_VERSION=4230.2.0\n",
            "md5sum",
        );
    }
    for end in ["pxe.vmlinuz", "pxe_image.cpio.gz", "image.bin.bz2", "image.bin.bz2.sig"] {
        let (name, dir) = (format!("flatcar_production_{end}"), "amd64-usr/4230.2.0");
        let digest = |kind: &str| {
            format!(
                "# {kind} HASH\n{}  {name}\n",
                mirror.publish(
                    &format!("{dir}/{name}"),
                    end,
                    &format!("{}sum", kind.to_lowercase())
                )
            )
        };
        mirror.publish(
            &format!("{dir}/{name}.DIGESTS"),
            ["MD5", "SHA1", "SHA512"].map(digest).concat(),
            "md5sum",
        );
    }

    let disc = Data::with(&[
        ("casper/vmlinuz", "casper's kernel"),
        ("casper/initrd", "casper's initrd"),
        ("casper/hwe-initrd", "no"),
    ]);
    (0..80).for_each(|number| disc.write(&format!("casper/filler{number}.squashfs"), ""));
    run(Command::new("xorriso")
        .args(["-as", "mkisofs", "-r", "-J", "-o"])
        .arg(disc.scratch("iso"))
        .arg(disc.path("")))
    .ok();
    let name = "ubuntu-24.04.10-live-server-amd64.iso";
    let sum = mirror.publish(
        &format!("24.04/{name}"),
        fs::read(disc.scratch("iso")).unwrap(),
        "sha256sum",
    );
    let others = ["ubuntu-24.04.9-live-server-amd64.iso", "ubuntu-24.04.11-desktop-amd64.iso"]
        .map(|it| format!("{} *{it}\n", "0".repeat(64)));
    mirror.publish("24.04/SHA256SUMS", format!("{sum} *{name}\n{}", others.concat()), "md5sum");

    let cases = [
        ("debian", "debian/linux", "d-i kernel"),
        ("fedora-coreos", "fedora-coreos/rootfs.img", "rootfs"),
        ("flatcar", "flatcar/4230.2.0/flatcar_production_image.bin.bz2.sig", "image.bin.bz2.sig"),
        ("ubuntu", "ubuntu/initrd", "casper's initrd"),
    ];
    for (system, file, contents) in cases {
        let data = Data::with(&[]);
        run(data.command(&["init", "--example", &format!("{system}-install")]).arg(data.path("")))
            .ok();
        assert_has(&data.cli(&["check"]).ok(), &["is missing"]);
        let fetched = fetch(&data, system, &mirror.0.url("/assets/"));
        assert_has(&fetched.stderr, &["(100%)"]);
        assert_has(&fetched.ok(), &["is now in"]);
        assert_eq!(fs::read_to_string(data.path(&format!("assets/{file}"))).unwrap(), contents);
        data.cli(&["check", "--strict"]).ok();
        assert_has(&fetch(&data, system, &mirror.0.url("/assets")).ok(), &["was already in"]);
    }
}

#[test]
fn a_release_with_one_bad_file_replaces_nothing() {
    let (mirror, data) = (Mirror::new(), Data::with(&[]));
    let url = mirror.0.url("/assets");
    fetch(&data, "debian", &url).fails_with(&["SHA256SUMS", "404", "--mirror"]);
    mirror.debian("old kernel", "old initrd");
    fetch(&data, "debian", &url).ok();
    mirror.debian("new kernel", "new initrd");
    mirror.publish(
        "dists/stable/main/installer-amd64/current/images/netboot/debian-installer/amd64/initrd.gz",
        "damaged",
        "md5sum",
    );
    let ran = fetch(&data, "debian", &url);
    assert!(
        ran.code == Some(1)
            && ran.stderr.contains("initrd.gz does not have its published checksum"),
        "{ran:?}"
    );
    assert_eq!(fs::read(data.path("assets/debian/linux")).unwrap(), b"old kernel");

    mirror.debian("new kernel", "new initrd");
    fetch(&data, "debian", &url).ok();
    assert_eq!(fs::read(data.path("assets/debian/linux")).unwrap(), b"new kernel");
    assert_eq!(fs::read_dir(data.path("assets/debian")).unwrap().count(), 2);
}

#[test]
fn a_download_that_is_cut_off_resumes() {
    let (mirror, data) = (Mirror::new(), Data::with(&[]));
    let kernel = "0123456789".repeat(100);
    mirror.debian(&kernel, "initrd");
    // Passes requests on, and hangs up after 400 bytes of any body.
    let (relay, origin) = (TcpListener::bind("127.0.0.1:0").unwrap(), mirror.0.address("HTTP"));
    let url = format!("http://{}/assets", relay.local_addr().unwrap());
    let ranges = thread::spawn(move || {
        let serve = |mut client: std::net::TcpStream| {
            let head: Vec<_> = BufReader::new(&client)
                .lines()
                .map(Result::unwrap)
                .take_while(|it| !it.is_empty())
                .collect();
            let range = head.iter().find_map(|it| it.strip_prefix("range: "));
            let headers = Vec::from_iter(range.map(|range| ("Range", range)));
            let reply = crate::support::http::request(
                origin,
                "GET",
                head[0].split(' ').nth(1).unwrap(),
                &headers,
                "",
            );
            write!(
                client,
                "HTTP/1.1 {} A\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                reply.status,
                reply.body.len()
            )
            .unwrap();
            client.write_all(&reply.body[..reply.body.len().min(400)]).unwrap();
            range.map(String::from)
        };
        relay.incoming().take(5).filter_map(|client| serve(client.unwrap())).collect::<Vec<_>>()
    });
    fetch(&data, "debian", &url).ok();
    assert_eq!(fs::read_to_string(data.path("assets/debian/linux")).unwrap(), kernel);
    assert_eq!(ranges.join().unwrap(), ["bytes=400-", "bytes=800-"]);
}
