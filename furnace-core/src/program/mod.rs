//! Programs: functions as lists of primitives.
//!
//! A program is recorded by a [`Trace`], and never changes. Evaluating it only calls `apply`, so every transformation acts on it
//! as it does on Rust code: the derivative of a program is the trace of its evaluation under `jvp`. `compile` lowers programs
//! to graphs of kernels. Loops and branches are primitives that hold programs.

pub(crate) mod body;
pub(crate) mod derive;
mod extract;
pub(crate) mod flow;
mod intern;
pub(crate) mod linearize;
pub(crate) mod nested;
mod print;
mod sparsity;
mod trace;
mod widenings;

use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use crate::dispatch::{
    Arg, Args, Effects, KeptPrimitive, Origin, Outputs, Plan, Type, ValueId, apply_from, is_tracing,
};
use crate::error::OrRaise;
use crate::{Tensor, lock};
pub(crate) use extract::select;
pub(crate) use intern::intern;
pub(crate) use trace::{Purpose, Trace};

/// The most results that a program keeps of what has been derived from it.
const DERIVED_CAPACITY: usize = 64;

pub(crate) struct Program {
    id: u64,
    /// By id. Programs that are cut from one trace share this, so it may have values that are not used.
    types: Arc<Vec<Type>>,
    pub(crate) inputs: Vec<ValueId>,
    /// Each comes after those that it reads from.
    pub(crate) equations: Vec<Arc<Equation>>,
    pub(crate) outputs: Vec<Atom>,
    pub(crate) effects: Effects,
    /// How often each value is read.
    uses: Vec<u32>,
    derived: Mutex<Vec<Derived>>,
}

/// `outputs = primitive(inputs)`.
pub(crate) struct Equation {
    pub(crate) primitive: KeptPrimitive,
    pub(crate) inputs: SmallVec<[Atom; 2]>,
    pub(crate) outputs: SmallVec<[ValueId; 2]>,
    /// What the shape rule gave for the types of the inputs.
    pub(crate) plan: Plan,
    pub(crate) effects: Effects,
    pub(crate) origin: Origin,
}

/// An operand.
#[derive(Clone)]
pub(crate) enum Atom {
    Value(ValueId),
    /// A number, or a tensor that has values and that nothing tracks.
    Constant(Tensor),
}

impl Atom {
    pub(crate) fn id(&self) -> Option<ValueId> {
        if let Atom::Value(id) = self { Some(*id) } else { None }
    }
}

impl Equation {
    pub(crate) fn reads(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().filter_map(Atom::id)
    }

    #[track_caller]
    fn apply(&self, operands: &mut [Tensor]) -> Outputs {
        let mut apply =
            || apply_from(self.origin, &*self.primitive, &mut operands.iter_mut().map(Arg::Spare).collect::<Args>());
        if self.effects == Effects::None || is_tracing() {
            return apply();
        }
        crate::catch(apply).map_err(|error| error.at(self.origin.location)).or_raise()
    }
}

struct Derived {
    key: Box<dyn Any + Send + Sync>,
    result: Arc<dyn Any + Send + Sync>,
}

impl Program {
    fn new(
        types: Arc<Vec<Type>>,
        inputs: Vec<ValueId>,
        equations: Vec<Arc<Equation>>,
        outputs: Vec<Atom>,
    ) -> Arc<Program> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut uses = vec![0; types.len()];
        for id in equations.iter().flat_map(|equation| equation.reads()).chain(outputs.iter().filter_map(Atom::id)) {
            uses[id.index()] += 1;
        }
        let effects = equations.iter().map(|equation| equation.effects).max().unwrap_or(Effects::None);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Arc::new(Program { id, types, inputs, equations, outputs, effects, uses, derived: Mutex::default() })
    }

    /// A number that no other program has.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn type_of(&self, id: ValueId) -> &Type {
        &self.types[id.index()]
    }

    /// One more than the highest id.
    pub(crate) fn value_count(&self) -> usize {
        self.types.len()
    }

    pub(crate) fn is_used(&self, id: ValueId) -> bool {
        self.uses[id.index()] > 0
    }

    pub(crate) fn input_types(&self) -> Vec<Type> {
        self.inputs.iter().map(|&id| self.type_of(id).clone()).collect()
    }

    pub(crate) fn output_types(&self) -> Vec<Type> {
        self.outputs.iter().map(|atom| self.type_of_atom(atom)).collect()
    }

    /// The types of an equation's inputs, each from the start of its buffer.
    pub(crate) fn operand_types(&self, equation: &Equation) -> Vec<Type> {
        equation.inputs.iter().map(|atom| self.type_of_atom(atom).at_start()).collect()
    }

    fn type_of_atom(&self, atom: &Atom) -> Type {
        match atom {
            Atom::Value(id) => self.type_of(*id).clone(),
            Atom::Constant(constant) => Type::of(constant),
        }
    }

    /// Applies each primitive in turn, under whatever transformations and trace are running.
    #[track_caller]
    pub(crate) fn evaluate(&self, inputs: Vec<Tensor>) -> Vec<Tensor> {
        debug_assert_eq!(inputs.len(), self.inputs.len());
        let mut values = Values { tensors: vec![Tensor::VACANT; self.types.len()], uses_left: self.uses.clone() };
        values.write(&self.inputs, inputs);
        for equation in &self.equations {
            let mut operands: SmallVec<[Tensor; 4]> = equation.inputs.iter().map(|atom| values.read(atom)).collect();
            values.write(&equation.outputs, equation.apply(&mut operands));
        }
        self.outputs.iter().map(|atom| values.read(atom)).collect()
    }

    /// What `make` gives, which must depend only on this program and the key. It is made once, and must not hold this program.
    pub(crate) fn derived<K, V>(&self, key: K, make: impl FnOnce() -> V) -> Arc<V>
    where
        K: PartialEq + Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        let find = |known: &[Derived]| {
            let found = known.iter().rfind(|known| known.key.downcast_ref() == Some(&key) && known.result.is::<V>())?;
            found.result.clone().downcast().ok()
        };
        if let Some(result) = find(&lock(&self.derived)) {
            return result;
        }
        let result = Arc::new(make());
        let mut known = lock(&self.derived);
        if known.len() == DERIVED_CAPACITY {
            known.remove(0);
        }
        known.push(Derived { key: Box::new(key), result: result.clone() });
        result
    }
}

/// The text of a primitive that holds a program must tell that from every other.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "program {}", self.id)
    }
}

/// The values of one evaluation. Each is let go of at its last use, so that it can be overwritten or freed.
struct Values {
    tensors: Vec<Tensor>,
    uses_left: Vec<u32>,
}

impl Values {
    fn write(&mut self, ids: &[ValueId], tensors: impl IntoIterator<Item = Tensor>) {
        for (id, tensor) in ids.iter().zip(tensors) {
            if self.uses_left[id.index()] > 0 {
                self.tensors[id.index()] = tensor;
            }
        }
    }

    fn read(&mut self, atom: &Atom) -> Tensor {
        let index = match atom {
            Atom::Value(id) => id.index(),
            Atom::Constant(constant) => return constant.clone(),
        };
        self.uses_left[index] -= 1;
        match self.uses_left[index] {
            0 => std::mem::replace(&mut self.tensors[index], Tensor::VACANT),
            _ => self.tensors[index].clone(),
        }
    }
}
