//! `mma`, `ldmatrix` and `cp.async`.

use std::process::Command;

use half::bf16;

use crate::harness::*;

/// Triton's kernels are right on hardware, so this shows that the stand-in reads the instructions as hardware does.
#[test]
fn a_product_that_triton_compiled_is_right() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvrtc/triton_product.py");
    let python = std::env::var("PYTHON").unwrap_or("python3".into());
    let output = Command::new(python).arg(script).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "PYTHON must name a Python that has Triton: {errors}");
    let ptx = String::from_utf8(output.stdout).unwrap();
    assert!(["mma.sync", "ldmatrix", ".trans", "cp.async.wait_group"].iter().all(|word| ptx.contains(word)));
    let shared = ptx.split_whitespace().next_back().unwrap().parse().unwrap();

    // Small whole numbers make every sum exact.
    let (rows, inner, columns) = (128, 160, 192);
    let numbers = |count: usize, step: usize| (0..count).map(|at| (at * at / step % 17) as f32 - 8.0).collect();
    let (a, b): (Vec<f32>, Vec<f32>) = (numbers(rows * inner, 7), numbers(inner * columns, 11));
    let gpu = Gpu::new();
    let upload = |x: &[f32]| gpu.upload(&x.iter().map(|&x| bf16::from_f32(x).to_bits()).collect::<Vec<_>>());
    let kernel = function(gpu.load((ptx + "\0").as_bytes()), "product");
    let (product, sizes) = (gpu.allocate(4 * rows * columns), (inner << 32 | columns) as u64);
    let arguments = [upload(&a), upload(&b), product, sizes, 0, 0];
    ok(gpu.launch_with(kernel, [2, 3, 1], [128, 1, 1], shared, &arguments));
    let element = |at: usize| (0..inner).map(|k| a[at / columns * inner + k] * b[k * columns + at % columns]).sum();
    let expected: Vec<f32> = (0..rows * columns).map(element).collect();
    assert!(gpu.download::<f32>(product, rows * columns) == expected);
}

/// Each thread copies one float in each of two groups, and the even ones ask for a zero in the second.
fn copying(then: &str) -> String {
    let start = r#"#define COPY(to, size) asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2; cp.async.commit_group;" \
            :: "r"((unsigned)__cvta_generic_to_shared(to + t)), "l"(x + t), "r"(size) : "memory")
        #define WAIT(left) asm volatile("cp.async.wait_group " #left ";" ::: "memory")
        KERNEL k(float* x) { __shared__ float first[64], second[64]; int t = threadIdx.x;
            COPY(first, 4); COPY(second, t % 2 * 4);"#;
    format!("{start} {then} }}")
}

#[test]
fn an_asynchronous_copy_arrives_with_the_wait_for_its_group() {
    let gpu = Gpu::new();
    let last_two = |then: &str| {
        let x = gpu.upload(&[3.0f32; 64]);
        gpu.launch(gpu.kernel(&copying(then)), 1, 64, &[x]);
        format!("{:?}", &gpu.download::<f32>(x, 64)[62..])
    };
    assert_eq!(last_two("WAIT(1); x[t] = first[t];"), "[3.0, 3.0]");
    assert_eq!(last_two("WAIT(1); x[t] = second[t];"), "[NaN, NaN]");
    assert_eq!(last_two("WAIT(0); __syncthreads(); x[t] = second[63 - t];"), "[3.0, 0.0]");
}

#[test]
fn another_threads_copy_needs_a_barrier_after_the_wait() {
    alone(&["race at offset"], |gpu| {
        let kernel = gpu.kernel(&copying("__syncthreads(); WAIT(0); x[t] = first[63 - t];"));
        gpu.launch(kernel, 1, 64, &[gpu.upload(&[3.0f32; 64])]);
        assert_eq!(gpu.wait(), CUDA_ERROR_LAUNCH_FAILED);
    });
}

#[test]
fn a_product_needs_a_whole_warp() {
    alone(&["it needs all 32 lanes"], |gpu| {
        let kernel = gpu.kernel(
            r#"KERNEL k(float* x) { asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
                : "+f"(x[0]), "+f"(x[1]), "+f"(x[2]), "+f"(x[3]) : "r"(threadIdx.x)); }"#,
        );
        gpu.launch(kernel, 1, 16, &[gpu.upload(&[0.0f32; 4])]);
        assert_eq!(gpu.wait(), CUDA_ERROR_LAUNCH_FAILED);
    });
}
