//! One `requires_grad` variable in two fields trains as it would in one.

use furnace::optim::{GradScaler, Sgd, clip_grad_norm, clip_grad_value};
use furnace::prelude::*;

use crate::assert_near;

type Pair = (Tensor, Tensor);

fn tied(values: &Tensor) -> Pair {
    let variable = values.requires_grad();
    (variable.clone(), variable)
}

fn is_tied((first, second): &Pair) -> bool {
    first.sum().backward().wrt(second) == second.ones_like()
}

/// Both fields have the same part in its gradient, which is `2 w` for the variable.
fn symmetric((a, b): &Pair) -> Tensor {
    (a * b).sum()
}

fn lopsided((a, b): &Pair) -> Tensor {
    (a.square() * 3 - b.sin()).sum()
}

/// Checks a step on tied fields, with gradients from `wrt` and from `grad`, against the same step on one field.
macro_rules! assert_steps_as_one {
    (|$model:ident, $gradients:ident| $step:expr) => {
        let start = tensor([1.0, -2.0]);
        for loss in [symmetric, lopsided] {
            let (mut alone, pair) = (start.clone(), tied(&start));
            {
                let $gradients = grad(|w| loss(&(w.clone(), w.clone())), &alone);
                let $model = &mut alone;
                $step;
            }
            for $gradients in [loss(&pair).backward().wrt(&pair), grad(loss, &pair)] {
                let $model = &mut pair.clone();
                $step;
                assert_near(&$model.0, &alone, 1e-12);
                assert!(is_tied($model));
            }
        }
    };
}

#[test]
fn equal_parts_are_added_and_whole_gradients_are_not() {
    assert_steps_as_one!(|model, gradients| Sgd::new(0.1).step(model, &gradients));
    assert_steps_as_one!(|model, gradients| GradScaler::new().step(&mut Sgd::new(0.1), model, &gradients));
    assert_steps_as_one!(|model, gradients| {
        let mut sum = model.map_tensors(Tensor::zeros_like);
        for _ in 0..3 {
            sum = sum.zip_tensors(&gradients, |sum, gradient| sum + gradient);
        }
        Sgd::new(0.1).step(model, &sum.map_tensors(|sum| sum / 3));
    });
}

#[test]
fn clipping_sees_the_variables_gradient() {
    assert_steps_as_one!(|model, gradients| {
        let mut gradients = gradients;
        let norm = clip_grad_norm(&mut gradients, 1.0);
        Sgd::new(norm.item()).step(model, &gradients);
    });
    assert_steps_as_one!(|model, gradients| {
        let mut gradients = gradients;
        clip_grad_value(&mut gradients, 3.0);
        Sgd::new(0.1).step(model, &gradients);
    });
}

#[test]
fn each_field_keeps_the_gradient_that_was_asked_for() {
    let pair = tied(&tensor([3.0]));
    let whole = symmetric(&pair).backward().wrt(&pair);
    assert_eq!((&whole, grad(symmetric, &pair)), (&(tensor([6.0]), tensor([6.0])), (tensor([3.0]), tensor([3.0]))));
    // As a point, gradients are two separate tensors.
    assert_eq!(clip_grad_norm(&mut grad(|(a, b)| (a * 3 + b * 4).sum(), &whole), 1.0).item(), 5.0);
}

#[test]
fn gradients_that_were_put_together_by_hand_count_once_if_equal() {
    for (gradients, expected) in [((2.0, 2.0), -2.0), ((1.0, 3.0), -4.0)] {
        let mut pair = tied(&tensor(0.0));
        Sgd::new(1.0).step(&mut pair, &(tensor(gradients.0), tensor(gradients.1)));
        assert_eq!((pair.0.item(), pair.1.item()), (expected, expected));
    }
}

#[test]
fn equal_parts_that_were_changed_by_hand_are_not_taken_for_the_whole() {
    let halved = |(a, b): Pair| (a / 2, b / 2);
    let mut pair = tied(&tensor(3.0));
    let parts = halved(grad(symmetric, &pair));
    let error = catch(|| Sgd::new(1.0).step(&mut pair, &parts)).unwrap_err();
    assert!(error.to_string().contains("each could be its part or the whole"), "{error}");
    assert_eq!(pair.0.item(), 3.0);

    let wholes = halved(symmetric(&pair).backward().wrt(&pair));
    Sgd::new(0.5).step(&mut pair, &wholes);
    assert_eq!(pair.0.item(), 1.5);
}

#[test]
fn a_tie_lasts_through_steps_that_are_being_differentiated() {
    let start = tensor([1.0, -2.0]);
    let of_pair = |lr: &Tensor| {
        let (mut pair, mut sgd) = (tied(&start), Sgd::new(lr));
        for _ in 0..3 {
            let gradients = grad(lopsided, &pair);
            sgd.step(&mut pair, &gradients);
        }
        pair.1.sum()
    };
    let of_one = |lr: &Tensor| {
        let slope = |w: &Tensor| w * 6 - w.cos();
        (0..3).fold(start.clone(), |w, _| &w - slope(&w) * lr).sum()
    };
    assert_near(&grad(of_pair, &tensor(0.1)), &grad(of_one, &tensor(0.1)), 1e-12);
}

#[test]
fn casts_and_new_variables_keep_a_tie_and_make_none() {
    let values = tensor([1.0, 2.0]);
    let pair = tied(&values);
    for copy in [pair.cast_floats(DType::F32), pair.to(cpu().with_dtype(DType::F16)), pair.requires_grad()] {
        assert!(is_tied(&copy));
        assert!(!is_tied(&(copy.0, pair.1.clone())));
    }
    let separate = (values.clone(), values).requires_grad();
    assert!(!is_tied(&separate) && !is_tied(&separate.cast_floats(DType::F32)));
}

#[test]
fn ties_survive_a_gradient_or_a_clip_that_is_compiled() {
    let weight = tensor(1.0).requires_grad();
    let mut tied = [weight.clone(), weight];
    let gradient = compile(|tied: &[Tensor; 2]| grad(|[a, b]| a * 3 + b, tied));
    let mut gradients = gradient.call(&tied).detach();
    let clip = compile_mut(|gradients: &mut [Tensor; 2], (): &()| furnace::optim::clip_grad_norm(gradients, 100.0));
    assert_eq!(clip.call(&mut gradients, &()).item(), 4.0);
    furnace::optim::Sgd::new(0.5).step(&mut tied, &gradients);
    assert_eq!(tied, [tensor(-1.0), tensor(-1.0)]);
    assert_eq!((gradient.stats().eager_calls, clip.stats().eager_calls), (1, 1));
}
