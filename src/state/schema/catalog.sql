-- With a data directory: the last version of each group, profile and machine that loaded.
CREATE TABLE last_good (
    key           TEXT PRIMARY KEY,
    file          TEXT NOT NULL,
    contents      BLOB NOT NULL,
    -- Set on a group that was deleted through the API, and still holds back broader ones.
    deleted_until INTEGER
) STRICT;

-- With replicas: the catalog itself. A deleted row stays, so that every replica hears of it.
CREATE TABLE catalog (
    key           TEXT PRIMARY KEY,
    path          TEXT NOT NULL,
    contents      BLOB NOT NULL,
    executable    INTEGER NOT NULL,
    link          TEXT,
    synced        INTEGER NOT NULL,
    deleted_until INTEGER,
    revision      INTEGER NOT NULL
) STRICT;
CREATE INDEX catalog_by_revision ON catalog (revision);
