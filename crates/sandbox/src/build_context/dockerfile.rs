//! Finds the files that a Dockerfile copies from its build context.

use parse_dockerfile::{Flag, Instruction, Source};

/// The source of each COPY and ADD that reads from the context, as a pattern.
///
/// A line that doesn't parse is skipped. Docker decides whether a Dockerfile is valid, and says why
/// not when it builds the image.
pub fn copied_sources(dockerfile: &str) -> Vec<String> {
    let mut sources = Vec::new();
    let mut unread = dockerfile;
    while let Err(bad_line) = read_until_error(unread, &mut sources) {
        let lines = unread.split_inclusive('\n').take(bad_line);
        let read_bytes: usize = lines.map(str::len).sum();
        unread = &unread[read_bytes..];
        if unread.is_empty() {
            break;
        }
    }
    sources
}

/// Adds the sources in a part of a Dockerfile. The error is the number of the line, counted from 1,
/// at which the parser stopped.
fn read_until_error(part: &str, sources: &mut Vec<String>) -> Result<(), usize> {
    // The parser takes instructions only within a stage, and the part may begin in the middle of one.
    let stage = format!("FROM scratch\n{part}");
    let line_in_part = |error: parse_dockerfile::Error| error.line().saturating_sub(1).max(1);
    for instruction in parse_dockerfile::parse_iter(&stage).map_err(line_in_part)? {
        match instruction.map_err(line_in_part)? {
            Instruction::Copy(copy) => sources.extend(in_context(&copy.options, &copy.src)),
            Instruction::Add(add) => sources.extend(in_context(&add.options, &add.src)),
            _ => {}
        }
    }
    Ok(())
}

/// Those of one instruction's sources that are in the context, and not in an image or at a URL.
fn in_context(flags: &[Flag], sources: &[Source]) -> Vec<String> {
    if flags.iter().any(|flag| flag.name.value == "from") {
        return Vec::new();
    }
    let mut patterns = Vec::new();
    for source in sources {
        let Source::Path(path) = source else {
            continue;
        };
        let path = path.value.trim_matches('"');
        if path.contains("://") {
            continue;
        }
        // A path with a variable in it could name anything.
        let pattern = if path.contains('$') { "." } else { path };
        patterns.push(pattern.to_string());
    }
    patterns
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sources_of(instructions: &str) -> Vec<String> {
        copied_sources(&format!("FROM x\n{instructions}"))
    }

    #[test]
    fn an_instruction_continues_over_lines() {
        let copy = "copy --chown=1 a b* \\\r\n  # note\n  c/ /d/\n";
        assert_eq!(sources_of(copy), ["a", "b*", "c/"]);
    }

    #[test]
    fn the_json_form_can_name_a_file_with_a_space() {
        assert_eq!(sources_of("ADD [\"f g\", \"/h\"]\n"), ["f g"]);
    }

    #[test]
    fn quotes_around_a_source_are_dropped() {
        assert_eq!(sources_of("COPY \"a\" /b"), ["a"]);
    }

    #[test]
    fn only_what_comes_from_the_context_counts_as_copied() {
        let others = "# COPY no /\nCOPY --from=y /e /e\nADD https://example.com/i /i\n\
                      RUN cp j k\nONBUILD COPY l /l\n";
        assert_eq!(sources_of(others), [""; 0]);
    }

    #[test]
    fn a_source_with_a_variable_stands_for_the_whole_context() {
        assert_eq!(sources_of("COPY $NAME /l\n"), ["."]);
    }

    #[test]
    fn a_line_that_does_not_parse_is_skipped() {
        let lines = "COPY a /\nNONSENSE \\\n  more\nCOPY b /\nCOPY\nRUN []\nCOPY c /\nENV";
        assert_eq!(sources_of(lines), ["a", "b", "c"]);
    }

    #[test]
    fn an_empty_dockerfile_copies_nothing() {
        assert_eq!(copied_sources(""), [""; 0]);
    }
}
