//! Temporary files that a later write removes, if the process that made them was killed.
//!
//! Listing the whole folder to find them would make filling a folder quadratic. So each is registered by an empty *claim*
//! of the same name in a hidden subfolder, which exists only while it has claims. A writer keeps its claim locked, and
//! the lock dies with the process. Claims only serve the tidying, so no failure here fails a write.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

const CLAIMS: &str = ".furnace-saving";
const PREFIX: &str = ".furnace-";
const SUFFIX: &str = ".partial";

/// Where a lock cannot be trusted, a file is abandoned if nothing was written to it for this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);

/// How the names of this machine's files start. A cluster's file system may keep each machine's locks from the others.
static OWN_PREFIX: LazyLock<String> = LazyLock::new(|| {
    let host = fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("{PREFIX}{:08x}-", BuildHasherDefault::<DefaultHasher>::default().hash_one(host) as u32)
});

/// The name of a temporary file. Dropping it removes the file, unless that was renamed.
pub(crate) struct Temporary {
    folder: PathBuf,
    name: String,
    claim: Option<File>,
}

impl Temporary {
    /// Chooses and claims a name, after making room by removing what killed writes left.
    pub(crate) fn reserve(folder: &Path) -> Temporary {
        remove_abandoned(folder);
        let name = format!("{}{:016x}{SUFFIX}", *OWN_PREFIX, RandomState::new().hash_one(0));
        // Another writer can remove the empty subfolder, or a claim that is not yet locked, at any moment.
        let claim = (0..4).find_map(|_| claim(&folder.join(CLAIMS), &name));
        Temporary { folder: folder.to_owned(), name, claim }
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        remove(&self.folder, &self.name, self.claim.take());
        // This fails while others have claims.
        let _ = fs::remove_dir(self.folder.join(CLAIMS));
    }
}

fn claim(claims: &Path, name: &str) -> Option<File> {
    let _ = fs::create_dir(claims);
    let claim = File::create_new(claims.join(name)).ok()?;
    let _ = claim.lock();
    claims.join(name).exists().then_some(claim)
}

/// The claim goes last, so that no file is ever without one, and is unlocked only then.
fn remove(folder: &Path, name: &str, claim: Option<File>) {
    let _ = fs::remove_file(folder.join(name));
    let _ = fs::remove_file(folder.join(CLAIMS).join(name));
    drop(claim);
}

fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder.join(CLAIMS)).into_iter().flatten().flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        if !(name.starts_with(PREFIX) && name.ends_with(SUFFIX) && entry.file_type().is_ok_and(|kind| kind.is_file())) {
            continue;
        }
        // NFS locks only a file that is open for writing.
        let Ok(claim) = File::options().write(true).open(entry.path()) else { continue };
        let is_abandoned = match claim.try_lock() {
            Err(TryLockError::WouldBlock) => false,
            Ok(()) if name.starts_with(&*OWN_PREFIX) => true,
            _ => {
                let written =
                    fs::metadata(folder.join(&name)).or_else(|_| claim.metadata()).and_then(|it| it.modified());
                written.is_ok_and(|time| time.elapsed().is_ok_and(|pause| pause > LONGEST_PAUSE))
            }
        };
        if is_abandoned {
            remove(folder, &name, Some(claim));
        }
    }
}
