//! A parameter that the loss did not use is left alone, whatever happens to its gradient on the way to the optimizer.

use furnace::optim::{AdamW, GradScaler, Optimizer};
use furnace::prelude::*;

use crate::assert_near;

/// A trunk and two heads.
type Model = (Tensor, [Tensor; 2]);

fn model() -> Model {
    (tensor([1.0, -2.0]), [tensor([0.5, 3.0]), tensor([4.0, 5.0])])
}

fn loss((trunk, heads): &Model, head: usize) -> Tensor {
    (trunk * &heads[head]).sum().square()
}

fn adamw() -> AdamW {
    AdamW::new(0.1).weight_decay(0.5)
}

#[test]
fn an_idle_head_has_the_weights_that_pytorch_gives_it() {
    type State = (Model, AdamW);
    let step = |(model, optimizer): &mut State, head: &usize| {
        let gradients = grad(|model| loss(model, *head), model);
        optimizer.step(model, &gradients);
    };
    let with_backward = |(model, optimizer): &mut State, head: &usize| {
        *model = model.requires_grad();
        let gradients = loss(model, *head).backward().wrt(model);
        optimizer.step(model, &gradients);
    };
    let compiled = compile_mut(step);
    type Step<'a> = &'a dyn Fn(&mut State, &usize);
    let ways: [Step<'_>; 3] = [&step, &with_backward, &|state, head| compiled.call(state, head)];
    for way in ways {
        let mut state = (model(), adamw());
        for head in [0, 0, 1, 0] {
            way(&mut state, &head);
        }
        assert_near(
            &stack(&state.0.1, 0),
            &tensor([[0.70918951889, 2.298100263609], [3.899999999876, 4.650000000084]]),
            1e-10,
        );
    }
}

#[test]
fn it_stays_unused_through_clipping_scaling_adding_and_casting() {
    let gradients = || grad(|model| loss(model, 0), &model());
    let clipped = |clip: fn(&mut Model)| {
        let mut gradients = gradients();
        clip(&mut gradients);
        gradients
    };
    let treated = [
        clipped(|gradients| drop(optim::clip_grad_norm(gradients, 0.1))),
        clipped(|gradients| optim::clip_grad_value(gradients, 0.1)),
        clipped(|gradients| tree::add_(gradients, &tree::zeros_like(&model()))),
        tree::scale(&tree::add(&gradients(), &gradients()), tensor(0.5)),
        gradients().zip_tensors(&gradients(), |a, b| (a - 2 * b) / 2),
        crate::resuming::loaded(&gradients(), model()),
        gradients().cast_floats(DType::F16).detach(),
        compile(|model: &Model| grad(|model| loss(model, 0), model)).call(&model()),
        grad(|model| checkpoint(|model, (): &()| loss(model, 0), model, &()), &model()),
        grad(|model| compile(|model: &Model| loss(model, 0)).call(model), &model()),
        grad(|model| fori_loop(|_, sum| sum + loss(model, 0), &tensor(0.0), 0..2), &model()),
        fori_loop(|_, sum| tree::add(sum, &gradients()), &tree::zeros_like(&model()), 0..2),
        cond(&tensor(true), |model| grad(|model| loss(model, 0), model), |_| gradients(), &model()),
    ];
    for (number, gradients) in treated.iter().enumerate() {
        let mut trained = model();
        adamw().step(&mut trained, gradients);
        assert!(trained.1[0] != model().1[0] && trained.1[1] == model().1[1], "treatment {number}");
        assert_eq!(gradients.1[1].to_vec::<f64>(), [0.0; 2]);
    }
    let mut trained = model();
    GradScaler::new().step(&mut adamw(), &mut trained, &gradients());
    assert!(trained.1[0] != model().1[0] && trained.1[1] == model().1[1]);
}

#[test]
fn a_gradient_that_is_zero_or_was_changed_counts_as_used() {
    let zero = grad(|model| loss(model, 0) + 0.0 * loss(model, 1), &model());
    let changed = grad(|model| loss(model, 0), &model()).map_tensors(|gradient| gradient + 0);
    for gradients in [zero, changed] {
        let mut trained = model();
        adamw().step(&mut trained, &gradients);
        assert_near(&trained.1[1], &(&model().1[1] * 0.95), 1e-12);
    }
}

#[test]
fn accumulating_and_stepping_in_two_compiled_functions_gives_what_eager_mode_does() {
    type State = (Model, Model, AdamW);
    let accumulate =
        |(model, sum, _): &mut State, head: &usize| tree::add_(sum, &grad(|model| loss(model, *head), model));
    let step = |(model, sum, optimizer): &mut State, (): &()| {
        optimizer.step(model, sum);
        *sum = tree::zeros_like(sum);
    };
    let (compiled_accumulate, compiled_step) = (compile_mut(accumulate), compile_mut(step));
    let mut eager = (model(), tree::zeros_like(&model()), adamw());
    let mut replayed = eager.clone();
    for (round, heads) in [[0, 0], [0, 0], [0, 0], [1, 0], [0, 1], [1, 1]].into_iter().enumerate() {
        for head in heads {
            accumulate(&mut eager, &head);
            compiled_accumulate.call(&mut replayed, &head);
        }
        step(&mut eager, &());
        compiled_step.call(&mut replayed, &());
        assert_near(&tree::to_vector(&replayed.0), &tree::to_vector(&eager.0), 1e-12);
        assert_eq!(replayed.0.1[1] == model().1[1], round < 3);
    }
}

#[test]
fn a_tied_variable_is_used_if_one_of_its_fields_is() {
    for field in 0..2 {
        let weight = tensor(1.0).requires_grad();
        let mut tied = [weight.clone(), weight];
        let gradients = grad(|tied| &tied[field] * 2, &tied);
        optim::Sgd::new(0.25).step(&mut tied, &gradients);
        assert_eq!(tied, [tensor(0.5), tensor(0.5)]);
    }
}

#[test]
fn a_sum_of_gradients_knows_that_equal_parts_of_a_tied_variable_add_up() {
    let weight = tensor(1.0).requires_grad();
    let mut tied = [weight.clone(), weight];
    let mut sum = tree::zeros_like(&tied);
    (0..2).for_each(|_| tree::add_(&mut sum, &grad(|[a, b]| a + b, &tied)));
    optim::Sgd::new(1).step(&mut tied, &sum);
    assert_eq!(tied[1], tensor(-3.0));
}

#[test]
fn every_optimizer_keeps_no_state_for_it() {
    fn check(mut optimizer: impl Optimizer) {
        let mut model = (ones([2, 2]), ones([2, 2]));
        let gradients = grad(|(used, _)| used.sum(), &model);
        optimizer.step(&mut model, &gradients);
        assert!(model.0 != ones([2, 2]) && model.1 == ones([2, 2]));
        assert!(optimizer.named_tensors().iter().all(|(path, _)| path.starts_with("state.0.")));
    }
    check(optim::Sgd::new(0.1).momentum(0.9).weight_decay(0.1));
    check(optim::RmsProp::new(0.1).weight_decay(0.1));
    check(optim::Adafactor::new(0.1).weight_decay(0.1));
    check(optim::Muon::new(0.1));
}
