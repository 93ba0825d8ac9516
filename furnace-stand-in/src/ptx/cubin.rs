//! Finds the PTX that a cubin compiled with `-lineinfo` carries, and the registers that its kernels use.
//!
//! The driver is not told how long an image is, so `read` fetches a number of bytes at an offset.

use crate::error::{Result, fail};
use crate::number::read_bits;

pub(crate) const MAGIC: &[u8] = b"\x7fELF";

/// The contents of the first section whose name starts with `name`.
fn section<'a>(read: &impl Fn(usize, usize) -> &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let field = |offset, size| read_bits(read(offset, size)) as usize;
    let (table, header_size, sections, names) = (field(0x28, 8), field(0x3a, 2), field(0x3c, 2), field(0x3e, 2));
    let header = |section: usize| table + section * header_size;
    let contents = |section| read(field(header(section) + 0x18, 8), field(header(section) + 0x20, 8));
    let is_named =
        |&section: &usize| contents(names).get(field(header(section), 4)..).is_some_and(|it| it.starts_with(name));
    (0..sections).find(is_named).map(contents)
}

pub(crate) fn embedded_ptx<'a>(read: &impl Fn(usize, usize) -> &'a [u8]) -> Result<String> {
    let Some(text) = section(read, b".nv_debug_ptx_txt") else {
        fail!(InvalidImage, "the cubin carries no PTX; compile it with -lineinfo")
    };
    Ok(String::from_utf8_lossy(text).replace('\0', "\n"))
}

/// The most registers that a thread of any kernel uses.
pub(crate) fn most_registers<'a>(read: &impl Fn(usize, usize) -> &'a [u8]) -> u32 {
    // A record has a format, an attribute, and two bytes that are the value or, in this format, the value's length.
    const WITH_LENGTH: u8 = 4;
    const REGISTER_COUNT: u8 = 0x2f;
    let (mut records, mut most) = (section(read, b".nv.info\0").unwrap_or_default(), 0);
    while let &[format, attribute, low, high, ref rest @ ..] = records {
        let length = if format == WITH_LENGTH { u16::from_le_bytes([low, high]).into() } else { 0 };
        let Some((value, later)) = rest.split_at_checked(length) else { break };
        if attribute == REGISTER_COUNT && length == 8 {
            // The kernel's symbol comes first.
            most = most.max(read_bits(&value[4..]) as u32);
        }
        records = later;
    }
    most
}
