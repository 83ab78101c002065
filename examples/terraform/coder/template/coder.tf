# All that uses Coder's provider.

terraform {
  required_providers {
    coder = { source = "coder/coder" }
  }
}

data "coder_workspace" "me" {}

# Coder names an agent after its block, and each name must be unique and have no underscore. So each
# machine has a block of its own: no for_each, no count above 1, and none inside a repeated module.
resource "coder_agent" "main" {
  count = data.coder_workspace.me.start_count

  os                 = "linux"
  arch               = "amd64"
  connection_timeout = 900 # A server's self-test can take minutes.
}

resource "coder_agent" "worker" {
  count = data.coder_workspace.me.start_count

  os                 = "linux"
  arch               = "amd64"
  connection_timeout = 900
}

resource "coder_script" "stop" {
  count = data.coder_workspace.me.start_count

  agent_id     = coder_agent.main[0].id
  display_name = "Save work"
  script       = "sync"
  run_on_stop  = true
  timeout      = 240 # Within the unit's TimeoutStopSec.
}

locals {
  workspace    = data.coder_workspace.me.id
  running      = data.coder_workspace.me.start_count == 1
  main_agent   = one(coder_agent.main)
  worker_agent = one(coder_agent.worker)
}
