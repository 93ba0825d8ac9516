//! What `torch.save` writes: a pickle that describes each tensor as a view of a storage, and the storages' bytes.

mod arrays;
mod pickle;
mod view;
mod walk;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};

use self::pickle::damaged;
use self::view::Storage;
use self::walk::Listing;
use super::archive::Archive;
use super::contents::Contents;
use super::limits::check_header;
use super::memory;
use super::problem::{Outcome, require};

/// Files from before PyTorch 1.6 start with a pickle of one number, which is binary or, in protocol 1, decimal.
pub(super) fn is_legacy(start: &[u8]) -> bool {
    let binary = start.windows(10).any(|bytes| bytes == b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19");
    start.starts_with(&[0x80]) && binary || start.starts_with(b"L119547037146038801333356L")
}

/// Reads the format of PyTorch 1.6 and later. `folder` is the one in the archive that has `data.pkl`.
pub(super) fn read_archive(mut archive: Archive, folder: &str) -> Outcome<Contents> {
    archive.allow_missing_checksums();
    let pickle = archive.read(&format!("{folder}data.pkl"), |input, len| {
        check_header(len, len)?;
        let pickle = pickle::read(&mut BufReader::new(&mut *input))?;
        Archive::read_to_checksum(input)?;
        Ok(pickle)
    })?;
    let (listing, order) = (Listing::of(&pickle)?, format!("{folder}byteorder"));
    let big_endian = archive.names()?.contains(&order)
        && archive.read(&order, |input, _| Ok(std::io::read_to_string(input.take(16))? == "big"))?;
    let mut storages = BTreeMap::new();
    for (&key, &(encoding, len)) in &listing.storages {
        let encoding = encoding.big_endian(big_endian);
        let storage = archive.read(&format!("{folder}data/{key}"), |input, found| {
            let needed = encoding.bytes(&[len])?;
            require!(found == needed, "it has {found} bytes, but its {len} elements need {needed}");
            encoding.read(&[len], |bytes| input.read_exact(bytes))
        })?;
        memory::expect_headroom(storages.len())?;
        storages.insert(key, storage);
    }
    listing.build(&storages)
}

/// Reads the older format: three pickles of preamble, the contents, a list of storages, and each one's length and bytes.
pub(super) fn read_legacy(file: File) -> Outcome<Contents> {
    let (file_len, mut input) = (file.metadata()?.len(), BufReader::new(file));
    (0..3).try_for_each(|_| pickle::read(&mut input).map(drop))?;
    let (pickle, keys) = (pickle::read(&mut input)?, pickle::read(&mut input)?);
    let (listing, mut storages) = (Listing::of(&pickle)?, BTreeMap::new());
    // The storages of objects that are passed over lie between the others, so their sizes are needed too.
    let mut described = BTreeMap::new();
    for storage in (0..pickle.objects.len()).filter_map(|id| Storage::of(&pickle, id).ok()) {
        memory::expect_headroom(described.len())?;
        described.insert(storage.key, storage);
    }
    for &key in keys.sequence(keys.root)? {
        let storage = described.get(keys.text(key)?).ok_or_else(|| damaged("a storage belongs to no tensor"))?;
        let mut stated = [0; 8];
        input.read_exact(&mut stated)?;
        require!(u64::from_le_bytes(stated) == storage.len as u64, "the file is damaged: a storage has two lengths");
        let (needed, found) = (storage.bytes()?, file_len.saturating_sub(input.stream_position()?));
        require!(needed <= found, "the file is cut short: a storage needs {needed} bytes, but it has {found}");
        if let Some(&(encoding, len)) = listing.storages.get(storage.key) {
            require!(encoding.bytes(&[len])? == needed, "the file is damaged: a storage has two lengths");
            memory::expect_headroom(storages.len())?;
            storages.insert(storage.key, encoding.read(&[len], |bytes| input.read_exact(bytes))?);
        } else {
            input.seek_relative(needed as i64)?;
        }
    }
    listing.build(&storages)
}
