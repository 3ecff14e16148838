-- Format 1. A released format never changes: a later one migrates from it.

-- What the run was started with. Each value is JSON.
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

-- Each time that a process worked on the run. Steps and time are shared among replies, so they are here.
CREATE TABLE sittings (
    id INTEGER PRIMARY KEY,
    started TEXT NOT NULL,
    version TEXT NOT NULL,
    model TEXT NOT NULL,
    device TEXT NOT NULL,
    -- Cost objects, as JSON, for the model and for the second one.
    cost TEXT NOT NULL DEFAULT '{}',
    second_cost TEXT NOT NULL DEFAULT '{}'
) STRICT;

CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    -- Its place in the task file.
    position INTEGER NOT NULL,
    statement TEXT NOT NULL,
    stub TEXT NOT NULL,
    finished INTEGER NOT NULL DEFAULT 0,
    -- The path of the program that the method handed in.
    chosen TEXT,
    -- What could not be tried.
    note TEXT
) STRICT;

-- Rows are only ever added. A path is a JSON array.
CREATE TABLE attempts (
    task TEXT NOT NULL REFERENCES tasks,
    path TEXT NOT NULL,
    stage TEXT NOT NULL,
    author TEXT NOT NULL,
    -- The path whose conversation it continues.
    parent TEXT,
    finish TEXT,
    prompt_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    generated_tokens INTEGER NOT NULL,
    computed_tokens INTEGER NOT NULL,
    -- The length of its code and explanation alone.
    content_tokens INTEGER NOT NULL,
    model_seconds REAL NOT NULL,
    PRIMARY KEY (task, path)
) STRICT, WITHOUT ROWID;

-- The bulky part of an attempt, which statistics never read.
CREATE TABLE texts (
    task TEXT NOT NULL,
    path TEXT NOT NULL,
    -- JSON: the turns of its prompt beyond the parent's conversation.
    turns TEXT NOT NULL,
    reply TEXT NOT NULL,
    -- Added to the reply before the conversation goes on.
    closing TEXT NOT NULL,
    explanation TEXT NOT NULL,
    program TEXT,
    -- Ids are 32 bits each, little-endian. The prompt's are the first `shared` of the parent's
    -- prompt and reply, then `prompt_ids`.
    shared INTEGER NOT NULL,
    prompt_ids BLOB NOT NULL,
    ids BLOB NOT NULL,
    -- The reply is the first `kept` of `ids`, then the text `unencoded`.
    kept INTEGER NOT NULL,
    unencoded TEXT NOT NULL,
    PRIMARY KEY (task, path),
    FOREIGN KEY (task, path) REFERENCES attempts
) STRICT;

CREATE TABLE verdicts (
    task TEXT NOT NULL,
    path TEXT NOT NULL,
    visible_passed INTEGER NOT NULL,
    passed INTEGER NOT NULL,
    seconds REAL NOT NULL,
    -- JSON: the verdict by the visible tests, and that by all of them where it differs.
    visible TEXT NOT NULL,
    hidden TEXT,
    PRIMARY KEY (task, path),
    FOREIGN KEY (task, path) REFERENCES attempts
) STRICT;
