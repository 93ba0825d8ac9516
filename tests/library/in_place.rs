//! The scatters that write in place, against those that give a new tensor.

use furnace::prelude::*;
use furnace::{ErrorKind, ScatterOptions};

use crate::support::{assert_near, randn64};

type Operands = (Tensor, Tensor, Tensor);

/// Each scatter, by its new tensor and in place.
fn both_ways(dim: usize, (x, index, source): &Operands) -> (Vec<Tensor>, Vec<Tensor>) {
    let changed = |change: &dyn Fn(&mut Tensor)| {
        let mut copy = x * 1;
        change(&mut copy);
        copy
    };
    let (line, slices) = (index.select(1 - dim, 0), x.index_select(dim, &index.select(1 - dim, 0)) * 3);
    let mut pairs = vec![
        (x.scatter(dim, index, source), changed(&|x| x.scatter_(dim, index, source))),
        (x.scatter_add(dim, index, source), changed(&|x| x.scatter_add_(dim, index, source))),
        (x.index_add(dim, &line, &slices), changed(&|x| x.index_add_(dim, &line, &slices))),
    ];
    for reduce in [ScatterReduce::Sum, ScatterReduce::Mean, ScatterReduce::Amax, ScatterReduce::Amin] {
        for options in [true, false].map(|include| ScatterOptions::new().include_self(include)) {
            pairs.push((
                x.scatter_reduce_with(dim, index, source, reduce, options.clone()),
                changed(&|x| x.scatter_reduce_with_(dim, index, source, reduce, options.clone())),
            ));
            pairs.push((
                x.index_reduce_with(dim, &line, &slices, reduce, options.clone()),
                changed(&|x| x.index_reduce_with_(dim, &line, &slices, reduce, options.clone())),
            ));
        }
    }
    pairs.into_iter().unzip()
}

#[test]
fn values_and_derivatives_are_those_of_the_other_form() {
    manual_seed(0);
    // The first index covers only a part of the tensor's columns.
    for (dim, shape) in [(0, [6, 2]), (0, [3, 3]), (1, [4, 5])] {
        let operands = (randn64([4, 3]), randint(0..3, shape), randn64([6, 5]));
        let joined = |at: &Operands| {
            let (fresh, in_place) = both_ways(dim, at);
            [stack(fresh, 0), stack(in_place, 0)]
        };
        let slopes = |way: usize| tree::to_vector(&grad(|at| joined(at)[way].sin().sum(), &operands));
        assert_near(&slopes(1), &slopes(0), 1e-12);
        let batch = operands.map_tensors(|x| stack([x, &x.flip(0)], 0));
        let integers = operands.map_tensors(|x| if x.is_floating_point() { (x * 9).to(DType::I32) } else { x.clone() });
        let tangents = jvp(joined, &operands, &operands.map_tensors(|x| x + 1)).1;
        for [fresh, in_place] in
            [joined(&operands), joined(&integers), tangents, vmap(joined, &batch), compile(joined).call(&operands)]
        {
            assert_near(&in_place, &fresh, 1e-12);
        }
    }
}

#[test]
fn a_bad_index_and_other_owners_see_no_change() {
    let mut x = ones([3]) * 1;
    let error = catch(|| x.index_add_(0, &tensor([0, 3]), 1)).unwrap_err();
    assert_eq!(error.to_string(), "index_add_: index 3 is out of range for dimension 0 of size 3");
    let scatter = compile_mut(|x: &mut Tensor, index: &Tensor| x.scatter_(0, index, 5));
    assert_eq!(catch(|| scatter.call(&mut x, &tensor([0, -1]))).unwrap_err().kind(), ErrorKind::Index);
    let other = x.clone();
    x.scatter_add_(0, &tensor([1]), 1);
    assert_eq!((x, other), (tensor([1f32, 2.0, 1.0]), ones([3])));
}
