# Any number of machines. Each has its own name, key and tokens.
selector: {system: kubernetes, role: worker}
profile: kubernetes
metadata:
  ssh_authorized_keys: []
  disk: /dev/sda
  # The controller's reserved address.
  k3s_command: agent --server https://192.0.2.10:6443
