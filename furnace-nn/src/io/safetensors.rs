//! The safetensors format: the length of a JSON header, the header, and then each tensor's bytes.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::thread;

use furnace_core::{DType, Tensor};
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::{Map, Value, json};

use super::contents::{Contents, Stored};
use super::elements::{self, Encoding};
use super::float8::Float8;
use super::limits::{check_header, count_elements};
use super::memory;
use super::problem::{Outcome, excerpt, malformed, require};
use super::values::{self, Values};

/// The version of the names and meanings of the leaves that Furnace's own trees save. Every older one stays readable.
const VERSION: u64 = 1;
const VERSION_KEY: &str = "furnace_format";
/// The format has no dtype for `c128`. Such tensors are stored as `view_as_real` gives them, and this lists their names.
const PAIRS_KEY: &str = "furnace_c128";
const METADATA_KEY: &str = "__metadata__";

/// A thread is worth starting for this many bytes. Most of the time goes on faulting pages in, which threads share well.
const BYTES_PER_THREAD: usize = 1 << 20;

/// From this size up, the system maps a buffer's pages only as they are written, so its unused end costs nothing.
const SMALL_BYTES: usize = 128 << 10;
/// About how much one small tensor can keep alive.
const RUN_BYTES: usize = 1 << 20;

fn encoding(name: &str) -> Option<Encoding> {
    match name {
        "U16" => Some(Encoding::unsigned(DType::I16)),
        "U32" => Some(Encoding::unsigned(DType::I32)),
        "U64" => Some(Encoding::unsigned(DType::I64)),
        "F8_E4M3" => Some(Encoding::float8(Float8::E4m3fn)),
        "F8_E4M3FNUZ" => Some(Encoding::float8(Float8::E4m3fnuz)),
        "F8_E5M2" => Some(Encoding::float8(Float8::E5m2)),
        "F8_E5M2FNUZ" => Some(Encoding::float8(Float8::E5m2fnuz)),
        "F8_E8M0" => Some(Encoding::float8(Float8::E8m0fnu)),
        "C64" => Some(Encoding::of(DType::C64)),
        _ => DType::REAL.iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name)).copied().map(Encoding::of),
    }
}

pub(super) fn read(file: &File) -> Outcome<Contents> {
    let (mut prefix, len) = ([0; 8], file.metadata()?.len());
    read_at(file, 0, &mut prefix)?;
    let (header_len, rest) = (u64::from_le_bytes(prefix), len.saturating_sub(8));
    check_header(header_len, rest)?;
    let mut header = memory::zeroed(header_len as usize)?;
    read_at(file, 8, &mut header)?;
    memory::expect_room_for_json(&header)?;
    let (header, unknown) = parse_header(&header)?;
    let (needed, found) = (header.data_len() as u64, rest - header_len);
    require!(found >= needed, "the file is cut short: its tensors need {needed} bytes, but it has {found}");
    require!(found == needed, "the file goes on for {} bytes after its last tensor", found - needed);

    let threads = thread::available_parallelism().map_or(1, usize::from).min(8);
    let names = header.offset_keys();
    let entries: Vec<_> = names
        .iter()
        .filter(|&name| !unknown.contains_key(name))
        .filter_map(|name| Some((name, header.info(name)?)))
        .collect();
    // Neighbours that are small share one buffer, because the pool rounds each buffer up by as much as a quarter.
    let together = |(_, a): &(_, &TensorInfo), (_, b): &(_, &TensorInfo)| {
        let small = |info: &TensorInfo| info.data_offsets.1 - info.data_offsets.0 < SMALL_BYTES;
        a.dtype == b.dtype
            && a.data_offsets.1 == b.data_offsets.0
            && small(a)
            && small(b)
            && a.data_offsets.0 / RUN_BYTES == b.data_offsets.0 / RUN_BYTES
    };
    let mut tensors = Vec::new();
    for run in entries.chunk_by(together) {
        let (_, TensorInfo { dtype, data_offsets, .. }) = run[0];
        let encoding = encoding(&dtype.to_string()).expect("the other dtypes were set aside");
        let counts =
            run.iter().map(|(name, info)| count_elements(&info.shape).map_err(|problem| problem.within(excerpt(name))));
        let (counts, start) = (counts.collect::<Outcome<Vec<_>>>()?, 8 + header_len + data_offsets.0 as u64);
        let elements = encoding.read(&[counts.iter().sum()], |bytes| read_in_parallel(file, start, bytes, threads))?;
        for ((name, info), part) in run.iter().zip(elements.split_with_sizes(counts, 0)) {
            memory::push(&mut tensors, (name.to_string(), encoding.stored(part.reshape(&info.shape))))?;
        }
    }
    if let Some(names) = header.metadata().as_ref().and_then(|metadata| metadata.get(PAIRS_KEY)) {
        join_pairs(&mut tensors, names)?;
    }
    for (name, tensor) in unknown {
        memory::push(&mut tensors, (name, tensor))?;
    }
    let values = header.metadata().as_ref().and_then(|metadata| metadata.get(values::KEY));
    let values = values.map(|json| values::from_json(json)).transpose()?.unwrap_or_default();
    Ok(Contents { tensors, values, ..Contents::default() })
}

