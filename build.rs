//! Generates the gRPC code, and has the binary linked statically.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use prost::Message;

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    generate_grpc(&out)?;
    link_statically(&out)
}

/// protox reads the .proto files, so no protoc is needed.
fn generate_grpc(out: &Path) -> Outcome {
    println!("cargo::rerun-if-changed=proto");
    let mut files = Vec::new();
    for dir in ["proto/matchbox", "proto/rackboot/v1"] {
        for entry in fs::read_dir(dir)? {
            files.push(entry?.path());
        }
    }
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    let descriptors = protox::compile(files, ["proto"])?;
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .btree_map(".")
        .boxed(".rackboot.v1.TryEditRequest.edit.put_machine")
        // `--json` prints replies as they are, so the CLI and the API use the same words.
        .type_attribute(".rackboot.v1", "#[derive(serde::Serialize)]")
        .compile_fds(descriptors)?;
    Ok(())
}

/// The server hands out its own binary as the agent, so that must run on any Linux.
///
/// A package cannot ask for `+crt-static`, and `cargo install` ignores its `.cargo` directory. So
/// each shared library that std names is shadowed by a linker script that names the archives.
fn link_statically(out: &Path) -> Outcome {
    println!("cargo::rustc-check-cfg=cfg(static_glibc)");
    println!("cargo::rerun-if-env-changed=RACKBOOT_LINK_DYNAMICALLY");
    let cfg = |name| env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
    if cfg("OS") != "linux" || cfg("ENV") != "gnu" {
        return Ok(());
    }
    if !cfg("FEATURE").contains("crt-static") {
        if env::var_os("RACKBOOT_LINK_DYNAMICALLY").is_some() {
            return Ok(());
        }
        if !["libc.a", "rcrt1.o"].into_iter().all(linker_has) {
            println!(
                "cargo::warning=glibc's static library is missing, so this binary cannot serve as the agent"
            );
            return Ok(());
        }
        let dir = out.join("static");
        fs::create_dir_all(&dir)?;
        for name in ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"] {
            let script = "GROUP(-l:libm.a -l:libc.a -l:libgcc_eh.a -l:libgcc.a)";
            fs::write(dir.join(format!("lib{name}.so")), script)?;
        }
        println!("cargo::rustc-link-arg-bins=-L{}", dir.display());
        println!("cargo::rustc-link-arg-bins=-static-pie");
    }
    println!("cargo::rustc-cfg=static_glibc");
    Ok(())
}

fn linker_has(file: &str) -> bool {
    let linker = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    // It prints a bare name for a file that it lacks.
    let found = Command::new(linker).arg(format!("-print-file-name={file}")).output();
    found.is_ok_and(|it| it.stdout.starts_with(b"/"))
}
