//! Loops and branches of a program, as those of a routine.
//!
//! A small carry becomes one carry for each element. A large one stays in its array, and the body must give that array back.

use std::mem;

use super::tensors::{Item, SMALL, dtype_of, numel_of, shape_of};
use super::{ArraySource, Writer};
use crate::DType;
use crate::backend::routine::{Block, Carry, Count, Rounds, Statement, Variable};
use crate::backend::{Elementwise as E, Layout};
use crate::dispatch::Type;
use crate::program::Program;
use crate::program::nested::{Loop, Nested, Steps, Sweep};

/// One round of a loop. It gets the carries, and the position if the loop is counted, and gives the next carries.
type Round<'a> = &'a mut dyn FnMut(&mut Writer, &[Item], Option<Variable>) -> Option<Vec<Item>>;

impl Writer {
    pub(super) fn nested(&mut self, nested: Nested, inputs: &[Item]) -> Option<Vec<Item>> {
        match nested {
            Nested::Loop(repeat) => match repeat.steps {
                Steps::Count { length: 0, .. } => None,
                Steps::Count { length, reverse } => {
                    let rows = Count::Fixed(length);
                    let stack = |_, row| ArraySource::Scratch { rows, row };
                    self.scan(repeat, inputs, (rows, reverse), stack)
                }
                Steps::While { kept_bytes } => self.while_loop(repeat, inputs, kept_bytes > 0),
            },
            Nested::Sweep(sweep) => self.sweep(sweep, inputs),
            Nested::Switch(switch) => {
                let index = self.spread(&inputs[0], inputs[0].layout.shape(), DType::I64)?[0];
                let flag = (inputs[0].dtype == DType::Bool).then(|| self.elements(&inputs[0])).flatten();
                let branches: Vec<&Program> = switch.branches.iter().map(|branch| &**branch).collect();
                self.switch(index, flag.map(|flag| flag[0]), &branches, &inputs[1..])
            }
        }
    }

    /// `stack` says where an output's rows go, given its position and the size of a row.
    pub(super) fn scan(
        &mut self,
        repeat: &Loop,
        inputs: &[Item],
        (count, reverse): (Count, bool),
        stack: impl Fn(usize, usize) -> ArraySource,
    ) -> Option<Vec<Item>> {
        let (xs, constants) = inputs[repeat.carries..].split_at(repeat.xs);
        let xs = xs.iter().map(|x| self.in_array(x)).collect::<Option<Vec<_>>>()?;
        let length = if let Count::Fixed(length) = count { length } else { 1 };
        let mut stacks = Vec::new();
        for (output, row) in repeat.body.output_types().iter().enumerate().skip(repeat.carries) {
            stacks.push(self.new_stack(row, length, stack(output, numel_of(row)))?);
        }
        let last =
            self.repeat(&inputs[..repeat.carries], Some((count, reverse)), &mut |writer, carries, position| {
                let rows: Vec<Item> = xs.iter().map(|x| Some(x.row(position?))).collect::<Option<_>>()?;
                let mut next = writer.evaluate(&repeat.body, &[carries, &rows, constants].concat())?;
                writer.store_rows(&stacks, position?, &next.split_off(repeat.carries))?;
                Some(next)
            })?;
        Some(last.into_iter().chain(stacks.iter().map(|stack| self.renewed(stack))).collect())
    }

    fn new_stack(&mut self, row: &Type, length: usize, source: ArraySource) -> Option<Item> {
        let layout = Layout::contiguous(&[&[length], shape_of(row)].concat());
        (self.can_hold(row) && numel_of(row) <= SMALL).then(|| self.new_array(dtype_of(row), layout, source))
    }

    fn store_rows(&mut self, stacks: &[Item], position: Variable, rows: &[Item]) -> Option<()> {
        for (stack, row) in stacks.iter().zip(rows) {
            let elements = self.elements(row)?;
            self.store_all(&stack.row(position), &elements);
        }
        Some(())
    }

