//! Reads the block in which macOS says what a process was started with. This needs no Mac, so its tests
//! run everywhere.
//!
//! The block has the number of arguments, the program's path, zeros as padding, the arguments, and then
//! the variables. Each text ends with a zero.

/// Returns the part of the block from the variables on. An argument must never be taken for one of them,
/// or a process that only mentions a label would be killed.
pub fn variables_in(block: &[u8]) -> Option<&[u8]> {
    let (count, rest) = block.split_first_chunk()?;
    let rest = after_text(rest)?;
    let mut rest = &rest[rest.iter().position(|byte| *byte != 0)?..];
    for _ in 0..u32::from_ne_bytes(*count) {
        rest = after_text(rest)?;
    }
    Some(rest)
}

fn after_text(bytes: &[u8]) -> Option<&[u8]> {
    Some(&bytes[bytes.iter().position(|byte| *byte == 0)? + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(arguments: u32, texts: &str) -> Vec<u8> {
        [&arguments.to_ne_bytes(), texts.as_bytes()].concat()
    }

    #[test]
    fn an_argument_is_no_variable() {
        let block = block(3, "/bin/grep\0\0\0grep\0\0LABEL=1\0HOME=/h\0");
        assert_eq!(variables_in(&block).unwrap(), b"HOME=/h\0");
    }

    #[test]
    fn a_block_that_is_cut_short_has_no_variables() {
        assert_eq!(variables_in(&block(2, "/bin/sh\0sh\0-")), None);
        assert_eq!(variables_in(&[1, 0]), None);
    }
}
