//! The primitives that hold programs. `control/` has their rules, and `compile/` runs them.

use std::sync::Arc;

use super::Program;
use crate::dispatch::{Boxed, KeptPrimitive, Primitive};

/// `[carries.., xs.., constants..] -> [carries.., ys..]`: runs a body again and again.
///
/// The body has the same inputs and outputs, but gets one row of each of the `xs`, and gives one row of each of the `ys`.
#[derive(Clone, Debug)]
pub(crate) struct Loop {
    /// The function that the user called.
    pub(crate) name: &'static str,
    pub(crate) body: Arc<Program>,
    pub(crate) carries: usize,
    pub(crate) xs: usize,
    pub(crate) steps: Steps,
    /// Whether reverse mode keeps only the carries of each step, and computes the rest of it again.
    pub(crate) recomputes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Steps {
    /// One for each row, from the first or from the last.
    Count { length: usize, reverse: bool },
    /// As long as the first carry, a bool, is true. There are no `xs`, and outside a [`Sweep`] no `ys`.
    While {
        /// What a backward pass will keep of each step, or 0. The loop fails once that could not fit in memory.
        kept_bytes: usize,
    },
}

/// `[index, operands..] -> [outputs..]`: runs the branch with that index, a bool or an `i64` that is in range, on the operands.
#[derive(Clone, Debug)]
pub(crate) struct Switch {
    pub(crate) name: &'static str,
    pub(crate) branches: Vec<Arc<Program>>,
    /// Whether a rule made it, only to skip its second branch. The first then draws no random numbers.
    pub(crate) is_guard: bool,
}

/// `[the inputs of a while loop.., cotangents..] -> [cotangents..]`: the backward pass of that loop.
///
/// It runs `forward`, which is the loop with `ys` for what its derivative needs, and then `backward` over those in reverse.
/// These are one primitive because the number of rows between them is not known beforehand.
#[derive(Clone, Debug)]
pub(crate) struct Sweep {
    pub(crate) forward: Loop,
    /// Its carries are the cotangents, its `xs` the `ys` of `forward`, and its constants those of `forward`.
    pub(crate) backward: Loop,
}

#[derive(Clone, Copy)]
pub(crate) enum Nested<'a> {
    Loop(&'a Loop),
    Switch(&'a Switch),
    Sweep(&'a Sweep),
}

/// A primitive with fewer inputs or outputs than another, and which of that one's it has.
pub(super) struct Pruned {
    pub(super) primitive: KeptPrimitive,
    pub(super) kept_inputs: Vec<bool>,
    pub(super) kept_outputs: Vec<bool>,
}

impl<'a> Nested<'a> {
    pub(crate) fn of(primitive: &'a dyn Primitive) -> Option<Nested<'a>> {
        let as_loop = primitive.downcast().map(Nested::Loop);
        as_loop.or_else(|| primitive.downcast().map(Nested::Switch)).or_else(|| primitive.downcast().map(Nested::Sweep))
    }

    pub(crate) fn programs(self) -> Vec<&'a Arc<Program>> {
        match self {
            Nested::Loop(repeat) => vec![&repeat.body],
            Nested::Switch(switch) => switch.branches.iter().collect(),
            Nested::Sweep(sweep) => vec![&sweep.forward.body, &sweep.backward.body],
        }
    }

    /// The same with less to do, if it has outputs that are not needed or inputs that it does not use.
    pub(super) fn pruned(self, is_needed: &[bool]) -> Option<Pruned> {
        let pruned = match self {
            Nested::Loop(repeat) => repeat.pruned(is_needed),
            Nested::Switch(switch) => switch.pruned(is_needed),
            Nested::Sweep(_) => return None,
        };
        (pruned.kept_inputs.contains(&false) || pruned.kept_outputs.contains(&false)).then_some(pruned)
    }
}

fn count(flags: &[bool]) -> usize {
    flags.iter().filter(|flag| **flag).count()
}

impl Loop {
    pub(crate) fn is_while(&self) -> bool {
        matches!(self.steps, Steps::While { .. })
    }

    /// The number of steps, if that is known beforehand.
    pub(crate) fn length(&self) -> Option<usize> {
        if let Steps::Count { length, .. } = self.steps { Some(length) } else { None }
    }

    /// The position of the first input that is the same in every step.
    pub(crate) fn first_constant(&self) -> usize {
        self.carries + self.xs
    }

    fn pruned(&self, is_needed: &[bool]) -> Pruned {
        let mut kept_outputs = is_needed.to_vec();
        if self.is_while() {
            kept_outputs[0] = true;
        }
        // A carry that one step reads is needed from the step before.
        loop {
            let body = self.body.keeping_outputs(&kept_outputs);
            let mut kept_inputs = body.used_inputs();
            if (0..self.carries).all(|carry| kept_outputs[carry] || !kept_inputs[carry]) {
                kept_inputs[..self.carries].copy_from_slice(&kept_outputs[..self.carries]);
                let carries = count(&kept_inputs[..self.carries]);
                let xs = count(&kept_inputs[self.carries..self.first_constant()]);
                let primitive = Loop { body: body.keeping_inputs(&kept_inputs), carries, xs, ..*self }.boxed();
                return Pruned { primitive, kept_inputs, kept_outputs };
            }
            for carry in 0..self.carries {
                kept_outputs[carry] |= kept_inputs[carry];
            }
        }
    }
}

impl Switch {
    fn pruned(&self, is_needed: &[bool]) -> Pruned {
        let branches: Vec<_> = self.branches.iter().map(|branch| branch.keeping_outputs(is_needed)).collect();
        let is_used = |operand: usize| branches.iter().any(|branch| branch.is_used(branch.inputs[operand]));
        let operands: Vec<bool> = (0..branches[0].inputs.len()).map(is_used).collect();
        let branches = branches.iter().map(|branch| branch.keeping_inputs(&operands)).collect();
        Pruned {
            primitive: Switch { branches, ..*self }.boxed(),
            kept_inputs: [&[true], &operands[..]].concat(),
            kept_outputs: is_needed.to_vec(),
        }
    }
}
