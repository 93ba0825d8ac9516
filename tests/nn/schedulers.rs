//! What schedulers do together, and with groups, tensors and other people's optimizers.

use furnace::optim::{CosineAnnealingLr, ExponentialLr, LinearLr, LrScheduler, OneCycleLr, Optimizer, Sgd, StepLr};
use furnace::prelude::*;

use crate::assert_near;

/// An optimizer of a user's, which schedulers know only by its public methods.
#[derive(Tree)]
struct Wrapped(Sgd);

impl Optimizer for Wrapped {
    fn step<T: Tree>(&mut self, model: &mut T, gradients: &T) {
        self.0.step(model, gradients);
    }

    fn current_lr(&self) -> f64 {
        self.0.current_lr()
    }

    fn set_lr(&mut self, lr: impl furnace::Operand) {
        self.0.set_lr(lr);
    }
}

/// The rate that the second of two weights is trained with.
fn rate_of_second(optimizer: &mut impl Optimizer) -> Tensor {
    let mut model = (tensor(0.0), tensor(0.0));
    optimizer.step(&mut model, &(tensor(-1.0), tensor(-1.0)));
    model.1
}

/// That rate after 0, 2, 4, 6 and 8 steps of all the schedules.
macro_rules! rates {
    ($optimizer:expr, $($schedule:expr),+) => {{
        let mut optimizer = $optimizer;
        let mut steps: Vec<Box<dyn FnMut(&mut _)>> = Vec::new();
        $(
            let mut scheduler = LrScheduler::new(&mut optimizer, $schedule);
            steps.push(Box::new(move |optimizer| scheduler.step(optimizer)));
        )+
        let rates = [(); 5].map(|()| {
            let rate = rate_of_second(&mut optimizer);
            (0..2).for_each(|_| steps.iter_mut().for_each(|step| step(&mut optimizer)));
            rate
        });
        stack(rates, 0)
    }};
}

fn warm_up() -> LinearLr {
    LinearLr::new(4).start_factor(0.1)
}

fn cosine() -> CosineAnnealingLr {
    CosineAnnealingLr::new(10).eta_min(0.02)
}

/// PyTorch's rates under [`warm_up`] and then [`cosine`], from 0.5.
const WARM_COSINE: [f64; 5] = [0.05, 0.2509638383167, 0.3362935396067, 0.1869599872243, 0.06614660551654];

#[test]
fn schedulers_chain_as_in_pytorch() {
    let (decay, steps) = (ExponentialLr::new(0.9), StepLr::new(3).gamma(0.5));
    let cases = [
        (rates!(Sgd::new(0.5), warm_up(), cosine()), WARM_COSINE),
        (rates!(Wrapped(Sgd::new(0.5)), warm_up(), cosine()), WARM_COSINE),
        (
            rates!(Sgd::new(0.5), cosine(), warm_up()),
            [0.05, 0.2536998002584, 0.3419769499277, 0.1899600551858, 0.06697580390738],
        ),
        (rates!(Sgd::new(0.5), decay.clone(), steps, warm_up()), [0.05, 0.22275, 0.164025, 0.066430125, 0.05380840125]),
        (
            rates!(Sgd::new(0.5), OneCycleLr::new(0.5, 10), decay),
            [0.02, 0.45, 0.3652855442774, 0.1749338901287, 0.02228371559394],
        ),
    ];
    for (rates, expected) in cases {
        assert_near(&rates, &tensor(expected), 1e-12);
    }
}

#[test]
fn a_factor_of_zero_forgets_no_other_scheduler() {
    let (from_zero, halving) = (LinearLr::new(4).start_factor(0.0), ExponentialLr::new(0.5));
    let expected = tensor([0.0, 32.0, 16.0, 4.0, 1.0]);
    assert_eq!(rates!(Sgd::new(256), from_zero.clone(), halving.clone()), expected);
    assert_eq!(rates!(Sgd::new(256), halving.clone(), from_zero), expected);
    let wave = rates!(Sgd::new(256), halving, CosineAnnealingLr::new(2));
    assert_near(&wave, &tensor([256.0, 0.0, 16.0, 0.0, 1.0]), 1e-12);
}