    /// A loop that `is_watched` counts its steps, so that it can be stopped once its backward pass would not fit in memory.
    fn while_loop(&mut self, repeat: &Loop, inputs: &[Item], is_watched: bool) -> Option<Vec<Item>> {
        if is_watched {
            return self.keep_steps(repeat, inputs, &[]).map(|(last, _)| last);
        }
        let (carries, constants) = inputs.split_at(repeat.carries);
        self.repeat(carries, None, &mut |writer, carries, _| {
            writer.evaluate(&repeat.body, &[carries, constants].concat())
        })
    }

    /// Runs a while loop and puts its `ys` on the stacks. It gives the last carries, and the number of steps.
    fn keep_steps(&mut self, repeat: &Loop, inputs: &[Item], stacks: &[Item]) -> Option<(Vec<Item>, Variable)> {
        let (carries, constants) = inputs.split_at(repeat.carries);
        let zero = self.builder.constant(0, DType::I64);
        let mut last = self.repeat(&[carries, &[self.scalar(zero)]].concat(), None, &mut |writer, carries, _| {
            let (taken, carries) = carries.split_last()?;
            let (taken, one) = (writer.element(taken, 0)?, writer.builder.constant(1, DType::I64));
            let position = writer.builder.position(taken, Count::Room);
            let mut next = writer.evaluate(&repeat.body, &[carries, constants].concat())?;
            writer.store_rows(stacks, position, &next.split_off(repeat.carries))?;
            let taken = writer.builder.apply(E::Add, [taken, one]);
            next.push(writer.scalar(taken));
            Some(next)
        })?;
        let steps = self.element(&last.pop()?, 0)?;
        Some((last, steps))
    }

    fn sweep(&mut self, Sweep { forward, backward }: &Sweep, inputs: &[Item]) -> Option<Vec<Item>> {
        let (inputs, cotangents) = inputs.split_at(forward.body.inputs.len());
        let mut stacks = Vec::new();
        for row in &forward.body.output_types()[forward.carries..] {
            stacks.push(self.new_stack(row, 1, ArraySource::Scratch { rows: Count::Room, row: numel_of(row) })?);
        }
        let (_, steps) = self.keep_steps(forward, inputs, &stacks)?;
        let stacks: Vec<Item> = stacks.iter().map(|stack| self.renewed(stack)).collect();

        let [zero, one] = [0, 1].map(|number| self.builder.constant(number, DType::I64));
        // The first two carries say whether a step is left, and how many are.
        let progress = |writer: &mut Writer, left: Variable| {
            let goes_on = writer.builder.apply(E::Lt, [zero, left]);
            [writer.scalar(goes_on), writer.scalar(left)]
        };
        let initial = [&progress(self, steps), cotangents].concat();
        let mut last = self.repeat(&initial, None, &mut |writer, carries, _| {
            let left = writer.element(&carries[1], 0)?;
            let step = writer.builder.apply(E::Sub, [left, one]);
            let position = writer.builder.position(step, Count::Room);
            let rows: Vec<Item> = stacks.iter().map(|stack| stack.row(position)).collect();
            let next = writer.evaluate(&backward.body, &[&carries[2..], &rows, &inputs[forward.carries..]].concat())?;
            Some([&progress(writer, step), &next[..]].concat())
        })?;
        Some(last.split_off(2))
    }

    fn scalar(&self, variable: Variable) -> Item {
        Item::new(self.builder.dtype(variable), &Layout::contiguous(&[]), &[variable])
    }

    /// Adds a loop, which is counted or else goes on while its first carry is true, and gives its last carries.
    fn repeat(&mut self, carries: &[Item], counted: Option<(Count, bool)>, round: Round) -> Option<Vec<Item>> {
        let initial = self.flatten(carries)?;
        let arrays = self.large_arrays(carries)?;
        let outer = mem::replace(&mut self.owned, arrays.clone());

        self.builder.open(true);
        let position = counted.map(|_| self.builder.variable(DType::I64));
        let current = self.variables_like(&initial);
        let items = self.unflatten(carries, &current);
        let next = round(self, &items, position)?;
        if self.large_arrays(&next)? != arrays {
            return None;
        }
        let next = self.flatten(&next)?;
        let body = self.builder.close();

        self.owned = outer;
        let last = self.variables_like(&initial);
        let carry = |at: usize| Carry { initial: initial[at], current: current[at], next: next[at], last: last[at] };
        let rounds = match counted.zip(position) {
            Some(((count, reverse), position)) => Rounds::Counted { position, count, reverse },
            None => Rounds::While,
        };
        self.builder.push(Statement::Loop { rounds, carries: (0..initial.len()).map(carry).collect(), body });
        Some(self.unflatten(carries, &last))
    }

