//! Attention on tensor cores, against the CPU's in `f64`.

use furnace::prelude::*;

use crate::support::{alone, assert_matches, child, gpu, is_child, on_the_fast_paths, stand_in};

const BF16: DType = DType::BF16;
const F16: DType = DType::F16;

/// The gradients of the query, the key and the value, and the output. The fourth input is the cotangent, and any fifth a mask.
fn attend(inputs: &[Tensor], options: &AttentionOptions) -> Vec<Tensor> {
    let options = inputs.get(4).map_or(options.clone(), |mask| options.clone().attn_mask(mask));
    let attend = |x: &Vec<Tensor>| x[0].scaled_dot_product_attention_with(&x[1], &x[2], options);
    let (output, pullback) = vjp(attend, &inputs[..3].to_vec());
    [pullback.call(&inputs[3]), vec![output]].concat()
}

/// Heads lie inside the sequence, as they do in a model.
fn inputs(dtype: DType, [batch, heads]: [usize; 2], [queries, keys]: [usize; 2], widths: [usize; 2]) -> Vec<Tensor> {
    let sizes = [(queries, widths[0]), (keys, widths[0]), (keys, widths[1]), (queries, widths[1])];
    sizes.map(|(rows, width)| cpu().randn([batch, rows, heads, width]).to(dtype).transpose(1, 2)).to_vec()
}

#[track_caller]
fn agrees_in(exact: DType, inputs: &[Tensor], options: AttentionOptions) {
    let dtype = inputs[0].dtype();
    let what = format!("attention of {dtype} {:?}", inputs.iter().map(Tensor::shape).collect::<Vec<_>>());
    let expected =
        attend(&[&inputs[..4].to_vec().cast_floats(exact), &inputs[4..]].concat(), &options).cast_floats(dtype);
    let tolerance = if dtype == BF16 { 2e-2 } else { 2e-3 };
    assert_matches(&what, &attend(&inputs.to_vec().to(gpu()), &options), &expected, tolerance);
}

#[track_caller]
fn agrees(inputs: &[Tensor], options: AttentionOptions) {
    agrees_in(DType::F64, inputs, options);
}

fn causal(causal: bool) -> AttentionOptions {
    AttentionOptions::new().is_causal(causal)
}

#[test]
fn lengths_that_end_inside_a_tile() {
    on_the_fast_paths(|| {
        manual_seed(0);
        for lengths in [[2, 3], [17, 5], [128, 64], [70, 200], [261, 135]] {
            for is_causal in [false, true] {
                agrees(&inputs(BF16, [2, 1], lengths, [64, 64]), causal(is_causal));
            }
        }
    });
}

#[test]
fn heads_of_many_widths() {
    on_the_fast_paths(|| {
        manual_seed(0);
        for (dtype, widths) in
            [(F16, [5, 3]), (F16, [80, 40]), (BF16, [128, 128]), (F16, [136, 160]), (BF16, [256, 256])]
        {
            agrees(&inputs(dtype, [1, 2], [133, 70], widths), causal(true));
        }
        // These take the plain path.
        agrees(&inputs(BF16, [1, 2], [20, 30], [264, 8]), causal(true));
        agrees(&inputs(BF16, [1, 2], [20, 30], [64, 64]), causal(true).scale(-0.1));
    });
}

#[test]
fn shared_heads_and_rows_that_are_out_of_line() {
    on_the_fast_paths(|| {
        manual_seed(0);
        for key_heads in [1, 2] {
            let mut grouped = inputs(BF16, [2, 4], [40, 50], [64, 64]);
            (1..3).for_each(|at| grouped[at] = grouped[at].narrow(1, 0, key_heads));
            agrees(&grouped, causal(false).enable_gqa(key_heads > 1));
        }
        let mut plain = inputs(DType::F32, [2, 6], [9, 11], [8, 4]);
        (1..3).for_each(|at| plain[at] = plain[at].narrow(1, 0, 2));
        agrees(&plain, causal(true).enable_gqa(true));
        let wide = inputs(BF16, [1, 2], [40, 50], [72, 128]).to(gpu());
        let cut = |x: &Vec<Tensor>| {
            let (key, odd) = (x[1].t().contiguous().t(), (.., .., .., Index::step(1.., 2)));
            let cotangent = x[3].i((..1, ..1, ..1, ..1)).expand([1, 2, 40, 64]);
            attend(&[x[0].narrow(3, 3, 64), key.narrow(3, 0, 64), x[2].i(odd), cotangent], &causal(true))
        };
        assert_matches("views", &cut(&wide), &cut(&wide.to(cpu())), 2e-2);
    });
}

#[test]
fn masks_that_hide_some_keys_or_all() {
    on_the_fast_paths(|| {
        manual_seed(0);
        for (dtype, width) in [(BF16, 64), (F16, 128), (BF16, 256)] {
            let x = inputs(dtype, [2, 1], [70, 90], [width, width]);
            let padding = cpu().arange(0, 90, 1).ge(cpu().tensor([70, 3]).reshape([2, 1, 1, 1]));
            agrees(&[x.clone(), vec![padding]].concat(), causal(true));
            let mut bias = cpu().randn([90, 70]).t();
            for (query, level) in [(1, f64::NEG_INFINITY), (2, -1e9), (30, -1e4), (69, f32::MIN.into())] {
                bias.set(query, level);
            }
            bias.set((3, ..80), -1e9);
            // In `f32` a huge mask rounds the scores away, and every device must do the same.
            agrees_in(dtype, &[x, vec![bias]].concat(), causal(false));
        }
    });
}

