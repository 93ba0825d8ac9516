//! GGUF files: their metadata, and their tensors in every block format.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = furnace::io::read_gguf_metadata(furnace_fuzz::file("metadata", data));
    furnace_fuzz::read_tensors(data);
});
