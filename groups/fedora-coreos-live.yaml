selector: {system: fedora-coreos-live}
profile: fedora-coreos-live
metadata:
  ssh_authorized_keys: []
