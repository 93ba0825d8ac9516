//! A checkpoint resumes its own run, whatever settings the state that loads it was made with.

use std::path::Path;
use std::time::Instant;

use furnace::optim::*;
use furnace::prelude::*;

use crate::composed_schedules::InverseRoot;
use crate::update_rules::{OwnAdam, own_adam};

type Model = (Tensor, (Tensor, Tensor));

fn model() -> Model {
    (tensor([1.0, -2.0]), (tensor([0.5]), tensor([3.0])))
}

fn loss((a, (b, c)): &Model) -> Tensor {
    (a * b - 1).square().sum() + (c - a.sum()).pow(4).sum() / 100
}

pub fn loaded<T: Tree>(saved: &T, mut other: T) -> T {
    let name = format!("resuming-{}-{:?}", std::process::id(), std::thread::current().id());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    save(&path, saved).unwrap();
    load(&path, &mut other).unwrap();
    std::fs::remove_file(path).unwrap();
    other
}

/// In both directions, and before and after the first steps, loading one into the other gives the saved run, to the bit.
#[track_caller]
fn assert_resumes<S: Tree>(one: S, other: S, step: impl Fn(&mut Model, &mut S)) {
    let run = |state: &mut (Model, S), steps: usize| {
        (0..steps).for_each(|_| step(&mut state.0, &mut state.1));
        state.0.clone()
    };
    assert_ne!(run(&mut (model(), one.mirror()), 9), run(&mut (model(), other.mirror()), 9));
    for (saved, other) in [(&one, &other), (&other, &one)] {
        for steps in [0, 3] {
            let mut unbroken = (model(), saved.mirror());
            run(&mut unbroken, steps);
            let mut resumed = loaded(&unbroken, (model(), other.mirror()));
            assert_eq!(run(&mut resumed, 6), run(&mut unbroken, 6), "after {steps} steps");
        }
    }
}

fn descend(model: &mut Model, optimizer: &mut impl Optimizer) {
    optimizer.step(model, &grad(loss, &*model));
}

#[test]
fn optimizers_take_the_saved_settings() {
    let sgd = || Sgd::new(0.1).momentum(0.5);
    assert_resumes(sgd().nesterov(true).weight_decay(0.1), Sgd::new(0.2), descend);
    assert_resumes(Sgd::new(tensor(0.125f32)), sgd(), descend);
    assert_resumes(Adam::new(0.3).betas(0.5, 0.6).amsgrad(true), Adam::new(0.1).eps(0.1), descend);
    assert_resumes(RmsProp::new(0.01).centered(true).momentum(0.5), RmsProp::new(0.1).alpha(0.5), descend);
    assert_resumes(Adagrad::new(0.1).initial_accumulator_value(2), Adagrad::new(0.1).lr_decay(0.5), descend);
    let lbfgs = Lbfgs::new(0.5).max_iter(1).history_size(1).tolerance_grad(0.0).tolerance_change(0.0);
    assert_resumes(lbfgs, Lbfgs::new(1.0).tolerance_grad(0.5), |model, lbfgs| drop(lbfgs.step(model, loss)));
}

#[test]
fn the_newer_optimizers_take_the_saved_settings_too() {
    assert_resumes(
        NAdam::new(0.1).momentum_decay(0.5).decoupled_weight_decay(true).weight_decay(0.1),
        NAdam::new(0.2),
        descend,
    );
    assert_resumes(
        RAdam::new(0.01).betas(0.5, 0.9).weight_decay(0.1),
        RAdam::new(0.02).decoupled_weight_decay(true),
        descend,
    );
    assert_resumes(Adafactor::new(0.1).eps(0.5, 0.1).d(2), Adafactor::new(0.2), descend);
    assert_resumes(SparseAdam::new(0.1).eps(0.1), SparseAdam::new(0.2), descend);
    assert_resumes(own_adam(0.1).set("beta1", 0.5), Custom::new(OwnAdam { corrects_bias: false }, 0.01), descend);

    fn as_matrices(model: &mut Model, optimizer: &mut impl Optimizer) {
        let mut matrices = model.map_tensors(|x| x.unsqueeze(1));
        optimizer.step(&mut matrices, &grad(loss, &*model).map_tensors(|x| x.unsqueeze(1)));
        *model = matrices.map_tensors(|x| x.squeeze(1));
    }
    let muon = Muon::new(0.1)
        .nesterov(false)
        .ns_steps(2)
        .ns_coefficients(2.0, -1.5, 0.5)
        .adjust_lr_fn(AdjustLr::MatchRmsAdamW);
    assert_resumes(muon, Muon::new(0.1), as_matrices);
    assert_resumes(Adafactor::new(0.1), Adafactor::new(0.2), as_matrices);
}

#[test]
fn an_average_and_a_plateau_take_the_saved_settings() {
    assert_resumes(AveragedModel::new(&model()).ema(0.5), AveragedModel::new(&model()), |model, average| {
        descend(model, &mut Sgd::new(0.1));
        average.update_parameters(model);
        *model = average.module();
    });
    let plateau = ReduceLrOnPlateau::new().mode(PlateauMode::Max).patience(1).cooldown(1).factor(0.5);
    assert_resumes((Sgd::new(0.05), plateau), (Sgd::new(0.05), ReduceLrOnPlateau::new()), |model, (sgd, plateau)| {
        descend(model, sgd);
        plateau.step(sgd, loss(model));
    });
}

