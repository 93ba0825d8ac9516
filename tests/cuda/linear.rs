//! Compiled 16-bit products, whose bias and activation cuBLASLt takes over.

use furnace::prelude::*;

use crate::support::{assert_matches, child, gpu, is_child, on_the_fast_paths, stand_in};

type Layer = fn(&Vec<Tensor>) -> Tensor;

/// Each takes an input, a weight and a bias, and says whether cuBLASLt can do all of it.
const LAYERS: [(Layer, bool); 9] = [
    (|x| x[0].linear(&x[1], &x[2]), true),
    (|x| x[0].linear(&x[1], &x[2]).gelu_tanh(), true),
    (|x| &x[2] + x[0].i(0).t().contiguous().t().matmul(&x[1].t().contiguous()), true),
    (|x| x[0].i((0, ..1)).linear(&x[1], &x[2]), true),
    (|x| x[0].linear(&x[1], &x[2]).relu(), false),
    (|x| x[0].linear(&x[1], None) - &x[2], false),
    (|x| x[0].i(0).linear(&x[1].i(..24), None) + x[2].i(..24).unsqueeze(1), false),
    (|x| x[0].linear(&x[1].i(..32), &x[2].i(1..33)), false),
    (|x| x[0].matmul(&x[0].t()) + x[2].i(..24), false),
];

fn agrees(layer: Layer, dtype: DType, features: usize) {
    let x = [&[2, 24, 16][..], &[features, 16], &[features]].map(|shape| cpu().randn(shape).to(dtype)).to_vec();
    let (expected, x, compiled) = (layer(&x.cast_floats(DType::F64)).to(dtype), x.to(gpu()), compile(layer));
    let tolerance = if dtype == DType::BF16 { 1e-2 } else { 2e-3 };
    (0..4).for_each(|_| assert_matches("a layer", &[compiled.call(&x)], std::slice::from_ref(&expected), tolerance));
}

#[test]
fn a_bias_and_a_gelu_go_into_the_product() {
    on_the_fast_paths(|| {
        manual_seed(0);
        let calls = |name: &str| stand_in().map(|stand_in| stand_in.calls(name));
        for dtype in [DType::BF16, DType::F16] {
            // The first uses hold the trials.
            LAYERS.iter().for_each(|&(layer, _)| agrees(layer, dtype, 40));
            let plans = calls("cublasLtMatmulAlgoGetHeuristic");
            for (number, (layer, is_taken)) in LAYERS.into_iter().enumerate() {
                let before = calls("cublasGemmStridedBatchedEx");
                agrees(layer, dtype, 40);
                assert!(
                    before.is_none() || (before == calls("cublasGemmStridedBatchedEx")) == is_taken,
                    "layer {number}"
                );
            }
            assert_eq!(calls("cublasLtMatmulAlgoGetHeuristic"), plans);
            agrees(LAYERS[1].0, dtype, 41);
        }
    });
}

#[test]
fn a_cublas_lt_that_is_wrong_is_avoided() {
    if is_child() {
        return agrees(LAYERS[1].0, DType::BF16, 40);
    }
    if stand_in().is_some() {
        let folder = std::env::temp_dir().join(format!("furnace-cublas-lt-{}", std::process::id()));
        let printed = child(&[("FURNACE_STAND_IN_FACTOR", "2"), ("FURNACE_CUDA_CACHE", folder.to_str().unwrap())]);
        assert_eq!(printed.matches("cuBLASLt (BiasAndTanhGelu, bf16) failed its trial").count(), 1);
        std::fs::remove_dir_all(folder).unwrap();
    }
}

#[test]
fn tf32_is_used_only_inside_its_scope() {
    // TF32 rounds this to 1.
    let (x, fine) = (gpu().ones([256, 256]), 1.0 + 1.0 / 8192.0);
    let is_rounded = |sums: Tensor| sums.max().item() == 256.0;
    let (weight, product) = (&x * fine, compile(|(a, b): &(Tensor, Tensor)| a.matmul(b)));
    for allow in [false, true, false] {
        let (y, pullback) = furnace::allow_tf32(allow, || vjp(|x: &Tensor| x.matmul(&weight), &x));
        let compiled = furnace::allow_tf32(allow, || product.call(&(x.clone(), weight.clone())));
        assert_eq!([y, pullback.call(&x), compiled].map(is_rounded), [allow; 3]);
        let (image, kernel) = (x.reshape([1, 256, 16, 16]), weight.reshape([256, 256, 1, 1]));
        assert_eq!(is_rounded(furnace::allow_tf32(allow, || image.conv2d(&kernel, None))), allow);
    }
}
