//! `assets fetch`, from a local server that is laid out as each publisher's is.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use super::mirror::{FLATCAR, IMAGES, Mirror, NETBOOT, fetch};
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
