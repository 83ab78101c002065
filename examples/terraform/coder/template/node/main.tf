# One machine of a workspace.

terraform {
  required_providers {
    rackboot = { source = "rackboot/rackboot" }
  }
}

variable "owner" {
  type = string
}

variable "running" {
  type = bool
}

variable "agent" {
  description = "Its coder_agent, or null while the workspace is stopped."
  type        = object({ token = string, init_script = string })
  sensitive   = true
}

# It has no count, so a stopped workspace keeps its machine.
resource "rackboot_allocation" "this" {
  owner    = var.owner
  selector = { pool = "coder" }

  # Deleting the workspace reinstalls the machine, which frees it. Without this the disk is left as it
  # is, and the machine goes to nobody until an operator provisions it.
  wipe = true
}

# Coder makes a new token at every build. A stop build removes these, which restarts nothing, so the
# running agent keeps the token that Coder still accepts.
resource "rackboot_secret" "init" {
  count = var.running ? 1 : 0

  machine = rackboot_allocation.this.machine
  owner   = var.owner
  name    = "coder_init"
  value   = var.agent.init_script
  restart = "coder-agent.service"
}

resource "rackboot_secret" "token" {
  count = var.running ? 1 : 0

  machine = rackboot_secret.init[0].machine
  owner   = var.owner
  name    = "coder_token"
  value   = var.agent.token
  restart = "coder-agent.service"
}

# A start does not wait for Coder's agent, whose token counts only once this build has ended.
resource "rackboot_power" "this" {
  depends_on = [rackboot_secret.token]

  machine    = rackboot_allocation.this.machine
  owner      = var.owner
  state      = var.running ? "on" : "off"
  on_destroy = "keep" # The release stops it, after its delete hooks.
}

output "machine" {
  value = rackboot_allocation.this.machine
}
