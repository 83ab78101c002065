//! Images and disks that are files, made and read by util-linux, e2fsprogs, mtools and qemu-img.

use std::{
    fs::{self, File},
    io::{BufReader, Read},
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use tempfile::TempDir;

use super::*;
use crate::model::{Bus, ImageConfigs, ImageLayout, PhysicalDisk, SEED_BYTES};

const MIB: u64 = 1 << 20;

struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; exec 2>&1; {script}");
        let done =
            Command::new("bash").args(["-ec", &script]).current_dir(&self.0).output().unwrap();
        let printed = String::from_utf8_lossy(&done.stdout).into_owned();
        assert!(done.status.success(), "{script}\n{printed}");
        printed
    }

    /// `image`, of 12 MiB, with an EFI partition and a root.
    fn with_image(label: &str) -> Self {
        let bench = Self::new();
        bench.sh(&format!(
            "truncate -s 12M image; printf 'label: {label}\n1M,2M,U\n3M,8M,L\n' | sfdisk -q image
             mkfs.fat -n ESP --offset 2048 image 2048; mkfs.ext4 -q -L root -E offset=$((3<<20)) image 8M"
        ));
        bench
    }

    /// A disk of 48 MiB with old data all over it.
    fn used_disk(&self) -> Device {
        fs::write(self.path("disk"), vec![0xaa; 48 * MIB as usize]).unwrap();
        Device::open(self.path("disk")).unwrap()
    }

    fn stream(&self) -> (Vec<u8>, String) {
        let stream = zstd::encode_all(File::open(self.path("image")).unwrap(), 1).unwrap();
        let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, &stream));
        (stream, hash)
    }
}

