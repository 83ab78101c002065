# The server's settings. Every flag in rackboot-serve(1) is a key here.
# Run `systemctl restart rackboot` after a change.

# Groups, profiles, machines, templates and assets, with the database and the keys under state/.
data-path: /var/lib/rackboot

# HTTP, where machines fetch scripts, kernels and configs. Until this is set, only this host can.
#address: 0.0.0.0:8080

# What machines are told, if it is not the address that they reached.
#public-url: http://192.0.2.1:8080

# DHCP is off until it has a mode and an interface, and TFTP comes on with it.
# Choose proxy where the network has a DHCP server, and server where it has none.
#dhcp: proxy
#dhcp-interface: [eth1]

# What the server mode gives out. For relays and several subnets, see `subnets` in the manual.
#dhcp-range: [192.0.2.100-192.0.2.200]
#dhcp-router: 192.0.2.1
#dhcp-dns: [192.0.2.53]

# Names for the machines, which DHCP then hands out; and where other names are looked up.
#dns-domain: lab.example.com
#dns-forward: [192.0.2.53]

# With armed, a config that holds a token goes only to a boot that an operator started.
#trust: armed

# The web page and the metrics. Keep them off the boot network.
#admin-address: 127.0.0.1:8090

# gRPC, for Terraform and for commands from other hosts. `rackboot cert issue` lets a client in.
#rpc-address: 0.0.0.0:8081

# PostgreSQL, for several servers that share the catalog and the state.
#database: postgres://rackboot@db.example.com/rackboot

#log-level: info
#log-format: json
