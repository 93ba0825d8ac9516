//! Telling a file's format by its contents, and following folders and indexes to the files that they stand for.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Component, Path};

use furnace_core::ErrorKind;
use serde_json::Value;

use super::archive::Archive;
use super::contents::Contents;
use super::limits::check_header;
use super::problem::{Outcome, Problem, excerpt, malformed, require};
use super::{gguf, memory, numpy, pytorch, quantized, safetensors};

/// What a model's folder has its weights in, in the order of preference.
const IN_FOLDER: [&str; 4] =
    ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];

/// Reads every tensor onto the CPU, or notes where a large one lies.
pub(super) fn read(path: &Path) -> Outcome<Contents> {
    let mut contents = if path.is_dir() {
        let Some(name) = IN_FOLDER.iter().find(|name| path.join(name).is_file()) else {
            return Err(Problem::new(ErrorKind::Io, format_args!("this is a folder, with none of {IN_FOLDER:?}")));
        };
        read_file(&path.join(name), true).map_err(|problem| problem.within(name))
    } else {
        read_file(path, true)
    }?;
    quantized::read_marks(&mut contents)?;
    Ok(contents)
}

fn read_file(path: &Path, may_be_index: bool) -> Outcome<Contents> {
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    let len = file.metadata()?.len();
    (&mut file).take(64).read_to_end(&mut start)?;
    file.rewind()?;
    let text = start.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&start).trim_ascii_start();
    match &start[..] {
        [] => Err(malformed!("the file is empty")),
        _ if start.starts_with(numpy::MAGIC) => numpy::read_npy(&mut file, len),
        _ if start.starts_with(gguf::MAGIC) => gguf::read(file),
        // This comes early because the header's length can look like any other format's start. None has zeros after it.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => safetensors::read(file),
        [b'P', b'K', 3 | 5, ..] => read_archive(Archive::open(file)?),
        _ if pytorch::is_legacy(&start) => pytorch::read_legacy(file),
        [0x80, 2..=5, ..] => Err(malformed!("this is a pickle that `torch.save` did not write, or is cut short")),
        _ if text.starts_with(b"{") && may_be_index => read_shards(path, file, len),
        _ if text.starts_with(b"version https://git-lfs") => {
            Err(malformed!("this is a Git LFS pointer, not the file itself; run `git lfs pull`"))
        }
        _ if text.starts_with(b"<") => Err(malformed!("this is a web page, not a file of tensors; download it again")),
        _ => Err(malformed!(
            "this is not a safetensors, NumPy or PyTorch file, nor GGUF, or its start is damaged or cut short"
        )),
    }
}

fn read_archive(archive: Archive) -> Outcome<Contents> {
    let names = archive.names()?;
    match names.iter().find_map(|name| name.strip_suffix("data.pkl")) {
        Some(folder) => pytorch::read_archive(archive, folder),
        None => numpy::read_npz(archive),
    }
}

/// Reads the files that an index names in its `weight_map`.
fn read_shards(path: &Path, file: File, len: u64) -> Outcome<Contents> {
    check_header(len, len)?;
    let text = std::io::read_to_string(BufReader::new(file))?;
    memory::expect_room_for_json(text.as_bytes())?;
    let index: Value = serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
        .map_err(|error| malformed!("the index of shards is damaged: {error}"))?;
    let not_an_index =
        || malformed!("this JSON has no `weight_map` from names to files, so it is not an index of shards");
    let mut shards = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (name, shard) in index["weight_map"].as_object().ok_or_else(not_an_index)? {
        shards.entry(shard.as_str().ok_or_else(not_an_index)?).or_default().insert(name);
    }
    let mut all = Contents::default();
    for (shard, mut listed) in shards {
        let inside = Path::new(shard).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        require!(inside, "the shard {} lies outside the index's folder", excerpt(shard));
        let Contents { tensors, values, passed_over } =
            read_file(&path.with_file_name(shard), false).map_err(|problem| problem.within(excerpt(shard)))?;
        all.values.extend(values);
        all.passed_over.try_reserve(passed_over.len())?;
        all.passed_over.extend(passed_over);
        all.tensors.try_reserve(tensors.len())?;
        all.tensors.extend(tensors.into_iter().inspect(|(name, _)| _ = listed.remove(&**name)));
        if let Some(name) = listed.first() {
            return Err(malformed!("the shard {} lacks {}, which the index lists", excerpt(shard), excerpt(name)));
        }
    }
    Ok(all)
}
