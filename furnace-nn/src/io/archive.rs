//! Zip archives, which hold both NumPy's `.npz` and PyTorch's files.

use std::fs::File;
use std::io::{self, BufReader, Read};

use zip::ZipArchive;
use zip::result::ZipError;

use super::limits::check_inflation;
use super::problem::{Outcome, Problem, excerpt, malformed, require};

pub(super) struct Archive(ZipArchive<BufReader<File>>);

impl From<ZipError> for Problem {
    fn from(error: ZipError) -> Problem {
        match error {
            ZipError::Io(error) => error.into(),
            ZipError::InvalidArchive(_) => malformed!("the archive is damaged or cut short: {error}"),
            _ => malformed!("the archive cannot be read: {error}"),
        }
    }
}

impl Archive {
    pub(super) fn open(file: File) -> Outcome<Archive> {
        let (stored, archive) = (file.metadata()?.len(), ZipArchive::new(BufReader::new(file))?);
        require!(!archive.has_duplicate_names(), "the archive has two entries with one name");
        // Entries can overlap, so each one's being plausible is not enough.
        let claimed = (0..archive.len())
            .try_fold(0u64, |sum, index| archive.by_index_data(index).map(|entry| sum.saturating_add(entry.size())))?;
        check_inflation(stored, claimed)?;
        Ok(Archive(archive))
    }

    pub(super) fn comment(&self) -> &[u8] {
        self.0.comment()
    }

    /// The names of the files, without those that macOS adds.
    pub(super) fn names(&self) -> Outcome<Vec<String>> {
        let mut names = self.0.file_names().map(|name| Ok(name?.into_owned())).collect::<Outcome<Vec<_>>>()?;
        names.retain(|name| !name.ends_with('/') && !name.starts_with("__MACOSX/"));
        Ok(names)
    }

    /// Lends an entry and its length to `read`, and then checks its checksum.
    pub(super) fn read<T>(&mut self, name: &str, read: impl FnOnce(&mut dyn Read, u64) -> Outcome<T>) -> Outcome<T> {
        let whole = || {
            let mut entry = self.0.by_name(name)?;
            let len = entry.size();
            check_inflation(entry.compressed_size(), len)?;
            let value = read(&mut entry, len)?;
            // The checksum is compared on reaching the end.
            require!(io::copy(&mut entry.take(1), &mut io::sink())? == 0, "it is longer than the archive says");
            Ok(value)
        };
        whole().map_err(|problem: Problem| problem.within(excerpt(name)))
    }
}
