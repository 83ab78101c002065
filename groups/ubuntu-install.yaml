selector: {system: ubuntu-install}
profile: ubuntu-install
metadata:
  ssh_authorized_keys: []
# An install wipes the machine's only disk. If it has several, the install stops and lists them, unless
# one is selected here or in the machine's own file.
# rackboot:
#   disk: {rotational: false, pick: smallest}
