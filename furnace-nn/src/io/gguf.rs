//! GGUF, the format of llama.cpp: metadata, a table of tensors, and then their bytes, each from a multiple of the alignment.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use furnace_core::{DType, Quantization, Result};

use super::contents::{Contents, Stored};
use super::deferred::Deferred;
use super::limits::{self, check_header, count_elements};
use super::memory;
use super::problem::{Outcome, about, excerpt, malformed, require};

pub(super) const MAGIC: &[u8; 4] = b"GGUF";

/// A value in the metadata of a GGUF file. Numbers of every width are widened.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum GgufValue {
    /// A signed or unsigned integer.
    Int(i128),
    /// An `f32` or an `f64`.
    Float(f64),
    /// True or false.
    Bool(bool),
    /// A string. Bytes that are not UTF-8 become U+FFFD.
    Text(String),
    /// An array, such as a tokenizer's vocabulary.
    List(Vec<GgufValue>),
}

impl GgufValue {
    /// The value of an integer that fits.
    pub fn as_usize(&self) -> Option<usize> {
        if let GgufValue::Int(value) = *self { value.try_into().ok() } else { None }
    }

    /// The value of any number.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            GgufValue::Int(value) => Some(value as f64),
            GgufValue::Float(value) => Some(value),
            _ => None,
        }
    }

    /// The text of a string.
    pub fn as_str(&self) -> Option<&str> {
        if let GgufValue::Text(text) = self { Some(text) } else { None }
    }

    /// The items of an array.
    pub fn as_list(&self) -> Option<&[GgufValue]> {
        if let GgufValue::List(items) = self { Some(items) } else { None }
    }
}

/// Reads the metadata of a GGUF file, such as `llama.block_count`. [`load`](super::load) and [`load_map`](super::load_map) read
/// its tensors.
pub fn read_gguf_metadata(path: impl AsRef<Path>) -> Result<BTreeMap<String, GgufValue>> {
    about("read_gguf_metadata", path.as_ref(), || Ok(Header::open(&File::open(&path)?)?.metadata()?.1))
}

pub(super) fn read(file: File) -> Outcome<Contents> {
    let file = Arc::new(file);
    let mut header = Header::open(&file)?;
    let (count, metadata) = header.metadata()?;
    let alignment = metadata.get("general.alignment").map_or(Some(32), GgufValue::as_usize);
    let Some(alignment) = alignment.filter(|alignment| alignment.is_power_of_two()) else {
        return Err(malformed!("`general.alignment` is not a power of two"));
    };
    let mut entries = Vec::new();
    for _ in 0..header.claim(count, 24)? {
        let name = header.text()?;
        let entry = header.entry().map_err(|problem| problem.within(excerpt(&name)))?;
        memory::push(&mut entries, (name, entry))?;
    }
    // Tensors that overlapped could take any multiple of the file's size in memory.
    entries.sort_by_key(|(_, entry)| (entry.offset, !entry.shape.contains(&0)));
    let (data, mut end) = (header.position.next_multiple_of(alignment as u64), 0);
    let mut tensors = Vec::new();
    for (name, entry) in entries {
        let start = data.saturating_add(entry.offset);
        let (stored, bytes) = entry.stored(&file, start).map_err(|problem| problem.within(excerpt(&name)))?;
        require!(start >= end, "{} overlaps the tensor before it", excerpt(&name));
        end = start.saturating_add(bytes);
        require!(
            end <= header.len,
            "the file is cut short: {} ends at byte {end}, but it has {}",
            excerpt(&name),
            header.len
        );
        memory::push(&mut tensors, (name, stored))?;
    }
    Ok(Contents { tensors, ..Contents::default() })
}

/// A row of the table of tensors.
struct Entry {
    shape: Vec<usize>,
    /// The number of its type in ggml.
    kind: u32,
    offset: u64,
}

impl Entry {
    /// The tensor, and its bytes.
    fn stored(self, file: &Arc<File>, start: u64) -> Outcome<(Stored, u64)> {
        let Entry { mut shape, kind, .. } = self;
        let (dtype, format) = match (dtype_of(kind), format_of(kind)) {
            (Some(dtype), _) => (dtype, None),
            (_, Some(format)) => (DType::U8, Some(format)),
            _ => return Ok((Stored::of_unknown_dtype(&format!("ggml's type {kind}")), 0)),
        };
        count_elements(&shape)?;
        if let Some(format) = format {
            let Some(last) = shape.last_mut().filter(|last| last.is_multiple_of(format.block_len())) else {
                return Err(malformed!("the rows of {shape:?} are not whole blocks of {format}"));
            };
            *last = *last / format.block_len() * format.block_bytes();
        }
        let bytes = (count_elements(&shape)? * dtype.size()) as u64;
        let stored = Stored::Deferred(Deferred { file: file.clone(), start, dtype, shape });
        Ok((
            if let Some(format) = format { Stored::Blocks(Box::new(stored), format, DType::F32) } else { stored },
            bytes,
        ))
    }
}

fn dtype_of(kind: u32) -> Option<DType> {
    Some(match kind {
        0 => DType::F32,
        1 => DType::F16,
        24 => DType::I8,
        25 => DType::I16,
        26 => DType::I32,
        27 => DType::I64,
        28 => DType::F64,
        30 => DType::BF16,
        _ => return None,
    })
}