fn join_pairs(tensors: &mut [(String, Stored)], names: &str) -> Outcome<()> {
    let names: HashSet<String> =
        serde_json::from_str(names).map_err(|error| malformed!("its list of complex tensors is damaged: {error}"))?;
    for (name, stored) in tensors.iter_mut().filter(|(name, _)| names.contains(name)) {
        match stored {
            Stored::Ready(pairs) if pairs.dtype() == DType::F64 && pairs.shape().last() == Some(&2) => {
                *pairs = pairs.view_as_complex().contiguous();
            }
            _ => return Err(malformed!("{} is listed as complex, but does not hold pairs of f64", excerpt(name))),
        }
    }
    Ok(())
}

/// Gives the header, and its tensors of unknown dtypes. The version is checked first, since a newer file may have anything
/// in the rest.
fn parse_header(bytes: &[u8]) -> Outcome<(Metadata, HashMap<String, Stored>)> {
    let damaged = |error| malformed!("the safetensors header is damaged: {error}");
    let mut header: Value = serde_json::from_slice(bytes).map_err(damaged)?;
    if let Some(version) = header[METADATA_KEY][VERSION_KEY].as_str() {
        require!(
            version.parse().is_ok_and(|version: u64| version <= VERSION),
            "it has format version {}, but Furnace {} reads only up to version {VERSION}; update Furnace",
            excerpt(version),
            env!("CARGO_PKG_VERSION")
        );
    }
    let mut unknown = HashMap::new();
    for (name, entry) in header.as_object_mut().into_iter().flatten() {
        if let Some(dtype) = entry["dtype"].as_str().filter(|dtype| encoding(dtype).is_none())
            && let (Some(start), Some(end)) = (entry["data_offsets"][0].as_u64(), entry["data_offsets"][1].as_u64())
        {
            unknown.insert(name.clone(), Stored::of_unknown_dtype(dtype));
            // As plain bytes it passes the checks of the `safetensors` crate, which may not know the dtype either.
            *entry = json!({ "dtype": "U8", "shape": [end.saturating_sub(start)], "data_offsets": [start, end] });
        }
    }
    Ok((serde_json::from_value(header).map_err(damaged)?, unknown))
}

fn read_in_parallel(file: &File, start: u64, bytes: &mut [u8], threads: usize) -> io::Result<()> {
    let share = bytes.len().div_ceil(threads).max(BYTES_PER_THREAD);
    let (first, rest) = bytes.split_at_mut(share.min(bytes.len()));
    thread::scope(|scope| {
        let spawn = |(part, number): (_, u64)| {
            thread::Builder::new().spawn_scoped(scope, move || read_at(file, start + number * share as u64, part))
        };
        let no_thread =
            |error| io::Error::new(io::ErrorKind::OutOfMemory, format!("no thread can be started: {error}"));
        let helpers = rest.chunks_mut(share).zip(1..).map(spawn).collect::<io::Result<Vec<_>>>().map_err(no_thread)?;
        read_at(file, start, first)?;
        helpers.into_iter().try_for_each(|helper| helper.join().expect("reading does not panic"))
    })
}

#[cfg(unix)]
fn read_at(file: &File, start: u64, bytes: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, start)
}

#[cfg(windows)]
fn read_at(file: &File, start: u64, bytes: &mut [u8]) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match std::os::windows::fs::FileExt::seek_read(file, &mut bytes[done..], start + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}

pub(super) fn write(mut tensors: Vec<(String, Tensor)>, values: &Values, out: &mut dyn Write) -> Outcome<()> {
    // With the widest elements first, every tensor is aligned for readers that map the file.
    tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
    // Hugging Face's loaders ask for `format`.
    let mut metadata = json!({ "format": "pt", VERSION_KEY: VERSION.to_string() });
    if !values.is_empty() {
        metadata[values::KEY] = values::to_json(values).into();
    }
    let as_pairs: Vec<&String> =
        tensors.iter().filter(|(_, x)| x.dtype() == DType::C128).map(|(name, _)| name).collect();
    if !as_pairs.is_empty() {
        metadata[PAIRS_KEY] = json!(as_pairs).to_string().into();
    }
    let (mut header, mut end) = (Map::from_iter([(METADATA_KEY.to_owned(), metadata)]), 0);
    for (name, tensor) in &tensors {
        require!(name != METADATA_KEY, "safetensors keeps the name `{METADATA_KEY}` for itself; rename that tensor");
        let (dtype, shape) = match tensor.dtype() {
            DType::C128 => (DType::F64, [tensor.shape(), &[2]].concat()),
            dtype => (dtype, tensor.shape().to_vec()),
        };
        let (dtype, start) = (dtype.name().to_ascii_uppercase(), end);
        end += tensor.numel() * tensor.dtype().size();
        header.insert(name.clone(), json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, end] }));
    }
    let mut header = Value::Object(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    // A file that could not be read back must not be written.
    check_header(header.len() as u64, u64::MAX)?;
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    Ok(tensors.iter().try_for_each(|(_, tensor)| elements::write(tensor, out))?)
}
