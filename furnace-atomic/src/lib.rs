//! Replacing a file so that a kill or a full disk at any moment leaves the old one or the new one.
//!
//! Everything that Furnace writes for its users goes through [`replace`].

mod temporary;

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use temporary::Temporary;

/// As many links as Linux follows.
const MOST_LINKS: usize = 40;

/// Has `write` fill a temporary file beside `path`, flushes that to the disk and renames it. Missing folders are made.
///
/// A link stays a link, and a read-only file is not replaced. What killed writes left in the folder is removed.
pub fn replace<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<(), E>,
) -> Result<(), E> {
    if path.as_os_str().is_empty() {
        return Err(io::Error::other("the path is empty").into());
    }
    let old = fs::metadata(path).ok();
    match &old {
        // A pipe or a device must be written to, not replaced.
        Some(old) if !old.is_file() => return fill(&File::create(path)?, write),
        Some(old) => expect_writable(path, old)?,
        None => {}
    }
    let path = follow_links(path)?;
    let Some(folder) = path.parent().filter(|_| path.file_name().is_some()) else {
        return Err(io::Error::other("this is not the name of a file").into());
    };
    fs::create_dir_all(folder)?;

    let temporary = Temporary::reserve(folder);
    let file = File::create_new(temporary.path())?;
    if let Some(old) = old {
        // A file system that has no permissions can still be saved to.
        let _ = file.set_permissions(old.permissions());
    }
    fill(&file, write)?;
    sync(&file)?;
    drop(file);
    fs::rename(temporary.path(), &path)?;
    // This makes the rename outlast a power cut. Windows cannot open a folder so, and journals the rename itself.
    let _ = File::open(folder).and_then(|folder| sync(&folder));
    Ok(())
}

/// A rename needs only the folder's permission, so it would replace a file that may not be written.
fn expect_writable(path: &Path, old: &Metadata) -> io::Result<()> {
    let is_denied = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
    if old.permissions().readonly() || File::options().write(true).open(path).is_err_and(is_denied) {
        let text = "the file is read-only; make it writable, remove it, or choose another name";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, text));
    }
    Ok(())
}

/// Unlike `canonicalize`, this also follows a link whose target does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(io::Error::other("its links lead in a circle"))
}

fn fill<E: From<io::Error>>(file: &File, write: impl FnOnce(&mut BufWriter<&File>) -> Result<(), E>) -> Result<(), E> {
    let mut writer = BufWriter::new(file);
    write(&mut writer)?;
    Ok(writer.flush()?)
}

/// Flushes a file as far as its file system can.
///
/// On macOS `sync_all` asks the drive itself to flush, which SMB shares and others cannot do, though they have `fsync`.
#[cfg(unix)]
fn sync(file: &File) -> io::Result<()> {
    use std::os::fd::{AsFd, BorrowedFd};

    // SAFETY: this is the function's signature in POSIX, a `BorrowedFd` is an `int`, and any open file may be given.
    #[allow(unsafe_code)]
    unsafe extern "C" {
        safe fn fsync(file: BorrowedFd<'_>) -> std::ffi::c_int;
    }

    // File systems differ in how they say so. Any other error means that data was lost.
    let is_unsupported = |error: &io::Error| {
        error.raw_os_error().is_some_and(|code| [libc::ENOTSUP, libc::ENOTTY, libc::EINVAL].contains(&code))
    };
    let outcome = match file.sync_all() {
        Err(error) if is_unsupported(&error) && fsync(file.as_fd()) != 0 => Err(io::Error::last_os_error()),
        outcome => outcome,
    };
    outcome.or_else(|error| if is_unsupported(&error) { Ok(()) } else { Err(error) })
}

#[cfg(not(unix))]
fn sync(file: &File) -> io::Result<()> {
    file.sync_all()
}
