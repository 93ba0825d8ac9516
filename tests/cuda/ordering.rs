//! Sorts, scans and recurrences against the CPU, at sizes that span several tiles and parts.

use furnace::prelude::*;

use crate::kernels::{agrees, normal, with_gradients};
use crate::support::{assert_matches, gpu};

#[test]
fn sorts_are_stable_across_tiles() {
    manual_seed(0);
    for dtype in [DType::Bool, DType::I8, DType::BF16, DType::F32, DType::I64, DType::F64] {
        for shape in [[2, 4097], [300, 13]] {
            let mut x = (normal(&shape) * 9).round().to(dtype);
            if dtype.is_floating_point() {
                x.set((.., 3..7), cpu().tensor([f32::NAN, f32::NEG_INFINITY, -0.0, f32::NAN]).to(dtype));
            }
            agrees("argsort", &[x], 0.0, |x| vec![x[0].argsort(1, false), x[0].argsort(1, true)]);
        }
    }
}

#[test]
fn the_first_few_in_order() {
    manual_seed(0);
    for (shape, count) in [([2, 10_250], 50), ([1, 6151], 1), ([1, 9000], 2049), ([1, 4096], 2048), ([9, 700], 3)] {
        agrees("topk", &[(normal(&shape) * 300).round()], 0.0, |x| {
            vec![x[0].topk(count, 1).1, x[0].topk_smallest(count, 1).1]
        });
    }
}

#[test]
fn running_sums_in_packs() {
    manual_seed(0);
    for dtype in [DType::BF16, DType::F64] {
        for shape in [[1, 20_003], [5, 4100], [1100, 3]] {
            agrees("cumsum", &[normal(&shape).round().to(dtype)], 0.0, |x| {
                let shifted = x[0].narrow(1, 1, shape[1] - 1).cumsum(1);
                [with_gradients(|x| x[0].cumsum(1), x), vec![x[0].cumsum(0), shifted]].concat()
            });
        }
    }
}

#[test]
fn an_lstm_in_both_directions() {
    manual_seed(0);
    let lstm = with_default_device(&cpu(), || nn::Lstm::new(5, 37).bidirectional(true));
    let inputs = (lstm, normal(&[4, 9, 5]), (normal(&[2, 9, 37]), normal(&[2, 37, 9]).t()));
    let gradients = |inputs: &(nn::Lstm, Tensor, (Tensor, Tensor))| {
        let loss = |(lstm, x, state): &(nn::Lstm, Tensor, (Tensor, Tensor))| {
            let (hiddens, (_, cell)) = lstm.forward_with(x, state);
            hiddens.sin().sum() + cell.sum()
        };
        value_and_grad(loss, inputs).named_tensors().into_iter().map(|(_, tensor)| tensor).collect::<Vec<_>>()
    };
    let (expected, inputs) = (gradients(&inputs), inputs.to(gpu()));
    assert_matches("lstm", &gradients(&inputs), &expected, 2e-5);
    assert_matches("compiled lstm", &compile(gradients).call(&inputs), &expected, 2e-5);
}
