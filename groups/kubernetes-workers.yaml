# Any number of machines. Each has its own name, key and tokens.
selector: {system: kubernetes, role: worker}
profile: kubernetes
metadata:
  ssh_authorized_keys: []
  # In place of the name, put the controller's reserved address.
  k3s_command: agent --server https://controller.example.com:6443
# An install wipes the machine's only disk. If it has several, the install stops and lists them, unless
# one is selected here or in the machine's own file.
# rackboot:
#   disk: {rotational: false, pick: smallest}
