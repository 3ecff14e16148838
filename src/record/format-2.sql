-- What format 2 adds to format 1, for edit searches. An attempt with none of these has no row.
CREATE TABLE proposals (
    task TEXT NOT NULL,
    path TEXT NOT NULL,
    proposer TEXT,
    -- The stop string that ended a fork.
    stop TEXT,
    -- JSON: each token of a reading, with its log-probability and its alternatives.
    reading TEXT,
    PRIMARY KEY (task, path)
) STRICT;
