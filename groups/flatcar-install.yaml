selector: {system: flatcar-install}
profile: flatcar-install
metadata:
  ssh_authorized_keys: []
  disk: /dev/sda
