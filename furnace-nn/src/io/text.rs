//! Reading text in the encodings that editors and spreadsheets save.

use std::path::Path;

use super::problem::{Outcome, malformed, require};

/// What Windows-1252 has at 0x80 to 0x9F. Elsewhere it agrees with Unicode.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

/// Reads UTF-8, UTF-16 with a byte-order mark, or else Windows-1252, and turns every kind of line end into `\n`.
pub(crate) fn read(path: &Path) -> Outcome<String> {
    let bytes = std::fs::read(path)?;
    let text = match &bytes[..] {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes)
            .or_else(|error| windows_1252(error.as_bytes(), error.utf8_error().valid_up_to()))?,
    };
    if let Some(position) = text.find('\0') {
        let line = 1 + text[..position].matches('\n').count();
        return Err(malformed!(
            "line {line} has a NUL byte, so this is not text, or is UTF-16 without its mark; save it as UTF-8"
        ));
    }
    let marked = text.starts_with('\u{FEFF}');
    if !marked && !text.contains('\r') {
        return Ok(text);
    }
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Outcome<String> {
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().map(|pair| unit(*pair))).collect::<Result<String, _>>();
    text.ok().filter(|_| odd.is_empty()).ok_or_else(|| malformed!("the UTF-16 text is damaged"))
}

fn windows_1252(bytes: &[u8], valid: usize) -> Outcome<String> {
    // Text that began as UTF-8 is damaged, not in another encoding.
    let line = 1 + bytes[..valid].iter().filter(|&&byte| byte == b'\n').count();
    require!(bytes[..valid].is_ascii(), "line {line} is not valid UTF-8");
    let special: Vec<char> = WINDOWS_1252.chars().collect();
    Ok(bytes.iter().map(|&byte| *special.get(usize::from(byte.wrapping_sub(0x80))).unwrap_or(&byte.into())).collect())
}
