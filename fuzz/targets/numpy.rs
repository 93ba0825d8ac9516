//! `.npy` files, and `.npz` archives of them.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| furnace_fuzz::read_tensors(data));
