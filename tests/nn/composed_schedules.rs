//! Schedules that are made of others, that users write, or that watch a metric.

use furnace::optim::*;
use furnace::prelude::*;

use crate::{assert_near, assert_refused};

#[derive(Clone, Tree)]
pub struct InverseRoot {
    pub offset: f64,
}

impl Schedule for InverseRoot {
    fn factor(&self, step: &Tensor) -> Tensor {
        (step + self.offset).rsqrt()
    }
}

/// The rate that a weight is trained with.
fn rate(sgd: &mut Sgd) -> Tensor {
    let mut weight = tensor(0.0);
    sgd.step(&mut weight, &tensor(-1.0));
    weight
}

/// The first rates from a base of 2. They must be the same in a compiled step, which is traced only for the optimizer's first.
#[track_caller]
fn rates<S: Schedule>(schedule: S, count: usize) -> Tensor {
    let step = |(sgd, scheduler): &mut (Sgd, LrScheduler<S>), (): &()| {
        let rate = rate(sgd);
        scheduler.step(sgd);
        rate
    };
    let mut sgd = Sgd::new(2);
    let scheduler = LrScheduler::new(&mut sgd, schedule);
    let mut eager = (sgd, scheduler);
    let (compiled, mut replayed) = (compile_mut(step), eager.mirror());
    let rates = stack((0..count).map(|_| step(&mut eager, &())), 0);
    assert_eq!(stack((0..count).map(|_| compiled.call(&mut replayed, &())), 0), rates);
    assert_eq!(compiled.stats().misses, 2);
    rates
}

#[test]
fn a_warm_up_and_then_a_cosine_is_one_schedule() {
    let expected = tensor([0.0, 1.0, 2.0, 1.5, 0.5, 0.0, 0.0, 0.0]);
    assert_near(&rates(WarmupCosineLr::new(2, 5), 8), &expected, 1e-15);
    assert_near(&rates(WarmupCosineLr::new(0, 3), 6), &expected.i(2..), 1e-15);
    let raised = WarmupCosineLr::new(1, 3).start_factor(0.25).eta_min(1.0);
    assert_near(&rates(raised, 5), &tensor([0.5, 2.0, 1.5, 1.0, 1.0]), 1e-15);
    assert!(catch(|| WarmupCosineLr::new(5, 5)).unwrap_err().to_string().contains("the total includes the warm-up"));
}

#[test]
fn own_schedules_and_closures_compose_with_the_others() {
    let closure = || LambdaLr::new(|step| where_(&step.lt(2), 1 / (step + 1), 0));
    assert_eq!(rates(closure(), 4), tensor([2.0, 1.0, 0.0, 0.0]));
    let chain = ChainedScheduler::new(InverseRoot { offset: 1.0 }).and(MultiStepLr::new([1, 3, 3]).gamma(0.5));
    let sequence = SequentialLr::new(ConstantLr::new(1).factor(0.5)).then(2, chain).then(6, closure());
    let expected = [1.0, 2.0, 2.0, 0.5f64.sqrt(), (1.0f64 / 3.0).sqrt(), 0.125, 2.0, 1.0, 0.0];
    assert_near(&rates(sequence, 9), &tensor(expected), 1e-15);
    assert_refused(
        || SequentialLr::new(StepLr::new(1)).then(5, StepLr::new(1)).then(3, StepLr::new(1)),
        "SequentialLr: the milestone 3 comes before 5; count each from the start of the first schedule",
    );
}

#[test]
fn a_stage_that_would_overflow_outside_its_own_steps_spoils_nothing() {
    let sequence =
        SequentialLr::new(ExponentialLr::new(1e100)).then(2, PolynomialLr::new(2)).then(5, ExponentialLr::new(0.0));
    assert_eq!(rates(sequence, 7), tensor([2.0, 2e100, 2.0, 1.0, 0.0, 2.0, 0.0]));
}

#[test]
fn warm_restarts_fall_on_their_steps_however_late() {
    assert_near(&rates(CosineAnnealingWarmRestarts::new(1).t_mult(2), 4), &tensor([2.0, 2.0, 1.0, 2.0]), 1e-15);
    for t_mult in [1, 2, 3, 10] {
        let schedule = CosineAnnealingWarmRestarts::new(7).t_mult(t_mult);
        let (mut restart, mut length) = (0i64, 7);
        for _ in 0..10 {
            (restart, length) = (restart + length, length * t_mult);
            let [before, at] = [restart - 1, restart].map(|step| schedule.factor(&tensor(step)).item());
            assert!(before < 0.05 && at == 1.0, "{before} and {at} at step {restart}");
        }
    }
}

#[test]
fn a_plateau_chains_with_a_schedule_and_compiles() {
    type State = (Sgd, ReduceLrOnPlateau, LrScheduler<ExponentialLr>);
    let step = |(sgd, plateau, decay): &mut State, metric: &Tensor| {
        plateau.step(sgd, metric);
        decay.step(sgd);
        rate(sgd)
    };
    let compiled = compile_mut(step);
    for sgd in [Sgd::new(1024), Sgd::new(0).group("", |group| group.lr(1024))] {
        let (mut sgd, plateau) = (sgd, ReduceLrOnPlateau::new().patience(1).factor(0.25));
        let decay = LrScheduler::new(&mut sgd, ExponentialLr::new(0.5));
        let mut eager = (sgd, plateau, decay);
        let (mut replayed, traces) = (eager.clone(), compiled.stats().misses);
        let metrics = [3.0, f32::NAN, 3.0, 2.0, f32::INFINITY, 2.0];
        for (metric, expected) in metrics.map(tensor).iter().zip([512.0, 256.0, 32.0, 16.0, 8.0, 1.0].map(tensor)) {
            assert_eq!([step(&mut eager, metric), compiled.call(&mut replayed, metric)], [expected.clone(), expected]);
        }
        assert_eq!(compiled.stats().misses - traces, 2);
    }
}
