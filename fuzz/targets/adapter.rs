//! A LoRA adapter's `adapter_config.json`, beside weights that fit the model.
#![no_main]

use furnace::nn::lora::{self, LoraOptions};
use furnace::nn::{Linear, Sequential};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let model = || Sequential::new().layer(Linear::new(2, 3));
    let folder = furnace_fuzz::file("adapter_config.json", b"").with_file_name("");
    if !folder.join("adapter_model.safetensors").exists() {
        let mut adapted = model();
        lora::add(&mut adapted, "0", LoraOptions::new().rank(2));
        lora::save(&folder, &adapted).unwrap();
    }
    furnace_fuzz::file("adapter_config.json", data);
    let _ = lora::load(&folder, &mut model());
});
