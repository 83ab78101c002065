//! Generates the gRPC code. protox reads the .proto files, so no protoc is needed.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    println!("cargo::rerun-if-changed=../proto");
    let api =
        ["allocations", "catalog", "fleet", "identity", "machines", "orders", "plans", "rollouts"];
    let api = protox::compile(api.map(|it| format!("rackboot/v1/{it}.proto")), ["../proto"])?;
    tonic_prost_build::configure()
        .build_server(false)
        .btree_map(".")
        .boxed(".rackboot.v1.TryEditRequest.edit.put_machine")
        .compile_fds(api)?;
    let plugin = protox::compile(["tfplugin6.proto", "plugin.proto"], ["proto"])?;
    tonic_prost_build::configure().build_client(false).compile_fds(plugin)?;
    Ok(())
}
