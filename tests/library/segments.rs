//! `scatter_reduce` and `index_reduce`, against loops and PyTorch's derivatives.

use furnace::prelude::*;
use furnace::{ScatterOptions, gradcheck};

use crate::support::{assert_close, assert_gradient, randn64};

const KINDS: [ScatterReduce; 4] = [ScatterReduce::Sum, ScatterReduce::Mean, ScatterReduce::Amax, ScatterReduce::Amin];

fn combine(kind: ScatterReduce, values: &[f64]) -> f64 {
    let values = values.iter().copied();
    match kind {
        ScatterReduce::Sum => values.sum(),
        ScatterReduce::Mean => values.clone().sum::<f64>() / values.len() as f64,
        ScatterReduce::Amax => values.fold(f64::MIN, f64::max),
        _ => values.fold(f64::MAX, f64::min),
    }
}

#[test]
fn values_that_meet_are_combined() {
    manual_seed(0);
    let (base, source, index) = (randn64([6, 2]) * 9, randn64([9, 2]) * 9, randint(0..5, [9, 2]));
    for (kind, include_self) in KINDS.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let reduce = |(base, source): &(Tensor, Tensor)| {
            base.scatter_reduce_with(0, &index, source, kind, ScatterOptions::new().include_self(include_self))
        };
        for dtype in [DType::F64, DType::I32] {
            let (base, source) = (base.to(dtype), source.to(dtype));
            let expected = from_fn([6, 2], |at| {
                let arriving = (0..9).filter(|&row| index.i((row, at[1])).item() == at[0] as f64);
                let mut values: Vec<f64> = arriving.map(|row| source.i((row, at[1])).item()).collect();
                values.extend((include_self || values.is_empty()).then(|| base.i((at[0], at[1])).item()));
                if dtype == DType::F64 { combine(kind, &values) } else { combine(kind, &values).floor() }
            });
            let result = compile(reduce).call(&(&base, &source));
            assert!(result.dtype() == dtype && result.allclose(&expected), "{kind:?}: {result} against {expected}");
        }
        gradcheck(reduce, &(&base, &source)).unwrap();
    }
}

#[test]
fn ties_share_the_derivative_and_nan_wins() {
    let (index, base) = (tensor(vec![0usize, 0, 1, 1]), tensor([3.0, 0.0]));
    let largest = |source: &Tensor| base.index_reduce(0, &index, source, ScatterReduce::Amax).sum();
    assert_gradient(largest, &tensor([3.0, 3.0, 1.0, 2.0]), [1.0 / 3.0, 1.0 / 3.0, 0.0, 1.0]);
    let source = tensor([f64::NAN, 9.0, f64::NEG_INFINITY, f64::INFINITY]);
    assert_close(&base.index_reduce(0, &index, &source, ScatterReduce::Amax), [f64::NAN, f64::INFINITY]);
    assert_close(&base.index_reduce(0, &index, &source, ScatterReduce::Amin), [f64::NAN, f64::NEG_INFINITY]);
    assert_eq!([index.bincount(0), index.i(vec![0, -1, 3]).bincount(3)], [tensor([2, 2]), tensor([1, 2, 0])]);
    assert!(catch(|| tensor([-1]).bincount(0)).is_err());
    assert_eq!(base.index_add(0, &index, 1), tensor([5.0, 2.0]));
}
