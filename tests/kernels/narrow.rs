//! Products with 16-bit and quantised weights, and attention over a cache, against the same in `f64`.

use furnace::prelude::*;

/// Rows, inner size and columns, on both sides of every kernel's tiles, blocks and thresholds.
const SIZES: [[usize; 3]; 9] = [
    [1, 32, 1],
    [1, 576, 301],
    [2, 96, 67],
    [4, 4128, 9],
    [5, 64, 130],
    [6, 160, 35],
    [7, 416, 150],
    [37, 800, 333],
    [515, 64, 40],
];

fn wide(x: &Tensor) -> Tensor {
    x.dequantize().to(DType::F64)
}

/// Each element may be off by `share` of the sum of its terms' magnitudes.
#[track_caller]
fn assert_product(found: &Tensor, a: &Tensor, b: &Tensor, share: f64) {
    let (exact, magnitudes) = (wide(a).matmul(&wide(b)), wide(a).abs().matmul(&wide(b).abs()));
    assert_eq!(found.shape(), exact.shape());
    let worst = ((wide(found) - exact).abs() / (magnitudes + f64::MIN_POSITIVE)).max().item();
    assert!(worst <= share, "{:?} by {:?} {}: off by {worst:e}", a.shape(), b.shape(), b.dtype());
}

#[test]
fn products_with_16_bit_weights_in_every_layout() {
    manual_seed(0);
    for ([m, k, n], dtype) in SIZES.into_iter().zip([DType::BF16, DType::F16].into_iter().cycle()) {
        for (k, dtype) in [(k, dtype), (k + 3, if dtype == DType::F16 { DType::BF16 } else { DType::F16 })] {
            let spaced = randn([k, 2 * n + 1]).to(dtype).i((.., Index::step(1.., 2)));
            let inside = randn([n + 1, k + 5]).to(dtype).i((1.., 5..)).t();
            for weight in [randn([n, k]).to(dtype).t(), randn([k, n]).to(dtype), spaced, inside] {
                for rows in [randn([m, k]), randn([k, m]).t()] {
                    assert_product(&rows.matmul(&weight), &rows, &weight, 1e-6);
                    let halves = rows.to(dtype);
                    assert_product(&halves.matmul(&weight), &halves, &weight, 1.0 / 256.0);
                }
            }
        }
    }
}

#[test]
fn products_with_quantised_weights_and_their_derivatives() {
    manual_seed(0);
    // Rounding the rows to 16 and to 8 bits moves each by half a step, of 1/32767 and 1/127 of its block's largest.
    for (format, rounding) in [(Quantization::Q8_0, 3e-5), (Quantization::Q4_0, 7e-3)] {
        for [m, k, n] in SIZES {
            let weight = randn([n, k]).quantize(format);
            let (rows, tangent, cotangent) = (randn([m, k]), randn([m, k]), randn([m, n]));
            let (product, pushed) = jvp(|rows| rows.linear(&weight, None), &rows, &tangent);
            assert_product(&product, &rows, &weight.t(), rounding);
            assert_product(&pushed, &tangent, &weight.t(), 1e-6);
            assert_product(
                &vjp(|rows| rows.linear(&weight, None), &rows).1.call(&cotangent),
                &cotangent,
                &weight,
                1e-6,
            );
        }
    }
}

#[test]
fn the_largest_integers_do_not_overflow_and_nan_is_not_lost() {
    for (format, byte, integer) in
        [(Quantization::Q8_0, 0x80, -128.0), (Quantization::Q4_0, 0xff, 7.0), (Quantization::Q4_0, 0, -8.0)]
    {
        let block = [&[0u8, 0x3c][..], &vec![byte; format.block_bytes() - 2]].concat();
        let weight = Tensor::from_blocks(&tensor(block).repeat([3, 2]), format);
        for m in [1, 9] {
            let rows = stack([1.0, -1.0, 0.0].map(|value| full([m, 64], value as f32)), 0);
            for (rows, sign) in rows.unbind(0).iter().zip([1.0, -1.0, 0.0]) {
                assert!(rows.linear(&weight, None).allclose(64.0 * integer * sign), "{format}, {m} rows");
            }
            let mut rows = ones([m, 64]);
            rows.set((0, 40), f64::NAN);
            assert_eq!(rows.linear(&weight, None).isnan().sum().item(), 3.0);
        }
    }
}

#[test]
fn attention_from_a_position_is_attention_with_a_mask() {
    manual_seed(0);
    let dtypes = [
        (DType::F32, DType::F32, 1e-5),
        (DType::F32, DType::F16, 1e-5),
        (DType::BF16, DType::BF16, 2e-2),
        (DType::F64, DType::F64, 1e-12),
    ];
    for (queries, position) in
        [(1, 0), (1, 127), (1, 300), (3, 126), (4, -2), (2, -9), (2, 1000), (5, 254), (110, 190), (40, -7)]
    {
        for (dtype, stored, tolerance) in dtypes {
            let query = randn([2, queries, 6, 20]).transpose(1, 2).to(dtype);
            let (key, value) = (randn([2, 2, 310, 20]).to(stored), randn([2, 2, 310, 37]).to(stored));
            let visible = (arange(0, 310, 1) - arange(0, queries, 1).unsqueeze(1)).le(position);
            let [shared_key, shared_value] = [&key, &value].map(|shared| wide(shared).repeat_interleave(3, 1));
            let scores = (wide(&query).matmul(&shared_key.t()) * 0.3).masked_fill(&!&visible, f64::NEG_INFINITY);
            let expected = scores.softmax(-1).nan_to_num().matmul(&shared_value);

            // What lies after the last query is never read.
            let unread = arange(0, 310, 1).unsqueeze(1).ge((position + queries).max(1));
            let [key, value] = [&key, &value].map(|cache| cache.masked_fill(&unread, f64::NAN));
            let options = AttentionOptions::new().scale(0.3).enable_gqa(true).position(tensor(position));
            let found = query.scaled_dot_product_attention_with(&key, &value, options);
            assert_eq!(found.dtype(), dtype);
            let worst = (wide(&found) - expected).abs().max().item();
            assert!(worst < tolerance, "{queries} queries at {position} in {stored}: off by {worst:e}");
        }
    }
}

/// Results that are large enough for threads to share.
pub fn shared_results() -> Vec<Tensor> {
    let weight = randn([700, 320]);
    let weights = [weight.to(DType::BF16), weight.quantize(Quantization::Q8_0), weight.quantize(Quantization::Q4_0)];
    let mut results = Vec::new();
    for (weight, m) in weights.iter().flat_map(|weight| [(weight, 1), (weight, 3), (weight, 30)]) {
        results.extend([randn([m, 320]).linear(weight, None), randn([m, 700]).matmul(weight)]);
    }
    let (cache, options) = (randn([1, 2, 900, 64]), AttentionOptions::new().enable_gqa(true).position(800));
    results.push(randn([1, 6, 1, 64]).scaled_dot_product_attention_with(&cache, &cache, options));
    results
}
