//! Trees as vectors, and gradients with further results.

use furnace::prelude::*;

use crate::support::{assert_close, assert_fails, assert_near};

type Model = (Tensor, Frozen<Tensor>, Vec<Tensor>, Buffer);

fn model(first: f64) -> Model {
    let rest = vec![tensor(7), tensor(-2f32), tensor([4.0]).to(DType::F16)];
    (tensor([[first, 2.0]]), Frozen(tensor(9.0)), rest, Buffer::new(tensor(first)))
}

#[test]
fn only_the_trained_tensors_count() {
    let (a, b) = (model(1.0), model(3.0));
    assert_close(&tree::to_vector(&a), [1.0, 2.0, -2.0, 4.0]);
    assert_close(&tree::norm(&a), 5.0);
    assert_close(&tree::dot(&a, &b), 27.0);
    let mixed = tree::add(&tree::scale(&a, tensor([0.5])), &b);
    let restored = tree::from_vector(&a, &tensor([3.5, 3.0, -3.0, 6.0]));
    for ((path, mixed), ((_, restored), (_, old))) in
        mixed.named_tensors().into_iter().zip(restored.named_tensors().into_iter().zip(a.named_tensors()))
    {
        assert!(mixed == restored && mixed.dtype() == old.dtype() && restored.dtype() == old.dtype(), "{path}");
    }
    assert_eq!((mixed.1.0, &mixed.2[0], mixed.3.get()), (tensor(9.0), &tensor(7), tensor(1.0)));
}

#[test]
fn they_are_differentiable_and_survive_large_squares() {
    let point = (tensor([1.0, -2.0]), tensor([[0.5]]));
    let f = |x: &(Tensor, Tensor)| {
        let other = tree::from_vector(x, &tree::to_vector(x).sin());
        tree::dot(&tree::add(x, &tree::scale(&other, tree::norm(x))), x)
    };
    gradcheck(f, &point).unwrap();
    assert_near(&compile(f).call(&point), &f(&point), 1e-12);
    assert_near(&(tree::norm(&[tensor([3e30f32]), tensor([4e30f32])]) / 1e30), &tensor(5.0), 1e-6);
}

#[test]
fn trees_that_do_not_fit_are_refused_and_nothing_is_added() {
    let mut sum = (ones([1]), ones([2]));
    assert_fails(|| tree::add_(&mut sum, &(ones([1]), ones([1]))), "`1` has the shapes [2] and [1]");
    let mut stale = sum.clone();
    stale.freeze("1");
    assert_fails(|| tree::add_(&mut stale, &sum), "`1` is frozen in only one of the two trees");
    assert_eq!(sum, (ones([1]), ones([2])));
    assert_fails(|| tree::from_vector(&sum, &ones([4])), "the vector has shape [4]; give it the shape [3]");
    assert_fails(|| tree::scale(&sum, ones([2])), "the factor must have one element");
    assert_fails(|| tree::norm(&tensor(1)), "no trained tensor");
}

#[test]
fn further_results_are_tracked_by_outer_transformations_only() {
    let inner = |x: &Tensor| value_and_grad_with_aux(|x| (x.pow(3), (x.sin(), 7usize)), x);
    let ((value, (sine, seven)), gradient) = inner(&tensor(2.0));
    assert_eq!((value, sine, seven, gradient), (tensor(8.0), tensor(2.0).sin(), 7, tensor(12.0)));
    let slope_of_sine = compile(|x: &Tensor| vmap(|x| grad(|x| inner(x).0.1.0, x), x));
    assert_close(&slope_of_sine.call(&tensor([0.0, 2.0])), [1.0, 2f64.cos()]);
}
