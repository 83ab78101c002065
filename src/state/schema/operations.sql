-- Each machine's latest operations. A live one is a copy of what the machine's record holds.
CREATE TABLE operations (
    id       TEXT PRIMARY KEY,
    machine  INTEGER NOT NULL REFERENCES machines ON DELETE CASCADE,
    created  INTEGER NOT NULL,
    -- NULL once it has ended.
    deadline INTEGER,
    -- Set while a server has a step of it to carry out.
    batch    TEXT,
    record   TEXT NOT NULL
) STRICT;
CREATE INDEX operations_by_machine ON operations (machine, created);
CREATE INDEX operations_by_time ON operations (created, id);
CREATE INDEX live_operations ON operations (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX running_operations ON operations (batch) WHERE batch IS NOT NULL;

-- The template that an event is about.
ALTER TABLE events ADD COLUMN template TEXT;

CREATE TABLE rollouts (
    id      TEXT PRIMARY KEY,
    created INTEGER NOT NULL,
    -- Its caller's name for it, or ''.
    key     TEXT NOT NULL,
    -- 1 until it has ended.
    live    INTEGER NOT NULL,
    -- 1 while a server has something to do for it.
    driven  INTEGER NOT NULL,
    record  TEXT NOT NULL
) STRICT;
CREATE INDEX rollouts_by_key ON rollouts (key, created);
CREATE INDEX driven_rollouts ON rollouts (driven) WHERE driven = 1;
