//! What all optimizers share. Their arithmetic is checked by the conformance cases.

use std::collections::BTreeMap;

use furnace::prelude::*;

use crate::support::{assert_close, assert_fails};

fn weights() -> BTreeMap<String, Tensor> {
    ["encoder.a", "encoder.b", "encoders", "head"].map(|path| (path.to_owned(), tensor(1.0))).into()
}

fn values(weights: &BTreeMap<String, Tensor>) -> Tensor {
    stack(weights.values(), 0)
}

#[test]
fn groups_set_hyperparameters_by_path() {
    let (mut model, ones) = (weights(), weights());
    let mut sgd =
        optim::Sgd::new(0.5).group("encoder", |g| g.lr(0.25)).group("encoder.b", |g| g.weight_decay(0)).weight_decay(1);
    model.freeze("head");
    sgd.step(&mut model, &ones);
    assert_close(&values(&model), [0.5, 0.75, 0.0, 1.0]);
    sgd.set_lr(0.25);
    sgd.step(&mut model, &ones);
    assert_close(&values(&model), [0.3125, 0.625, -0.25, 1.0]);
}

#[test]
fn mistakes_leave_the_model_as_it_was() {
    let (mut model, mut gradients) = (weights(), weights());
    assert_fails(
        || optim::Sgd::new(1).group("decoder", |g| g.lr(2)).step(&mut model, &gradients),
        "no tensor under the group `decoder`",
    );
    gradients.insert("head".into(), ones([2]));
    assert_fails(|| optim::Adam::new(1).step(&mut model, &gradients), "`head` has shape [], but its gradient has [2]");
    assert_eq!(model, weights());
    assert_fails(|| optim::Adam::new(-1), "Adam: `lr` must be at least 0, but is -1");
    assert_fails(|| optim::Adam::new(1).betas(0.9, 1), "`beta2` must be at least 0 and less than 1");
    assert_fails(|| optim::Sgd::new(1).group("head", |g| g.nesterov(true)), "set it outside the group");
}

#[test]
fn a_step_changes_no_tensor_that_someone_else_holds() {
    let (mut w, mut adam) = (tensor([1.0, 2.0]), optim::Adam::new(0.5));
    adam.step(&mut w, &tensor([1.0, -1.0]));
    let (before, mut other_adam) = (w.clone(), adam.clone());
    adam.step(&mut w, &tensor([1.0, 1.0]));
    assert_close(&before, [0.5, 2.5]);
    let mut again = before;
    other_adam.step(&mut again, &tensor([1.0, 1.0]));
    assert_eq!(again, w);
}

#[test]
fn variables_stay_variables() {
    let (mut w, mut sgd) = (tensor(1.0).requires_grad(), optim::Sgd::new(0.25));
    for _ in 0..3 {
        let gradient = w.square().backward().wrt(&w);
        sgd.step(&mut w, &gradient);
    }
    assert_eq!(w, tensor(0.125));
}

#[test]
fn a_zero_gradient_gives_a_finite_derivative_through_adam() {
    let after_a_step = |scale: &Tensor| {
        let mut w = tensor([1.0, 1.0]);
        optim::Adam::new(scale).step(&mut w, &(scale * tensor([0.0, 1.0])));
        w.sum()
    };
    assert_close(&grad(after_a_step, &tensor(0.5)), -1.0);
}
