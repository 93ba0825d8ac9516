//! Sizes that only a real GPU gets through in time: past 2³¹ elements, and past one pass of convolution and attention.

use furnace::prelude::*;

use crate::stand_in::StandIn;
use crate::support::{alone, assert_matches, gpu};

/// Runs `f` in a process of its own, so that its gigabytes are given back.
fn on_a_real_gpu(f: impl FnOnce()) {
    gpu();
    if StandIn::find().is_some() { println!("this needs a real GPU") } else { alone(f) }
}

#[test]
fn more_elements_than_32_bits_can_count() {
    on_a_real_gpu(|| {
        let (rows, columns) = (65_537usize, 32_772usize);
        assert!(rows * columns > 1 << 31);
        let counting = |len: usize, period: i64| gpu().arange(0, len, 1).remainder(period).to(DType::U8);
        let (down, across) = (counting(rows, 5).unsqueeze(1), counting(columns, 3));
        let at = |row: usize, column: usize| (row % 5 + column % 3) as i64;
        let sum = |(down, across): &(Tensor, Tensor)| (down + across) * 2 + 1;
        for doubled in [sum(&(down.clone(), across.clone())), compile(sum).call(&(&down, &across))] {
            assert_eq!(doubled.i((-1, -1)).item_as::<i64>(), 2 * at(rows - 1, columns - 1) + 1);
        }
        let mut x = &down + &across;
        let last_row: Vec<i64> = (0..columns).map(|column| at(rows - 1, column)).collect();
        assert_eq!(x.i(-1).to_vec::<i64>(), last_row);
        assert_eq!(x.t().contiguous().i((.., -1)).to_vec::<i64>(), last_row);
        assert_eq!(x.index_select(0, &gpu().tensor([rows as i64 - 1])).to_vec::<i64>(), last_row);
        assert_eq!(x.amax_dim(1).to_vec::<i64>(), (0..rows).map(|row| at(row, 2)).collect::<Vec<_>>());
        assert_eq!(x.amin_dim(0).to_vec::<i64>(), (0..columns).map(|column| at(0, column)).collect::<Vec<_>>());
        x.set((-1, -2), 200);
        assert_eq!(x.argmax().item_as::<i64>(), (rows * columns - 2) as i64);
    });
}

#[test]
fn convolution_and_attention_in_several_passes() {
    on_a_real_gpu(|| {
        manual_seed(0);
        let agrees = |what: &str, inputs: Vec<Tensor>, f: fn(&Vec<Tensor>) -> Tensor| {
            let results = |inputs: &Vec<Tensor>| {
                let (value, pullback) = vjp(f, inputs);
                [pullback.call(&value), vec![value]].concat()
            };
            assert_matches(what, &results(&inputs.to(gpu())), &results(&inputs), 1e-11);
        };
        let normal = |shape: [usize; 4]| cpu().with_dtype(DType::F64).randn(shape);
        agrees("conv2d", vec![normal([33, 16, 130, 130]), normal([4, 16, 3, 3])], |x| x[0].conv2d(&x[1], None));
        agrees("attention", [0; 3].map(|_| normal([1, 2, 6001, 8])).to_vec(), |x| {
            x[0].scaled_dot_product_attention_with(&x[1], &x[2], AttentionOptions::new().is_causal(true))
        });
    });
}
