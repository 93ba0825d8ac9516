use furnace::distributions::*;
use furnace::optim::{LrScheduler, Optimizer, Schedule};
use furnace::prelude::*;

use crate::assert_near;

/// Takes several steps eagerly and compiled, from one seed, and compares everything that they changed.
fn check_training<O: Optimizer + Clone + furnace::Kept, S: Schedule + Clone + furnace::Kept>(
    mut optimizer: O,
    schedule: S,
) {
    manual_seed(0);
    let model = nn::Sequential::new()
        .layer(nn::Lstm::new(3, 4).num_layers(2).dropout(0.2))
        .layer(nn::TransformerEncoderLayer::new(4, 2).dim_feedforward(8))
        .layer(nn::BatchNorm1d::new(2).momentum(None))
        .func(Tensor::tanh);
    let scheduler = LrScheduler::new(&mut optimizer, schedule);
    let (start, x) = ((model.cast_floats(DType::F64), optimizer, scheduler), randn([5, 2, 3]).to(DType::F64));
    let step = |(model, optimizer, scheduler): &mut (nn::Sequential, O, LrScheduler<S>), x: &Tensor| {
        let mut gradients = grad(|model| model.forward(x).exp().mean(), model);
        optim::clip_grad_norm(&mut gradients, 0.1);
        optimizer.step(model, &gradients);
        scheduler.step(optimizer);
    };
    let (compiled, mut eager, mut replayed) = (compile_mut(step), start.clone(), start);
    Generator::new(1).scope(|| (0..6).for_each(|_| step(&mut eager, &x)));
    Generator::new(1).scope(|| (0..6).for_each(|_| compiled.call(&mut replayed, &x)));
    assert_eq!(replayed.2.position(), 6);
    assert!((replayed.1.current_lr() - eager.1.current_lr()).abs() < 1e-15);
    for ((_, actual), (_, expected)) in replayed.named_tensors().iter().zip(eager.named_tensors()) {
        assert_near(actual, &expected, 1e-9);
    }
}

#[test]
fn compiled_training_follows_the_schedule_and_the_running_statistics() {
    check_training(optim::RmsProp::new(0.01).eps(1e-4).momentum(0.5), optim::OneCycleLr::new(0.02, 8));
    check_training(optim::Adagrad::new(0.01).eps(1e-4).lr_decay(0.1), optim::StepLr::new(2));
}

#[test]
fn compiled_samplers_draw_afresh_and_check_their_parameters() {
    let draws = |p: &Tensor| {
        let continuous = |p: &Tensor| {
            let normal = MultivariateNormal::new(p, &p.diag(0));
            Gamma::new(p, 2).rsample(3)
                + Dirichlet::new(p).rsample(3)
                + Laplace::new(0, p).rsample(3)
                + normal.rsample(3)
        };
        let discrete =
            Categorical::new(p).sample(2) + Bernoulli::from_logits(p).sample(()) + Empirical::new(p).sample(2);
        grad(|p| continuous(p).square().sum(), p) + discrete
    };
    let (compiled, p) = (compile(draws), tensor([0.5, 3.0]));
    let eager = Generator::new(1).scope(|| stack([(); 3].map(|()| draws(&p)), 0));
    assert_near(&Generator::new(1).scope(|| stack([(); 3].map(|()| compiled.call(&p)), 0)), &eager, 1e-9);
    assert!(catch(|| compiled.call(&-&p)).is_err());
}
