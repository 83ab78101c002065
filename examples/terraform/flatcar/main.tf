# A profile that installs Flatcar, with the agent, to the disk that a machine's selector means, or to its only one.

terraform {
  required_providers {
    rackboot = { source = "rackboot/rackboot" }
  }
}

variable "name" {
  type = string
}

variable "butane" {
  description = "The template of the installed system's config."
  type        = string
}

resource "rackboot_profile" "this" {
  name   = var.name
  kernel = "/assets/flatcar/current/flatcar_production_pxe.vmlinuz"
  initrd = ["--name main /assets/flatcar/current/flatcar_production_pxe_image.cpio.gz"]
  args = [
    "initrd=main",
    "flatcar.first_boot=1",
    "ignition.config.url=$${boot_url}/ignition",
    "console=tty0",
    "console=ttyS1,115200", # Supermicro's Serial-over-LAN
  ]
  install        = true
  agent          = true
  butane         = file("${path.module}/installer.bu")
  generic_config = file("${path.module}/install.sh")
  disk_butane    = var.butane
}

output "name" {
  value = rackboot_profile.this.name
}
