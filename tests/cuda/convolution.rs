//! Convolution with cuDNN and without it.

use furnace::prelude::*;

use crate::support::{assert_matches, child, gpu, is_child, on_the_fast_paths, stand_in};

/// The gradients and the value.
fn convolve(x: &Vec<Tensor>, options: &ConvOptions) -> Vec<Tensor> {
    let convolve = |x: &Vec<Tensor>| match x[0].ndim() {
        3 => x[0].conv1d_with(&x[1], None, options.clone()),
        4 => x[0].conv2d_with(&x[1], None, options.clone()),
        _ => x[0].conv3d_with(&x[1], None, options.clone()),
    };
    let (value, pullback) = vjp(convolve, x);
    let cotangent = value.device().arange(0, value.numel(), 1).remainder(7).reshape(value.shape()) - 3;
    [pullback.call(&cotangent.to(value.dtype())), vec![value]].concat()
}

fn all_agree() {
    manual_seed(0);
    let plain = ConvOptions::new;
    let problems: [(&[usize], &[usize], ConvOptions); 8] = [
        (&[2, 16, 9, 11], &[24, 16, 3, 3], plain().padding(1)),
        (&[2, 3, 20, 17], &[8, 3, 7, 7], plain().stride(2).padding(3)),
        (&[3, 6, 11, 13], &[10, 3, 3, 2], plain().stride(2).dilation(2).groups(2)),
        (&[2, 8, 7, 7], &[8, 1, 3, 3], plain().padding(4).groups(8)),
        (&[2, 16, 8, 8], &[8, 16, 1, 1], plain().stride(2)),
        (&[2, 5, 30], &[4, 5, 3], plain().stride(5)),
        (&[1, 4, 5, 6, 7], &[3, 4, 2, 3, 3], plain().padding(1)),
        // The stand-in's cuDNN declines this one.
        (&[1, 2, 14, 14], &[2, 2, 12, 12], plain()),
    ];
    for (dtype, tolerance) in [(DType::BF16, 1e-2), (DType::F16, 2e-3), (DType::F32, 2e-5)] {
        for (image, kernel, options) in &problems {
            let x = vec![cpu().randn(*image).to(dtype), cpu().randn(*kernel).to(dtype)];
            let expected = convolve(&x.cast_floats(DType::F64), options).cast_floats(dtype);
            let what = format!("{dtype} convolution of {image:?} by {kernel:?}");
            assert_matches(&what, &convolve(&x.to(gpu()), options), &expected, tolerance);
        }
    }
    // This image has its channels last, but starts at an odd address.
    let x = vec![cpu().randn([1 + 2 * 6 * 6 * 8]), cpu().randn([8, 8, 3, 3])];
    let shifted = |x: &Vec<Tensor>| {
        convolve(&vec![x[0].i(1..).reshape([2, 6, 6, 8]).permute([0, 3, 1, 2]), x[1].clone()], &plain())
    };
    let (expected, x, compiled) = (shifted(&x), x.to(gpu()), compile(shifted));
    (0..4).for_each(|_| assert_matches("compiled convolution", &compiled.call(&x), &expected, 2e-5));
}

fn calls_of_cudnn() -> Option<[u64; 3]> {
    let parts = ["cudnnConvolutionForward", "cudnnConvolutionBackwardData", "cudnnConvolutionBackwardFilter"];
    stand_in().map(|stand_in| parts.map(|part| stand_in.calls(part)))
}

#[test]
fn cudnn_computes_all_three_parts() {
    on_the_fast_paths(|| {
        all_agree();
        assert!(calls_of_cudnn().is_none_or(|calls| calls.iter().all(|&calls| calls >= 21)));
    });
}

#[test]
fn without_cudnn_the_answers_are_the_same() {
    if is_child() {
        all_agree();
        assert!(calls_of_cudnn().is_none_or(|calls| calls == [0; 3]));
        let x = vec![gpu().ones([1, 1, 3, 3]); 2];
        return println!("{}", profile(|| convolve(&x, &ConvOptions::new())));
    }
    child(&[("FURNACE_CUDA_DEBUG", "plain")]);
    if stand_in().is_some() {
        // Without a `PATH` there is no Python, and so no wheel to take instead.
        let printed = child(&[("FURNACE_STAND_IN_CUDNN_VERSION", "8"), ("PATH", "")]);
        assert!(printed.contains("`pip install nvidia-cudnn-cu13`") && !printed.contains("warning"), "{printed}");
    }
}

#[test]
fn a_cudnn_that_is_wrong_is_avoided() {
    if is_child() {
        return all_agree();
    }
    if stand_in().is_some() {
        let folder = std::env::temp_dir().join(format!("furnace-cudnn-{}", std::process::id()));
        let printed = child(&[("FURNACE_STAND_IN_FACTOR", "2"), ("FURNACE_CUDA_CACHE", folder.to_str().unwrap())]);
        assert_eq!(printed.matches("cuDNN (Image, bf16, 2 dimensions, grouped: false) failed its trial").count(), 1);
        std::fs::remove_dir_all(folder).unwrap();
    }
}
