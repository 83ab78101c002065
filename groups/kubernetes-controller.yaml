selector: {system: kubernetes, role: controller}
profile: kubernetes
metadata:
  ssh_authorized_keys: []
  disk: /dev/sda
  k3s_command: server
