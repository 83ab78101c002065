-- Times are milliseconds since the Unix epoch. A `record` column holds JSON, and the columns
-- beside it repeat the parts that queries need.

CREATE TABLE settings (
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
    record    TEXT NOT NULL
) STRICT;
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
    detail  TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_machine ON events (machine, id);

-- The last version of each group, profile and machine that loaded.
CREATE TABLE last_good (
    key           TEXT PRIMARY KEY,
    file          TEXT NOT NULL,
    contents      BLOB NOT NULL,
    -- Set on a group that was deleted through the API, and still holds back broader ones.
    deleted_until INTEGER
) STRICT;
