# Three Supermicro servers, from off to a Kubernetes (k3s) cluster on Flatcar.
#
# The server needs Flatcar in assets/flatcar/current/ and the k3s binary at assets/k3s/k3s.
# Edit `nodes`, point the provider at the server with RACKBOOT_ENDPOINT and its three files, and apply.

terraform {
  required_providers {
    rackboot = { source = "rackboot/rackboot" }
  }
}

variable "nodes" {
  description = "The server's DHCP reserves each ip. With another DHCP server, reserve them there."
  type = map(object({
    role       = string
    mac        = string
    ip         = string
    bmc        = string
    disk       = optional(map(string))
    generation = optional(string) # Changing it wipes and reinstalls that node.
  }))
  default = {
    node1 = { role = "controller", mac = "0c:c4:7a:00:00:01", ip = "192.0.2.11", bmc = "192.0.2.111" }
    node2 = { role = "worker", mac = "0c:c4:7a:00:00:02", ip = "192.0.2.12", bmc = "192.0.2.112" }
    node3 = { role = "worker", mac = "0c:c4:7a:00:00:03", ip = "192.0.2.13", bmc = "192.0.2.113" }
  }

  validation {
    condition     = length([for node in var.nodes : node if node.role != "worker"]) == 1 && contains(values(var.nodes)[*].role, "controller")
    error_message = "One node must be the controller, and the rest workers."
  }
}

variable "bmc_passwords" {
  description = "By node. Supermicro prints each board's own on its label."
  type        = map(string)
  sensitive   = true
}

variable "join_key" {
  description = "Such as the output of `openssl rand -hex 32`."
  type        = string
  sensitive   = true
}

variable "ssh_authorized_keys" {
  type = list(string)

  validation {
    condition     = length(var.ssh_authorized_keys) > 0
    error_message = "Give a key, or nobody can log in to fetch the cluster's credentials."
  }
}

variable "generation" {
  description = "Of each node that has none of its own. Changing it wipes and reinstalls those, one at a time."
  type        = string
  default     = "1"
}

locals {
  controller = one([for node in var.nodes : node.ip if node.role == "controller"])
  roles = {
    controller = "server"
    worker     = "agent --server https://${local.controller}:6443"
  }
}

module "profile" {
  source = "../flatcar"
  name   = "cluster"
  butane = file("${path.module}/node.bu")
}

resource "rackboot_group" "role" {
  for_each = local.roles

  name          = "cluster-${each.key}"
  profile       = module.profile.name
  selector      = { system = "cluster", role = each.key }
  metadata      = { k3s_command = each.value }
  metadata_json = jsonencode({ ssh_authorized_keys = var.ssh_authorized_keys })

  # So that "ready" means that the node has joined.
  hook {
    on              = "start"
    name            = "k3s"
    run             = "until systemctl is-active --quiet k3s.service; do sleep 2; done"
    timeout_seconds = 1800
  }
}

resource "rackboot_secret" "join_key" {
  for_each = rackboot_group.role

  group   = each.value.name
  name    = "join_key"
  value   = var.join_key
  restart = "k3s.service"
}

resource "rackboot_machine" "node" {
  for_each = var.nodes

  name   = each.key
  macs   = [each.value.mac]
  ip     = each.value.ip
  disk   = each.value.disk # With several disks, as in { serial = "S64FNE0R801234" }
  labels = { system = "cluster", role = each.value.role }

  bmc {
    address  = each.value.bmc
    username = "ADMIN"
    password = var.bmc_passwords[each.key]
    options  = { boot_mode = "uefi" }
  }
}

resource "rackboot_provision" "node" {
  for_each   = var.nodes
  depends_on = [rackboot_secret.join_key]

  machine  = rackboot_machine.node[each.key].name
  until    = "ready"
  triggers = { generation = coalesce(each.value.generation, var.generation), role = each.value.role }

  timeouts {
    create = "45m"
    update = "45m"
  }
}

output "api" {
  value = "https://${local.controller}:6443"
}

output "known_hosts" {
  value = join("", flatten([
    for name, node in rackboot_provision.node : [
      for key in node.host_keys : "${name},${var.nodes[name].ip} ${key}\n"
    ]
  ]))
}
