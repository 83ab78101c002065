selector: {system: kubernetes, role: controller}
profile: kubernetes
metadata:
  ssh_authorized_keys: []
  k3s_command: server
# An install wipes the machine's only disk. If it has several, the install stops and lists them, unless
# one is selected here or in the machine's own file.
# rackboot:
#   disk: {rotational: false, pick: smallest}
