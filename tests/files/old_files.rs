//! Files that the first release wrote. They stand for users' checkpoints, and must never be written again.
//!
//! Each holds a state of this file after [`SAVED_STEPS`] steps.

use furnace::data::{DataLoader, Position, TensorDataset};
use furnace::io::{LoadOptions, load_map, load_with};
use furnace::optim::{self, LrScheduler, Optimizer, Schedule};
use furnace::prelude::*;

use crate::support::sample;

const SAVED_STEPS: usize = 3;

/// Loads a sample into a new state, which must then go on as one does that was never saved. A step gives what to compare.
#[track_caller]
fn resumes<T: Tree>(name: &str, new: impl Fn() -> T, step: impl Fn(&mut T) -> Tensor) {
    let (mut unbroken, mut resumed) = (new(), new());
    for _ in 0..SAVED_STEPS {
        step(&mut unbroken);
    }
    load(sample(&format!("format-1/{name}.safetensors")), &mut resumed).unwrap();
    for number in 0..6 {
        let (found, expected) = (step(&mut resumed), step(&mut unbroken));
        assert!((&found - &expected).abs().max().item() < 1e-9, "{name}, step {number}: {found} is not {expected}");
    }
}

type Model = (Tensor, Tensor);

fn model() -> Model {
    (tensor([1.0, -2.0, 0.5]), tensor([3.0, 0.25]))
}

fn loss((first, second): &Model) -> Tensor {
    (first - 0.3).pow(4).sum() + (second * first.sum() - 1).square().sum() / 10
}

fn descend(model: &mut Model, optimizer: &mut impl Optimizer) -> Tensor {
    optimizer.step(model, &grad(loss, &*model));
    cat([&model.0, &model.1], 0)
}

#[track_caller]
fn optimizer_resumes(name: &str, optimizer: impl Optimizer + Clone) {
    resumes(name, || (model(), optimizer.clone()), |(model, optimizer)| descend(model, optimizer));
}

#[test]
fn optimizers() {
    let sgd = optim::Sgd::new(0.01).momentum(0.9).nesterov(true);
    optimizer_resumes("sgd", sgd.group("1", |group| group.lr(0.02).weight_decay(0.1)));
    optimizer_resumes("adam", optim::Adam::new(0.1).amsgrad(true).group("0", |group| group.betas(0.5, 0.6)));
    optimizer_resumes("adamw", optim::AdamW::new(0.1).group("1", |group| group.weight_decay(0.5)));
    optimizer_resumes("rmsprop", optim::RmsProp::new(0.01).momentum(0.5).centered(true).group("1", |g| g.lr(0.03)));
    optimizer_resumes("adagrad", optim::Adagrad::new(0.1).lr_decay(0.1).group("0", |group| group.lr(0.3)));
    resumes(
        "lbfgs",
        || (model(), optim::Lbfgs::new(1.0).max_iter(1).history_size(4)),
        |(model, optimizer)| optimizer.step(model, loss),
    );
}

#[track_caller]
fn schedule_resumes(name: &str, schedule: impl Schedule + Clone) {
    let new = || {
        let mut optimizer = optim::Sgd::new(0.01).group("1", |group| group.lr(0.03));
        (model(), LrScheduler::new(&mut optimizer, schedule.clone()), optimizer)
    };
    resumes(name, new, |(model, scheduler, optimizer)| {
        let point = descend(model, optimizer);
        scheduler.step(optimizer);
        point
    });
}

#[test]
fn schedules() {
    schedule_resumes("step-lr", optim::StepLr::new(2).gamma(0.5));
    schedule_resumes("exponential-lr", optim::ExponentialLr::new(0.8));
    schedule_resumes("cosine-lr", optim::CosineAnnealingLr::new(10).eta_min(0.001));
    schedule_resumes("linear-lr", optim::LinearLr::new(6).start_factor(0.1));
    schedule_resumes("one-cycle-lr", optim::OneCycleLr::new(0.02, 12).anneal_strategy(optim::Anneal::Linear));
}

#[test]
fn scaler() {
    let new = || (model(), optim::Sgd::new(0.01), optim::GradScaler::new().init_scale(4.0).growth_interval(2));
    resumes("scaler", new, |(model, optimizer, scaler)| {
        let gradients = grad(|model| scaler.scale(&loss(model)), &*model);
        scaler.step(optimizer, model, &gradients);
        &model.0 + scaler.current_scale()
    });
}

/// An odd number of draws leaves the second of a pair waiting.
#[test]
fn generator() {
    resumes("generator", || Generator::new(7), |generator| tensor(generator.normal()));
}

#[test]
fn position_in_the_middle_of_an_epoch() {
    resumes("position", Position::default, |position| {
        let mut loader = DataLoader::new(TensorDataset::new(arange(0, 20, 1)), 4).shuffle(5);
        loader.seek(position);
        let batch = loader.next_batch().or_else(|| loader.next_batch());
        *position = loader.position();
        batch.unwrap().unwrap()
    });
}

#[derive(Tree)]
struct Run {
    network: nn::Sequential,
    step: usize,
}

fn run(step: usize) -> Run {
    let front = nn::Sequential::new().layer(nn::Conv1d::new(1, 2, 3)).layer(nn::BatchNorm1d::new(2));
    Run { network: front.layer(nn::Flatten::new()).layer(nn::LayerNorm::new(4)).layer(nn::Linear::new(4, 1)), step }
}

#[test]
fn a_model_beside_a_number_that_was_not_saved() {
    for name in ["format-1/model.safetensors", "format-1/model.npz"] {
        let mut run = run(40);
        let report = load_with(sample(name), &mut run, LoadOptions::new()).unwrap();
        assert!(run.step == 40 && report.missing_values.contains(&"step".to_owned()));
        let saved = load_map(sample("format-1/model.safetensors")).unwrap();
        assert_eq!((saved.len(), run.named_tensors().into_iter().collect()), (11, saved));
    }
}
