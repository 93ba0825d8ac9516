//! Finds the PTX that a cubin compiled with `-lineinfo` carries.

use crate::error::{Result, fail};
use crate::number::read_bits;

pub(crate) const MAGIC: &[u8] = b"\x7fELF";
const SECTION: &[u8] = b".nv_debug_ptx_txt";

/// The driver is not told how long an image is, so `read` fetches a number of bytes at an offset.
pub(crate) fn embedded_ptx<'a>(read: impl Fn(usize, usize) -> &'a [u8]) -> Result<String> {
    let field = |offset, size| read_bits(read(offset, size)) as usize;
    let (table, header_size, sections, names) = (field(0x28, 8), field(0x3a, 2), field(0x3c, 2), field(0x3e, 2));
    let header = |section: usize| table + section * header_size;
    let contents = |section| read(field(header(section) + 0x18, 8), field(header(section) + 0x20, 8));
    let is_ptx =
        |&section: &usize| contents(names).get(field(header(section), 4)..).is_some_and(|it| it.starts_with(SECTION));
    let Some(section) = (0..sections).find(is_ptx) else {
        fail!(InvalidImage, "the cubin carries no PTX; compile it with -lineinfo")
    };
    Ok(String::from_utf8_lossy(contents(section)).replace('\0', "\n"))
}
