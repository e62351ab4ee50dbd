-- A verdict is found by its gate's key, whichever goal reached it.
-- A row that is damaged gets no key, and so is shared with no other goal.
ALTER TABLE evidence ADD COLUMN gate_key TEXT;

UPDATE evidence SET gate_key = CAST(verdict ->> 'key' AS TEXT) WHERE json_valid(verdict);

CREATE INDEX evidence_by_gate_key ON evidence (gate_key, seq);
