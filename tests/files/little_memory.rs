//! A reader that runs out of memory returns the error. One that does not ends its process.

use std::collections::BTreeMap;
use std::path::Path;

use furnace::data::{TextDataset, load_image};
use furnace::io::{LoadOptions, load_map, load_with, read_csv};
use furnace::prelude::*;
use furnace::{ErrorKind, Result};

use crate::allocator::with_only;
use crate::support::{Scratch, child, grey_png, gzip, legacy};

/// Reads a file with more and more memory, so that it runs out at one place after another.
#[track_caller]
fn sweep<T>(path: &Path, read: impl Fn(&Path) -> Result<T>) {
    let mut failures = 0;
    for bytes in std::iter::successors(Some(1 << 20), |bytes| Some(bytes + bytes / 3)) {
        furnace::memory::empty_cache();
        match with_only(bytes, || read(path).map(drop)).0 {
            Ok(()) => break,
            Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}"),
        }
        failures += 1;
    }
    assert!(failures >= 4, "{} is too small to tell", path.display());
}

fn tables() {
    let scratch = Scratch::new();
    let long: String = (0..100_000).map(|row| format!("{row},é{row}\r\n")).collect();
    let utf16: Vec<u8> = format!("\u{FEFF}x,y\n{long}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    sweep(&scratch.write("long.csv.gz", gzip(&utf16)), |path| {
        let table = read_csv(path)?;
        Ok((table.column("x")?, table.categories("y")?))
    });
    sweep(&scratch.write("wide.csv", format!("{}7\n", "7,".repeat(30_000)).repeat(2)), |path| {
        let table = read_csv(path)?;
        table.columns(table.names())
    });
}

fn pickles() {
    let scratch = Scratch::new();
    let path =
        scratch.write("history.pt", legacy(&[&b"]("[..], &b"K\x07\x8c\x01a\x94".repeat(30_000), b"e."].concat()));
    sweep(&path, |path| load_map(path));
    sweep(&path, |path| load_with(path, &mut (tensor(0i64),), LoadOptions::new().allow_unexpected(true)));
}

fn many_tensors() {
    let scratch = Scratch::new();
    let tensors: BTreeMap<_, _> = (0..10_000).map(|number| (number.to_string(), ones(100))).collect();
    for name in ["many.safetensors", "many.npz"] {
        save(scratch.path(name), &tensors).unwrap();
        sweep(&scratch.path(name), |path| load_map(path));
    }
}

fn images_and_text() {
    let scratch = Scratch::new();
    sweep(&scratch.write("large.png", grey_png(1500, 8, &[&[9; 1500][..]; 1500], None)), |path| load_image(path));
    sweep(&scratch.write("long.txt", "furnace\r\n".repeat(120_000)), |path| TextDataset::open(path, 8));
}

#[test]
#[ignore = "another test runs it as a process"]
fn all_readers() {
    tables();
    pickles();
    many_tensors();
    images_and_text();
}

/// The pool of tensors' buffers is the whole process's, so no other test may run meanwhile.
#[test]
fn no_reader_ends_the_process() {
    assert!(child("little_memory::all_readers", Path::new("")).arg("--nocapture").status().unwrap().success());
}
