-- DHCP leases. `client` is a MAC for an IPv4 address, and a DUID and an IAID for an IPv6 one.
CREATE TABLE leases (
    address TEXT PRIMARY KEY,
    client BLOB NOT NULL,
    mac TEXT,
    hostname TEXT,
    state TEXT NOT NULL,
    expires INTEGER NOT NULL
);

-- The UUID and the serial numbers that each declared machine last reported.
CREATE TABLE hardware (
    machine TEXT NOT NULL,
    label TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (machine, label)
);
CREATE INDEX hardware_by_value ON hardware (label, value);
