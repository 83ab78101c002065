# A Coder template: a workspace of two machines from ../pool, whose disks last until it is deleted.
#
# Give Coder's provisioner this provider, and RACKBOOT_ENDPOINT and its three files. For a workspace of
# one machine, remove `worker` here and in coder.tf.

module "main" {
  source  = "./node"
  owner   = "coder/${local.workspace}/main"
  running = local.running
  agent   = local.main_agent
}

module "worker" {
  source  = "./node"
  owner   = "coder/${local.workspace}/worker"
  running = local.running
  agent   = local.worker_agent
}

output "machines" {
  value = { main = module.main.machine, worker = module.worker.machine }
}
