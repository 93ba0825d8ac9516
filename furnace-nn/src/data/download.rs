//! Fetching files once, and only ever showing whole ones.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use furnace_core::internal::errors::ensure;
use furnace_core::{ErrorKind, Result};
use no_proxy::NoProxy;
use sha2::{Digest, Sha256};

use crate::io::problem::{Outcome, Problem, about, excerpt, require};

/// How long a server may stay silent.
const PATIENCE: Duration = Duration::from_secs(60);

const MOST_REDIRECTS: usize = 5;

/// Files to fetch into a folder, each with its SHA-256 checksum. Needs the feature `download`.
///
/// A file that is already there with the right checksum is not fetched again. A new one appears only when it is whole and
/// checked. Requests follow the system's certificates and the usual proxy variables, `NO_PROXY` included.
///
/// ```no_run
/// use furnace::data::{Download, LabeledImages, Split};
///
/// Download::mnist().fetch("data/mnist")?;
/// let training = LabeledImages::mnist("data/mnist", Split::Train)?;
/// # furnace::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Download {
    base_url: String,
    files: Vec<(String, String)>,
}

impl Download {
    /// Starts a list of files that lie under one address.
    pub fn new(base_url: &str) -> Download {
        Download { base_url: base_url.to_owned(), files: Vec::new() }
    }

    /// Adds a file. One whose name ends with `.tar.gz` is also unpacked.
    ///
    /// # Panics
    /// If `name` is not a plain file name, or `sha256` is not 64 hexadecimal digits.
    #[track_caller]
    pub fn file(mut self, name: &str, sha256: &str) -> Download {
        let plain = Path::new(name).file_name().is_some_and(|last| last == name);
        ensure!(plain, Value, "Download", "`{name}` is not a plain file name; put folders in the base address");
        let valid = sha256.len() == 64 && sha256.bytes().all(|digit| digit.is_ascii_hexdigit());
        ensure!(valid, Value, "Download", "a SHA-256 checksum has 64 hexadecimal digits, but got `{sha256}`");
        self.files.push((name.to_owned(), sha256.to_ascii_lowercase()));
        self
    }

    /// Fetches the same files from another address.
    pub fn mirror(self, base_url: &str) -> Download {
        Download { base_url: base_url.to_owned(), ..self }
    }

    /// The four files of MNIST (LeCun, Cortes and Burges), 12 MB in all.
    pub fn mnist() -> Download {
        Download::new("https://storage.googleapis.com/cvdf-datasets/mnist")
            .file("train-images-idx3-ubyte.gz", "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609")
            .file("train-labels-idx1-ubyte.gz", "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c")
            .file("t10k-images-idx3-ubyte.gz", "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6")
            .file("t10k-labels-idx1-ubyte.gz", "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6")
    }

    /// The binary version of CIFAR-10 (Krizhevsky, Nair and Hinton), 170 MB.
    pub fn cifar10() -> Download {
        Download::new("https://www.cs.toronto.edu/~kriz")
            .file("cifar-10-binary.tar.gz", "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd")
    }

    /// The binary version of CIFAR-100 (Krizhevsky, Nair and Hinton), 169 MB.
    pub fn cifar100() -> Download {
        Download::new("https://www.cs.toronto.edu/~kriz")
            .file("cifar-100-binary.tar.gz", "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec")
    }

    /// Fetches whatever `folder` lacks, or has with a wrong checksum.
    pub fn fetch(&self, folder: impl AsRef<Path>) -> Result<()> {
        for (name, sha256) in &self.files {
            let (path, url) = (folder.as_ref().join(name), format!("{}/{name}", self.base_url.trim_end_matches('/')));
            about("download", &path, || {
                let cached = File::open(&path).and_then(|file| copy_and_hash(file, &mut io::sink()));
                if !cached.is_ok_and(|found| found == *sha256) {
                    fetch_file(&url, sha256, &path)?;
                }
                if name.ends_with(".tar.gz") { unpack(&path, folder.as_ref()) } else { Ok(()) }
            })?;
        }
        Ok(())
    }
}

/// Whether `NO_PROXY` names the host, or it is this machine. As in curl, the lower-case variable comes first.
fn is_direct(host: &str) -> bool {
    let listed =
        ["no_proxy", "NO_PROXY"].iter().find_map(|name| std::env::var(name).ok().filter(|hosts| !hosts.is_empty()));
    NoProxy::from(format!("localhost,127.0.0.1,::1,{}", listed.unwrap_or_default().to_lowercase())).matches(host)
}

/// Follows redirects itself, because whether to use the proxy depends on each one's host.
fn get(url: &str) -> Outcome<ureq::Response> {
    let failed = |error: &dyn std::fmt::Display| Problem::new(ErrorKind::Io, error);
    let mut address = ureq::get(url).request_url().map_err(|error| failed(&error))?.as_url().clone();
    for _ in 0..=MOST_REDIRECTS {
        let use_proxy = !is_direct(address.host_str().unwrap_or_default());
        let agent = ureq::builder().timeout_connect(PATIENCE).timeout_read(PATIENCE).redirects(0);
        let request = agent.try_proxy_from_env(use_proxy).build().request_url("GET", &address);
        let response = request.call().map_err(|error| failed(&error))?;
        match response.header("location").filter(|_| (300..400).contains(&response.status())) {
            Some(next) => {
                address = address.join(next).map_err(|error| failed(&format!("{url} leads astray: {error}")))?
            }
            None => return Ok(response),
        }
    }
    Err(failed(&format!("{url} is redirected more than {MOST_REDIRECTS} times")))
}

fn fetch_file(url: &str, sha256: &str, path: &Path) -> Outcome<()> {
    let response = get(url)?;
    furnace_atomic::replace(path, |file| {
        let found = copy_and_hash(response.into_reader(), file)
            .map_err(|error| Problem::new(ErrorKind::Io, format_args!("the download of {url} broke off: {error}")))?;
        require!(found == sha256, "{url} has the checksum {found}, not {sha256}; nothing was kept");
        Ok(())
    })
}

fn copy_and_hash(mut from: impl Read, to: &mut impl Write) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            Ok(count) => {
                hasher.update(&buffer[..count]);
                to.write_all(&buffer[..count])?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// Writes those of the archive's plain files that are missing or have the wrong size. Links are not followed or made.
fn unpack(archive: &Path, folder: &Path) -> Outcome<()> {
    for entry in tar::Archive::new(MultiGzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        let name = PathBuf::from(entry.path()?);
        let inside = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        require!(inside, "the archive's {} lies outside its folder", excerpt(&name.to_string_lossy()));
        let path = folder.join(name);
        if entry.header().entry_type().is_file() && !path.metadata().is_ok_and(|found| found.len() == entry.size()) {
            furnace_atomic::replace(&path, |file| io::copy(&mut entry, file).map(drop))?;
        }
    }
    Ok(())
}
