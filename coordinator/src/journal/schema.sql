-- Format 1 of journal.sqlite.

-- Every run that is going, and the latest that have ended.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,         -- the microsecond at which it was submitted
    project TEXT NOT NULL,
    submitter TEXT NOT NULL,
    "group" TEXT,
    priority INTEGER NOT NULL,
    cases INTEGER NOT NULL DEFAULT 0,
    settled INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    exit_code INTEGER               -- NULL until it has been judged
);

-- The coordinator's state at one moment, in pieces, and all that has happened since: results,
-- submissions, losses. Both are in postcard, and only the code with this fingerprint reads them.
CREATE TABLE checkpoint (number INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL, piece BLOB NOT NULL);
CREATE TABLE steps (number INTEGER PRIMARY KEY, batch BLOB NOT NULL);
