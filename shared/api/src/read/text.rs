//! Bytes to text, however an editor or a shell saved them.

use super::Position;
use crate::v1::Problem;

pub(super) fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|cause| {
            let good = String::from_utf8_lossy(&bytes[..cause.utf8_error().valid_up_to()]);
            end_of(&good).problem("this is not UTF-8 or UTF-16 text; save it as UTF-8")
        })?,
    };
    // A YAML parser takes NUL for the end, and what followed would count as removed.
    if let Some(index) = text.find('\0') {
        return Err(end_of(&text[..index]).problem("a NUL character; is this a text file?"));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Problem> {
    let (pairs, rest) = bytes.as_chunks::<2>();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok();
    text.filter(|_| rest.is_empty())
        .ok_or_else(|| Problem::new("", "this starts as UTF-16 but is damaged; save it as UTF-8"))
}

fn end_of(text: &str) -> Position {
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    Position::new(text.matches('\n').count() + 1, last_line.chars().count() + 1)
}
