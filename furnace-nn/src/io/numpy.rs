//! NumPy's `.npy`, a Python dictionary and then the elements, and `.npz`, an archive of those.

use std::io::{self, Read, Seek, Write};

use furnace_core::{DType, ErrorKind, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::archive::Archive;
use super::contents::{Contents, Stored};
use super::elements::{self, Encoding};
use super::limits::check_header;
use super::memory;
use super::problem::{Outcome, Problem, excerpt, malformed, require};
use super::values::{self, Values};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

const CODES: [(&str, Encoding); 14] = [
    ("b1", Encoding::of(DType::Bool)),
    ("u1", Encoding::of(DType::U8)),
    ("i1", Encoding::of(DType::I8)),
    ("i2", Encoding::of(DType::I16)),
    ("i4", Encoding::of(DType::I32)),
    ("i8", Encoding::of(DType::I64)),
    ("f2", Encoding::of(DType::F16)),
    ("f4", Encoding::of(DType::F32)),
    ("f8", Encoding::of(DType::F64)),
    ("c8", Encoding::of(DType::C64)),
    ("c16", Encoding::of(DType::C128)),
    ("u2", Encoding::unsigned(DType::I16)),
    ("u4", Encoding::unsigned(DType::I32)),
    ("u8", Encoding::unsigned(DType::I64)),
];

/// What NumPy's name for a dtype, such as `<f4`, stands for.
pub(super) enum Elements {
    Numbers(Encoding),
    /// Extended floats, say, or the raw bytes that NumPy makes of `bf16`.
    UnknownNumbers(String),
    /// Text, dates, records or objects, which make no tensor, and words for them.
    Other(String),
}

impl Elements {
    pub(super) fn of(name: &str) -> Elements {
        let code = name.trim_start_matches(['<', '>', '|', '=']);
        match CODES.iter().find(|(known, _)| *known == code) {
            Some((_, encoding)) => Elements::Numbers(encoding.big_endian(name.starts_with('>'))),
            None if code.starts_with(['U', 'S', 'O', 'M', 'm']) => Elements::Other(excerpt(name)),
            None => Elements::UnknownNumbers(name.to_owned()),
        }
    }
}

/// How an array's elements are arranged.
pub(super) struct Arrangement {
    pub(super) shape: Vec<usize>,
    pub(super) fortran_order: bool,
}

impl Arrangement {
    pub(super) fn read(
        mut self,
        encoding: Encoding,
        fill: impl FnOnce(&mut [u8]) -> io::Result<()>,
    ) -> Outcome<Stored> {
        if !self.fortran_order {
            return Ok(encoding.stored(encoding.read(&self.shape, fill)?));
        }
        self.shape.reverse();
        let reversed: Vec<usize> = (0..self.shape.len()).rev().collect();
        Ok(encoding.stored(encoding.read(&self.shape, fill)?.permute(reversed).contiguous()))
    }
}

/// What an `.npy` file holds.
enum Array {
    Tensor(Stored),
    /// Words for its elements.
    Other(String),
}

pub(super) fn read_npy(input: &mut dyn Read, len: u64) -> Outcome<Contents> {
    match read_array(input, len)? {
        Array::Tensor(tensor) => Ok(Contents { tensors: vec![(String::new(), tensor)], ..Contents::default() }),
        Array::Other(elements) => {
            Err(malformed!("this is an array of {elements}, not of numbers; convert it with `astype`"))
        }
    }
}

/// Reads an array that takes all `len` bytes of `input`.
fn read_array(input: &mut dyn Read, len: u64) -> Outcome<Array> {
    let (mut start, mut header_len) = ([0; 8], [0; 4]);
    input.read_exact(&mut start)?;
    require!(start.starts_with(MAGIC), "this is not a NumPy array");
    require!(matches!(start[6], 1..=3), "version {} of the `.npy` format is not known", start[6]);
    let width = if start[6] == 1 { 2 } else { 4 };
    input.read_exact(&mut header_len[..width])?;
    let (header_len, rest) = (u64::from(u32::from_le_bytes(header_len)), len.saturating_sub(8 + width as u64));
    check_header(header_len, rest)?;
    let mut header = memory::zeroed(header_len as usize)?;
    input.read_exact(&mut header)?;
    // Parsing makes a few copies of it.
    memory::expect_room(header.len().saturating_mul(8))?;
    let (encoding, arrangement) = match parse_header(&String::from_utf8_lossy(&header))? {
        (Elements::Numbers(encoding), arrangement) => (encoding, arrangement),
        (Elements::UnknownNumbers(name), _) => return Ok(Array::Tensor(Stored::of_unknown_dtype(&name))),
        (Elements::Other(elements), _) => return Ok(Array::Other(elements)),
    };

    let shape = &arrangement.shape;
    let (needed, found) = (encoding.bytes(shape)?, rest - header_len);
    require!(found >= needed, "the file is cut short: the shape {shape:?} needs {needed} bytes, but it has {found}");
    require!(
        found == needed,
        "it goes on after the {needed} bytes of the shape {shape:?}; for many arrays, use `.npz`"
    );
    arrangement.read(encoding, |bytes| input.read_exact(bytes)).map(Array::Tensor)
}

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`, in any order and with any spacing.
fn parse_header(header: &str) -> Outcome<(Elements, Arrangement)> {
    let damaged = || malformed!("the NumPy header {} is damaged", excerpt(header.trim()));
    let compact = header.replace(char::is_whitespace, "").replace('"', "'");
    let value = |key: &str| compact.split_once(&format!("'{key}':")).map(|(_, value)| value).ok_or_else(damaged);
    let between = |value: &str, open, close| Some(value.strip_prefix(open)?.split_once(close)?.0.to_owned());

    let elements = if value("descr")?.starts_with('[') {
        Elements::Other("records".into())
    } else {
        Elements::of(&between(value("descr")?, '\'', '\'').ok_or_else(damaged)?)
    };
    let fortran_order = value("fortran_order")?.starts_with("True");
    let sizes = between(value("shape")?, '(', ')').ok_or_else(damaged)?;
    // Python 2 wrote an `L` after each size.
    let shape = sizes.split_terminator(',').map(|size| size.trim_end_matches('L').parse()).collect::<Result<_, _>>();
    let known_order = fortran_order || value("fortran_order")?.starts_with("False");
    Ok((elements, Arrangement { shape: shape.ok().filter(|_| known_order).ok_or_else(damaged)?, fortran_order }))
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
    let mut contents = Contents { values, ..Contents::default() };
    let mut has_arrays = names.is_empty();
    for name in names {
        let array = archive.read(&name, |input, len| {
            let mut start = Vec::new();
            input.take(MAGIC.len() as u64).read_to_end(&mut start)?;
            if start != MAGIC && !name.ends_with(".npy") {
                return Ok(None);
            }
            let array = read_array(&mut start.as_slice().chain(&mut *input), len)?;
            Archive::read_to_checksum(input)?;
            Ok(Some(array))
        })?;
        has_arrays |= array.is_some();
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        match array {
            Some(Array::Tensor(tensor)) => memory::push(&mut contents.tensors, (name, tensor))?,
            _ => memory::push(&mut contents.passed_over, name)?,
        }
    }
    require!(has_arrays, "this archive is neither NumPy's nor PyTorch's; if it holds such a file, unpack it");
    Ok(contents)
}

/// The plain values go into the archive's comment, so that NumPy sees the tensors alone.
pub(super) fn write_npz(
    tensors: &[(String, Tensor)],
    values: &Values,
    compress: bool,
    out: impl Write + Seek,
) -> Outcome<()> {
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
