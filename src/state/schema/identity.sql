CREATE INDEX machines_by_key ON machines (record ->> '$.key.fingerprint');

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
