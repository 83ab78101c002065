selector: {system: flatcar-live}
profile: flatcar-live
metadata:
  ssh_authorized_keys: []
