//! Lists the ways in which a secret's value may be written.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// A shorter value, such as `1` or `true`, would be found everywhere.
const MIN_VALUE_BYTES: usize = 6;
/// A value of several lines, such as a key file, is also found by any line of at least this length.
const MIN_LINE_BYTES: usize = 32;
/// A user's name in an address is taken for a token if it is at least this long.
const MIN_TOKEN_BYTES: usize = 20;
/// Programs break base64 into lines of this many characters.
const BASE64_LINE_LENGTHS: [usize; 2] = [64, 76];
/// Base64 that is broken at other places is found by pieces of this many characters.
const BASE64_PIECE_LENGTH: usize = 24;
const MAX_BASE64_PIECES: usize = 8;

const RESERVED_IN_ADDRESSES: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
/// Encoders differ in which characters they leave as they are.
const ENCODED_CHARACTERS: [&AsciiSet; 4] = [
    NON_ALPHANUMERIC,
    RESERVED_IN_ADDRESSES,
    // Python's `quote` leaves a slash.
    &RESERVED_IN_ADDRESSES.remove(b'/'),
    // JavaScript's `encodeURIComponent` leaves these.
    &RESERVED_IN_ADDRESSES
        .remove(b'!')
        .remove(b'\'')
        .remove(b'(')
        .remove(b')')
        .remove(b'*'),
];

/// The password of an address such as `postgres://app:password@host/db`.
pub struct Password {
    pub written: String,
    /// The password with its percent-encoding undone.
    pub decoded: String,
}

/// People put characters such as `/` and `#` into a password unencoded, which a parser of URLs would
/// refuse. So the password runs from the first colon after the scheme to the last `@`.
pub fn password_in(value: &str) -> Option<Password> {
    let (_, after_scheme) = value.split_once("://")?;
    let address = after_scheme.split_whitespace().next()?;
    let (login, _) = address.rsplit_once('@')?;
    // A token is often given in place of the user's name, with no password.
    let written = match login.split_once(':') {
        Some((_, password)) => password,
        None if login.len() >= MIN_TOKEN_BYTES && !login.contains('/') => login,
        None => return None,
    };
    Some(Password {
        written: written.into(),
        decoded: percent_decode_str(written).decode_utf8_lossy().into(),
    })
}

pub(super) fn spellings_of(value: &str) -> Vec<String> {
    if value.len() < MIN_VALUE_BYTES {
        return Vec::new();
    }
    let quoted = serde_json::Value::from(value).to_string();
    let escaped = &quoted[1..quoted.len() - 1];
    let mut spellings = vec![value.to_string(), escaped.to_string()];
    for line in value.lines().map(str::trim) {
        // Every key file has the same `-----BEGIN` and `-----END` lines.
        if line.len() >= MIN_LINE_BYTES && !line.starts_with("-----") {
            spellings.push(line.into());
        }
    }
    spellings.extend(percent_encodings(value));
    for encoded in base64_encodings(value) {
        spellings.push(encoded.replace('+', "-").replace('/', "_"));
        spellings.push(encoded);
    }
    spellings
}

fn percent_encodings(value: &str) -> Vec<String> {
    let every_byte = value.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let usual = ENCODED_CHARACTERS.map(|set| utf8_percent_encode(value, set).to_string());
    let mut encodings = Vec::new();
    for encoded in usual.into_iter().chain([every_byte]) {
        encodings.push(with_small_hex_digits(&encoded));
        encodings.push(encoded.replace("%20", "+"));
        encodings.push(encoded);
    }
    encodings
}

fn with_small_hex_digits(encoded: &str) -> String {
    let mut text = encoded.to_string();
    for (at, _) in encoded.match_indices('%') {
        text[at..at + 3].make_ascii_lowercase();
    }
    text
}

