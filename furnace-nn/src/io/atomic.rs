//! Replacing a file so that a kill or a full disk at any moment leaves the old one or the new one.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::problem::Outcome;

const SUFFIX: &str = ".partial";

/// Removes a temporary file that never took its place.
struct Temporary(PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        // After the rename there is nothing here to remove.
        let _ = fs::remove_file(&self.0);
    }
}

/// Has `write` fill a temporary file beside `path`, flushes that to the disk and renames it. Missing folders are made.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Outcome<()>) -> Outcome<()> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A pipe or a device must be written to, not replaced.
        return fill(&File::create(path)?, write);
    }
    // This follows links, so that a link stays one.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::Error::other("this is not the name of a file").into());
    };
    fs::create_dir_all(folder)?;
    // The name is shortened to leave room for the rest within the file system's limit.
    let prefix = format!(".{}.", name.to_string_lossy().chars().take(50).collect::<String>());
    remove_abandoned(folder, &prefix);

    let temporary = Temporary(folder.join(format!("{prefix}{:016x}{SUFFIX}", RandomState::new().hash_one(0))));
    let file = File::create_new(&temporary.0)?;
    // The lock dies with this process, which is how a later save knows that the file was abandoned. A file system that
    // has no locks, or no permissions, can still be saved to.
    let _ = file.lock();
    if let Some(old) = old {
        let _ = file.set_permissions(old.permissions());
    }
    fill(&file, write)?;
    file.sync_all()?;
    fs::rename(&temporary.0, &path)?;
    // This makes the rename outlast a power cut. Windows cannot open a folder so, and journals the rename itself.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

fn fill(file: &File, write: impl FnOnce(&mut BufWriter<&File>) -> Outcome<()>) -> Outcome<()> {
    let mut writer = BufWriter::new(file);
    write(&mut writer)?;
    Ok(writer.flush()?)
}

/// Removes what killed saves left. An empty file is left alone, since its writer may be about to lock it.
fn remove_abandoned(folder: &Path, prefix: &str) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let ours = entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(SUFFIX));
        if ours
            && entry.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
