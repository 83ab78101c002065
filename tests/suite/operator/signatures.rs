//! What `assets fetch` takes for a publisher's word, and what it does not.

use std::{fs, process::Command};

use super::mirror::{COREOS, DIST, FLATCAR, IMAGES, LONG_AGO, Mirror, fetch};
use crate::support::{Data, Ran, assert_has, run};

const SIGNING: [&str; 3] = ["ed25519", "sign", "never"];

fn debian() -> Option<Mirror> {
    Mirror::new().inspect(|mirror| mirror.debian("kernel", "initrd"))
}

#[track_caller]
fn assert_failed(ran: &Ran, words: &[&str]) {
    assert_eq!(ran.code, Some(1), "{ran:?}");
    assert_has(ran.stderr.lines().last().unwrap(), words);
}

#[track_caller]
fn accepted(mirror: &Mirror, args: &[&str]) -> String {
    mirror.fetch(&Data::with(&[]), args).ok()
}

/// Nothing may be left under a name that is served.
#[track_caller]
fn refused(mirror: &Mirror, args: &[&str], words: &[&str]) {
    let data = Data::with(&[]);
    assert_failed(&mirror.fetch(&data, args), words);
    let mut find = Command::new("find");
    assert_eq!(
        run(find.arg(data.path("")).args(["!", "-type", "d", "!", "-name", "*.part"])).ok(),
        ""
    );
}

#[test]
fn each_publisher_is_refused_unsigned_altered_or_under_another_key() {
    let Some(mirror) = debian() else { return };
    mirror.fedora_coreos();
    mirror.flatcar();
    mirror.ubuntu(true);
    mirror.remove(&format!("{DIST}/InRelease"));
    mirror.sign(&format!("{DIST}/Release"), ".gpg");
    let stranger = mirror.new_key(SIGNING);
    let kernel = format!("{FLATCAR}/flatcar_production_pxe.vmlinuz");
    let cases = [
        ("debian", format!("{DIST}/Release"), ".gpg"),
        ("ubuntu", "24.04/SHA256SUMS".into(), ".gpg"),
        ("fedora-coreos", format!("{COREOS}-rootfs.x86_64"), ".sig"),
        ("flatcar", "amd64-usr/current/version.txt".into(), ".sig"),
        ("flatcar", format!("{kernel}.DIGESTS"), ".sig"),
        ("flatcar", kernel, ".sig"),
        ("flatcar", format!("{FLATCAR}/flatcar_production_image.bin.bz2"), ".sig"),
    ];
    mirror.write("other", "something else");
    for (system, file, ending) in cases {
        let signature = format!("{file}{ending}");
        mirror.remove(&signature);
        refused(&mirror, &[system], &["not signed", &signature, "--keyring"]);
        mirror.write(&signature, "<html>Not here</html>");
        refused(&mirror, &[system], &[&file, "not an OpenPGP signature"]);
        mirror.sign_as(&file, &signature, &["-u", &stranger, "--detach-sign"]);
        refused(&mirror, &[system], &[&file, "unknown key", &stranger, "--keyring"]);
        mirror.sign_as("other", &signature, &["-u", &mirror.key, "--detach-sign"]);
        refused(&mirror, &[system], &[&file, "is not what the key", "another mirror"]);
        mirror.sign(&file, ending);
        accepted(&mirror, &[system]);
    }
}

#[test]
fn a_forged_file_is_not_kept_and_a_present_one_is_verified_again() {
    let (Some(mirror), data) = (Mirror::new(), Data::with(&[])) else { return };
    mirror.fedora_coreos();
    mirror.fetch(&data, &["fedora-coreos"]).ok();
    mirror.write(&format!("{COREOS}-kernel.x86_64"), "forged");
    mirror.coreos_stream();
    assert_failed(&mirror.fetch(&data, &["fedora-coreos"]), &["is not what the key"]);
    assert_eq!(fs::read(data.path("assets/fedora-coreos/kernel")).unwrap(), b"kernel");
    assert_eq!(fs::read_dir(data.path("assets/fedora-coreos")).unwrap().count(), 3);

    data.write("assets/fedora-coreos/kernel", "forged");
    let words = ["fedora-coreos/kernel, which was there already", "is not what the key"];
    assert_failed(&mirror.fetch(&data, &["fedora-coreos"]), &words);
}

