-- A run's ID is the microsecond at which it was submitted. One that needed no process has no wait.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    project TEXT NOT NULL,
    profile TEXT NOT NULL,
    submitter TEXT NOT NULL,
    device_seconds REAL NOT NULL,
    wait_seconds REAL
);

-- `suite`, `kind` and `test` are as in history.sqlite.
CREATE TABLE failures (
    suite TEXT NOT NULL,
    kind TEXT NOT NULL,
    test TEXT NOT NULL,
    run INTEGER NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (suite, kind, test, run)
) WITHOUT ROWID;
CREATE INDEX failures_by_run ON failures (run);
