// Reads the hunks of one file's diff into numbered lines.

/**
 * @typedef {object} Line
 * @property {"added" | "removed" | "same" | "note"} kind A note, such as a hunk's header, is no line of the file.
 * @property {string} text It has no sign and no line end.
 * @property {boolean} [hasCrlf]
 * @property {number} [oldNumber]
 * @property {number} [newNumber]
 * @property {Line} [counterpart] The line that this one replaces, or is replaced by.
 */

const KINDS = { "+": "added", "-": "removed", " ": "same" };
const HUNK_HEADER = /^@@ -(\d+)\S* \+(\d+)/;

/**
 * @param {string} hunks
 * @returns {Line[]}
 */
export function parseHunks(hunks) {
  const lines = [];
  let oldNumber, newNumber;
  for (const raw of hunks.split("\n").slice(0, -1)) {
    const kind = KINDS[raw[0]];
    if (kind == null) {
      const header = raw.match(HUNK_HEADER);
      if (header) [oldNumber, newNumber] = header.slice(1).map(Number);
      lines.push({ kind: "note", text: raw.replace(/^\\ /, "") });
      continue;
    }
    const hasCrlf = raw.endsWith("\r");
    const line = { kind, hasCrlf, text: raw.slice(1, hasCrlf ? -1 : undefined) };
    if (kind !== "added") line.oldNumber = oldNumber++;
    if (kind !== "removed") line.newNumber = newNumber++;
    lines.push(line);
  }
  pairReplacedLines(lines);
  return lines;
}

/**
 * Where an edit adds as many lines as it removes, each new line is taken to replace an old one.
 * @param {Line[]} lines
 */
function pairReplacedLines(lines) {
  const endOfRun = (from, kind) => {
    while (lines[from]?.kind === kind) from++;
    return from;
  };
  for (let start = 0; start < lines.length; ) {
    const middle = endOfRun(start, "removed");
    const end = endOfRun(middle, "added");
    const count = middle - start;
    if (count === end - middle) {
      for (let index = start; index < middle; index++) {
        lines[index].counterpart = lines[index + count];
        lines[index + count].counterpart = lines[index];
      }
    }
    start = Math.max(end, start + 1);
  }
}

/**
 * Cuts a text around the part in which it differs from another.
 * @param {string} text
 * @param {string} other
 * @returns {{before: string, changed: string, after: string}}
 */
export function splitAtChange(text, other) {
  const [own, others] = [[...text], [...other]];
  const shortest = Math.min(own.length, others.length);
  let start = 0;
  while (start < shortest && own[start] === others[start]) start++;
  let shared = 0;
  while (start + shared < shortest && own.at(-1 - shared) === others.at(-1 - shared)) shared++;
  const end = own.length - shared;
  return { before: own.slice(0, start).join(""), changed: own.slice(start, end).join(""), after: own.slice(end).join("") };
}