fn base64_encodings(value: &str) -> Vec<String> {
    // Parts of an address or of a key file, such as their starts, are the same in many others.
    let are_parts_secret = !value.contains("://") && !value.contains(char::is_whitespace);
    let mut encodings = Vec::new();
    for at_start in [STANDARD.encode(value), base64_within_other_text(value, 0)] {
        for length in BASE64_LINE_LENGTHS {
            encodings.push(Vec::from_iter(pieces(&at_start, length)).join("\n"));
        }
        encodings.push(at_start);
    }
    for bytes_before in 0..3 {
        let embedded = base64_within_other_text(value, bytes_before);
        if are_parts_secret {
            let whole_pieces = pieces(&embedded, BASE64_PIECE_LENGTH)
                .filter(|piece| piece.len() == BASE64_PIECE_LENGTH);
            encodings.extend(whole_pieces.take(MAX_BASE64_PIECES).map(String::from));
        }
        encodings.push(embedded);
    }
    encodings
}

/// Base64 takes three bytes at a time, so the value has another encoding for each count of bytes that
/// come before it. This returns the characters that depend on nothing but the value.
fn base64_within_other_text(value: &str, bytes_before: usize) -> String {
    let bytes = [&[0; 2][..bytes_before], value.as_bytes()].concat();
    let first = (bytes_before * 8).div_ceil(6);
    let end = bytes.len() * 8 / 6;
    STANDARD_NO_PAD.encode(bytes)[first..end].into()
}

/// The text must be ASCII.
fn pieces(text: &str, length: usize) -> impl Iterator<Item = &str> {
    let starts = (0..text.len()).step_by(length);
    starts.map(move |start| &text[start..text.len().min(start + length)])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use base64::engine::general_purpose::URL_SAFE_NO_PAD;

    use super::*;
    use crate::secrets::Secrets;

    fn secrets(value: &str, ordinary: &[String]) -> Secrets {
        let variables = BTreeMap::from([("KEY".into(), value.into())]);
        Secrets::with_ordinary_passwords(&variables, ordinary)
    }

    fn is_found(value: &str, text: &str) -> bool {
        secrets(value, &[]).found(text.as_bytes()).count() > 0
    }

    #[test]
    fn a_value_is_found_in_base64_wherever_it_starts_or_is_broken() {
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..100 {
            let length = random.usize(40..160);
            let value: String = (0..length).map(|_| random.char('!'..='~')).collect();
            let text = format!("{}{value}\n", "x".repeat(random.usize(0..60)));
            let encoded = STANDARD.encode(&text);
            let lines: Vec<&str> = pieces(&encoded, 76).collect();
            assert!(is_found(&value, &lines.join("\n")), "{text}");
            assert!(is_found(&value, &URL_SAFE_NO_PAD.encode(&text)), "{text}");
        }
    }

    #[test]
    fn a_value_in_lines_of_base64_is_masked_whole() {
        let value = "0123456789".repeat(9);
        let encoded = STANDARD.encode(&value);
        let lines: Vec<&str> = pieces(&encoded, 76).collect();
        assert_eq!(secrets(&value, &[]).mask(&lines.join("\n")), "$KEY");
    }

    #[test]
    fn a_value_is_found_in_each_usual_percent_encoding() {
        for text in [
            "a%2Fb%20c%21d-e",
            "a%2fb%20c%21d-e",
            "a/b%20c%21d-e",
            "a%2Fb+c%21d-e",
            "a%2Fb%20c!d-e",
            "a%2Fb%20c%21d%2De",
            "%61%2F%62%20%63%21%64%2D%65",
        ] {
            assert!(is_found("a/b c!d-e", text), "{text}");
        }
    }

    #[test]
    fn the_password_of_an_address_is_found_by_itself() {
        let address = "postgres://app:hunter%402@db.example/app";
        assert_eq!(
            secrets(address, &[]).mask("hunter%402 hunter@2 app db.example"),
            "$KEY $KEY app db.example"
        );
    }

    #[test]
    fn an_ordinary_password_is_a_secret_only_within_its_address() {
        let address = "postgres://postgres:postgres@db.example/app";
        assert_eq!(
            secrets(address, &["KEY".into()]).mask(&format!("use postgres at {address}")),
            "use postgres at $KEY"
        );
    }
}
