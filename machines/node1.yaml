# A machine to try things on. A real one also has a BMC:
#
# bmc:
#   address: ipmi://192.0.2.111
#   username: ADMIN
#   password_file: /etc/rackboot/node1.password
macs: ["52:54:00:00:00:01"]
# Only this address gets its token, so a curl on the server's host can stand in for it.
ip: 127.0.0.1
labels: {system: fedora-coreos-live}
