//! NumPy's `.npy`, a Python dictionary and then the elements, and `.npz`, an archive of those.

use std::io::{Read, Seek, Write};

use furnace_core::{DType, ErrorKind, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::Named;
use super::archive::Archive;
use super::elements::{self, Encoding};
use super::formats::Contents;
use super::limits::check_header;
use super::problem::{Outcome, Problem, excerpt, malformed, require};
use super::values::{self, Values};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

const CODES: [(&str, Encoding); 12] = [
    ("b1", Encoding::of(DType::Bool)),
    ("u1", Encoding::of(DType::U8)),
    ("i1", Encoding::of(DType::I8)),
    ("i2", Encoding::of(DType::I16)),
    ("i4", Encoding::of(DType::I32)),
    ("i8", Encoding::of(DType::I64)),
    ("f2", Encoding::of(DType::F16)),
    ("f4", Encoding::of(DType::F32)),
    ("f8", Encoding::of(DType::F64)),
    ("u2", Encoding::unsigned(DType::I16)),
    ("u4", Encoding::unsigned(DType::I32)),
    ("u8", Encoding::unsigned(DType::I64)),
];

/// Reads an array that takes all `len` bytes of `input`.
pub(super) fn read_npy(input: &mut dyn Read, len: u64) -> Outcome<Tensor> {
    let (mut start, mut header_len) = ([0; 8], [0; 4]);
    input.read_exact(&mut start)?;
    require!(start.starts_with(MAGIC), "this is not a NumPy array");
    require!(matches!(start[6], 1..=3), "version {} of the `.npy` format is not known", start[6]);
    let width = if start[6] == 1 { 2 } else { 4 };
    input.read_exact(&mut header_len[..width])?;
    let (header_len, rest) = (u64::from(u32::from_le_bytes(header_len)), len.saturating_sub(8 + width as u64));
    check_header(header_len, rest)?;
    let mut header = vec![0; header_len as usize];
    input.read_exact(&mut header)?;
    let (encoding, fortran_order, mut shape) = parse_header(&String::from_utf8_lossy(&header))?;

    let (needed, found) = (encoding.bytes(&shape)?, rest - header_len);
    require!(found >= needed, "the file is cut short: the shape {shape:?} needs {needed} bytes, but it has {found}");
    require!(
        found == needed,
        "it goes on after the {needed} bytes of the shape {shape:?}; for many arrays, use `.npz`"
    );
    if !fortran_order {
        return encoding.read(&shape, |bytes| input.read_exact(bytes));
    }
    shape.reverse();
    let reversed: Vec<usize> = (0..shape.len()).rev().collect();
    Ok(encoding.read(&shape, |bytes| input.read_exact(bytes))?.permute(reversed).contiguous())
}

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`, in any order and with any spacing.
fn parse_header(header: &str) -> Outcome<(Encoding, bool, Vec<usize>)> {
    let damaged = || malformed!("the NumPy header {} is damaged", excerpt(header.trim()));
    let compact = header.replace(char::is_whitespace, "").replace('"', "'");
    let value = |key: &str| compact.split_once(&format!("'{key}':")).map(|(_, value)| value).ok_or_else(damaged);
    let between = |value: &str, open, close| Some(value.strip_prefix(open)?.split_once(close)?.0.to_owned());

    require!(!value("descr")?.starts_with('['), "this is an array of records; save each field as an array of its own");
    let descr = between(value("descr")?, '\'', '\'').ok_or_else(damaged)?;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let Some((_, encoding)) = CODES.iter().find(|(known, _)| *known == code) else {
        return Err(malformed!("Furnace has no dtype like NumPy's {}; convert it with `astype`", excerpt(&descr)));
    };
    let fortran_order = value("fortran_order")?.starts_with("True");
    let sizes = between(value("shape")?, '(', ')').ok_or_else(damaged)?;
    // Python 2 wrote an `L` after each size.
    let shape = sizes.split_terminator(',').map(|size| size.trim_end_matches('L').parse()).collect::<Result<_, _>>();
    let known_order = fortran_order || value("fortran_order")?.starts_with("False");
    Ok((
        encoding.big_endian(descr.starts_with('>')),
        fortran_order,
        shape.ok().filter(|_| known_order).ok_or_else(damaged)?,
    ))
}

pub(super) fn write_npy(tensor: &Tensor, out: &mut dyn Write) -> Outcome<()> {
    let dtype = tensor.dtype();
    let Some((code, _)) = CODES.iter().find(|(_, encoding)| *encoding == Encoding::of(dtype)) else {
        let text = format!("NumPy has no {dtype}; cast with `.cast_floats(DType::F32)`, or save as safetensors");
        return Err(Problem::new(ErrorKind::DType, text));
    };
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let sizes: String = tensor.shape().iter().map(|size| format!("{size}, ")).collect();
    let header = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // Ten bytes come before the header and a line end after it, and the elements start on a multiple of 64.
    let padded = (header.len() + 11).next_multiple_of(64) - 11;
    out.write_all(&[MAGIC, &[1, 0], &(padded as u16 + 1).to_le_bytes()].concat())?;
    writeln!(out, "{header:padded$}")?;
    Ok(elements::write(tensor, out)?)
}

pub(super) fn read_npz(mut archive: Archive) -> Outcome<Contents> {
    let names = archive.names()?;
    let comment = String::from_utf8_lossy(archive.comment());
    let values = comment.strip_prefix(values::KEY).map(values::from_json).transpose()?.unwrap_or_default();
    let entry = |name: String| {
        let tensor = archive.read(&name, read_npy)?;
        Ok((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), tensor))
    };
    Ok(Contents { tensors: names.into_iter().map(entry).collect::<Outcome<_>>()?, values })
}

/// The plain values go into the archive's comment, so that NumPy sees the tensors alone.
pub(super) fn write_npz(tensors: &Named, values: &Values, compress: bool, out: impl Write + Seek) -> Outcome<()> {
    let method = if compress { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    let (mut archive, options) = (ZipWriter::new(out), SimpleFileOptions::default().compression_method(method));
    if !values.is_empty() {
        let comment = format!("{} {}", values::KEY, values::to_json(values));
        archive.set_comment(comment).map_err(|_| {
            let text =
                "an `.npz` file has only 64 KiB for plain values; keep long lists in tensors, or save as safetensors";
            Problem::new(ErrorKind::Value, text)
        })?;
    }
    for (name, tensor) in tensors {
        let large = tensor.numel() * tensor.dtype().size() >= 1 << 31;
        archive.start_file(format!("{name}.npy"), options.large_file(large))?;
        write_npy(tensor, &mut archive).map_err(|problem| problem.within(excerpt(name)))?;
    }
    archive.finish()?;
    Ok(())
}
