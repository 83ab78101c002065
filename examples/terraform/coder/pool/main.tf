# The machines that workspaces run on. An operator applies this, outside Coder.
#
# On the server, run `rackboot assets fetch flatcar` and `rackboot assets fetch ramdisk`. A new or restored
# server gives no workspace a machine until you run `rackboot automation resume`.

terraform {
  required_providers {
    rackboot = { source = "rackboot/rackboot" }
  }
}

variable "nodes" {
  # A node with several disks needs one selected, as in disk = { serial = "S64FNE0R801234" }.
  type = map(object({ mac = string, bmc = string, disk = optional(map(string)) }))
  default = {
    desk1 = { mac = "0c:c4:7a:00:01:01", bmc = "192.0.2.121" }
    desk2 = { mac = "0c:c4:7a:00:01:02", bmc = "192.0.2.122" }
  }
}

variable "bmc_passwords" {
  description = "By node."
  type        = map(string)
  sensitive   = true
}

module "profile" {
  source = "../../flatcar"
  name   = "workspace"
  butane = yamlencode({
    variant = "flatcar"
    version = "1.0.0"
    storage = {
      # An update waits for the workspace's next start, and never reboots it.
      files = [{ path = "/etc/flatcar/update.conf", overwrite = true, contents = { inline = "REBOOT_STRATEGY=off\n" } }]
    }
    systemd = {
      units = [{ name = "coder-agent.service", contents = file("${path.module}/coder-agent.service") }]
    }
  })
}

resource "rackboot_group" "pool" {
  name     = "workspaces"
  profile  = module.profile.name
  selector = { pool = "coder" }

  # The power goes only after this, so it must outlast the unit's TimeoutStopSec.
  hook {
    on              = "stop"
    name            = "coder"
    run             = "systemctl stop coder-agent.service"
    timeout_seconds = 330
  }
}

resource "rackboot_machine" "node" {
  for_each = var.nodes

  name   = each.key
  macs   = [each.value.mac]
  disk   = each.value.disk
  labels = rackboot_group.pool.selector

  bmc {
    address  = each.value.bmc
    username = "ADMIN"
    password = var.bmc_passwords[each.key]
  }
}

resource "rackboot_provision" "node" {
  for_each = var.nodes

  machine = rackboot_machine.node[each.key].name
  until   = "ready"
}
