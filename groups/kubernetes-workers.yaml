# Any number of machines. Each has its own name, key and tokens.
selector: {system: kubernetes, role: worker}
profile: kubernetes
metadata:
  ssh_authorized_keys: []
  disk: /dev/sda
  # In place of the name, put the controller's reserved address.
  k3s_command: agent --server https://controller.example.com:6443
