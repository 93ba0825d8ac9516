//! Compiled kernels on disk. Nothing that goes wrong here is an error: the kernel is then compiled again.
//!
//! An entry is a line `CHECKSUM KEY_BYTES`, the key, and the compiled kernel. The whole key is compared, so a clash of file
//! names does no harm. Entries appear by renaming, so another process sees all of one or none.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use crate::settings::cache_megabytes;

const DEFAULT_MEGABYTES: u64 = 512;
const EXTENSION: &str = "kernel";

pub(crate) struct DiskCache {
    folder: PathBuf,
    limit: u64,
    /// The bytes that may be written before the folder is measured again.
    room: AtomicU64,
    writes: AtomicU64,
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

fn default_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches =
        || variable("XDG_CACHE_HOME").or(variable("LOCALAPPDATA")).or(variable("HOME").map(|home| home.join(".cache")));
    variable("FURNACE_CUDA_CACHE").or_else(|| Some(caches()?.join("furnace").join("kernels")))
}

impl DiskCache {
    pub(crate) fn shared() -> Option<&'static DiskCache> {
        static SHARED: LazyLock<Option<DiskCache>> = LazyLock::new(|| {
            // Opening a device has refused a value that is not a number.
            let limit = cache_megabytes().ok().flatten().unwrap_or(DEFAULT_MEGABYTES).saturating_mul(1 << 20);
            let folder = default_folder().filter(|_| limit > 0)?;
            Some(DiskCache { folder, limit, room: AtomicU64::new(0), writes: AtomicU64::new(0) })
        });
        SHARED.as_ref()
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{:016x}.{EXTENSION}", hash(key.as_bytes())))
    }

    fn header(key: &str, image: &[u8]) -> String {
        format!("{:016x} {}\n{key}", hash(image), key.len())
    }

    pub(crate) fn read(&self, key: &str) -> Option<Vec<u8>> {
        let mut entry = fs::read(self.path(key)).ok()?;
        let start = Self::header(key, &[]).len();
        let image = (start < entry.len()).then(|| entry.split_off(start))?;
        // The time of change orders the entries for eviction.
        _ = File::options().write(true).open(self.path(key)).and_then(|file| file.set_modified(SystemTime::now()));
        (entry == Self::header(key, &image).as_bytes()).then_some(image)
    }

    pub(crate) fn write(&self, key: &str, image: &[u8]) {
        let entry = [Self::header(key, image).as_bytes(), image].concat();
        let number = self.writes.fetch_add(1, Ordering::Relaxed);
        let partial = self.path(key).with_extension(format!("{}-{number}.{EXTENSION}", std::process::id()));
        let written = fs::create_dir_all(&self.folder)
            .and_then(|()| fs::write(&partial, &entry))
            .and_then(|()| fs::rename(&partial, self.path(key)));
        let spend = |room: u64| room.checked_sub(entry.len() as u64);
        if written.is_err() {
            _ = fs::remove_file(partial);
        } else if self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_err() {
            _ = self.evict();
        }
    }

    /// Removes the entries that were used longest ago, and leaves room for this process to write an eighth of the limit.
    fn evict(&self) -> io::Result<()> {
        let mut entries: Vec<(SystemTime, u64, PathBuf)> = fs::read_dir(&self.folder)?
            .flatten()
            .filter(|entry| entry.path().extension().is_some_and(|extension| extension == EXTENSION))
            .filter_map(|entry| entry.metadata().and_then(|data| Ok((data.modified()?, data.len(), entry.path()))).ok())
            .collect();
        entries.sort();
        let (room, mut kept) = (self.limit / 8, 0);
        for (_, bytes, path) in entries.into_iter().rev() {
            kept += bytes;
            if kept > self.limit - room {
                _ = fs::remove_file(path);
            }
        }
        self.room.store(room, Ordering::Relaxed);
        Ok(())
    }
}
