//! Butane, for the stable versions of the `fcos` and `flatcar` variants.
//!
//! Butane's fields are Ignition's, spelled otherwise, plus sugar. Each step here replaces one
//! kind of sugar with what it stands for.

mod advice;
mod boot_device;
mod contents;
mod mount_units;
mod trees;

use super::{
    error::{Problem, Warnings},
    ignition::{self, Spec, merge, refuse, spec3},
    resources::Resources,
    tree::{
        Node, map,
        schema::{Dialect, Fitter},
    },
};

/// Variant and version, with the dialect and the minor version of Ignition 3 that they give.
const VERSIONS: [(&str, &str, Dialect, u64); 10] = [
    ("fcos", "1.0.0", Dialect::Butane, 0),
    ("fcos", "1.1.0", Dialect::Butane, 1),
    ("fcos", "1.2.0", Dialect::Butane, 2),
    ("fcos", "1.3.0", Dialect::Fcos, 2),
    ("fcos", "1.4.0", Dialect::Fcos, 3),
    ("fcos", "1.5.0", Dialect::Fcos, 4),
    ("fcos", "1.6.0", Dialect::Fcos, 5),
    ("fcos", "1.7.0", Dialect::Fcos, 6),
    ("flatcar", "1.0.0", Dialect::Butane, 3),
    ("flatcar", "1.1.0", Dialect::Butane, 4),
];

pub fn translate(
    root: Node,
    resources: &Resources,
    warnings: &mut Warnings,
) -> Result<Node, Problem> {
    let (dialect, spec) = identify(&root)?;
    let mut source = Fitter::new(dialect, spec.1, warnings).fit(root, spec3::CONFIG)?;
    let fcos = source.take("variant").text() == "fcos";
    source.take("version");
    let (boot_device, grub) = (source.take("boot_device"), source.take("grub"));
    advice::modes(&source, warnings);
    if !fcos {
        for clevis in source.at("storage.luks").items().iter().map(|it| it.get("clevis")) {
            refuse(
                says_anything(clevis),
                clevis,
                "Butane for Flatcar has no Clevis; use a key file",
            )?;
        }
    }
    for partition in
        source.each_mut("storage.disks").iter_mut().flat_map(|it| it.each_mut("partitions"))
    {
        if !partition.get("number").is_set() {
            partition.take("number");
        }
    }

    for list in ["passwd.users", "passwd.groups", "storage.luks", "storage.raid"] {
        for item in source.each_mut(list).iter_mut().filter(|item| !item.has("name")) {
            item.set("name", "");
        }
    }

    contents::embed(&mut source, spec, resources, warnings)?;
    source = merge(mount_units::generate(&mut source, spec, fcos)?, source);
    trees::expand(&mut source, resources)?;
    source = merge(boot_device::generate(&boot_device, spec, warnings)?, source);
    source = merge(grub_users(&grub, spec, resources)?, source);
    if dialect == Dialect::Fcos {
        advice::partitions(&source, spec, warnings);
    }

    // The version goes first, where a reader looks for it.
    let mut ignition =
        merge(source.take("ignition"), map! { "version": format!("3.{}.0", spec.1) });
    ignition.line = 0;
    let config = merge(source, map! { "ignition": ignition });
    ignition::check(&config, spec, warnings)?;
    Ok(config)
}

fn says_anything(node: &Node) -> bool {
    node.is_set()
        || node.is_false()
        || node.number().is_some()
        || node.entries().iter().any(|(_, it)| says_anything(it))
}

fn identify(root: &Node) -> Result<(Dialect, Spec), Problem> {
    let (variant, version) = (root.field("variant"), root.field("version"));
    refuse(
        !variant.is_set(),
        &variant,
        "Butane needs a variant; add \"variant: fcos\" or \"variant: flatcar\"",
    )?;
    let known: Vec<_> = VERSIONS.iter().filter(|it| it.0 == variant.text()).collect();
    let (Some(oldest), Some(newest)) = (known.first(), known.last()) else {
        return Err(variant.problem(
            "the Butane variant {} is not supported; use fcos or flatcar, or run butane yourself and save its output as a .ign file",
        ));
    };
    match known.iter().find(|it| it.1 == version.text()) {
        Some((_, _, dialect, minor)) => Ok((*dialect, Spec(3, *minor))),
        None => {
            let fault = if version.is_set() {
                "the version {} is not supported"
            } else {
                "Butane needs a version"
            };
            Err(version
                .problem(format!("{fault}; for {} use {} to {}", oldest.0, oldest.1, newest.1)))
        }
    }
}

/// Passwords for GRUB's menu go in a file on the boot filesystem.
fn grub_users(grub: &Node, spec: Spec, resources: &Resources) -> Result<Node, Problem> {
    let (mut names, mut passwords) = (Vec::new(), String::new());
    for user in grub.get("users").items() {
        let (name, hash) = (user.get("name").text(), user.get("password_hash").text());
        refuse(
            name.is_empty() || hash.is_empty(),
            user,
            "a GRUB user needs a name and a password_hash; add them",
        )?;
        names.push(name);
        passwords += &format!("password_pbkdf2 {name} {hash}\n");
    }
    if names.is_empty() {
        return Ok(Node::default());
    }
    let script =
        format!("# Generated by Butane\n\nset superusers=\"{}\"\n{passwords}", names.join(" "));
    let mut part = Node::default();
    contents::set_source(&mut part, script.as_bytes(), spec, resources);
    let boot = map! { "device": "/dev/disk/by-label/boot", "format": "ext4", "path": "/boot" };
    let file = map! { "path": "/boot/grub2/user.cfg", "append": vec![part] };
    Ok(map! { "storage.filesystems": vec![boot], "storage.files": vec![file] }.placed(grub.line))
}
