//! Tracing the closures of loops and branches, and making the primitives that hold them.

use std::sync::Arc;

use super::{LoopOptions, ScanOptions, checkpoints};
use crate::Tensor;
use crate::dispatch::Type;
use crate::dispatch::cell::{Cell, CellUse};
use crate::error::ensure;
use crate::program::body::Body;
use crate::program::nested::{Loop, Steps, Switch};
use crate::program::{Purpose, Trace};
use crate::tensor::quantized::Packings;
use crate::tree::buffer::write_cell;

/// From the carries and the rows to the next carries and the outputs.
type Step<'a> = &'a mut dyn FnMut(&[Tensor], &[Tensor]) -> (Vec<Tensor>, Vec<Tensor>);

/// A loop with its operands. The cells that its body writes are its last carries.
struct TracedLoop {
    repeat: Loop,
    operands: Vec<Tensor>,
    written: Vec<Arc<Cell>>,
    /// For each of the body's outputs, the number that it is, or `None` for a tensor, which is one of the `ys`.
    numbers: Vec<Option<Tensor>>,
    /// The carries that are gradients of unused parameters and that no step adds to, by position.
    unused: Vec<(usize, Tensor)>,
    /// The carries that are quantised. The loop carries their blocks.
    quantized: Packings,
}

#[track_caller]
fn trace_loop(name: &'static str, steps: Steps, mut carries: Vec<Tensor>, xs: Vec<Tensor>, step: Step) -> TracedLoop {
    let quantized = Packings::strip(&mut carries);
    // A number among the `xs`, such as a setting of stacked layers, is the same in each step.
    let row = |trace: &Trace, x: &Tensor| if x.is_number() { x.clone() } else { trace.input(Type::of(x).row()) };
    let arguments = |trace: &Trace| {
        let carries = carries.iter().map(|carry| trace.input(Type::of(carry).packed()));
        carries.chain(xs.iter().map(|x| row(trace, x))).collect()
    };
    let mut unused = Vec::new();
    let body = Body::trace(name, Purpose::Body, arguments, |inputs| {
        let (mut next, outputs) = step(&quantized.restored(&inputs[..carries.len()]), &inputs[carries.len()..]);
        quantized.strip_again(name, &mut next);
        for (position, (first, next)) in carries.iter().zip(&next).enumerate() {
            if first.is_unused() && (next.is_unused() || next.is_same(&inputs[position])) {
                unused.push((position, first.clone()));
            }
        }
        [next, outputs].concat()
    });
    let (carry_inputs, rows) = body.inputs.split_at(carries.len());
    let (next, ys) = body.outputs.split_at(carries.len());
    let problem =
        "an output has a counter or setting that changes from step to step; output only the tensors of that tree";
    ensure!(ys.iter().all(|y| y.symbol().is_none()), Transform, name, "{problem}");

    let (written, read): (Vec<CellUse>, Vec<CellUse>) =
        body.cells().into_iter().partition(|used| used.written.is_some());
    let last_values: Vec<Tensor> = written.iter().map(|used| last_value(name, &body, used)).collect();
    let seen = |cells: &[CellUse]| -> Vec<Tensor> { cells.iter().map(|used| used.first_seen.clone()).collect() };
    let found = |cells: &[CellUse]| -> Vec<Tensor> { cells.iter().map(|used| used.found.clone()).collect() };
    let captures = body.trace.captures();
    let inputs = [carry_inputs, &seen(&written), &tensors(rows), &seen(&read), &captures].concat();
    let program = body.finish(&inputs, &[next, &last_values, &tensors(ys)].concat());

    let xs = tensors(&xs);
    TracedLoop {
        repeat: Loop {
            name,
            body: program,
            carries: carries.len() + written.len(),
            xs: xs.len(),
            steps,
            recomputes: false,
        },
        operands: [carries, found(&written), xs, found(&read), captures].concat(),
        written: written.into_iter().map(|used| used.cell).collect(),
        numbers: ys.iter().map(|y| y.is_number().then(|| y.clone())).collect(),
        unused,
        quantized,
    }
}

fn tensors(leaves: &[Tensor]) -> Vec<Tensor> {
    leaves.iter().filter(|leaf| !leaf.is_number()).cloned().collect()
}

#[track_caller]
fn last_value(name: &str, body: &Body, used: &CellUse) -> Tensor {
    let value = body.last_value(used);
    let (before, after) = (Type::of(&used.found), Type::of(&value));
    ensure!(
        before.is_like(&after),
        Shape,
        name,
        "a `Buffer` changes from {before} to {after}; inside this it must keep its shape"
    );
    value
}

impl TracedLoop {
    /// Writes the cells, and gives the other carries and the outputs.
    #[track_caller]
    fn deliver(self, mut carries: Vec<Tensor>) -> (Vec<Tensor>, Vec<Tensor>) {
        let mut ys = carries.split_off(self.repeat.carries).into_iter();
        for (cell, value) in self.written.iter().zip(carries.split_off(self.repeat.carries - self.written.len())) {
            write_cell(cell, value);
        }
        for (position, unused) in self.unused {
            carries[position] = unused;
        }
        self.quantized.restore(&mut carries);
        let output =
            |number: Option<Tensor>| number.or_else(|| ys.next()).expect("each output is a number or one of the ys");
        (carries, self.numbers.into_iter().map(output).collect())
    }
}

