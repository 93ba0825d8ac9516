//! Reductions and scans along every kind of axis.

use furnace::prelude::*;

use crate::elementwise::shape;
use crate::naive::{Array, Cases, check, for_each_index};

/// Folds `dims` down to size 1. `step` gets the result so far, an element and its index.
pub fn fold(x: &Array, dims: &[usize], start: f64, mut step: impl FnMut(f64, f64, &[usize]) -> f64) -> Array {
    let mut at = x.shape.clone();
    dims.iter().for_each(|&dim| at[dim] = 1);
    let mut result = Array::from_fn(&at, |_| start);
    for_each_index(&x.shape, |index| {
        at.copy_from_slice(index);
        dims.iter().for_each(|&dim| at[dim] = 0);
        result[&at[..]] = step(result[&at[..]], x[index], index);
    });
    result
}

#[test]
fn any_dimensions_reduce_in_every_layout_and_dtype() {
    let mut cases = Cases(3);
    for round in 0..144 {
        let (shape, dtype) = (shape(&mut cases, round), DType::REAL[1 + round % 9]);
        let mask = 1 + cases.below((1 << shape.len()) - 1);
        let dims: Vec<usize> = (0..shape.len()).filter(|dim| mask >> dim & 1 == 1).collect();
        let x = if dtype.is_floating_point() { cases.floats(&shape) } else { cases.integers(&shape, 120) };
        let tensor = cases.tensor(&x, dtype);
        let case = format!("{shape:?} with strides {:?} over {dims:?}", tensor.strides());
        let expect = |got: Tensor, want: Array| check(&got.reshape(&want.shape[..]), &want, &case);
        expect(tensor.sum_dim(&dims[..]), fold(&x, &dims, 0.0, |sum, x, _| sum + x));
        expect(tensor.amax_dim(&dims[..]), fold(&x, &dims, f64::MIN, |most, x, _| most.max(x)));
        expect(tensor.amin_dim(&dims[..]), fold(&x, &dims, f64::MAX, |least, x, _| least.min(x)));

        let (dim, mut at) = (dims[0], shape.clone());
        let first_largest = fold(&x, &[dim], 0.0, |best, value, index| {
            at.copy_from_slice(index);
            at[dim] = best as usize;
            if value > x[&at[..]] { index[dim] as f64 } else { best }
        });
        expect(tensor.argmax_dim(dim), first_largest);

        let mut running = x.clone();
        fold(&x, &[dim], 0.0, |sum, value, index| {
            running[index] += sum;
            sum + value
        });
        expect(tensor.cumsum(dim), running);
    }
}

#[test]
fn a_nan_anywhere_is_the_extreme() {
    for len in [1, 7, 40, 5000] {
        for place in [0, len / 2, len - 1] {
            let rows = from_fn([70, len], |index| if index[1] == place { f32::NAN } else { index[1] as f32 });
            for (x, dim) in [(rows.t().contiguous(), 0), (rows, 1)] {
                assert!([x.amax_dim(dim), x.amin_dim(dim)].iter().flat_map(Tensor::to_vec).all(f32::is_nan));
                assert_eq!(x.argmax_dim(dim).to_vec::<i64>(), [place as i64; 70]);
            }
        }
    }
}

#[test]
fn the_error_of_a_sum_does_not_grow_with_its_length() {
    // Added one by one, these are off by 1%.
    for (shape, dim) in [([1_000_000, 2], 0), ([2, 1_000_000], 1)] {
        for sum in (ones(shape) * 0.1).sum_dim(dim).to_vec::<f32>() {
            assert!((sum - 100_000.0).abs() < 0.1, "{sum} along {dim}");
        }
    }
}

/// Results of the streaming kernels, all large enough to be shared among threads.
pub fn shared_results() -> Vec<Tensor> {
    let (x, row) = (randn([301, 333]), rand([333]));
    let (y, pullback) = vjp(|(x, row)| x.layer_norm(333, row, row, 1e-5).log_softmax(0), &(&x, &row));
    let (dx, drow) = pullback.call(&x);
    vec![y, dx, drow, x.sum(), x.sum_dim(0), x.cumsum(1), (&x + &row).tanh(), randint(0..1000, [20_000])]
}