#[test]
fn debians_chain_holds_from_the_signed_text_to_the_list() {
    let Some(mirror) = debian() else { return };
    let (path, list) = (format!("{DIST}/InRelease"), format!("{IMAGES}/SHA256SUMS"));
    let signed = String::from_utf8(mirror.read(&path)).unwrap();
    mirror.write(&path, signed.replace('\n', "\r\n") + "\r\n");
    accepted(&mirror, &["debian"]);

    // A good Release.gpg is no second chance for a bad InRelease.
    mirror.sign(&format!("{DIST}/Release"), ".gpg");
    mirror.write(&path, signed.replace("trixie", "forged"));
    refused(&mirror, &["debian"], &["InRelease", "is not what the key"]);
    let genuine = mirror.read(&list);
    mirror.debian("forged kernel", "initrd");
    let forged = String::from_utf8(mirror.read(&format!("{DIST}/Release"))).unwrap();
    for text in
        [format!("{forged}\n{signed}"), format!("{signed}\n{forged}"), forged, String::new()]
    {
        mirror.write(&path, text);
        refused(&mirror, &["debian"], &["InRelease", "not one clearsigned text"]);
    }
    mirror.write(&path, &signed);
    refused(&mirror, &["debian"], &["SHA256SUMS", "checksum that the signed Release"]);

    mirror.write(&list, genuine);
    mirror.write(&format!("{DIST}/Release"), "Suite: stable\nSHA256:\n");
    mirror.clearsign(&["-u", &mirror.key]);
    refused(&mirror, &["debian"], &["no SHA-256 of main/installer-amd64"]);
}

#[test]
fn a_good_signature_on_the_wrong_thing_is_refused() {
    let Some(mirror) = debian() else { return };
    mirror.debian_release("Suite: oldstable\nCodename: bookworm\n");
    refused(&mirror, &["debian"], &["oldstable", "not for \"stable\""]);
    for date in ["Sat, 21 Nov 2020 09:15:44 UTC", "soon"] {
        mirror.debian_release(&format!("Suite: stable\nValid-Until: {date}\n"));
        refused(&mirror, &["debian"], &["valid until", date, "clock"]);
    }
    for date in ["Thu, 01 Jan 2099 09:15:44 UTC", "Thu, 1 Jan 2099 09:15:44 +0000"] {
        mirror.debian_release(&format!("Codename: stable\nValid-Until: {date}\n"));
        accepted(&mirror, &["debian"]);
    }

    let link =
        |from: &str, to: &str| std::os::unix::fs::symlink(mirror.path(to), mirror.path(from));
    mirror.ubuntu(true);
    for version in ["26.04", "24.04.1"] {
        link(version, "24.04").unwrap();
        refused(&mirror, &["ubuntu", "--version", version], &["no server image of", version]);
    }
    refused(&mirror, &["ubuntu", "--version", "noble"], &["as a number"]);

    mirror.flatcar();
    link("amd64-usr/4230.2.1", FLATCAR).unwrap();
    for version in ["4230.2.1", "lts"] {
        refused(&mirror, &["flatcar", "--version", version], &["of release 4230.2.0", version]);
    }
    for version in ["4230.2.0", "stable"] {
        accepted(&mirror, &["flatcar", "--version", version]);
    }
    let kernel = format!("{FLATCAR}/flatcar_production_pxe.vmlinuz");
    let old = [LONG_AGO, "-u", &mirror.key, "--detach-sign"];
    mirror.sign_as(&kernel, &format!("{kernel}.sig"), &old);
    refused(&mirror, &["flatcar"], &["signed on 2020-01-01", "built on 2025-06-23"]);
    for ending in ["", ".sig", ".DIGESTS", ".DIGESTS.sig"] {
        let image = mirror.read(&format!("{FLATCAR}/flatcar_production_image.bin.bz2{ending}"));
        mirror.write(&format!("{kernel}{ending}"), image);
    }
    refused(&mirror, &["flatcar"], &["pxe.vmlinuz.DIGESTS", "no checksum of that file"]);

    mirror.fedora_coreos();
    let stream = String::from_utf8(mirror.read("streams/stable.json")).unwrap();
    for (real, claimed) in [("-live-kernel", "-live-rootfs"), ("\"42.20250705", "\"43.20251110")] {
        mirror.write("streams/stable.json", stream.replace(real, claimed));
        refused(&mirror, &["fedora-coreos"], &["as the kernel of"]);
    }
    mirror.write("streams/stable.json", stream.replace("42.20250705", "42.20250799"));
    refused(&mirror, &["fedora-coreos"], &["has no date"]);
    mirror.coreos_stream();
    let kernel = format!("{COREOS}-kernel.x86_64");
    mirror.sign_as(&kernel, &format!("{kernel}.sig"), &old);
    refused(&mirror, &["fedora-coreos"], &["signed on 2020-01-01", "built on 2025-07-05"]);
}

