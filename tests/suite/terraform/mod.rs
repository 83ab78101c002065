//! The provider and the examples, under real OpenTofu.

mod certificates;
mod cluster;
mod coder;
mod features;
mod guests;
mod habits;
mod lifecycle;
mod metal;
mod placeholders;
mod resources;
mod safety;
mod site;
mod tofu;
mod upgrades;

use tofu::Tofu;

use crate::support::{Data, Server, grpc::RPC};

/// A profile that installs, and a group that gives it to every machine with the label `pool=a`.
const CATALOG: &str = r#"
resource "rackboot_profile" "os" {
  name        = "os"
  kernel      = "/assets/kernel"
  args        = ["url=$${boot_url}"]
  install     = true
  agent       = true
  disk_butane = "variant: fcos\nversion: 1.4.0\n"
  generic_config = "installer"
}
resource "rackboot_group" "pool" {
  name     = "pool"
  profile  = rackboot_profile.os.name
  selector = { pool = "a" }
}
"#;

/// A server with gRPC, and stand-ins for the kernels that these tests and the examples name.
fn serve() -> Server {
    let flatcar = "assets/flatcar/current/flatcar_production_pxe";
    let data = Data::with(&[
        ("assets/kernel", "kernel"),
        ("assets/k3s/k3s", "k3s"),
        (&format!("{flatcar}.vmlinuz"), "kernel"),
        (&format!("{flatcar}_image.cpio.gz"), "initrd"),
    ]);
    data.serve(&[RPC]).automatic()
}

fn cli(server: &Server, words: &str) -> String {
    server.cli(&Vec::from_iter(words.split(' '))).ok()
}

/// What a destroy has left of the catalog and the secrets.
fn leftovers(server: &Server) -> Vec<String> {
    let dirs = ["groups", "profiles", "machines", "ignition", "cloud", "generic"];
    let files = dirs.iter().flat_map(|dir| std::fs::read_dir(server.data.path(dir))).flatten();
    let secrets = cli(server, "secret list");
    let names = files.map(|it| it.unwrap().file_name().into_string().unwrap());
    names.chain(secrets.lines().skip(1).map(String::from)).collect()
}
