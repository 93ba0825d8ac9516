//! The plain values of a checkpoint, loaded into a tree that has every kind of them.
#![no_main]

use std::collections::BTreeMap;

use furnace::prelude::*;

#[derive(Tree)]
enum Phase {
    Warmup,
    Tuning { epochs: u8 },
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let header = serde_json::json!({ "__metadata__": { "furnace_format": "1", "furnace_values": text } }).to_string();
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    let containers = (Some(1.0), vec![1u32], BTreeMap::from([("a".to_owned(), true)]));
    let mut tree = (containers, String::new(), [Phase::Warmup, Phase::Tuning { epochs: 1 }], optim::Adam::new(0.1));
    let _ = furnace::io::load_with(
        furnace_fuzz::file("values", &file),
        &mut tree,
        furnace::io::LoadOptions::new().partial(true),
    );
});
