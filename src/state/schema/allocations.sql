-- An owner has at most one machine.
CREATE UNIQUE INDEX machines_by_owner ON machines (record ->> '$.tenancy.allocation.owner');
