//! What a choice passes over has no part in any derivative.

use furnace::prelude::*;
use furnace::{Index, hessian};
use rand::RngExt;

use crate::support::{MODES, assert_close, assert_gradient, assert_near};

#[test]
fn the_side_not_taken_is_silent_to_third_order() {
    let f = |x: &Tensor| where_(&x.gt(0), x.sqrt(), x * 2).sum();
    let x = tensor([-1.0, 0.0, 4.0]);
    for first in MODES {
        assert_close(&first(&f, &x), [2.0, 2.0, 0.25]);
        for second in MODES {
            let curvature = |x: &Tensor| second(&|x| first(&f, x).sum(), x);
            assert_close(&curvature(&x), [0.0, 0.0, -1.0 / 32.0]);
            assert_gradient(|x| curvature(x).sum(), &x, [0.0, 0.0, 3.0 / 256.0]);
        }
    }
}

#[test]
fn every_kind_of_choice_masks() {
    type Choice = fn(&Tensor) -> Tensor;
    // Each gives the logarithms of the last two elements, perhaps with constants.
    let choices: [Choice; 16] = [
        |x| x.log().masked_fill(&x.eq(0), 0),
        |x| x.log().clamp_min(-5),
        |x| x.log().relu(),
        |x| x.log().maximum(x.detach().zeros_like()),
        |x| (-x.log()).minimum(x.detach().zeros_like()) * -1,
        |x| x.log().nan_to_num_with(0.0, 0.0, 0.0),
        |x| x.log().i(1..),
        |x| x.log().i(tensor([2, 1])),
        |x| x.log().unfold(0, 2, 1).i(1),
        |x| stack([x.log().i(..2).max(), x.log().i(2)], 0),
        |x| x.log().expand([2, 3]).triu(1).i(0),
        |x| cat([x.log(), x.log()], 0).reshape([2, 3]).t().i((1.., Index::step(.., 2))),
        |x| where_(&x.gt(0), x.log().unsqueeze(1).sum_dim(1).to(DType::F32).to(DType::F64), 0),
        |x| where_(&x.gt(0), checkpoint(|(), x| x.log(), &(), x), 0),
        |x| checkpoint(|(), y| y.clamp_min(-5), &(), &x.log()),
        |x| {
            let mut logs = x.log();
            logs.set(0, 7);
            logs
        },
    ];
    let x = tensor([0.0, 2.0, 4.0]);
    for (number, choice) in choices.into_iter().enumerate() {
        println!("choice {number}");
        assert_gradient(|x| choice(x).sum(), &x, [0.0, 0.5, 0.25]);
        assert_close(&hessian(|x| choice(x).sum(), &x).diag(0), [0.0, -0.25, -0.0625]);
        let gradient = |x: &Tensor| grad(|x| choice(x).sum(), x);
        assert_close(&compile(gradient).call(&x), [0.0, 0.5, 0.25]);
        assert_close(&vmap(gradient, &stack([&x, &(&x * 2)], 0)).i(1), [0.0, 0.25, 0.125]);
    }
}

#[test]
fn a_zero_from_arithmetic_is_not_masked() {
    assert!(grad(|x| x.sqrt().square(), &tensor(0.0)).item().is_nan());
    assert!(grad(|x| x.sqrt() * 0.0, &tensor(0.0)).item().is_nan());
    // One use is masked out, but the other is not.
    let both = |x: &Tensor| {
        let root = x.sqrt();
        where_(&x.gt(0), &root, 0) + root
    };
    assert_eq!(grad(both, &tensor(0.0)).item(), f64::INFINITY);
}

#[test]
fn a_shared_weight_ignores_missing_data() {
    let data = tensor([1.0, f64::NAN, 3.0]);
    let loss = |w: &Tensor| where_(&data.isnan(), 0, (w * &data).square()).sum();
    assert_gradient(loss, &tensor([2.0]), [40.0]);
}

/// Forward mode selects tangents, so it needs no masks, and is the reference.
#[test]
fn random_programs_agree_with_forward_mode() {
    for seed in 0..300 {
        let program = |x: &Tensor| {
            let mut generator = Generator::new(seed);
            let mut values = vec![x.sqrt(), x.log(), x.sin()];
            for _ in 0..8 {
                let [a, b] = [(); 2].map(|()| values[generator.random_range(0..values.len())].clone());
                values.push(match generator.random_range(0..9) {
                    0 => a * b,
                    1 => a + b,
                    2 => a.t().tanh(),
                    3 => where_(&a.isfinite(), &a, b),
                    4 => cat([a.i(1..), b.i(..1)], 0),
                    5 => a.i(tensor([2, 2, 0])),
                    6 => a * b.i(1),
                    7 => a.sum_keepdim(0) - b,
                    _ => {
                        let mut written = a;
                        written.set((tensor([0, 1]), tensor([0, 2])), b.i((2, 1..)));
                        written
                    }
                });
            }
            let last = values.pop().unwrap() + values.pop().unwrap();
            where_(&last.isfinite(), last.square(), 0).sum()
        };
        let x = tensor([[-1.0, 0.5, 2.0], [1.5, 0.7, -3.0], [0.3, 1.1, 2.5]]);
        println!("seed {seed}");
        let reverse = grad(program, &x);
        assert!(reverse.isfinite().all().item_as::<bool>());
        assert_near(&reverse, &furnace::jacfwd(program, &x), 1e-10);
        let second = furnace::jacrev(|x| grad(program, x), &x);
        assert_near(&second, &furnace::jacfwd(|x| furnace::jacfwd(program, x), &x), 1e-9);
    }
}
