-- The other tables of journal.sqlite, in format 2. Each BLOB is the chipherd.v1 message that its
-- comment names, so any later release can read it.

-- Microseconds for which a coordinator has been running on this file. It has one row.
CREATE TABLE clock (now INTEGER NOT NULL);
INSERT INTO clock VALUES (0);

-- The runs that may have to be resumed.
CREATE TABLE submissions (
    run INTEGER PRIMARY KEY,
    request INTEGER NOT NULL,       -- the client's random ID for the submission, or 0
    submitted INTEGER NOT NULL,     -- on the clock
    spec BLOB NOT NULL,             -- RunSpec
    synced_bytes INTEGER            -- how much of its event log is on disk; NULL for the header alone
);
CREATE TABLE records (number INTEGER PRIMARY KEY, run INTEGER NOT NULL, batch BLOB NOT NULL); -- RecordBatch
CREATE INDEX records_of_run ON records (run);
-- The bytes of each event log after synced_bytes.
CREATE TABLE log_tails (number INTEGER PRIMARY KEY, run INTEGER NOT NULL, bytes BLOB NOT NULL);
CREATE INDEX log_tails_of_run ON log_tails (run);

-- The workers that have joined and have not been given up.
CREATE TABLE workers (
    id INTEGER PRIMARY KEY,
    offer BLOB NOT NULL,            -- Offer
    status BLOB NOT NULL,           -- WorkerStatus, without leases
    updates_received INTEGER NOT NULL DEFAULT 0,
    commands_sent INTEGER NOT NULL DEFAULT 0
);
-- The last commands to each worker, which it may not have received.
CREATE TABLE commands (
    worker INTEGER NOT NULL,
    number INTEGER NOT NULL,
    command BLOB NOT NULL,          -- Command
    PRIMARY KEY (worker, number)
);

-- What stays until `chipherd restore`. A host is its worker's name.
CREATE TABLE drains (host TEXT PRIMARY KEY, reason TEXT NOT NULL);
CREATE TABLE quarantines (
    host TEXT NOT NULL,
    device_id TEXT NOT NULL,        -- a GPU's UUID or a chip's PCI address
    device INTEGER NOT NULL,        -- its index when it was quarantined
    why TEXT NOT NULL,
    PRIMARY KEY (host, device_id)
);
