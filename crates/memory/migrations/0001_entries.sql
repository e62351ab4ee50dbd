-- `record` is the JSON of an `Entry`. `model` names the model that made its vector, or is empty.
CREATE TABLE entries (
    number INTEGER PRIMARY KEY,
    id     TEXT NOT NULL UNIQUE,
    model  TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX entries_by_model ON entries (model);

-- An entry's terms, under its number. `terms` counts the entries that have each.
CREATE VIRTUAL TABLE words USING fts5(problem, solution, tokenize = "ascii tokenchars '_'");
INSERT INTO words (words, rank) VALUES ('secure-delete', 1);
CREATE TABLE terms (
    term    TEXT PRIMARY KEY,
    entries INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The vectors of 256 numbers in a row, since a row for each would be far slower to read.
-- `stamp` rises with each write, so that a process reads again only what changed.
CREATE TABLE vectors (
    block INTEGER PRIMARY KEY,
    stamp INTEGER NOT NULL UNIQUE,
    model TEXT NOT NULL,
    slots BLOB NOT NULL
) STRICT;

-- Each attempt whose brief had the entry, and whether its gate then passed.
CREATE TABLE uses (
    entry   TEXT NOT NULL,
    attempt TEXT NOT NULL,
    passed  INTEGER NOT NULL,
    PRIMARY KEY (entry, attempt)
) STRICT, WITHOUT ROWID;

-- `record` is the JSON of a `Note`.
CREATE TABLE notes (
    id         TEXT PRIMARY KEY,
    repository TEXT NOT NULL,
    record     TEXT NOT NULL
) STRICT;
CREATE INDEX notes_by_repository ON notes (repository);
