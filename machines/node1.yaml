# A machine to try things on. A real one also has a BMC:
#
# bmc:
#   address: ipmi://192.0.2.111
#   username: ADMIN
#   password_file: /etc/rackboot/node1.password
macs: ["52:54:00:00:00:01"]
labels: {system: fedora-coreos-live}
