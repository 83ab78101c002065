//! `assets fetch`, from a local server that is laid out as each publisher's is.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use super::mirror::{DIST, FLATCAR, IMAGES, Mirror, NETBOOT, fetch};
use crate::support::{Data, assert_has, run};

#[test]
fn each_publishers_files_are_what_its_example_lacked() {
    let Some(mirror) = Mirror::new() else { return };
    mirror.debian("d-i kernel", "d-i initrd");
    mirror.fedora_coreos();
    mirror.flatcar();
    mirror.ubuntu(true);
    let signature = mirror.read(&format!("{FLATCAR}/flatcar_production_image.bin.bz2.sig"));
    let cases: [(_, &[(_, &[u8])]); 4] = [
        ("debian", &[("linux", b"d-i kernel"), ("shim.efi", b"d-i shim")]),
        ("fedora-coreos", &[("rootfs.img", b"rootfs")]),
        ("flatcar", &[("4230.2.0/flatcar_production_image.bin.bz2.sig", &signature)]),
        ("ubuntu", &[("initrd", b"casper's initrd"), ("shim.efi", b"the disc's shim")]),
    ];
    for (system, files) in cases {
        let data = Data::with(&[]);
        run(data.command(&["init", "--example", &format!("{system}-install")]).arg(data.path("")))
            .ok();
        assert_has(&data.cli(&["check"]).ok(), &["the kernel "]);
        let fetched = mirror.fetch(&data, &[system]);
        assert_has(&fetched.stderr, &["(100%)"]);
        assert_has(&fetched.ok(), &["is now in", &mirror.key]);
        // Only the settings that are the user's to make are left.
        let checked = data.cli(&["check"]).ok();
        let mut faults = checked.lines().filter(|line| line.starts_with("warning"));
        assert!(faults.all(|fault| fault.contains("is not ready")), "{checked}");
        assert_has(&mirror.fetch(&data, &[system]).ok(), &["was already in"]);

        for (file, contents) in files {
            let path = data.path(&format!("assets/{system}/{file}"));
            assert_eq!(fs::read(&path).unwrap(), *contents);
            fs::write(&path, "altered").unwrap();
            mirror.fetch(&data, &[system]).ok();
            assert_eq!(fs::read(&path).unwrap(), *contents);
        }
    }
}

#[test]
fn a_release_need_not_have_a_shim() {
    let (Some(mirror), data) = (Mirror::new(), Data::with(&[])) else { return };
    mirror.ubuntu(false);
    mirror.debian("kernel", "initrd");
    let list = format!("{IMAGES}/SHA256SUMS");
    mirror.write(&list, String::from_utf8(mirror.read(&list)).unwrap().replace("bootnet", "other"));
    mirror.debian_release("Suite: stable\n");
    for (system, count) in [("debian", 2), ("ubuntu", 3)] {
        let listed = mirror.fetch(&data, &[system, "--json"]).json();
        assert_eq!(listed["files"].as_array().unwrap().len(), count);
        assert_eq!(fs::read_dir(data.path(&format!("assets/{system}"))).unwrap().count(), count);
    }
}

#[test]
fn a_release_with_one_bad_file_replaces_nothing() {
    let (Some(mirror), data) = (Mirror::new(), Data::with(&[])) else { return };
    mirror.fetch(&data, &["debian"]).fails_with(&["InRelease", "404", "--mirror"]);
    mirror.debian("old kernel", "old initrd");
    mirror.fetch(&data, &["debian"]).ok();
    mirror.debian("new kernel", "new initrd");
    mirror.write(&format!("{IMAGES}/{NETBOOT}/initrd.gz"), "damaged");
    let ran = mirror.fetch(&data, &["debian"]);
    assert!(
        ran.code == Some(1)
            && ran.stderr.contains("initrd.gz does not have its published checksum"),
        "{ran:?}"
    );
    assert_eq!(fs::read(data.path("assets/debian/linux")).unwrap(), b"old kernel");

    mirror.debian("new kernel", "new initrd");
    mirror.fetch(&data, &["debian"]).ok();
    assert_eq!(fs::read(data.path("assets/debian/linux")).unwrap(), b"new kernel");
    assert_eq!(fs::read_dir(data.path("assets/debian")).unwrap().count(), 3);
}

#[test]
fn a_download_that_is_cut_off_resumes() {
    let (Some(mirror), data) = (Mirror::new(), Data::with(&[])) else { return };
    let kernel = "0123456789".repeat(100);
    mirror.debian(&kernel, "initrd");
    // Passes requests on, and hangs up after 400 bytes of the kernel.
    let (relay, origin) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mirror.server.address("HTTP"));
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
            let most = if head[0].contains("/linux ") { 400 } else { usize::MAX };
            client.write_all(&reply.body[..reply.body.len().min(most)]).unwrap();
            range.map(String::from)
        };
        relay.incoming().take(7).filter_map(|client| serve(client.unwrap())).collect::<Vec<_>>()
    });
    fetch(&data, &["debian", "--mirror", &url, "--keyring", mirror.keyring.to_str().unwrap()]).ok();
    assert_eq!(fs::read_to_string(data.path("assets/debian/linux")).unwrap(), kernel);
    assert_eq!(ranges.join().unwrap(), ["bytes=400-", "bytes=800-"]);
}