fn layout_of(path: &Path) -> Result<ImageLayout, String> {
    scan(File::open(path).unwrap(), |_| Ok(())).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_written_image_has_a_sound_table_for_its_disk_and_a_seed_at_the_end() {
    for label in ["gpt", "dos"] {
        let bench = Bench::with_image(label);
        let (device, (stream, hash)) = (bench.used_disk(), bench.stream());
        erase_metadata(&device, &[]).unwrap();
        device.write(5 * MIB, &vec![0xaa; 6 << 20]).unwrap();
        let mut written = write_image(&device, &stream[..], &hash, |_| Ok(())).unwrap();
        written.add_seed(&[("user-data".into(), b"#cloud-config\n".into())]).unwrap();
        assert_eq!(bench.sh("partx -s disk || echo none").lines().last(), Some("none"));
        written.commit().unwrap();

        let verdict = bench.sh("sfdisk --verify disk; sfdisk --list disk");
        assert!(verdict.contains("No errors detected"), "{verdict}");
        assert!(
            !["mismatch", "backup", "corrupt"].iter().any(|w| verdict.contains(w)),
            "{verdict}"
        );
        // The image's zeros have replaced the old data.
        bench.sh("cmp -i 1M -n 10M image disk");
        let last = bench.sh("partx -gbro START,SIZE disk | tail -n 1");
        let end = if label == "gpt" { 47 * MIB } else { 48 * MIB };
        let start = end - SEED_BYTES;
        assert_eq!(last, format!("{} {SEED_BYTES}\n", start / 512));
        assert_eq!(bench.sh(&format!("blkid -p -o value -s LABEL -O {start} disk")), "CIDATA\n");
        assert_eq!(bench.sh(&format!("mtype -i disk@@{start} ::user-data")), "#cloud-config\n");
    }
}

#[test]
fn a_disk_with_large_sectors_gets_a_table_and_a_seed_with_large_sectors() {
    let bench = Bench::new();
    bench.sh("truncate -s 12M image; printf '%s\n' g n '' '' +8M w | fdisk -b 4096 image");
    let (device, (stream, hash)) = (bench.used_disk(), bench.stream());
    let layout = layout_of(&bench.path("image")).unwrap();
    let disk = PhysicalDisk { sector_bytes: 512, size_bytes: 48 * MIB, ..PhysicalDisk::default() };
    let fault = layout.check_fit(&disk, ImageConfigs::default()).unwrap_err();
    assert!(fault.starts_with("has sectors of 4096 bytes"), "{fault}");

    let mut written = write_image(&device, &stream[..], &hash, |_| Ok(())).unwrap();
    written.add_seed(&[("meta-data".into(), b"a: b".into())]).unwrap();
    written.commit().unwrap();
    let listed = bench.sh("fdisk -b 4096 -l disk");
    assert!(listed.contains("16M Microsoft basic data") && !listed.contains("backup"), "{listed}");
    assert_eq!(bench.sh("blkid -p -o value -s BLOCK_SIZE -O $((31<<20)) disk"), "4096\n");
    assert_eq!(bench.sh("mtype -i disk@@31M ::meta-data"), "a: b");
}

#[test]
fn a_download_that_is_broken_or_stopped_leaves_nothing_that_boots() {
    let bench = Bench::with_image("gpt");
    let (stream, hash) = bench.stream();
    bench.sh("printf x | dd of=image bs=1 seek=6000000 conv=notrunc");
    let (other, _) = bench.stream();
    let longer = [&stream[..], &stream].concat();
    for (stream, stops, words) in [
        (&other[..], false, "its SHA-256 is"),
        (&longer[..], false, "its SHA-256 is"),
        (&stream[..stream.len() - 9], false, "the download is broken"),
        (&stream[..], true, "cancelled"),
    ] {
        let device = bench.used_disk();
        erase_metadata(&device, &[]).unwrap();
        let progress = |_| if stops { Err(anyhow::anyhow!("cancelled")) } else { Ok(()) };
        let fault = format!("{:#}", write_image(&device, stream, &hash, progress).err().unwrap());
        assert!(fault.contains(words), "{fault}");
        assert!(device.read(0, MIB as usize).unwrap() == [0; MIB as usize]);
    }
}

#[test]
fn an_image_says_what_it_holds_and_where_it_fits() {
    let bench = Bench::with_image("gpt");
    let layout = layout_of(&bench.path("image")).unwrap();
    let uuid = bench.sh("blkid -p -o value -s UUID -O $((3<<20)) image");
    let mut other = PhysicalDisk { contents: layout.volumes.clone(), ..PhysicalDisk::default() };
    assert_eq!(other.contents_in_words(), r#"vfat "ESP", ext4 "root""#);
    assert_eq!((layout.size_bytes, &*layout.volumes[1].uuid), (12 * MIB, uuid.trim()));
    assert!(layout.check_firmware(true).is_ok() && layout.check_firmware(false).is_err());

    let (bare, seeded) = (ImageConfigs::default(), ImageConfigs { seed: true, ignition: false });
    let disk = |size_bytes| PhysicalDisk { size_bytes, sector_bytes: 512, ..Default::default() };
    assert!(layout.check_fit(&disk(12 * MIB), bare).is_ok());
    assert!(layout.check_fit(&disk(12 * MIB - 512), bare).unwrap_err().contains("too large"));
    assert!(layout.check_fit(&disk(20 * MIB), seeded).unwrap_err().contains("too large"));
    assert!(layout.check_configs(ImageConfigs { seed: false, ignition: true }).is_err());

    assert_eq!(layout.twin_on(&other, bare).unwrap().label, "root");
    other.contents.truncate(1);
    assert_eq!(layout.twin_on(&other, seeded), None);
    other.contents[0].label = "cidata".into();
    assert!(layout.twin_on(&other, seeded).is_some() && layout.twin_on(&other, bare).is_none());
}

#[test]
fn what_is_not_a_whole_disk_is_refused() {
    let bench = Bench::with_image("gpt");
    bench.sh("head -c 10M image >short; truncate -s 4M bare; mkfs.ext4 -q bare; : >empty
              cp image damaged; printf x | dd of=damaged bs=1 seek=1030 conv=notrunc
              qemu-img convert -O qcow2 image packed");
    for (name, words) in [
        ("short", "is cut short"),
        ("bare", "has no partition table"),
        ("empty", "has no partition table"),
        ("damaged", "has a damaged GPT"),
        ("packed", "set its format to qcow2"),
    ] {
        let fault = layout_of(&bench.path(name)).unwrap_err();
        assert!(fault.contains(words), "{name}: {fault}");
    }
}

#[test]
fn every_compression_and_every_kind_of_qcow2_gives_the_same_disk() {
    let bench = Bench::with_image("gpt");
    bench.sh("head -c 300000 /dev/urandom | dd of=image bs=1M seek=9 conv=notrunc");
    let raw = fs::read(bench.path("image")).unwrap();
    let halves = |tool| format!("{{ head -c 5M image | {tool}; tail -c 7M image | {tool}; }} >out");
    for script in ["cat", "gzip -1", "xz -0", "bzip2 -1", "zstd", "zstd --long=30"].map(halves) {
        bench.sh(&script);
        let (open, mut found) = (|| BufReader::new(File::open(bench.path("out")).unwrap()), vec![]);
        Compression::open(open()).unwrap().read_to_end(&mut found).unwrap();
        assert!(found == raw, "{script}");
        let streamed = stream_decoder(open()).unwrap().read_to_end(&mut found);
        assert_eq!(streamed.is_ok(), script.contains("zstd;"), "{script}");
    }
    for options in [
        "",
        "-c",
        "-c -o compression_type=zstd",
        "-c -o compat=0.10,cluster_size=512",
        "-o cluster_size=2M,preallocation=metadata,lazy_refcounts=on",
    ] {
        bench.sh(&format!("qemu-img convert -O qcow2 {options} image out"));
        let (file, mut found) = (File::open(bench.path("out")).unwrap(), Vec::new());
        Qcow2::open(file).unwrap().read_to_end(&mut found).unwrap();
        assert!(found == raw, "{options}");
    }
}

#[test]
fn a_qcow2_that_needs_more_than_itself_is_refused() {
    let bench = Bench::with_image("gpt");
    for (options, words) in [
        ("-b image -F raw out", "refers to another file"),
        ("-o data_file=data out 1M", "refers to another file"),
        (
            "--object secret,id=s,data=x -o encrypt.format=aes,encrypt.key-secret=s out 1M",
            "encrypted",
        ),
        ("-o extended_l2=on out 1M", "does not know"),
        ("out 3T", "too large"),
    ] {
        bench.sh(&format!("qemu-img create -q -f qcow2 {options}"));
        let fault = Qcow2::open(File::open(bench.path("out")).unwrap()).err().unwrap().to_string();
        assert!(fault.contains(words), "{options}: {fault}");
    }
    assert!(Qcow2::open(File::open(bench.path("image")).unwrap()).is_err());
}

#[test]
fn no_filesystem_returns_with_the_old_table_after_an_erase() {
    let bench = Bench::new();
    let table = "printf 'label: gpt\n1M,40M\n41M,40M\n81M,40M\n' | sfdisk -q disk";
    bench.sh(&format!(
        "truncate -s 200M disk; {table}; mkfs.ext4 -q -E offset=$((41<<20)) disk 40M
         printf '\\xfc\\x4e\\x2b\\xa9' | dd of=disk bs=1K seek=$((121*1024-8)) conv=notrunc"
    ));
    let device = Device::open(bench.path("disk")).unwrap();
    let partitions = [1, 41, 81].map(|start| start * MIB..(start + 40) * MIB);
    let kinds = || {
        partitions.clone().map(|Extent { start, end }| {
            signatures::identify(1, end - start, |at, n| device.read(start + at, n).unwrap()).kind
        })
    };
    assert_eq!(kinds(), ["empty", "ext4", "raid"]);
    erase_metadata(&device, &partitions).unwrap();
    assert_eq!(bench.sh("wipefs disk"), "");
    assert_eq!(bench.sh(&format!("{table}; blkid -p -O $((41<<20)) -S 40M disk || true")), "");
    assert_eq!(kinds(), ["empty"; 3]);
}

#[test]
fn firmware_that_only_says_that_it_erased_is_found_out() {
    let bench = Bench::new();
    let device = bench.used_disk();
    let markers = Markers::write(&device).unwrap();
    device.zero(0..47 * MIB).unwrap();
    assert!(markers.check_gone(&device).unwrap_err().to_string().contains("2 of 65 markers"));
    device.zero(0..48 * MIB).unwrap();
    markers.check_gone(&device).unwrap();
}

#[test]
fn an_installers_listing_is_read_as_sysfs_is() {
    let disk = |name: &str, place: &str, files: &[(&str, &[u8])]| {
        let files = [("size", &b"2048\n"[..])].into_iter().chain(files.iter().copied());
        let files = files.map(|(file, bytes)| format!("file {file} {}\n", STANDARD.encode(bytes)));
        format!("disk {name} /sys/devices/{place}/{name}\n{}", String::from_iter(files))
    };
    let model = [&[0; 114][..], b" AOLGNM DOLEN MA EFO2  2", &[b' '; 16]].concat();
    let shared = [("device/wwid", &b"naa.5000c5\n"[..]), ("device/vpd_pg80", b"\0\x80\0\x04  Z9")];
    let text = [
        disk("nvme0n1", "nvme", &[("device/serial", b"N1    \n"), ("wwid", b"eui.0025\n")]),
        disk("nvme1n1", "nvme", &[("device/transport", b"tcp\n")]),
        disk("sda", "ata1", &[("device/vpd_pg89", &model), ("removable", b"1\n")]),
        disk("sdb", "end_device-0:0", &shared),
        disk("sdc", "end_device-1:0", &shared),
        disk("sdd", "usb1", &[]),
        disk("sde", "rport-2:0-0", &[]),
        disk("sdf", "session1", &[]),
        disk("sr0", "ata2", &[("device/type", b"5\n")]),
        disk("vda", "virtio1", &[("serial", b"V\x1b1"), ("ro", b"1\n")]),
        "link /dev/disk/by-id/wwn-0x5000c5 /dev/sdc\norphan 0000:01:00.0 -\n".into(),
    ];
    let found = listing::parse(&text.concat());
    let words = |disk: &PhysicalDisk| {
        format!("{} {} {} {}", disk.name, disk.serial, disk.wwn, disk.is_fixed())
    };
    let wanted = [
        "nvme0n1 N1 eui.0025 true",
        "nvme1n1   false",
        "sda   true",
        "sdb Z9 0x5000c5 true",
        "sdd   false",
        "sde   false",
        "sdf   false",
        "vda V 1  false",
    ];
    assert_eq!(Vec::from_iter(found.disks.iter().map(words)), wanted);
    assert_eq!(
        (&*found.disks[2].model, found.disks[2].bus),
        ("A LONG MODEL NAME OF 22", Bus::Sata)
    );
    assert_eq!(found.disks[3].paths, ["/dev/sdc", "/dev/disk/by-id/wwn-0x5000c5"]);
    assert_eq!(found.without_driver, ["0000:01:00.0"]);
}
