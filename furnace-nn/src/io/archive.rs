//! Zip archives, which hold both NumPy's `.npz` and PyTorch's files.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use zip::result::ZipError;
use zip::{ZipArchive, ZipReadOptions};

use super::limits::check_inflation;
use super::memory;
use super::problem::{Outcome, Problem, excerpt, malformed, require};

pub(super) struct Archive {
    zip: ZipArchive<BufReader<File>>,
    may_lack_checksums: bool,
}

impl From<ZipError> for Problem {
    fn from(error: ZipError) -> Problem {
        match error {
            ZipError::Io(error) => error.into(),
            ZipError::InvalidArchive(_) => malformed!("the archive is damaged or cut short: {error}"),
            _ => malformed!("the archive cannot be read: {error}"),
        }
    }
}

/// The size of the list of entries, by the record at the archive's end, or by its ZIP64 form if that one overflows.
fn directory_bytes(mut file: &File, len: u64) -> io::Result<u64> {
    // A comment of up to 64 KiB follows the records.
    let mut end = Vec::new();
    file.seek(SeekFrom::Start(len.saturating_sub(65 << 10)))?;
    file.read_to_end(&mut end)?;
    let after =
        |signature: &[u8], offset: usize| end.get(end.windows(4).rposition(|bytes| bytes == signature)? + offset..);
    Ok(match after(b"PK\x05\x06", 12).and_then(<[u8]>::first_chunk).map(|&size| u32::from_le_bytes(size)) {
        Some(u32::MAX) => {
            after(b"PK\x06\x06", 40).and_then(<[u8]>::first_chunk).map_or(0, |&size| u64::from_le_bytes(size))
        }
        size => size.unwrap_or(0).into(),
    })
}

impl Archive {
    pub(super) fn open(file: File) -> Outcome<Archive> {
        let stored = file.metadata()?.len();
        // The `zip` crate takes several times the directory's size, without asking.
        memory::expect_room(16 * directory_bytes(&file, stored)?.min(stored) as usize)?;
        let archive = ZipArchive::new(BufReader::new(file))?;
        require!(!archive.has_duplicate_names(), "the archive has two entries with one name");
        // Entries can overlap, so each one's being plausible is not enough.
        let claimed = (0..archive.len())
            .try_fold(0u64, |sum, index| archive.by_index_data(index).map(|entry| sum.saturating_add(entry.size())))?;
        check_inflation(stored, claimed)?;
        Ok(Archive { zip: archive, may_lack_checksums: false })
    }

    /// Takes a checksum of 0 for none. That is what PyTorch writes when it is told not to compute them.
    pub(super) fn allow_missing_checksums(&mut self) {
        self.may_lack_checksums = true;
    }

    pub(super) fn comment(&self) -> &[u8] {
        self.zip.comment()
    }

    /// The names of the files, without those that macOS adds.
    pub(super) fn names(&self) -> Outcome<Vec<String>> {
        let mut names = memory::try_collect(self.zip.file_names().map(|name| Ok(name?.into_owned())))?;
        names.retain(|name| !name.ends_with('/') && !name.starts_with("__MACOSX/"));
        Ok(names)
    }

    /// Reads the rest of an entry, so that damage is not taken for something to pass over.
    pub(super) fn read_to_checksum(entry: &mut dyn Read) -> io::Result<()> {
        io::copy(entry, &mut io::sink()).map(drop)
    }

    /// Lends an entry and its length to `read`, and checks its checksum if that reads all of it.
    pub(super) fn read<T>(&mut self, name: &str, read: impl FnOnce(&mut dyn Read, u64) -> Outcome<T>) -> Outcome<T> {
        let whole = || {
            let index = self.zip.index_for_name(name).ok_or(ZipError::FileNotFound)?;
            let unchecked = self.may_lack_checksums && self.zip.by_index_data(index)?.crc32() == 0;
            let mut entry = self.zip.by_index_with_options(index, ZipReadOptions::new().ignore_crc32(unchecked))?;
            let len = entry.size();
            check_inflation(entry.compressed_size(), len)?;
            let mut limited = (&mut entry).take(len);
            let value = read(&mut limited, len)?;
            // The checksum is compared on reaching the end.
            if limited.limit() == 0 {
                require!(io::copy(&mut entry.take(1), &mut io::sink())? == 0, "it is longer than the archive says");
            }
            Ok(value)
        };
        whole().map_err(|problem: Problem| problem.within(excerpt(name)))
    }
}
