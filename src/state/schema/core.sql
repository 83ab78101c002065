-- Times are milliseconds since the Unix epoch. A `record` column holds JSON, and the columns
-- beside it repeat the parts that queries need. schema.rs gives PostgreSQL its names for the types.

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL
) STRICT;

-- `value` here and `seed` below are sealed with the secret key.
CREATE TABLE private_keys (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL
) STRICT;

CREATE TABLE signing_keys (
    id      TEXT PRIMARY KEY,
    seed    BLOB NOT NULL,
    retired INTEGER
) STRICT;

CREATE TABLE machines (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    name      TEXT NOT NULL UNIQUE,
    uuid      TEXT,
    lifecycle TEXT NOT NULL,
    -- 0 if it is declared or approved. Otherwise its kind, as in strays.rs.
    stray     INTEGER NOT NULL,
    record    TEXT NOT NULL,
    first_mac TEXT,
    -- The fingerprint of its agent's key.
    agent_key TEXT,
    -- 1 if a join token was made for it.
    invited   INTEGER NOT NULL,
    owner     TEXT
) STRICT;
CREATE INDEX machines_by_key ON machines (agent_key) WHERE agent_key IS NOT NULL;
-- An owner has at most one machine.
CREATE UNIQUE INDEX machines_by_owner ON machines (owner) WHERE owner IS NOT NULL;
CREATE INDEX machines_by_uuid ON machines (uuid) WHERE uuid IS NOT NULL;
CREATE INDEX stray_machines ON machines (stray, id) WHERE stray > 0;

CREATE TABLE macs (
    mac     TEXT PRIMARY KEY,
    machine INTEGER NOT NULL REFERENCES machines ON DELETE CASCADE
) STRICT;
CREATE INDEX macs_by_machine ON macs (machine);

CREATE TABLE boots (
    id      TEXT PRIMARY KEY,
    machine INTEGER NOT NULL REFERENCES machines ON DELETE CASCADE,
    number  INTEGER NOT NULL,
    record  TEXT NOT NULL,
    UNIQUE (machine, number)
) STRICT;

CREATE TABLE events (
    id      INTEGER PRIMARY KEY,
    at      INTEGER NOT NULL,
    machine TEXT NOT NULL,
    stage   TEXT NOT NULL,
    mark    TEXT,
    outcome TEXT NOT NULL,
    detail  TEXT NOT NULL,
    -- Which replica wrote it.
    replica INTEGER
) STRICT;
CREATE INDEX events_by_machine ON events (machine, id);

-- What a machine's agent last reported.
CREATE TABLE facts (
    machine INTEGER PRIMARY KEY REFERENCES machines ON DELETE CASCADE,
    record  TEXT NOT NULL
) STRICT;

CREATE TABLE secrets (
    -- 'machine', 'group', or 'bmc' for a machine's BMC password.
    scope   TEXT NOT NULL,
    owner   TEXT NOT NULL,
    name    TEXT NOT NULL,
    -- A nonce, then ChaCha20-Poly1305 with the three columns above as associated data.
    sealed  BLOB NOT NULL,
    restart TEXT NOT NULL,
    changed INTEGER NOT NULL,
    PRIMARY KEY (scope, owner, name)
) STRICT;
