selector: {system: debian-install}
profile: debian-install
metadata:
  ssh_authorized_keys: []
  disk: /dev/sda
  # The host name of your Debian mirror.
  mirror: mirror.example.com
