//! Safetensors files and indexes of shards. The input is tried whole, and as a header and data with a true length in front.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    furnace_fuzz::read_tensors(data);
    let header = data.iter().rposition(|&byte| byte == b'}').map_or(0, |last| last + 1);
    furnace_fuzz::read_tensors(&[&(header as u64).to_le_bytes(), data].concat());
});