#[test]
fn packages_that_make_no_ramdisk_are_refused_with_the_cause() {
    let data = Data::with(&[]);
    let build = || fetch(&data, &["ramdisk", "--packages", data.path("debs").to_str().unwrap()]);
    data.write("debs/README", "");
    build().fails_with(&["holds no .deb file", "linux-image-amd64"]);
    data.write("debs/kernel.deb", "<html>Not found</html>");
    build().fails_with(&["cannot read the package", "kernel.deb"]);
    assert!(!data.path("assets/ramdisk/vmlinuz").exists());
}

#[test]
fn a_fetched_ipxe_is_served_unless_the_operator_has_one_and_doctor_knows_an_old_one() {
    let (Some(mirror), data) = (Mirror::new(), Data::with(&[])) else { return };
    if !crate::support::have(&["dpkg-deb"]) {
        return;
    }
    let control = "Package: ipxe\nVersion: 9\nArchitecture: all\nMaintainer: -\nDescription: -\n";
    let package = Data::with(&[
        ("DEBIAN/control", control),
        ("usr/lib/ipxe/snponly.efi", "Ctrl-B autoexec.ipxe"),
        ("usr/lib/ipxe/ipxe-amd64.efi", "native"),
    ]);
    mirror.write("ipxe.deb", "");
    let mut build = std::process::Command::new("dpkg-deb");
    run(build.args(["--nocheck", "--build"]).arg(package.path("")).arg(mirror.path("ipxe.deb")))
        .ok();
    let sum = mirror.sum("ipxe.deb", "sha256sum");
    mirror.debian_packages(&[("main", &format!("{control}Filename: ipxe.deb\nSHA256: {sum}\n"))]);
    let sound = mirror.read("ipxe.deb");
    mirror.write("ipxe.deb", "damaged");
    assert_has(&mirror.fetch(&data, &["ipxe"]).stderr, &["checksum"]);
    mirror.write("ipxe.deb", sound);
    assert_has(&mirror.fetch(&data, &["ipxe"]).ok(), &["iPXE 9 is now in", &mirror.key]);

    let server = data.serve(&["--dhcp-no-empty-ra"]);
    let doctor = || server.cli(&["doctor"]).stdout;
    assert_eq!(server.get("/loaders/ipxe.efi").ok(), "native");
    assert!(!doctor().contains("old iPXE"));
    data.write("assets/loaders/snponly.efi", "Ctrl-B");
    assert_eq!(server.get("/loaders/snponly.efi").ok(), "Ctrl-B");
    assert_has(&doctor(), &["old iPXE, which waits 18 s"]);
}

mod full {
    use super::*;

    #[test]
    fn the_ramdisk_is_built_only_from_packages_that_the_mirrors_key_vouches_for() {
        let (Some(mirror), data) = (Mirror::new(), Data::with(&[])) else { return };
        let debs = fs::read_dir(crate::disks::part("packages")).unwrap().flatten();
        let mut main = String::new();
        let mut firmware = String::new();
        for deb in debs {
            let file = deb.file_name().into_string().unwrap();
            let (name, path) = (
                file.split('_').next().unwrap(),
                format!("pool/{}.deb", main.len() + firmware.len()),
            );
            mirror.write(&path, fs::read(deb.path()).unwrap());
            let sum = mirror.sum(&path, "sha256sum");
            let index = if name.starts_with("firmware") { &mut firmware } else { &mut main };
            *index += &format!("Package: {name}\nFilename: {path}\nSHA256: {sum}\n\n");
            if name.starts_with("linux-image") {
                *index += &format!(
                    "Package: linux-image-amd64\nDepends: {name} (= 1)\nFilename: -\nSHA256: {sum}\n\n"
                );
            }
        }
        mirror.debian_packages(&[("main", &main), ("non-free-firmware", &firmware)]);

        for damaged in [&format!("{DIST}/main/binary-amd64/Packages.xz"), "pool/0.deb"] {
            let sound = mirror.read(damaged);
            mirror.write(damaged, "damaged");
            let ran = mirror.fetch(&data, &["ramdisk"]);
            assert!(ran.code == Some(1) && ran.stderr.contains("checksum"), "{ran:?}");
            assert!(!data.path("assets/ramdisk/vmlinuz").exists());
            mirror.write(damaged, sound);
        }
        assert_has(&mirror.fetch(&data, &["ramdisk"]).ok(), &["is now in", &mirror.key]);
        assert_has(&mirror.fetch(&data, &["ramdisk"]).ok(), &["was already in"]);
        let mut list = std::process::Command::new("sh");
        list.args(["-c", "zstd -dc initrd.img | cpio -t; ls -A"])
            .current_dir(data.path("assets/ramdisk"));
        let listed = run(&mut list).stdout;
        let wanted = [
            "modules/megaraid_sas.ko",
            "modules/ice.ko",
            "intel/ice/ddp/ice.pkg",
            "bnx2x/",
            "shim.efi",
        ];
        assert_has(&listed, &wanted);
        assert!(!listed.contains(".packages"));
    }
}
