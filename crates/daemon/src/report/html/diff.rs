//! A unified diff as HTML: a box for each file, with line numbers and the changed part of each line.

use quick_xml::escape::escape;

pub fn render(patch: &str) -> String {
    let lines = Vec::from_iter(patch.lines());
    // Every line of content starts with a sign or a space, so none can pass for a file's start.
    lines
        .chunk_by(|_, next| !next.starts_with("diff --git "))
        .map(file)
        .collect()
}

fn file(lines: &[&str]) -> String {
    let (head, body) = lines.split_at(
        lines
            .iter()
            .position(|line| line.starts_with("@@"))
            .unwrap_or(lines.len()),
    );
    let paths = head
        .first()
        .and_then(|line| line.strip_prefix("diff --git "))
        .unwrap_or_default();
    // The two paths differ only in their `a/` and `b/`.
    let name = paths
        .get(paths.len() / 2 + 1..)
        .unwrap_or(paths)
        .replacen("b/", "", 1);
    let is_plumbing = |line: &&str| {
        ["diff --git ", "index ", "--- ", "+++ "]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let notes = head.iter().copied().filter(|line| !is_plumbing(line));
    let mut rows = String::from_iter(notes.map(|note| row("note", [None; 2], &escape(note))));
    let (mut old, mut new) = (0, 0);
    let is_same_edit = |a: &&str, b: &&str| {
        a.starts_with('-') && b.starts_with(['-', '+']) || a.starts_with('+') && b.starts_with('+')
    };
    for edit in body.chunk_by(is_same_edit) {
        let removed = edit.iter().filter(|line| line.starts_with('-')).count();
        for (at, line) in edit.iter().enumerate() {
            let other = (edit.len() == 2 * removed).then(|| edit[(at + removed) % edit.len()]);
            let next = |number: &mut usize| Some(std::mem::replace(number, *number + 1));
            rows += &match line.as_bytes().first() {
                Some(b'-') => row("del", [next(&mut old), None], &against(line, other)),
                Some(b'+') => row("add", [None, next(&mut new)], &against(line, other)),
                Some(b' ') => row("same", [next(&mut old), next(&mut new)], &escape(*line)),
                _ => {
                    [old, new] = starts(line).unwrap_or([old, new]);
                    row("note", [None; 2], &escape(*line))
                }
            };
        }
    }
    format!(
        "<figure class=\"diff\"><figcaption>{}</figcaption><div class=\"wide\" tabindex=\"0\"><table>\n{rows}</table></div></figure>\n",
        escape(name)
    )
}

fn starts(header: &str) -> Option<[usize; 2]> {
    let mut ranges = header
        .strip_prefix("@@ ")?
        .split(' ')
        .map(|range| range.get(1..)?.split(',').next()?.parse().ok());
    Some([ranges.next()??, ranges.next()??])
}

fn row(class: &str, numbers: [Option<usize>; 2], html: &str) -> String {
    let [old, new] =
        numbers.map(|number| number.map(|number| number.to_string()).unwrap_or_default());
    format!("<tr class=\"{class}\"><th>{old}</th><th>{new}</th><td>{html}</td></tr>\n")
}

/// Marks what lies between the start and the end that the line shares with the other.
fn against(line: &str, other: Option<&str>) -> String {
    fn shared(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
        a.zip(b)
            .take_while(|(a, b)| a == b)
            .map(|(a, _)| a.len_utf8())
            .sum()
    }
    let Some(other) = other else {
        return escape(line).into();
    };
    let start = 1 + shared(line[1..].chars(), other[1..].chars());
    let end = line.len() - shared(line[start..].chars().rev(), other[start..].chars().rev());
    if start == end || end - start == line.len() - 1 {
        return escape(line).into();
    }
    format!(
        "{}<mark>{}</mark>{}",
        escape(&line[..start]),
        escape(&line[start..end]),
        escape(&line[end..])
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn lines_are_numbered_and_the_changed_part_of_a_pair_is_marked() {
        let patch = "diff --git a/a b/é b/a b/é\n--- a/x\n+++ b/x\n@@ -7,2 +9,3 @@\n keep\n--- tax < 20\n+-- tax < é1\n end\n+<b>\n";
        let html = super::render(patch);
        for part in [
            "<figcaption>a b/é</figcaption>",
            "<th>7</th><th>9</th><td> keep</td>",
            "<th>8</th><th></th><td>--- tax &lt; <mark>20</mark></td>",
            "<th></th><th>10</th><td>+-- tax &lt; <mark>é1</mark></td>",
            "<th></th><th>12</th><td>+&lt;b&gt;</td>",
        ] {
            assert!(html.contains(part), "{part} is not in {html}");
        }
    }
}