#[test]
fn a_schedule_goes_on_from_a_rate_that_was_set() {
    let mut sgd = Sgd::new(0.5);
    let mut scheduler = LrScheduler::new(&mut sgd, cosine());
    (0..3).for_each(|_| scheduler.step(&mut sgd));
    sgd.set_lr(0.2);
    (0..5).for_each(|_| scheduler.step(&mut sgd));
    assert_near(&tensor(sgd.current_lr()), &tensor(0.04165087562243), 1e-12);
}

#[test]
fn a_new_optimizer_catches_up_with_its_scheduler() {
    let mut sgd = Sgd::new(1.0);
    let mut scheduler = LrScheduler::new(&mut sgd, ExponentialLr::new(0.5));
    (0..3).for_each(|_| scheduler.step(&mut sgd));
    let mut successor = Sgd::new(1.0);
    scheduler.step(&mut successor);
    scheduler.step(&mut sgd);
    assert_eq!([successor.current_lr(), sgd.current_lr()], [0.0625, 0.03125]);
}

#[test]
fn under_a_base_rate_of_zero_a_group_follows_the_schedules_itself() {
    let only_second = |base: &Tensor| Sgd::new(base).group("1", |group| group.lr(0.5));
    assert_near(&rates!(only_second(&tensor(0.0)), warm_up(), cosine()), &tensor(WARM_COSINE), 1e-12);
    let only_second = || Sgd::new(0).group("1", |group| group.lr(0.5));
    assert_near(&rates!(only_second(), warm_up(), cosine()), &tensor(WARM_COSINE), 1e-12);
    let expected = tensor([0.02, 0.5, 0.4058728269749, 0.1943709890319, 0.02475968399326]);
    assert_near(&rates!(only_second(), OneCycleLr::new(0.5, 10)), &expected, 1e-12);
}

#[test]
fn a_scheduled_rate_is_differentiable() {
    let of_base = |lr: &Tensor| rates!(Sgd::new(lr), ExponentialLr::new(0.5), LinearLr::new(2).start_factor(0.5)).sum();
    let of_group = |lr: &Tensor| rates!(Sgd::new(0).group("1", |group| group.lr(lr)), ExponentialLr::new(0.5)).sum();
    let rest = 0.25 + 0.0625 + 0.015625 + 0.00390625;
    assert_eq!(grad(of_base, &tensor(0.1)), tensor(0.5 + rest));
    assert_eq!(diff(of_group, &tensor(0.1)), tensor(1.0 + rest));
    let batched = compile(|rates: &Tensor| vmap(|lr| grad(of_base, lr), rates));
    assert_eq!(batched.call(&tensor([0.1, 0.0])), tensor([0.5 + rest; 2]));
}

#[test]
fn chained_schedulers_need_no_new_trace() {
    type State = (Sgd, LrScheduler<LinearLr>, LrScheduler<CosineAnnealingLr>);
    let step = |(sgd, warm_up, cosine): &mut State, (): &()| {
        warm_up.step(sgd);
        cosine.step(sgd);
        rate_of_second(sgd)
    };
    let mut sgd = Sgd::new(0.5).group("1", |group| group.lr(0.25));
    rate_of_second(&mut sgd);
    let warm_up = LrScheduler::new(&mut sgd, LinearLr::new(4).start_factor(0.0));
    let cosine = LrScheduler::new(&mut sgd, CosineAnnealingLr::new(6));
    let mut eager = (sgd, warm_up, cosine);
    let (compiled, mut replayed) = (compile_mut(step), eager.clone());
    for _ in 0..15 {
        assert_eq!(compiled.call(&mut replayed, &()), step(&mut eager, &()));
    }
    assert_eq!(compiled.stats().misses, 1);
}