#[test]
fn adam_goes_on_as_the_adamw_that_was_saved() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("adamw-{}", std::process::id()));
    let (mut adamw, mut adam) = (AdamW::new(0.1).weight_decay(0.5), Adam::new(0.1));
    save(&path, &adamw).and_then(|()| load(&path, &mut adam)).unwrap();
    std::fs::remove_file(path).unwrap();
    let (mut expected, mut resumed) = (model(), model());
    descend(&mut expected, &mut adamw);
    descend(&mut resumed, &mut adam);
    assert_eq!(resumed, expected);
}

#[test]
fn optimizers_take_the_saved_groups() {
    let grouped =
        || Sgd::new(0.1).group("1", |g| g.momentum(0.5).group("0", |g| g.lr(0.01))).group("0", |g| g.lr(0.05));
    assert_resumes(grouped(), Sgd::new(0.1), descend);
    assert_resumes(grouped(), Sgd::new(0.1).group("1.1", |group| group.weight_decay(0.3)), descend);
    let one = |path| Sgd::new(0.1).group(path, |group| group.lr(0.01));
    assert_resumes(one("0"), one("1"), descend);
    let vectors = Selector::from_fn(&model(), |_, x| x.numel() > 1);
    assert_resumes(Sgd::new(0.1).group(!vectors, |group| group.lr(0.01)), one("*.0"), descend);
    assert_resumes(Sgd::new(0.1).params(["0", "*.1"]), Sgd::new(0.1), descend);
}

#[track_caller]
fn assert_schedule_resumes<S: Schedule>(one: S, other: S) {
    let state = |lr: f64, schedule| {
        let mut sgd = Sgd::new(lr).group("1", |group| group.lr(0.05));
        (LrScheduler::new(&mut sgd, LinearLr::new(5)), LrScheduler::new(&mut sgd, schedule), sgd)
    };
    assert_resumes(state(0.1, one), state(0.0, other), |model, (warm_up, scheduler, sgd)| {
        descend(model, sgd);
        warm_up.step(sgd);
        scheduler.step(sgd);
    });
}

#[test]
fn schedules_take_the_saved_settings() {
    assert_schedule_resumes(StepLr::new(2).gamma(0.5), StepLr::new(3));
    assert_schedule_resumes(ExponentialLr::new(0.5), ExponentialLr::new(0.9));
    assert_schedule_resumes(CosineAnnealingLr::new(3).eta_min(0.01), CosineAnnealingLr::new(20));
    assert_schedule_resumes(LinearLr::new(4).start_factor(0.0).end_factor(0.5), LinearLr::new(8));
    let cycle = OneCycleLr::new(0.1, 8).pct_start(0.25).div_factor(5.0).final_div_factor(2.0).three_phase(true);
    assert_schedule_resumes(cycle.anneal_strategy(Anneal::Linear), OneCycleLr::new(0.05, 20));
    assert_schedule_resumes(MultiStepLr::new([1, 4, 5]).gamma(0.5), MultiStepLr::new([2]));
    assert_schedule_resumes(WarmupCosineLr::new(2, 7).eta_min(0.01), WarmupCosineLr::new(4, 20).start_factor(0.5));
    assert_schedule_resumes(CosineAnnealingWarmRestarts::new(2).t_mult(2), CosineAnnealingWarmRestarts::new(5));
    let sequence = |milestone: usize| {
        let chain =
            ChainedScheduler::new(InverseRoot { offset: milestone as f64 }).and(PolynomialLr::new(9 + milestone));
        SequentialLr::new(ConstantLr::new(milestone - 1))
            .then(milestone, chain)
            .then(7, LambdaLr::new(|step| 1 / (step + 1)))
    };
    assert_schedule_resumes(sequence(2), sequence(4));
}

#[test]
fn a_scheduler_that_is_loaded_alone_sets_its_own_rate() {
    let (mut sgd, mut fresh) = (Sgd::new(1.0), Sgd::new(0.3));
    let mut scheduler = LrScheduler::new(&mut sgd, ExponentialLr::new(0.5));
    (0..3).for_each(|_| scheduler.step(&mut sgd));
    loaded(&scheduler, LrScheduler::new(&mut fresh, ExponentialLr::new(0.9))).step(&mut fresh);
    assert_eq!(fresh.current_lr(), 0.0625);
}

#[test]
fn a_scaler_takes_the_saved_settings() {
    let eager = GradScaler::new().init_scale(4.0).growth_interval(2).growth_factor(8.0).backoff_factor(0.25);
    assert_resumes(eager, GradScaler::new(), |model, scaler| {
        let gradients = grad(|model| scaler.scale(&loss(model)), &*model).cast_floats(DType::F16);
        scaler.step(&mut Sgd::new(0.01), model, &gradients.cast_floats(DType::F64));
        model.0 += scaler.current_scale() * 1e-9;
    });
}

#[test]
fn many_groups_and_loaded_states_take_linear_time() {
    let seconds = |tensors: usize| {
        let gradients = vec![ones([1]); tensors];
        let mut model = gradients.clone();
        let start = Instant::now();
        let mut adam = Adam::new(0.1);
        for position in 0..tensors {
            adam = adam.group(position.to_string(), |group| group.lr(0.01));
        }
        adam.step(&mut model, &gradients);
        // A file has the states in another order than the model.
        loaded(&adam, Adam::new(0.1)).step(&mut model, &gradients);
        start.elapsed().as_secs_f64()
    };
    let ratios = (0..3).map(|_| seconds(8000) / seconds(500));
    assert!(ratios.into_iter().any(|ratio| ratio < 16.0 * 3.0));
}
