//! Which of Debian's packages the ramdisk needs.

use anyhow::ensure;

use crate::{
    publishers::{
        apt::{Package, Suite},
        releases::Arch,
    },
    terminal,
};

/// Those that hold firmware for servers' network cards and storage controllers.
const FIRMWARE: [&str; 7] =
    ["bnx2", "bnx2x", "intel-misc", "misc-nonfree", "myricom", "qlogic", "realtek"];

/// The kernel's package is first.
pub fn find(suite: &Suite<'_>, arch: Arch) -> anyhow::Result<Vec<Package>> {
    let (main, dist, arch) = (suite.index(suite.signed_index("main")?)?, &suite.url, arch.name());
    // A newer kernel comes as a package of its image and another of its modules.
    let is_part = |name: &&String| {
        ["image", "binary", "modules"]
            .iter()
            .any(|part| name.starts_with(&format!("linux-{part}-")))
    };
    let (mut packages, mut wanted) =
        (Vec::<Package>::new(), main.require(&format!("linux-image-{arch}"))?.depends);
    while let Some(name) = wanted.pop() {
        if is_part(&&name) && packages.iter().all(|package| package.name != name) {
            let package = main.require(&name)?;
            wanted.extend(package.depends.iter().cloned());
            packages.push(package);
        }
    }
    ensure!(
        !packages.is_empty(),
        "linux-image-{arch} of {dist} names no kernel; use another mirror"
    );
    packages.extend(main.find("shim-signed"));
    match suite.signed_index("non-free-firmware") {
        Ok(signed) => {
            let index = suite.index(signed)?;
            packages
                .extend(FIRMWARE.iter().filter_map(|name| index.find(&format!("firmware-{name}"))));
        }
        Err(_) => terminal::note(format_args!(
            "note: {dist} has no non-free-firmware, so cards that need firmware, such as bnx2x, qed and ice, will not work"
        )),
    }
    Ok(packages)
}
