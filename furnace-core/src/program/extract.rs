//! Programs that are a part of another.

use std::sync::Arc;

use smallvec::SmallVec;

use super::nested::Nested;
use super::{Atom, Equation, Program};
use crate::Tensor;
use crate::dispatch::{Effects, Host, Plan, ValueId};

impl Program {
    /// For each value, the equation that makes it.
    pub(crate) fn makers(&self) -> Vec<Option<&Equation>> {
        let mut makers = vec![None; self.value_count()];
        for equation in &self.equations {
            for output in &equation.outputs {
                makers[output.index()] = Some(&**equation);
            }
        }
        makers
    }

    /// For each value, whether it depends on one of these.
    pub(crate) fn dependents(&self, sources: &[ValueId]) -> Vec<bool> {
        let mut depends = self.flags(sources.iter().copied());
        for equation in &self.equations {
            if equation.reads().any(|read| depends[read.index()]) {
                equation.outputs.iter().for_each(|output| depends[output.index()] = true);
            }
        }
        depends
    }

    fn flags(&self, set: impl IntoIterator<Item = ValueId>) -> Vec<bool> {
        let mut flags = vec![false; self.value_count()];
        set.into_iter().for_each(|id| flags[id.index()] = true);
        flags
    }

    /// The same equations, with other outputs.
    pub(crate) fn with_outputs(&self, outputs: Vec<Atom>) -> Arc<Program> {
        Program::new(self.types.clone(), self.inputs.clone(), self.equations.clone(), outputs)
    }

    /// The equations that lead from `inputs`, which may be any of the values, to `outputs`.
    pub(crate) fn between(&self, inputs: Vec<ValueId>, outputs: Vec<Atom>) -> Arc<Program> {
        self.sweep(inputs, outputs, |equation, is_needed| is_needed.contains(&true).then(|| equation.clone()))
    }

    /// As [`between`](Self::between), but checks and effects stay, and loops and branches lose the parts that nothing needs.
    pub(crate) fn pruned(&self, inputs: Vec<ValueId>, outputs: Vec<Atom>) -> Arc<Program> {
        self.sweep(inputs, outputs, |equation, is_needed| {
            if !is_needed.contains(&true) && equation.effects < Effects::Checks {
                return None;
            }
            Some(without_unneeded(equation, is_needed).unwrap_or_else(|| equation.clone()))
        })
    }

    /// Walks back from the outputs. `keep` learns which outputs of an equation are needed, and gives what is to take its place.
    fn sweep(
        &self,
        inputs: Vec<ValueId>,
        outputs: Vec<Atom>,
        keep: impl Fn(&Arc<Equation>, &[bool]) -> Option<Arc<Equation>>,
    ) -> Arc<Program> {
        let is_input = self.flags(inputs.iter().copied());
        let mut is_read = self.flags(outputs.iter().filter_map(Atom::id));
        let mut equations = Vec::new();
        for equation in self.equations.iter().rev() {
            let is_needed: SmallVec<[bool; 8]> =
                equation.outputs.iter().map(|id| is_read[id.index()] && !is_input[id.index()]).collect();
            if let Some(kept) = keep(equation, &is_needed) {
                kept.reads().for_each(|read| is_read[read.index()] = true);
                equations.push(kept);
            }
        }
        equations.reverse();
        Program::new(self.types.clone(), inputs, equations, outputs)
    }

    /// The program with only some of its outputs, and without the work that only the others need.
    pub(crate) fn keeping_outputs(&self, is_kept: &[bool]) -> Arc<Program> {
        let pruned =
            self.derived(is_kept.to_vec(), || self.pruned(self.inputs.clone(), select(&self.outputs, is_kept)));
        Arc::clone(&pruned)
    }

    /// The program without some inputs that it does not use.
    pub(crate) fn keeping_inputs(&self, is_kept: &[bool]) -> Arc<Program> {
        let make = || {
            Program::new(
                self.types.clone(),
                select(&self.inputs, is_kept),
                self.equations.clone(),
                self.outputs.clone(),
            )
        };
        Arc::clone(&self.derived(("inputs", is_kept.to_vec()), make))
    }

    /// The constants that are tensors, once for each use.
    pub(crate) fn constants(&self) -> impl Iterator<Item = &Tensor> {
        let atoms = self.equations.iter().flat_map(|equation| &equation.inputs).chain(&self.outputs);
        atoms
            .filter_map(|atom| if let Atom::Constant(constant) = atom { Some(constant) } else { None })
            .filter(|constant| !constant.is_number())
    }

    /// The program with other tensors of the same specs as some of its constants.
    pub(crate) fn map_constants(&self, replacement: impl Fn(&Tensor) -> Option<Atom>) -> Arc<Program> {
        let replace = |atom: &Atom| match atom {
            Atom::Constant(constant) if !constant.is_number() => replacement(constant).unwrap_or_else(|| atom.clone()),
            _ => atom.clone(),
        };
        let equations = self.equations.iter().map(|equation| {
            Arc::new(Equation {
                primitive: equation.primitive.boxed(),
                inputs: equation.inputs.iter().map(replace).collect(),
                outputs: equation.outputs.clone(),
                plan: equation.plan.clone(),
                effects: equation.effects,
                origin: equation.origin,
            })
        });
        Program::new(
            self.types.clone(),
            self.inputs.clone(),
            equations.collect(),
            self.outputs.iter().map(replace).collect(),
        )
    }

    /// For each input, whether anything reads it.
    pub(crate) fn used_inputs(&self) -> Vec<bool> {
        self.inputs.iter().map(|&input| self.is_used(input)).collect()
    }
}

/// The items whose flags are set.
pub(crate) fn select<T: Clone, C: FromIterator<T>>(items: &[T], is_kept: &[bool]) -> C {
    items.iter().zip(is_kept).filter(|(_, is_kept)| **is_kept).map(|(item, _)| item.clone()).collect()
}

fn without_unneeded(equation: &Equation, is_needed: &[bool]) -> Option<Arc<Equation>> {
    let Plan::Host(host) = &equation.plan else { return None };
    let pruned = Nested::of(&*equation.primitive)?.pruned(is_needed)?;
    Some(Arc::new(Equation {
        primitive: pruned.primitive,
        inputs: select(&equation.inputs, &pruned.kept_inputs),
        outputs: select(&equation.outputs, &pruned.kept_outputs),
        plan: Plan::Host(Host { outputs: select(&host.outputs, &pruned.kept_outputs), effects: host.effects }),
        effects: equation.effects,
        origin: equation.origin,
    }))
}
