//! Blocked attention and its gradients, against the full matrix of scores.

use furnace::prelude::*;

use crate::naive::{Array, Cases, check};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Masking {
    None,
    Causal,
    /// Hides some keys, all of one query's, and all of another's in the first block of keys.
    Additive,
}

fn check_attention(cases: &mut Cases, [batch, heads, queries, keys, key_len, value_len]: [usize; 6], masking: Masking) {
    let [q, k, v, dy] = [[queries, key_len], [keys, key_len], [keys, value_len], [queries, value_len]]
        .map(|[rows, cols]| cases.floats(&[batch, heads, rows, cols]));
    let mask = Array::from_fn(&[queries, keys], |index| match (masking, index[0], index[1]) {
        (Masking::Causal, query, key) if key > query => f64::NEG_INFINITY,
        (Masking::Additive, 1, _) | (Masking::Additive, 2, ..256) => f64::NEG_INFINITY,
        (Masking::Additive, ..) => cases.pick(&[0.0, 1.5, -2.0, f64::NEG_INFINITY]),
        _ => 0.0,
    });

    let scale = (key_len as f64).powf(-0.5);
    let (mut weights, mut dscores) = (q.times(&k.t()), dy.times(&v.t()));
    let rows = weights.values.chunks_mut(keys).zip(dscores.values.chunks_mut(keys));
    for ((weights, dscores), mask) in rows.zip(mask.values.chunks(keys).cycle()) {
        weights.iter_mut().zip(mask).for_each(|(score, mask)| *score = (*score * scale + mask).exp());
        let total = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        weights.iter_mut().for_each(|weight| *weight /= total);
        let mean: f64 = weights.iter().zip(&*dscores).map(|(weight, d)| weight * d).sum();
        dscores.iter_mut().zip(weights).for_each(|(d, weight)| *d = scale * *weight * (*d - mean));
    }

    let dtype = cases.float_dtype();
    let (mask, [q_in, k_in, v_in, dy_in]) =
        (cases.tensor(&mask, dtype), [&q, &k, &v, &dy].map(|array| cases.tensor(array, dtype)));
    let options = match masking {
        Masking::Additive => AttentionOptions::new().attn_mask(&mask),
        _ => AttentionOptions::new().is_causal(masking == Masking::Causal),
    };
    let (value, pullback) = vjp(|(q, k, v)| q.scaled_dot_product_attention_with(k, v, options), &(q_in, k_in, v_in));
    let (dq, dk, dv) = pullback.call(&dy_in);
    let case = format!("{:?} on {:?}, {masking:?}", q.shape, v.shape);
    check(&value, &weights.times(&v), &case);
    check(&dq, &dscores.times(&k), &format!("query gradient of {case}"));
    check(&dk, &dscores.t().times(&q), &format!("key gradient of {case}"));
    check(&dv, &weights.t().times(&dy), &format!("value gradient of {case}"));
}

#[test]
fn attention_is_right_across_blocks_of_queries_and_keys() {
    let mut cases = Cases(8);
    for sizes in [
        [2, 3, 5, 7, 4, 3],
        [2, 2, 3, 300, 16, 24],
        [1, 2, 70, 45, 9, 17],
        [1, 1, 290, 275, 5, 8],
        [2, 3, 40, 64, 16, 16],
    ] {
        for masking in [Masking::None, Masking::Causal, Masking::Additive] {
            check_attention(&mut cases, sizes, masking);
        }
    }
}

#[test]
fn huge_scores_do_not_overflow() {
    let (query, key) = (ones([1, 1, 1, 1]), from_fn([1, 1, 600, 1], |index| 1000.0 * index[2] as f32));
    assert_eq!(query.scaled_dot_product_attention(&key, &key).item(), 599_000.0);
}
