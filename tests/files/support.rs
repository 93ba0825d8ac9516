//! Scratch folders, and checks of errors.

use std::fmt::Debug;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A folder that is removed with this value.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new() -> Scratch {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("files-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(&folder).unwrap();
        Scratch(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

pub fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files/samples").join(name)
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: furnace::Result<T>, parts: &[&str]) {
    let message = result.expect_err("it should fail").to_string();
    for part in parts {
        assert!(message.contains(part), "`{part}` is not in: {message}");
    }
}

/// Runs an ignored test of this program in a process of its own, with a path that [`child_path`] gives it.
pub fn child(test: &str, path: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", test]).env("FURNACE_TEST_PATH", path).stdout(std::process::Stdio::null());
    command
}

pub fn child_path() -> Option<PathBuf> {
    std::env::var_os("FURNACE_TEST_PATH").map(PathBuf::from)
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A file in MNIST's format whose bytes count up from 0.
pub fn idx(shape: &[u32]) -> Vec<u8> {
    let header = [0x800 + shape.len() as u32].into_iter().chain(shape.iter().copied()).flat_map(u32::to_be_bytes);
    header.chain((0..shape.iter().product()).map(|value: u32| value as u8)).collect()
}

pub fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// A file in PyTorch's older format, with no storages.
pub fn legacy(pickle: &[u8]) -> Vec<u8> {
    [b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.", pickle, b"]."].concat()
}

/// Runs a [`child`] after a line of the shell's, such as one that sets a limit.
#[cfg(unix)]
pub fn child_after(line: &str, test: &str, path: &Path) -> std::process::ExitStatus {
    let inner = child(test, path);
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{line}; exec \"$@\""), "sh"]).arg(inner.get_program()).args(inner.get_args());
    command.env("FURNACE_TEST_PATH", path).output().unwrap().status
}

/// A PNG image of grey levels, with any further chunk before or after its pixels.
pub fn grey_png(width: u32, depth: u8, rows: &[&[u8]], extra: Option<(&[u8; 4], &[u8], bool)>) -> Vec<u8> {
    let chunk = |kind: &[u8], data: &[u8]| {
        let mut checksum = flate2::Crc::new();
        checksum.update(&[kind, data].concat());
        [&(data.len() as u32).to_be_bytes(), kind, data, &checksum.sum().to_be_bytes()].concat()
    };
    let mut pixels = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    rows.iter().for_each(|row| pixels.write_all(&[&[0], *row].concat()).unwrap());
    let header = [&width.to_be_bytes()[..], &(rows.len() as u32).to_be_bytes(), &[depth, 0, 0, 0, 0]].concat();
    let mut chunks = vec![chunk(b"IHDR", &header), chunk(b"IDAT", &pixels.finish().unwrap()), chunk(b"IEND", &[])];
    if let Some((kind, data, after)) = extra {
        chunks.insert(1 + usize::from(after), chunk(kind, data));
    }
    [b"\x89PNG\r\n\x1a\n", &chunks.concat()[..]].concat()
}
