//! `boot_device`: a mirrored or encrypted root for Fedora CoreOS.

use crate::render::{
    error::{Problem, Warnings},
    ignition::{Spec, refuse},
    tree::{Node, map},
};

/// A partition before `boot`: the stem of its label, its MiB and its type. These follow the
/// image, whose partitions are copied into them.
type Slot = (&'static str, i64, &'static str);

const BIOS: Slot = ("bios", 1, "21686148-6449-6E6F-744E-656564454649");
const PREP: Slot = ("prep", 4, "9E1A2D38-C612-4316-AA26-8B49521E5A8B");
const ESP: Slot = ("esp", 127, "C12A7328-F81F-11D2-BA4B-00A0C93EC93B");
const RESERVED: Slot = ("reserved", 1, "8DA63339-0007-60C0-C436-083AC8230908");
const BOOT_MIB: i64 = 384;

/// The config that the section stands for.
pub fn generate(section: &Node, spec: Spec, warnings: &mut Warnings) -> Result<Node, Problem> {
    let (layout, luks, disks) =
        (section.get("layout"), section.get("luks"), section.at("mirror.devices"));
    let clevis = luks.get("tpm2").is_set() || luks.get("tang").is_set();
    let cex = luks.at("cex.enabled");
    let s390x = layout.text().starts_with("s390x");
    let mut root = "/dev/disk/by-partlabel/root".to_owned();
    let mut slots = [BIOS, ESP];
    match layout.text() {
        _ if layout.is_null() => {}
        "x86_64" => {}
        "aarch64" => slots = [RESERVED, ESP],
        "ppc64le" => slots = [PREP, RESERVED],
        "s390x-virt" if spec >= Spec(3, 5) => {}
        "s390x-eckd" if spec >= Spec(3, 5) => root = s390x_root(section, "/dev/dasd", 2)?,
        "s390x-zfcp" if spec >= Spec(3, 5) => root = s390x_root(section, "/dev/sd", 4)?,
        _ => {
            return Err(layout.problem(
                "the layout {} is unknown; use x86_64, aarch64, ppc64le, or from fcos 1.6.0 s390x-eckd, s390x-virt or s390x-zfcp",
            ));
        }
    }
    refuse(disks.items().len() == 1, disks, "a mirror needs two devices or more; add one")?;
    refuse(
        s390x && disks.is_set(),
        disks,
        "the boot disk cannot be mirrored on s390x; remove the mirror",
    )?;
    refuse(cex.is_set() && !s390x, cex, "cex works only on s390x; set an s390x layout")?;
    refuse(cex.is_set() && clevis, cex, "cex excludes tang and tpm2; keep one of them")?;
    let encrypted = clevis || cex.is_set();
    let device = luks.get("device");
    refuse(
        spec >= Spec(3, 6) && device.is_set() && !encrypted,
        device,
        "a LUKS device needs a way to unlock it; add tang, tpm2 or cex",
    )?;
    if disks.is_set() && layout.is_null() {
        let problem = disks.problem(
            "a mirror should name its layout; add \"layout: x86_64\" or the machine's own",
        );
        if spec >= Spec(3, 6) {
            return Err(problem);
        }
        warnings.add(problem);
    }

    let mut storage = Node::default();
    if disks.is_set() {
        mirror(disks.items(), slots, &mut storage);
        root = "/dev/md/md-root".to_owned();
    }
    if encrypted {
        let mut volume = map! {
            "name": "root", "label": "luks-root", "device": root, "wipe_volume": true, "discard": luks.get("discard"),
        };
        if clevis {
            volume.set("clevis", map! { "tang": luks.get("tang"), "tpm2": luks.get("tpm2"), "threshold": luks.get("threshold") });
        } else {
            volume.set("cex", luks.get("cex"));
        }
        storage.push("luks", volume);
        root = "/dev/mapper/root".to_owned();
    }
    if !storage.is_null() {
        storage.push("filesystems", filesystem(&root, "xfs", "root"));
    }
    Ok(map! { "storage": storage }.placed(section.line))
}

/// The root partition of a disk such as `/dev/dasda`.
fn s390x_root(section: &Node, stem: &str, partition: u8) -> Result<String, Problem> {
    let device = section.at("luks.device").text();
    match device.strip_suffix(|c: char| c.is_ascii_lowercase()) {
        Some(rest) if rest.ends_with(stem) => Ok(format!("{device}{partition}")),
        _ => Err(section
            .get("layout")
            .problem(format!("the layout {{}} needs a luks.device such as {stem}a; set it"))),
    }
}

fn mirror(disks: &[Node], slots: [Slot; 2], storage: &mut Node) {
    let partition_of = |stem: &str, n: usize| format!("/dev/disk/by-partlabel/{stem}-{n}");
    for (n, device) in (1..).zip(disks) {
        let mut disk = map! { "device": device, "wipe_table": true };
        for (stem, size, guid) in slots {
            disk.push(
                "partitions",
                map! { "label": format!("{stem}-{n}"), "size_mib": size, "type_guid": guid },
            );
        }
        disk.push("partitions", map! { "label": format!("boot-{n}"), "size_mib": BOOT_MIB });
        disk.push("partitions", map! { "label": format!("root-{n}") });
        storage.push("disks", disk);
        if slots.contains(&ESP) {
            storage.push(
                "filesystems",
                filesystem(&partition_of("esp", n), "vfat", &format!("esp-{n}")),
            );
        }
    }
    let array = |stem: &str| {
        let devices: Vec<String> = (1..=disks.len()).map(|n| partition_of(stem, n)).collect();
        map! { "name": format!("md-{stem}"), "level": "raid1", "devices": devices }
    };
    let mut boot = array("boot");
    // With the superblock at the end, GRUB reads one half as a plain filesystem.
    boot.push("options", "--metadata=1.0");
    storage.set("raid", vec![boot, array("root")]);
    storage.push("filesystems", filesystem("/dev/md/md-boot", "ext4", "boot"));
}

fn filesystem(device: &str, format: &str, label: &str) -> Node {
    map! { "device": device, "format": format, "label": label, "wipe_filesystem": true }
}
