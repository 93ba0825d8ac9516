//! PyTorch's files. The input is tried whole, and as the pickle of an archive, whose checksums would stop any mutation.
#![no_main]

use std::io::{Cursor, Write};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    furnace_fuzz::read_tensors(data);
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in [("data.pkl", data), ("data/0", &[1; 96]), ("data/1", &[1; 24]), ("data/2", &[])] {
        archive.start_file(format!("archive/{name}"), stored).unwrap();
        archive.write_all(contents).unwrap();
    }
    furnace_fuzz::read_tensors(archive.finish().unwrap().get_ref());
});
