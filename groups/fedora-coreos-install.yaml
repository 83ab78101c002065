selector: {system: fedora-coreos-install}
profile: fedora-coreos-install
metadata:
  ssh_authorized_keys: []
  disk: /dev/sda
