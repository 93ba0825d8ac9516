//! Optimizer updates, each in one pass over its parameter.

use std::cell::Cell;

use furnace_core::Result;
use furnace_core::backend::{AdamStep, Call, Input, SgdStep};

use crate::parallel;
use crate::simd::{Real, for_each_span, vectorized};
use crate::view::{Widened, number, widened, with_real};

const TASK_ELEMENTS: usize = 8192;

/// The values of `N` inputs from `first` on.
#[inline]
fn settings<const N: usize>(call: &Call<'_>, first: usize) -> [f64; N] {
    std::array::from_fn(|index| number(call.input(first + index)).to())
}

pub(crate) fn sgd(op: &SgdStep, call: &mut Call<'_>) -> Result<()> {
    with_real!(call.tensor(1).dtype(), run_sgd(op, call))
}

pub(crate) fn adam(op: &AdamStep, call: &mut Call<'_>) -> Result<()> {
    with_real!(call.tensor(1).dtype(), run_adam(op, call))
}

fn run_sgd<T: Real>(op: &SgdStep, call: &mut Call<'_>) -> Result<()> {
    let (parameter, gradient, buffer) = (call.input(0), widened(call.tensor(1))?, call.input(2));
    let (settings, gradient) = (settings(call, 3), gradient.get::<T>());
    if let Input::Scalar(_) = buffer {
        let [output] = call.outputs();
        let mut parameter = Widened::starting_as(parameter, output)?;
        parallel::for_each_chunk(parameter.get_mut(), 2 * TASK_ELEMENTS, |task, parameter| {
            sgd_update(op, settings, parameter, None, &gradient[task * 2 * TASK_ELEMENTS..]);
        });
        parameter.finish();
        return Ok(());
    }
    let [first, second] = call.outputs();
    let mut state = [Widened::starting_as(parameter, first)?, Widened::starting_as(buffer, second)?];
    let [parameter, buffer] = state.each_mut().map(|values| values.get_mut().chunks_mut(TASK_ELEMENTS));
    parallel::for_each_item(
        parameter.zip(buffer).zip(gradient.chunks(TASK_ELEMENTS)),
        |((parameter, buffer), gradient)| {
            sgd_update(op, settings, parameter, Some(buffer), gradient);
        },
    );
    state.into_iter().for_each(Widened::finish);
    Ok(())
}

vectorized!(
    fn sgd_update<T: Real>(
        op: &SgdStep,
        settings: [f64; 5],
        parameter: &mut [T],
        buffer: Option<&mut [T]>,
        gradient: &[T],
    ) where
        V: Vector<Elem = T>,
    {
        let ([step, rate, momentum, dampening, decay], nesterov, mut buffer) = (settings, op.nesterov, buffer);
        for_each_span::<V>(
            parameter.len(),
            #[inline(always)]
            |span| {
                let (value, mut direction) = (span.load::<V>(parameter), span.load::<V>(gradient));
                if decay != 0.0 {
                    direction = value.mul_add(V::of(decay), direction);
                }
                if let Some(buffer) = &mut buffer {
                    let mut velocity = direction;
                    if step != 1.0 {
                        velocity = direction.mul_add(V::of(1.0 - dampening), span.load::<V>(buffer) * V::of(momentum));
                    }
                    span.store(velocity, buffer);
                    direction = if nesterov { velocity.mul_add(V::of(momentum), direction) } else { velocity };
                }
                span.store(direction.mul_add(V::of(-rate), value), parameter);
            },
        );
    }
);

/// Adam's settings, folded into the constants of one update.
#[derive(Clone, Copy)]
struct AdamUpdate {
    beta1: f64,
    beta2: f64,
    eps: f64,
    /// The learning rate, over the mean's bias correction.
    rate: f64,
    /// One over the root of the square's bias correction.
    root_scale: f64,
    /// The multiple of the parameter that is added to the gradient.
    penalty: f64,
    /// The factor by which the parameter shrinks.
    shrink: f64,
}

impl AdamUpdate {
    #[inline]
    fn new([step, rate, beta1, beta2, eps, decay]: [f64; 6], decoupled: bool) -> AdamUpdate {
        thread_local! {
            /// The last step and betas, with their bias corrections. The powers take as long as updating a small parameter.
            static CORRECTIONS: Cell<([f64; 3], [f64; 2])> = const { Cell::new(([f64::NAN; 3], [0.0; 2])) };
        }
        if CORRECTIONS.get().0 != [step, beta1, beta2] {
            CORRECTIONS.set(([step, beta1, beta2], [1.0 - beta1.powf(step), (1.0 - beta2.powf(step)).sqrt().recip()]));
        }
        let [mean_share, root_scale] = CORRECTIONS.get().1;
        let (penalty, shrink) = if decoupled { (0.0, 1.0 - rate * decay) } else { (decay, 1.0) };
        AdamUpdate { beta1, beta2, eps, rate: rate / mean_share, root_scale, penalty, shrink }
    }
}

fn run_adam<T: Real>(op: &AdamStep, call: &mut Call<'_>) -> Result<()> {
    let update = AdamUpdate::new(settings(call, 4), op.decoupled);
    let (initial, gradient) = ([0, 2, 3].map(|position| call.input(position)), widened(call.tensor(1))?);
    let [parameter, mean, square] = call.outputs();
    let mut state = [
        Widened::starting_as(initial[0], parameter)?,
        Widened::starting_as(initial[1], mean)?,
        Widened::starting_as(initial[2], square)?,
    ];
    let [parameter, mean, square] = state.each_mut().map(|values| values.get_mut::<T>().chunks_mut(TASK_ELEMENTS));
    let tasks = parameter.zip(mean).zip(square).zip(gradient.get().chunks(TASK_ELEMENTS));
    parallel::for_each_item(tasks, |(((parameter, mean), square), gradient)| {
        adam_update(update, [parameter, mean, square], gradient);
    });
    state.into_iter().for_each(Widened::finish);
    Ok(())
}

vectorized!(
    fn adam_update<T: Real>(update: AdamUpdate, state: [&mut [T]; 3], gradient: &[T])
    where
        V: Vector<Elem = T>,
    {
        let (AdamUpdate { beta1, beta2, eps, rate, root_scale, penalty, shrink }, [parameter, means, squares]) =
            (update, state);
        for_each_span::<V>(
            parameter.len(),
            #[inline(always)]
            |span| {
                let (value, mut slope) = (span.load::<V>(parameter), span.load::<V>(gradient));
                if penalty != 0.0 {
                    slope = value.mul_add(V::of(penalty), slope);
                }
                let mean = slope.mul_add(V::of(1.0 - beta1), span.load::<V>(means) * V::of(beta1));
                let square = (slope * V::of(1.0 - beta2)).mul_add(slope, span.load::<V>(squares) * V::of(beta2));
                span.store(mean, means);
                span.store(square, squares);
                let direction = mean / square.sqrt().mul_add(V::of(root_scale), V::of(eps));
                span.store(direction.mul_add(V::of(-rate), value * V::of(shrink)), parameter);
            },
        );
    }
);
