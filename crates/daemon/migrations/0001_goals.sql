-- Each `record` is the JSON of a type in src/record. The other columns are for finding it.

CREATE TABLE goals (
    id        TEXT PRIMARY KEY,
    pipeline  TEXT NOT NULL,
    is_open   INTEGER NOT NULL,
    ended     INTEGER,
    record    TEXT NOT NULL
) STRICT;
CREATE INDEX goals_by_pipeline ON goals (pipeline, ended);
CREATE INDEX goals_by_end ON goals (is_open, ended);

CREATE TABLE nodes (
    goal   TEXT NOT NULL,
    name   TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (goal, name)
) STRICT;

CREATE TABLE attempts (
    goal   TEXT NOT NULL,
    node   TEXT NOT NULL,
    number INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (goal, node, number)
) STRICT;

-- `verdict` repeats the small part of `record` that a run loads, without the checks' output.
CREATE TABLE evidence (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT,
    goal    TEXT NOT NULL,
    id      TEXT NOT NULL,
    verdict TEXT NOT NULL,
    record  TEXT NOT NULL,
    UNIQUE (goal, id)
) STRICT;

CREATE TABLE proofs (
    goal   TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

-- What hashes in the records stand for: definitions, tasks, contracts and sandboxes.
CREATE TABLE documents (
    goal   TEXT NOT NULL,
    digest TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (goal, digest)
) STRICT;

-- AUTOINCREMENT, so that an id is never used again and a client can resume after any.
CREATE TABLE events (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    goal   TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_goal ON events (goal, id);

-- One row for each call of an agent or a reviewer, replaced as its cost grows.
CREATE TABLE charges (
    goal   TEXT NOT NULL,
    id     INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (goal, id)
) STRICT;

-- Reviewers' verdicts, by the hash of the diff, rubric and reviewer.
CREATE TABLE opinions (
    goal   TEXT NOT NULL,
    digest TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (goal, digest)
) STRICT;

-- The board's log. Rows are only ever added.
CREATE TABLE contributions (
    goal   TEXT NOT NULL,
    id     INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (goal, id)
) STRICT;
