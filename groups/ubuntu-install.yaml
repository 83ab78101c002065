selector: {system: ubuntu-install}
profile: ubuntu-install
metadata:
  ssh_authorized_keys: []
  disk: /dev/sda