    fn variables_like(&mut self, others: &[Variable]) -> Vec<Variable> {
        others.iter().map(|&other| self.builder.variable(self.builder.dtype(other))).collect()
    }

    /// The elements of the small items.
    fn flatten(&mut self, items: &[Item]) -> Option<Vec<Variable>> {
        let small = items.iter().filter(|item| item.is_small());
        Some(small.map(|item| self.elements(item)).collect::<Option<Vec<_>>>()?.concat())
    }

    /// The arrays of the large items, with their lengths. Each must have one to itself.
    fn large_arrays(&self, items: &[Item]) -> Option<Vec<(usize, usize)>> {
        let mut arrays = Vec::new();
        for item in items.iter().filter(|item| !item.is_small()) {
            let array = (self.owned_array(item)?, item.layout.numel());
            if arrays.contains(&array) {
                return None;
            }
            arrays.push(array);
        }
        Some(arrays)
    }

    /// Items like these, where the small ones have these elements, and the large ones whatever their arrays hold from here on.
    fn unflatten(&mut self, like: &[Item], mut elements: &[Variable]) -> Vec<Item> {
        let item = |like: &Item| {
            if !like.is_small() {
                return self.renewed(like);
            }
            let own = elements.split_off(..like.layout.numel()).expect("there is a variable for each element");
            Item::new(like.dtype, &Layout::contiguous(like.layout.shape()), own)
        };
        like.iter().map(item).collect()
    }

    /// Runs the last of the branches if the index is its own, and otherwise chooses among the others. An index that was a bool is
    /// also given as the `flag`.
    fn switch(
        &mut self,
        index: Variable,
        flag: Option<Variable>,
        branches: &[&Program],
        operands: &[Item],
    ) -> Option<Vec<Item>> {
        let (last, others) = branches.split_last()?;
        if others.is_empty() {
            let outputs = self.evaluate(last, operands)?;
            self.large_arrays(&outputs)?;
            let elements = self.flatten(&outputs)?;
            return Some(self.unflatten(&outputs, &elements));
        }
        let own_index = self.builder.constant(others.len() as i64, DType::I64);
        let is_last = flag.unwrap_or_else(|| self.builder.apply(E::Eq, [index, own_index]));
        let versions: Vec<Option<usize>> = self.arrays.iter().map(|array| array.version).collect();
        let mut changed = Vec::new();
        let mut sides = Vec::new();
        let merged = self.branch_on(is_last, |writer, is_last| {
            let outputs =
                writer.switch(index, None, if is_last { &branches[others.len()..] } else { others }, operands)?;
            let (elements, arrays) = (writer.flatten(&outputs)?, writer.large_arrays(&outputs)?);
            // The other side starts from the same contents.
            for (array, (info, &version)) in writer.arrays.iter_mut().zip(&versions).enumerate() {
                if mem::replace(&mut info.version, version) != version {
                    changed.push(array);
                }
            }
            sides.push((outputs, arrays));
            Some(elements)
        })?;
        for array in changed {
            self.arrays[array].version = self.new_version();
        }
        (sides[0].1 == sides[1].1).then(|| self.unflatten(&sides[0].0, &merged))
    }

    /// Adds a branch. `side` writes the statements for each value of the condition, and gives their results.
    pub(super) fn branch_on(
        &mut self,
        condition: Variable,
        mut side: impl FnMut(&mut Writer, bool) -> Option<Vec<Variable>>,
    ) -> Option<Vec<Variable>> {
        let mut block = |holds: bool| {
            self.builder.open(false);
            let results = side(self, holds)?;
            Some(Block { statements: self.builder.close(), results })
        };
        let (if_true, if_false) = (block(true)?, block(false)?);
        let results = self.variables_like(&if_true.results);
        self.builder.push(Statement::Branch { condition, if_true, if_false, results: results.clone() });
        Some(results)
    }
}
