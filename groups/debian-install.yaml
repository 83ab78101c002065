selector: {system: debian-install}
profile: debian-install
metadata:
  # root logs in with these, and has no password.
  ssh_authorized_keys: []
  # The host name of your Debian mirror, and its port if that is not 80.
  mirror: mirror.example.com
  # Installed beside the SSH server, as in [vim, htop].
  packages: []
  # With none, the disk gets one root partition and swap.
  # partitions:
  #   - {mount: /, size_mb: 20000}
  #   - {mount: swap, size_mb: 4000}
  #   - {mount: /srv, size_mb: rest, filesystem: xfs}
# An install wipes the machine's only disk. If it has several, the install stops and lists them, unless
# one is selected here or in the machine's own file.
# rackboot:
#   disk: {rotational: false, pick: smallest}