#[test]
fn one_known_signature_among_several_and_any_form_of_keyring_will_do() {
    let Some(mirror) = debian() else { return };
    let (stranger, rsa) = (mirror.new_key(SIGNING), mirror.new_key(["rsa2048", "sign", "never"]));
    mirror.clearsign(&["-u", &stranger, "-u", &rsa]);
    let armoured = |key| mirror.export(&["--armor", key]);
    let comment = b"The site's keys:\n".to_vec();
    for keyring in [
        mirror.export(&[&mirror.key, &rsa]),
        mirror.export(&["--export-options=backup", &mirror.key, &rsa]),
        mirror.export(&["--armor", &mirror.key, &rsa]),
        [comment, armoured(&mirror.key), armoured(&rsa)].concat(),
    ] {
        mirror.trust(&keyring);
        assert_has(&accepted(&mirror, &["debian"]), &[&rsa]);
    }

    // Debian has joined armoured signatures end to end.
    mirror.remove(&format!("{DIST}/InRelease"));
    let signatures = [&stranger, &rsa].map(|key| {
        mirror.sign_as(&format!("{DIST}/Release"), "one", &["-u", key, "--armor", "--detach-sign"]);
        mirror.read("one")
    });
    mirror.write(&format!("{DIST}/Release.gpg"), signatures.concat());
    accepted(&mirror, &["debian"]);

    for keyring in [&b""[..], b"\x99\xff", b"-----BEGIN PGP ", &signatures[0]] {
        mirror.trust(keyring);
        refused(&mirror, &["debian"], &["holds no public key", "gpg --export"]);
    }
    fs::remove_file(&mirror.keyring).unwrap();
    refused(&mirror, &["debian"], &["cannot read the keyring"]);
}

#[test]
fn a_subkey_counts_only_while_its_own_primary_key_vouches_for_it() {
    let Some(mirror) = debian() else { return };
    let primary = mirror.new_key(["ed25519", "cert", "never"]);
    let bare = mirror.export(&[&primary]);
    let [subkey, lapsed] = ["never", "1y"].map(|lifetime| mirror.new_subkey(&primary, lifetime));
    let whole = mirror.export(&[&primary]);
    mirror.trust(&whole);
    mirror.clearsign(&[LONG_AGO, "-u", &format!("{lapsed}!")]);
    refused(&mirror, &["debian"], &[&lapsed, "expired on 2020-12-31"]);
    mirror.clearsign(&["-u", &format!("{subkey}!")]);
    assert_has(&accepted(&mirror, &["debian"]), &[&primary]);

    let grafted = [&mirror.export(&[&mirror.key]), &whole[bare.len()..]].concat();
    mirror.trust(&grafted);
    refused(&mirror, &["debian"], &["unknown key", &subkey]);

    mirror.edit_key(&primary, "key 1\nrevkey\ny\n0\n\ny\nsave\n");
    mirror.trust(&[whole, mirror.export(&[&primary])].concat());
    refused(&mirror, &["debian"], &[&subkey, "is revoked"]);
}

