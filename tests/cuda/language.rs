//! Quantised weights and the key-value cache, which a GPU gets by their definitions.

use furnace::prelude::*;

use crate::support::{assert_matches, gpu};

#[test]
fn every_format_dequantises_as_on_the_cpu() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/files/samples/blocks.gguf");
    for (name, weight) in furnace::io::load_map(file).unwrap() {
        let moved = weight.to(gpu());
        assert_eq!(moved.quantization(), weight.quantization());
        assert_matches(&name, &[moved], &[weight], 0.0);
    }
}

#[test]
fn a_quantised_layer_with_a_cache_runs_eagerly_and_compiled() {
    let (weight, x) = (cpu().randn([32, 32]).quantize(Quantization::Q8_0), cpu().randn([2, 32]));
    let results = |device: Device| {
        let (weight, x) = (weight.to(device), x.to(device));
        let step = |cache: &mut nn::KvCache, token: &Tensor| {
            let heads = (token.embedding(&weight).linear(&weight, None) * 0.2).reshape([1, 4, 1, 8]);
            let attended = cache.attend(0, &heads, &heads.i((.., ..2)), &heads.i((.., 2..)));
            cache.advance(1);
            attended
        };
        let (compiled, mut cache) =
            (compile_mut(step), nn::KvCache::new(1, [1, 2, 4, 8], &device.with_dtype(DType::F16)));
        let mut results =
            vec![grad(|x| x.linear(&weight, None).square().sum(), &x), step(&mut cache, &device.tensor(3))];
        results.extend([5, 7, 9].map(|token| compiled.call(&mut cache, &device.tensor(token))));
        results
    };
    assert_matches("a step", &results(gpu()), &results(cpu()), 2e-3);
}