#[test]
fn dropout_drops_the_same_weights_in_each_pass_and_path() {
    on_the_fast_paths(|| {
        let (heads, [queries, keys]) = ([2, 2], [70, 90]);
        let dropping = |x: &[Tensor]| {
            manual_seed(1);
            x[0].scaled_dot_product_attention_with(&x[1], &x[2], AttentionOptions::new().dropout_p(0.25))
        };
        // With the identity as its values, attention gives its weights.
        let blank = [gpu().zeros([2, 2, queries, 1]), gpu().zeros([keys, 1]), gpu().eye(keys)];
        let kept = dropping(&blank).ne(0).to(cpu()).to(DType::F64);
        assert!((kept.mean().item() - 0.75).abs() < 0.01);
        for (dim, size) in [(0, 2), (1, 2), (2, queries), (3, keys)] {
            let both = kept.narrow(dim, 0, size - 1) * kept.narrow(dim, 1, size - 1);
            assert!((both.mean().item() - 0.75 * 0.75).abs() < 0.02, "neighbours along {dim} are related");
        }
        let by_hand = |x: &[Tensor]| ((x[0].matmul(&x[1].t()) / 4).softmax(-1) * &kept / 0.75).matmul(&x[2]);
        let derivatives = |f: &dyn Fn(&[Tensor]) -> Tensor, x: &[Tensor]| {
            let (point, cotangent) = (x[..3].to_vec(), &x[3]);
            let (output, pullback) = vjp(|x: &Vec<Tensor>| f(x), &point);
            let (_, tangent) = jvp(|x: &Vec<Tensor>| f(x), &point, &point);
            [pullback.call(cotangent), vec![output, tangent]].concat()
        };
        for (dtype, tolerance) in [(BF16, 2e-2), (F16, 2e-3), (DType::F64, 1e-12)] {
            let x = inputs(dtype, heads, [queries, keys], [16, 16]);
            let expected = derivatives(&by_hand, &x.cast_floats(DType::F64)).cast_floats(dtype);
            assert_matches("dropout", &derivatives(&dropping, &x.to(gpu())), &expected, tolerance);
        }
    });
}

#[test]
fn extra_memory_is_linear_in_the_length() {
    alone(|| {
        let peak = |length: usize| {
            let mut x = inputs(BF16, [1, 2], [length, length], [16, 16]).to(gpu());
            (1..3).for_each(|at| x[at] = x[at].narrow(1, 0, 1));
            gpu().empty_cache();
            let before = gpu().memory_stats().used_bytes;
            attend(&x, &causal(true).dropout_p(0.1).enable_gqa(true));
            gpu().memory_stats().peak_bytes - before
        };
        // The first call holds the trials.
        let [_, short, long] = [16, 256, 1024].map(peak);
        assert!(long <= 5 * short && long < 1024 * 1024, "{short} and {long} bytes");
    });
}

#[test]
fn huge_scores_pick_one_key() {
    on_the_fast_paths(|| {
        manual_seed(0);
        let mut x = inputs(BF16, [1, 1], [20, 70], [64, 64]);
        x[0] = &x[0] * 1e12;
        let (found, expected) = (attend(&x.to(gpu()), &causal(false)), attend(&x, &causal(false)));
        assert_matches("the values' gradient and the output", &found[2..], &expected[2..], 2e-2);
    });
}

#[test]
fn few_queries_against_a_long_cache() {
    on_the_fast_paths(|| {
        manual_seed(0);
        for (queries, keys, width) in [(1, 1500, 128), (1, 129, 64), (5, 700, 64)] {
            let mut x = inputs(BF16, [2, 2], [queries, keys], [width, width]);
            agrees(&x, causal(false));
            // One example sees only the last of its keys' parts, and the other sees nothing.
            x.push(cpu().arange(0, keys, 1).ge(cpu().tensor([keys as i64 - 9, keys as i64]).reshape([2, 1, 1, 1])));
            agrees(&x, causal(false));
        }
    });
}

#[test]
fn it_is_three_launches_and_can_be_captured() {
    alone(|| {
        manual_seed(0);
        let (x, step) =
            (inputs(BF16, [1, 1], [512, 512], [16, 16]), compile(|x: &Vec<Tensor>| attend(x, &causal(true))));
        let (expected, x) = (attend(&x, &causal(true)), x.to(gpu()));
        (0..4).for_each(|_| assert_matches("compiled attention", &step.call(&x), &expected, 2e-2));
        let Some(stand_in) = stand_in() else { return };
        assert!(stand_in.calls("cuGraphLaunch") > 0);
        let (kernels, products) = (stand_in.kernels_run(), stand_in.calls("cublasGemmStridedBatchedEx"));
        attend(&x, &causal(true));
        gpu().synchronize();
        assert_eq!((stand_in.kernels_run() - kernels, stand_in.calls("cublasGemmStridedBatchedEx")), (3, products));
    });
}

#[test]
fn wrong_tensor_cores_are_found_out_once_and_avoided() {
    if is_child() {
        manual_seed(0);
        (0..2).for_each(|_| agrees(&inputs(BF16, [1, 1], [20, 30], [16, 16]), causal(true)));
        return;
    }
    let folder = std::env::temp_dir().join(format!("furnace-trials-{}", std::process::id()));
    let warnings = |factor: &str| {
        let variables = [("FURNACE_CUDA_CACHE", folder.to_str().unwrap()), ("FURNACE_STAND_IN_FACTOR", factor)];
        child(&variables).matches("failed its trial").count()
    };
    if stand_in().is_some() {
        // There is a warning for each pass. The second process has sound tensor cores, but takes the verdict from the disk.
        assert_eq!([warnings("2"), warnings("1")], [2, 2]);
        std::fs::remove_dir_all(&folder).unwrap();
    }
    assert_eq!(warnings("1"), 0);
    std::fs::remove_dir_all(&folder).unwrap();
}
