//! Reading text in the encodings that editors and spreadsheets save.

use std::io::Read;
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{DecoderResult, Encoding, UTF_8};
use flate2::bufread::MultiGzDecoder;

use super::problem::{Outcome, malformed, require};

const GZIP: &[u8] = b"\x1F\x8B";

/// How zip, which holds spreadsheets too, bzip2, xz and Zstandard start.
const OTHER_COMPRESSION: [&[u8]; 4] = [b"PK\x03\x04", b"BZh91AY&SY", b"\xFD7zXZ\0", b"\x28\xB5\x2F\xFD"];

/// Reads text, gzipped or not, and turns every kind of line end into `\n`.
pub(crate) fn read(path: &Path) -> Outcome<String> {
    let mut bytes = std::fs::read(path)?;
    if bytes.starts_with(GZIP) {
        let compressed = std::mem::take(&mut bytes);
        MultiGzDecoder::new(&compressed[..]).read_to_end(&mut bytes)?;
    }
    require!(
        !OTHER_COMPRESSION.iter().any(|start| bytes.starts_with(start)),
        "this is a compressed file or a spreadsheet, and only gzip is unpacked; unpack it, or save it as text"
    );
    let text = unify_line_ends(String::from_utf8(bytes).or_else(|error| decode(error.as_bytes()))?);
    if let Some(position) = text.find('\0') {
        let line = last_line(&text[..position]);
        return Err(malformed!(
            "line {line} has a NUL byte, so this is not text, or is UTF-16 without its mark; save it as UTF-8"
        ));
    }
    Ok(text)
}

/// Decodes what is not UTF-8.
fn decode(bytes: &[u8]) -> Outcome<String> {
    let encoding = match Encoding::for_bom(bytes) {
        Some((marked, _)) => marked,
        None if is_damaged_utf8(bytes) => UTF_8,
        None => {
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(bytes, true);
            // The detector takes a country as its hint. With this one, a few accents in a table are Windows-1252.
            detector.guess(Some(b"uk"), Utf8Detection::Deny)
        }
    };
    let mut decoder = encoding.new_decoder();
    let mut text = String::new();
    text.try_reserve_exact(decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(usize::MAX))?;
    let (outcome, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, true);
    require!(outcome == DecoderResult::InputEmpty, "line {} is not valid {}", last_line(&text), encoding.name());
    Ok(text)
}

/// Whether the text beyond ASCII begins as UTF-8, or mostly is. Any other encoding would garble that part.
fn is_damaged_utf8(bytes: &[u8]) -> bool {
    let mut valid = bytes.utf8_chunks().map(|chunk| chunk.valid().chars().filter(|c| !c.is_ascii()).count());
    valid.next() > Some(0) || valid.sum::<usize>() >= bytes.utf8_chunks().count()
}

/// Works in place, since a copy would double the memory that a large file takes. Byte-order marks go too.
fn unify_line_ends(mut text: String) -> String {
    text.drain(..text.len() - text.trim_start_matches('\u{FEFF}').len());
    if !text.contains('\r') {
        return text;
    }
    let mut bytes = text.into_bytes();
    let mut after_return = false;
    bytes.retain_mut(|byte| {
        let completes_a_pair = after_return && *byte == b'\n';
        after_return = *byte == b'\r';
        if after_return {
            *byte = b'\n';
        }
        !completes_a_pair
    });
    String::from_utf8(bytes).expect("only ASCII has changed")
}

fn last_line(text: &str) -> usize {
    1 + text.matches('\n').count()
}
