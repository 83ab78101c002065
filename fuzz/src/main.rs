//! Runs the target that `FUZZ_TARGET` names, or lists the targets if it is not set.
//!
//! One program holds them all, because linking is most of a rebuild.

#![no_main]

use std::{env, fs, path::Path, process, sync::LazyLock};

use rackboot::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        eprintln!("there is no target {name:?}; choose from {:?}", TARGETS.map(|it| it.name));
        process::exit(2);
    })
});

/// Writes the seeds in the directory that `FUZZ_SEEDS` names.
fn sow() {
    let seeds = (TARGET.seeds)();
    let Some(dir) = env::var_os("FUZZ_SEEDS") else { return };
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(Path::new(&dir).join(format!("seed-{number}")), seed).expect("FUZZ_SEEDS");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (TARGET.run)(input);
});
