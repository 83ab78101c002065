//! A cluster's configuration, as a test edits it.

use serde_json::{Value, json};

/// The kind of each block.
pub const BLOCKS: [&str; 7] =
    ["profile", "group", "secret", "machine", "secret", "provision", "power"];
pub const PROFILE: usize = 0;
pub const GROUP: usize = 1;
pub const JOIN: usize = 2;
/// This one and those after it have an instance for each node.
pub const MACHINE: usize = 3;
pub const OWN: usize = 4;
pub const PROVISION: usize = 5;
pub const POWER: usize = 6;

const TEXT: &str = r#"
provider "rackboot" { max_unavailable = @max_unavailable }
locals {
  nodes   = jsondecode(@nodes)
  running = { for key, node in local.nodes : key => node if node.provisioned }
}
resource "rackboot_profile" "@0" {
  name           = "@profile"
  kernel         = "/assets/kernel"
  args           = ["url=$${boot_url}"]
  install        = true
  agent          = true
  agents         = ["kubelet"]
  disk_butane    = "variant: fcos\nversion: 1.4.0\n"
  generic_config = "installer"
  hook {
    on  = "drain"
    run = "test ! -e busy"
  }
}
resource "rackboot_group" "@1" {
  name     = "@group"
  profile  = rackboot_profile.@0.name
  selector = { pool = "a" }
  metadata = { named = "@group" }
}
resource "rackboot_secret" "@2" {
  group = rackboot_group.@1.name
  name  = "@secret"
  value = "shared"
}
resource "rackboot_machine" "@3" {
  for_each = local.nodes
  name     = each.value.name
  macs     = [each.value.mac]
  labels   = rackboot_group.@1.selector
  bmc {
    address  = each.value.bmc
    username = "admin"
    password = "password"
    options  = { record_console = false }
  }
}
resource "rackboot_secret" "@4" {
  for_each = local.nodes
  machine  = rackboot_machine.@3[each.key].name
  name     = "own"
  value    = "its own"
}
resource "rackboot_provision" "@5" {
  for_each   = local.running
  depends_on = [rackboot_secret.@2, rackboot_secret.@4]
  machine    = rackboot_machine.@3[each.key].name
  until      = "ready"
  triggers   = { generation = each.value.generation }
  on_destroy = "@on_destroy"
}
resource "rackboot_power" "@6" {
  for_each       = local.running
  machine        = rackboot_provision.@5[each.key].machine
  state          = each.value.power
}
resource "terraform_data" "dns" {
  input = @dns
  lifecycle { create_before_destroy = true }
}
"#;

#[derive(Clone)]
pub struct Node {
    pub key: String,
    pub name: String,
    pub mac: String,
    pub bmc: String,
    pub generation: u32,
    pub provisioned: bool,
    pub power: &'static str,
}

#[derive(Clone)]
pub struct Site {
    pub labels: [String; 7],
    pub profile: String,
    pub group: String,
    pub secret: String,
    pub nodes: Vec<Node>,
    pub on_destroy: &'static str,
    pub max_unavailable: usize,
    /// Another resource has `create_before_destroy`, which all that it depends on inherit.
    pub creates_first: bool,
    /// Old and new addresses.
    pub moved: Vec<[String; 2]>,
}

impl Site {
    /// Takes each machine's MAC and BMC.
    pub fn new(machines: impl Iterator<Item = (String, String)>) -> Self {
        let node = |(number, (mac, bmc))| Node {
            key: format!("key{number}"),
            name: format!("node{number}"),
            mac,
            bmc,
            generation: 1,
            provisioned: true,
            power: "on",
        };
        Self {
            labels: ["os", "pool", "join", "node", "own", "node", "node"].map(String::from),
            profile: "os".into(),
            group: "pool".into(),
            secret: "join".into(),
            nodes: (1..).zip(machines).map(node).collect(),
            on_destroy: "release",
            max_unavailable: 1,
            creates_first: false,
            moved: Vec::new(),
        }
    }

    pub fn block(&self, block: usize) -> String {
        format!("rackboot_{}.{}", BLOCKS[block], self.labels[block])
    }

    pub fn address(&self, block: usize, node: usize) -> String {
        let key =
            if block < MACHINE { String::new() } else { format!("[{:?}]", self.nodes[node].key) };
        self.block(block) + &key
    }

    pub fn import_id(&self, block: usize, node: usize) -> String {
        match block {
            PROFILE => self.profile.clone(),
            GROUP => self.group.clone(),
            JOIN => format!("group/{}/{}", self.group, self.secret),
            OWN => format!("machine/{}/own", self.nodes[node].name),
            _ => self.nodes[node].name.clone(),
        }
    }

    pub fn text(&self) -> String {
        let node = |Node { key, name, mac, bmc, generation, provisioned, power }: &Node| {
            let own = json!({"name": name, "mac": mac, "bmc": bmc, "generation": generation, "provisioned": provisioned, "power": power});
            (key.clone(), own)
        };
        let nodes = json!(Value::from_iter(self.nodes.iter().map(node)).to_string());
        let dns = if self.creates_first { "values(rackboot_power.@6)[*].id" } else { "[]" };
        let mut text = (TEXT.replace("@dns", dns).replace("@nodes", &nodes.to_string()))
            .replace("@profile", &self.profile)
            .replace("@group", &self.group)
            .replace("@secret", &self.secret)
            .replace("@on_destroy", self.on_destroy)
            .replace("@max_unavailable", &self.max_unavailable.to_string());
        for (block, label) in self.labels.iter().enumerate() {
            text = text.replace(&format!("@{block}"), label);
        }
        let moved =
            self.moved.iter().map(|[from, to]| format!("moved {{\nfrom = {from}\nto = {to}\n}}\n"));
        text + &String::from_iter(moved)
    }
}