fn format_of(kind: u32) -> Option<Quantization> {
    Some(match kind {
        2 => Quantization::Q4_0,
        3 => Quantization::Q4_1,
        6 => Quantization::Q5_0,
        7 => Quantization::Q5_1,
        8 => Quantization::Q8_0,
        10 => Quantization::Q2K,
        11 => Quantization::Q3K,
        12 => Quantization::Q4K,
        13 => Quantization::Q5K,
        14 => Quantization::Q6K,
        20 => Quantization::Iq4Nl,
        23 => Quantization::Iq4Xs,
        _ => return None,
    })
}

/// Reads all that comes before the tensors' bytes, within the limits.
struct Header<'a> {
    reader: BufReader<&'a File>,
    position: u64,
    /// That of the file.
    len: u64,
    /// The values and tensors that have been claimed so far.
    objects: u64,
}

impl<'a> Header<'a> {
    fn open(file: &'a File) -> Outcome<Self> {
        let mut header = Header { reader: BufReader::new(file), position: 0, len: file.metadata()?.len(), objects: 0 };
        require!(header.bytes()? == *MAGIC, "this is not a GGUF file");
        let version = u32::from_le_bytes(header.bytes()?);
        require!(version.swap_bytes() != 3, "this GGUF file is big-endian; convert it with `gguf-convert-endian`");
        require!(matches!(version, 2 | 3), "it has version {version} of GGUF, but only 2 and 3 can be read");
        Ok(header)
    }

    /// The number of tensors, and the metadata.
    fn metadata(&mut self) -> Outcome<(u64, BTreeMap<String, GgufValue>)> {
        let (tensors, count, mut metadata) = (self.count()?, self.count()?, BTreeMap::new());
        for _ in 0..self.claim(count, 13)? {
            let (key, kind) = (self.text()?, u32::from_le_bytes(self.bytes()?));
            let value = self.value(kind, 0).map_err(|problem| problem.within(excerpt(&key)))?;
            require!(!metadata.contains_key(&key), "two values have the key {}", excerpt(&key));
            memory::expect_headroom(metadata.len())?;
            metadata.insert(key, value);
        }
        Ok((tensors, metadata))
    }

    fn value(&mut self, kind: u32, depth: usize) -> Outcome<GgufValue> {
        Ok(match kind {
            0 => GgufValue::Int(u8::from_le_bytes(self.bytes()?).into()),
            1 => GgufValue::Int(i8::from_le_bytes(self.bytes()?).into()),
            2 => GgufValue::Int(u16::from_le_bytes(self.bytes()?).into()),
            3 => GgufValue::Int(i16::from_le_bytes(self.bytes()?).into()),
            4 => GgufValue::Int(u32::from_le_bytes(self.bytes()?).into()),
            5 => GgufValue::Int(i32::from_le_bytes(self.bytes()?).into()),
            6 => GgufValue::Float(f32::from_le_bytes(self.bytes()?).into()),
            7 => GgufValue::Bool(self.bytes()? != [0]),
            8 => GgufValue::Text(self.text()?),
            9 => {
                require!(depth < limits::NESTING, "arrays are nested deeper than the limit of {}", limits::NESTING);
                let (kind, count) = (u32::from_le_bytes(self.bytes()?), self.count()?);
                GgufValue::List(memory::try_collect((0..self.claim(count, 1)?).map(|_| self.value(kind, depth + 1)))?)
            }
            10 => GgufValue::Int(self.count()?.into()),
            11 => GgufValue::Int(i64::from_le_bytes(self.bytes()?).into()),
            12 => GgufValue::Float(f64::from_le_bytes(self.bytes()?)),
            _ => return Err(malformed!("the file is damaged: there is no type {kind} of value")),
        })
    }

    fn entry(&mut self) -> Outcome<Entry> {
        let rank = u32::from_le_bytes(self.bytes()?);
        let sizes = (0..self.claim(rank.into(), 8)?).map(|_| Ok(self.count()?.try_into().unwrap_or(usize::MAX)));
        let mut shape = memory::try_collect(sizes)?;
        // The file has the innermost size first.
        shape.reverse();
        Ok(Entry { shape, kind: u32::from_le_bytes(self.bytes()?), offset: self.count()? })
    }

    /// Checks that there can be `count` more objects, each of at least `bytes`.
    fn claim(&mut self, count: u64, bytes: u64) -> Outcome<usize> {
        self.objects = self.objects.saturating_add(count);
        let (objects, limit) = (self.objects, limits::OBJECTS as u64);
        require!(objects <= limit, "{objects} values and tensors are over the limit of {limit}");
        check_header(self.position + count * bytes, self.len)?;
        Ok(count as usize)
    }

    fn advance(&mut self, bytes: u64) -> Outcome<()> {
        self.position = self.position.saturating_add(bytes);
        check_header(self.position, self.len)
    }

    fn bytes<const N: usize>(&mut self) -> Outcome<[u8; N]> {
        let mut bytes = [0; N];
        self.advance(N as u64)?;
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn count(&mut self) -> Outcome<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> Outcome<String> {
        let len = self.count()?;
        self.advance(len)?;
        let mut bytes = memory::zeroed(len as usize)?;
        self.reader.read_exact(&mut bytes)?;
        String::from_utf8(bytes).or_else(|error| {
            // Each byte may become three, in a string that doubles.
            memory::expect_room(6 * len as usize)?;
            Ok(String::from_utf8_lossy(error.as_bytes()).into_owned())
        })
    }
}
