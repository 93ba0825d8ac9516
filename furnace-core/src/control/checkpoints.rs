//! Checkpointing and limits, which both rewrite a loop as loops of loops.
//!
//! To keep `√n` carries, a loop of `n` steps becomes an outer loop over blocks of `√n` steps. Reverse mode keeps only the outer
//! loop's carries, and runs a block again when the backward pass reaches it. Deeper nests keep less.

use super::{Checkpointing, LoopOptions};
use crate::dispatch::Type;
use crate::program::nested::{Loop, Steps};
use crate::program::{Trace, intern};
use crate::{DType, Tensor, cat};

/// The steps or blocks in each loop of a logarithmic nest.
const RADIX: usize = 16;
/// A while loop without a limit is nested as if it took this many steps. It may take more.
const USUAL_MOST_STEPS: usize = RADIX.pow(6);

#[track_caller]
pub(super) fn run_counted(repeat: &Loop, inputs: Vec<Tensor>, checkpointing: Checkpointing) -> Vec<Tensor> {
    let Steps::Count { length, reverse } = repeat.steps else { unreachable!("the loop is counted") };
    let (block, inner) = match checkpointing {
        Checkpointing::SquareRoot if length > 3 => (length.isqrt(), Checkpointing::Off),
        Checkpointing::Logarithmic if length > RADIX => {
            (RADIX.pow((length - 1).ilog(RADIX)), Checkpointing::Logarithmic)
        }
        _ => return repeat.call(inputs),
    };
    let with_length = |length| Loop { steps: Steps::Count { length, reverse }, ..repeat.clone() };
    let (blocks, rest) = (length / block, length % block);
    let (xs, constants) = inputs[repeat.carries..].split_at(repeat.xs);
    let rows = |start, count| xs.iter().map(move |x| x.narrow(0, start, count));

    let run_blocks = |carries: &[Tensor]| {
        let outer = loop_over_blocks(&with_length(block), blocks, inner);
        let xs: Vec<Tensor> = rows(0, blocks * block).map(|x| x.unflatten(0, [blocks, block])).collect();
        let mut outputs = outer.call([carries, &xs, constants].concat());
        outputs[repeat.carries..].iter_mut().for_each(|y| *y = y.flatten(0, 1));
        outputs
    };
    let carries = &inputs[..repeat.carries];
    if rest == 0 {
        return run_blocks(carries);
    }
    let run_rest = |carries: &[Tensor]| {
        run_counted(
            &with_length(rest),
            [carries, &rows(blocks * block, rest).collect::<Vec<_>>(), constants].concat(),
            inner,
        )
    };
    let (of_blocks, of_rest) = if reverse {
        let of_rest = run_rest(carries);
        (run_blocks(&of_rest[..repeat.carries]), of_rest)
    } else {
        let of_blocks = run_blocks(carries);
        let of_rest = run_rest(&of_blocks[..repeat.carries]);
        (of_blocks, of_rest)
    };
    let last_carries = &if reverse { &of_blocks } else { &of_rest }[..repeat.carries];
    let ys = of_blocks.iter().zip(&of_rest).skip(repeat.carries).map(|(first, second)| cat([first, second], 0));
    last_carries.iter().cloned().chain(ys).collect()
}

/// The loop each of whose `count` steps runs `block`, with this checkpointing.
fn loop_over_blocks(block: &Loop, count: usize, checkpointing: Checkpointing) -> Loop {
    let Steps::Count { length, reverse } = block.steps else { unreachable!("the loop is counted") };
    let mut types = block.body.input_types();
    for row in &mut types[block.carries..block.first_constant()] {
        *row = row.stacked(length);
    }
    let body = intern(Trace::derive(|inputs| run_counted(block, inputs.add(types), checkpointing)));
    Loop { body, steps: Steps::Count { length: count, reverse }, recomputes: true, ..*block }
}

#[track_caller]
pub(super) fn run_while(repeat: &Loop, inputs: Vec<Tensor>, options: &LoopOptions) -> Vec<Tensor> {
    let most_steps = options.max_steps.unwrap_or(USUAL_MOST_STEPS);
    let run = |repeat: &Loop, inputs| run_while_in_blocks(repeat, inputs, options.checkpointing, most_steps);
    match options.max_steps {
        Some(limit) => with_limit(repeat, count(&inputs[0], limit), inputs, run),
        None => run(repeat, inputs),
    }
}

/// The backward pass of a while loop always runs that again, so each inner loop is a checkpoint as it is.
#[track_caller]
fn run_while_in_blocks(
    repeat: &Loop,
    inputs: Vec<Tensor>,
    checkpointing: Checkpointing,
    most_steps: usize,
) -> Vec<Tensor> {
    let types = repeat.body.input_types();
    match checkpointing {
        Checkpointing::Off => repeat.call(inputs),
        // The number of steps is not known, so each block has one more than the last.
        Checkpointing::SquareRoot => {
            let first_size = count(&inputs[0], 1);
            let body = intern(Trace::derive(|trace| {
                let mut inputs = trace.add(inserted(&types, repeat.carries, Type::of(&first_size)));
                let size = inputs.remove(repeat.carries);
                let mut outputs = with_limit(repeat, size.clone(), inputs, Loop::call);
                outputs.push(size + 1);
                outputs
            }));
            let mut outputs = Loop { body, carries: repeat.carries + 1, ..*repeat }.call(inserted(
                &inputs,
                repeat.carries,
                first_size,
            ));
            outputs.pop();
            outputs
        }
        Checkpointing::Logarithmic if most_steps <= RADIX => repeat.call(inputs),
        Checkpointing::Logarithmic => {
            let body = intern(Trace::derive(|trace| {
                let inputs = trace.add(types);
                with_limit(repeat, count(&inputs[0], RADIX), inputs, Loop::call)
            }));
            run_while_in_blocks(&Loop { body, ..*repeat }, inputs, checkpointing, most_steps.div_ceil(RADIX))
        }
    }
}

/// A number of steps, on the device of a loop's flag.
fn count(flag: &Tensor, steps: usize) -> Tensor {
    flag.device().with_dtype(DType::I64).full((), i64::try_from(steps).unwrap_or(i64::MAX))
}

fn inserted<T: Clone>(list: &[T], position: usize, item: T) -> Vec<T> {
    [&list[..position], &[item], &list[position..]].concat()
}

/// Takes at most `limit` steps of a while loop. `run` gets a loop with two more carries in front: its own flag, and the number
/// of steps that are left.
#[track_caller]
fn with_limit(
    repeat: &Loop,
    limit: Tensor,
    inputs: Vec<Tensor>,
    run: impl FnOnce(&Loop, Vec<Tensor>) -> Vec<Tensor>,
) -> Vec<Tensor> {
    let with_counter = |left: Tensor, values: Vec<Tensor>| [vec![&values[0] & left.gt(0), left], values].concat();
    let body = repeat.body.derived("with a limit", || {
        Trace::derive(|trace| {
            let own = trace.add([Type::of(&inputs[0]), Type::of(&limit)]);
            with_counter(&own[1] - 1, repeat.body.evaluate(trace.add(repeat.body.input_types())))
        })
    });
    let limited = Loop { body: (*body).clone(), carries: repeat.carries + 2, ..*repeat };
    run(&limited, with_counter(limit, inputs)).split_off(2)
}