#[test]
fn an_expired_revoked_or_weak_key_or_signature_is_refused() {
    let Some(mirror) = debian() else { return };
    let lapsed = mirror.new_key(["ed25519", "sign", "1y"]);
    let under_lapsed = format!("{}!", mirror.new_subkey(&lapsed, "never"));
    let [rsa, short, dsa] =
        ["rsa2048", "rsa1024", "dsa1024"].map(|kind| mirror.new_key([kind, "sign", "never"]));
    mirror.trust(&mirror.export(&[]));
    let only_lapsed = format!("{lapsed}!");
    let cases: [(&[&str], &str); 7] = [
        (&[LONG_AGO, "-u", &only_lapsed], "expired on 2020-12-31"),
        (&[LONG_AGO, "-u", &under_lapsed], "expired on 2020-12-31"),
        (&[LONG_AGO, "-u", &rsa, "--default-sig-expire=1d"], "signature expired on 2020-01-02"),
        (&["-u", &rsa, "--digest-algo=SHA1"], "weak digest SHA1"),
        (&["-u", &rsa, "--digest-algo=RIPEMD160"], "weak digest"),
        (&["-u", &short], "too weak"),
        (&["-u", &dsa, "--digest-algo=SHA256"], "too weak"),
    ];
    for (how, why) in cases {
        mirror.clearsign(how);
        refused(&mirror, &["debian"], &["InRelease", why]);
    }

    mirror.clearsign(&[LONG_AGO, "-u", &only_lapsed]);
    let before = mirror.export(&[&lapsed]);
    mirror.gpg(&["--quick-set-expire", &lapsed, "never"]);
    mirror.trust(&[mirror.export(&[&lapsed]), before].concat());
    accepted(&mirror, &["debian"]);

    mirror.clearsign(&["-u", &mirror.key]);
    let before = mirror.export(&[&mirror.key]);
    mirror.edit_key(&mirror.key, "revkey\ny\n0\n\ny\nsave\n");
    mirror.trust(&[before, mirror.export(&[&mirror.key])].concat());
    refused(&mirror, &["debian"], &[&mirror.key, "is revoked"]);
}

#[test]
fn a_fetched_key_counts_only_if_its_fingerprint_is_pinned() {
    let Some(mirror) = debian() else { return };
    mirror.fedora_coreos();
    mirror.flatcar();
    mirror.ubuntu(true);
    let (url, other) = (mirror.url(), mirror.new_key(SIGNING));
    let with_pin = |system, pin: &[&str]| {
        fetch(&Data::with(&[]), &[&[system, "--mirror", &url, "--key-server", &url], pin].concat())
    };
    let pin = ["--fingerprint", &mirror.key.to_lowercase()];
    assert_failed(&with_pin("debian", &pin), &["unknown key", "pks/lookup", "404", "--keyring"]);

    mirror.write("pks/lookup", mirror.export(&["--armor"]));
    for system in ["debian", "fedora-coreos", "flatcar", "ubuntu"] {
        assert_failed(&with_pin(system, &[]), &["unknown key", &mirror.key, "holds no pinned key"]);
        assert_failed(&with_pin(system, &["--fingerprint", &other]), &["unknown key"]);
        assert_has(&with_pin(system, &pin).ok(), &[&mirror.key]);
    }
    assert_eq!(with_pin("debian", &["--fingerprint", &mirror.key[24..]]).code, Some(2));
}