/// A loop with one step for each row.
#[track_caller]
pub(super) fn counted(
    name: &'static str,
    carries: Vec<Tensor>,
    xs: Vec<Tensor>,
    length: usize,
    options: &ScanOptions,
    step: Step,
) -> (Vec<Tensor>, Vec<Tensor>) {
    let mut traced = trace_loop(name, Steps::Count { length, reverse: options.reverse }, carries, xs, step);
    let outputs = checkpoints::run_counted(&traced.repeat, std::mem::take(&mut traced.operands), options.checkpointing);
    traced.deliver(outputs)
}

/// A loop that goes on while a flag is true. Each step gives the next flag and the next carries.
#[track_caller]
pub(super) fn conditional(
    name: &'static str,
    flag: Tensor,
    carries: Vec<Tensor>,
    options: &LoopOptions,
    step: &mut FlaggedStep,
) -> Vec<Tensor> {
    let device = flag.device();
    let with_flag = &mut |carries: &[Tensor], _: &[Tensor]| {
        let (flag, next) = step(&carries[1..]);
        ([vec![flag.to(device)], next].concat(), Vec::new())
    };
    let mut traced =
        trace_loop(name, Steps::While { kept_bytes: 0 }, [vec![flag], carries].concat(), Vec::new(), with_flag);
    let outputs = checkpoints::run_while(&traced.repeat, std::mem::take(&mut traced.operands), options);
    traced.deliver(outputs).0.split_off(1)
}

/// Who wrote the branches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Branch {
    OfUser,
    /// A rule that only skips the last branch where the first does nothing.
    Guard,
}

/// Runs the one of `count` branches that `index` names. `branch` gets its number and the operands.
#[track_caller]
pub(super) fn branches(
    name: &'static str,
    index: Tensor,
    mut operands: Vec<Tensor>,
    count: usize,
    kind: Branch,
    branch: &dyn Fn(usize, &[Tensor]) -> Vec<Tensor>,
) -> Vec<Tensor> {
    let quantized = Packings::strip(&mut operands);
    let mut bodies = Vec::with_capacity(count);
    // For each result, how many branches give the gradient of an unused parameter.
    let mut unused = Vec::new();
    for number in 0..count {
        let arguments =
            |trace: &Trace| operands.iter().map(|operand| trace.input(Type::of(operand).packed())).collect();
        bodies.push(Body::trace(name, Purpose::Body, arguments, |inputs| {
            let results = branch(number, &quantized.restored(inputs));
            unused.resize(results.len(), 0);
            for (times, result) in unused.iter_mut().zip(&results) {
                *times += usize::from(result.is_unused());
            }
            results
        }));
    }
    // All branches get the same operands: whatever one of them needs.
    let mut cells: Vec<Arc<Cell>> = Vec::new();
    let mut written: Vec<Arc<Cell>> = Vec::new();
    for used in bodies.iter().flat_map(Body::cells) {
        let is_new = |known: &[Arc<Cell>]| known.iter().all(|cell| !Arc::ptr_eq(cell, &used.cell));
        if is_new(&cells) {
            cells.push(used.cell.clone());
        }
        if used.written.is_some() && is_new(&written) {
            written.push(used.cell);
        }
    }
    let mut outputs_of = Vec::with_capacity(count);
    for body in &bodies {
        let mut outputs = body.outputs.clone();
        for cell in &written {
            outputs.push(last_value(name, body, &body.use_of(cell)));
        }
        outputs_of.push(outputs);
    }
    let mut seen = std::collections::HashSet::new();
    let captures: Vec<Tensor> =
        bodies.iter().flat_map(|body| body.trace.captures()).filter(|capture| seen.insert(capture.address())).collect();

    let mut programs = Vec::with_capacity(count);
    for (body, outputs) in bodies.iter().zip(&outputs_of) {
        let cell_inputs: Vec<Tensor> = cells.iter().map(|cell| body.use_of(cell).first_seen).collect();
        programs.push(body.finish(&[&body.inputs[..], &cell_inputs, &captures].concat(), outputs));
    }
    let switch = Switch { name, branches: programs, is_guard: kind == Branch::Guard };
    let mut outputs = switch.call([vec![index], operands, cells.iter().map(Cell::get).collect(), captures].concat());
    for (cell, value) in written.iter().zip(outputs.split_off(outputs.len() - written.len())) {
        write_cell(cell, value);
    }
    for (output, _) in outputs.iter_mut().zip(unused).filter(|(_, times)| *times == count) {
        *output = Tensor::unused(output.spec());
    }
    outputs
}

/// Gives `then(values)` if the flag is true, and otherwise the values.
#[track_caller]
pub(super) fn only_if(
    name: &'static str,
    flag: Tensor,
    values: Vec<Tensor>,
    then: &dyn Fn(&[Tensor]) -> Vec<Tensor>,
) -> Vec<Tensor> {
    match super::switch::known_index(&flag) {
        Some(0) => values,
        Some(_) => then(&values),
        None => branches(name, flag, values, 2, Branch::Guard, &|taken, values| {
            if taken == 1 { then(values) } else { values.to_vec() }
        }),
    }
}

/// From the carries to the flag that says whether to go on, and the next carries.
type FlaggedStep<'a> = dyn FnMut(&[Tensor]) -> (Tensor, Vec<Tensor>) + 'a;
