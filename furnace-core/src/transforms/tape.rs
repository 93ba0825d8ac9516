//! The graph that reverse mode records, and the backward pass over it.
//!
//! There is no global tape: each tracked tensor points to the vertex that made it, and each vertex to its parents, so a
//! graph lives exactly as long as a tensor that needs it.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::collections::{BinaryHeap, HashMap};
use std::hash::{BuildHasherDefault, Hasher};
use std::mem::{self, ManuallyDrop};
use std::panic::Location;
use std::sync::{Mutex, PoisonError};

use smallvec::{SmallVec, smallvec};

use super::nan;
use crate::Tensor;
use crate::dispatch::{Arg, Args, KeptPrimitive, Level, Origin, Outputs, Primitive, Tangents, interpret, is_observed};
use crate::lock;
use crate::memory::Shared;
use crate::tensor::{Mark, Spec};

/// One output of a vertex.
#[derive(Clone)]
pub(crate) struct Edge {
    vertex: Shared<Vertex>,
    output: usize,
}

struct Vertex {
    /// More than any parent's, so going by falling depth meets every consumer before its producer. Leaves have 0.
    depth: usize,
    outputs: SmallVec<[Spec; 1]>,
    /// `None` for a leaf, and once a backward pass has released it.
    step: Mutex<Option<Step>>,
}

/// What a primitive's `vjp` needs.
struct Step {
    primitive: KeptPrimitive,
    location: &'static Location<'static>,
    parents: SmallVec<[Option<Edge>; 2]>,
    /// The inputs and then the outputs, vacant where the rule does not read them. Empty if it reads none.
    values: SmallVec<[Tensor; 3]>,
}

/// Which values a `vjp` rule reads. Bit `i` stands for position `i`, and the top bit for all further ones.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Saved {
    pub(crate) inputs: u32,
    pub(crate) outputs: u32,
}

impl Saved {
    pub(crate) const NOTHING: Saved = Saved { inputs: 0, outputs: 0 };
    pub(crate) const INPUTS: Saved = Saved { inputs: u32::MAX, outputs: 0 };
    pub(crate) const OUTPUTS: Saved = Saved { inputs: 0, outputs: u32::MAX };
    pub(crate) const ALL: Saved = Self::INPUTS.and(Self::OUTPUTS);

    pub(crate) const fn input(position: usize) -> Saved {
        Saved { inputs: 1 << position, outputs: 0 }
    }

    pub(crate) const fn output(position: usize) -> Saved {
        Saved { inputs: 0, outputs: 1 << position }
    }

    pub(crate) const fn and(self, other: Saved) -> Saved {
        Saved { inputs: self.inputs | other.inputs, outputs: self.outputs | other.outputs }
    }
}

fn has_bit(bits: u32, position: usize) -> bool {
    bits >> position.min(31) & 1 == 1
}

impl Edge {
    /// A new variable with the shape of `value`.
    pub(crate) fn leaf(value: &Tensor) -> Edge {
        let outputs = smallvec![value.spec().clone()];
        Edge { vertex: Shared::new(Vertex { depth: 0, outputs, step: Mutex::new(None) }), output: 0 }
    }

    /// The edge of a tensor that `level` tracks.
    pub(crate) fn of<'a>(tensor: &'a Tensor, level: &Level) -> Option<&'a Edge> {
        match &tensor.tracked_at(level)?.mark {
            Mark::Edge(edge) => Some(edge),
            _ => None,
        }
    }

    /// The same for all edges of one live vertex.
    pub(crate) fn id(&self) -> usize {
        self.vertex.address()
    }

    pub(crate) fn is_leaf(&self) -> bool {
        self.vertex.depth == 0
    }

    fn spec(&self) -> &Spec {
        &self.vertex.outputs[self.output]
    }
}

/// Applies a primitive to inputs of which `level` tracks some, and adds a vertex for it.
#[track_caller]
pub(crate) fn record(primitive: &dyn Primitive, level: Level, inputs: &mut [Arg]) -> Outputs {
    // A step that a rule takes belongs to the line that the rule works for.
    let location = is_observed().then(Origin::current).flatten().map_or(Location::caller(), |origin| origin.location);
    // The vertex is large, so it is filled in where it lies.
    let mut vertex = Shared::new_with(|| {
        let step = Step { primitive: primitive.boxed(), location, parents: SmallVec::new(), values: SmallVec::new() };
        Vertex { depth: 0, outputs: SmallVec::new(), step: Mutex::new(Some(step)) }
    });
    let Vertex { depth, outputs: specs, step } = vertex.get_mut().expect("a new vertex has one owner");
    let Ok(Some(Step { parents, values, .. })) = step.get_mut() else { unreachable!("the step was just made") };
    let mut saved = Saved::NOTHING;
    for (position, input) in inputs.iter().enumerate() {
        let parent = Edge::of(input, &level);
        if let Some(parent) = parent {
            saved = saved.and(primitive.saves(position));
            *depth = (parent.vertex.depth + 1).max(*depth);
        }
        parents.push(parent.cloned());
    }
    let mut primals = Args::new();
    for (position, input) in inputs.iter_mut().enumerate() {
        primals.push(input.unwrapped(&level, !has_bit(saved.inputs, position)));
    }
    let mut outputs = interpret(primitive, &mut primals);
    // A number among the outputs never gets a cotangent, so any spec can hold its place.
    let Some(filler) = outputs.iter().find(|output| output.is_differentiable()) else { return outputs };
    outputs.iter().for_each(|output| specs.push(if output.is_number() { filler } else { output }.spec().clone()));
    if saved != Saved::NOTHING {
        let mut keep = |bits, position, value: &Tensor| {
            values.push(if has_bit(bits, position) { value.clone() } else { Tensor::VACANT })
        };
        primals.iter().enumerate().for_each(|(position, input)| keep(saved.inputs, position, input));
        outputs.iter().enumerate().for_each(|(position, output)| keep(saved.outputs, position, output));
    }
    let wrap = |output: &mut Tensor, level, edge| {
        *output = Tensor::track(level, mem::replace(output, Tensor::VACANT), Mark::Edge(edge))
    };
    // A single output takes the level and the vertex themselves, which saves four atomic instructions.
    if let [output] = &mut outputs[..] {
        wrap(output, level, Edge { vertex, output: 0 });
    } else {
        for (position, output) in outputs.iter_mut().enumerate().filter(|(_, output)| output.is_differentiable()) {
            wrap(output, level.clone(), Edge { vertex: vertex.clone(), output: position });
        }
    }
    outputs
}

/// The sums of the cotangents that have reached each vertex so far. After the pass, only the leaves' are left.
#[derive(Default)]
pub(crate) struct Cotangents {
    /// Holding the vertex keeps its address from being used again.
    sums: HashMap<usize, (Shared<Vertex>, Tangents), BuildHasherDefault<AddressHasher>>,
    /// Depth, order of arrival and address. Ties go by arrival, so that sums do not depend on addresses.
    waiting: BinaryHeap<(usize, usize, usize)>,
    arrivals: usize,
}

impl Cotangents {
    fn slot(&mut self, edge: &Edge) -> &mut Option<Tensor> {
        let address = edge.vertex.address();
        let (_, sums) = match self.sums.entry(address) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                if !edge.is_leaf() {
                    self.arrivals += 1;
                    self.waiting.push((edge.vertex.depth, self.arrivals, address));
                }
                let count = edge.vertex.outputs.len();
                entry.insert((
                    edge.vertex.clone(),
                    if count <= 2 { Tangents::from_buf_and_len([None, None], count) } else { smallvec![None; count] },
                ))
            }
        };
        &mut sums[edge.output]
    }

    pub(crate) fn add(&mut self, edge: &Edge, cotangent: Tensor) {
        debug_assert_eq!((cotangent.shape(), cotangent.dtype()), (edge.spec().shape(), edge.spec().dtype));
        let slot = self.slot(edge);
        *slot = Some(match slot.take() {
            Some(sum) => sum + cotangent,
            None => cotangent,
        });
    }

    /// Runs every rule, from the outputs to the leaves. With `release`, each vertex gives up what it saved.
    pub(crate) fn propagate(&mut self, release: bool) {
        while let Some((_, _, address)) = self.waiting.pop() {
            let (mut vertex, incoming) = self.sums.remove(&address).expect("a waiting vertex has a sum");
            // Usually nothing else has the vertex any more, and it needs no lock.
            let mut guard;
            let (slot, outputs) = if vertex.is_unique() {
                let Vertex { step, outputs, .. } = vertex.get_mut().expect("it has one owner");
                (step.get_mut().unwrap_or_else(PoisonError::into_inner), &*outputs)
            } else {
                guard = lock(&vertex.step);
                (&mut *guard, &vertex.outputs)
            };
            let step = slot.as_ref().expect("only the pass that owns a graph releases it");
            let mut backward = Backward { step, outputs, incoming, sums: self };
            if is_observed() && Origin::current().is_none() {
                let _origin =
                    Origin { operation: step.primitive.name(), location: step.location, backward: true }.enter();
                if nan::is_on() {
                    nan::watch_backward(&*step.primitive, step.location, &mut backward);
                } else {
                    step.primitive.vjp(&mut backward);
                }
            } else {
                step.primitive.vjp(&mut backward);
            }
            if release {
                *slot = None;
            }
        }
    }

    /// The sum that has reached an edge, if any has.
    pub(crate) fn get(&self, edge: &Edge) -> Option<&Tensor> {
        self.sums.get(&edge.vertex.address())?.1[edge.output].as_ref()
    }

    /// The gradient of a leaf, which is zero if nothing depends on it.
    pub(crate) fn gradient(&self, leaf: &Edge) -> Tensor {
        self.get(leaf).map_or_else(|| leaf.spec().constant(0), Tensor::clone)
    }
}

/// What a `vjp` rule reads, and where it puts its results.
pub(crate) struct Backward<'a> {
    step: &'a Step,
    outputs: &'a [Spec],
    incoming: Tangents,
    sums: &'a mut Cotangents,
}

impl<'a> Backward<'a> {
    /// The inputs, of which only those that `saves` named are there.
    pub(crate) fn inputs(&self) -> &'a [Tensor] {
        self.step.values.get(..self.step.parents.len()).unwrap_or(&[])
    }

    /// The outputs, likewise.
    pub(crate) fn outputs(&self) -> &'a [Tensor] {
        self.step.values.get(self.step.parents.len()..).unwrap_or(&[])
    }

    pub(crate) fn input_count(&self) -> usize {
        self.step.parents.len()
    }

    /// The spec of an input, if it wants a cotangent.
    pub(crate) fn wanted(&self, input: usize) -> Option<&'a Spec> {
        self.step.parents[input].as_ref().map(Edge::spec)
    }

    /// Takes the cotangent of an output, unless that is zero.
    pub(crate) fn try_take(&mut self, output: usize) -> Option<Tensor> {
        self.incoming[output].take()
    }

    #[inline]
    pub(crate) fn take(&mut self, output: usize) -> Tensor {
        self.try_take(output).unwrap_or_else(|| self.outputs[output].constant(0))
    }

    /// Adds to an input's cotangent. `cotangent` is called, with the input's spec, only if the input wants one.
    #[inline]
    pub(crate) fn give(&mut self, input: usize, cotangent: impl FnOnce(&Spec) -> Tensor) {
        if let Some(edge) = &self.step.parents[input] {
            self.sums.add(edge, cotangent(edge.spec()));
        }
    }

    /// Lets a rule add to a part of an input's cotangent in place. `add` gets the sum so far, or the number 0.
    pub(crate) fn accumulate(&mut self, input: usize, add: impl FnOnce(&mut Tensor, &Spec) -> Tensor) {
        if let Some(edge) = &self.step.parents[input] {
            let slot = self.sums.slot(edge);
            *slot = Some(add(&mut slot.take().unwrap_or(Tensor::number(0)), edge.spec()));
        }
    }

    /// The saved values, the incoming cotangents, and the inputs' sums so far.
    pub(crate) fn everything(&self) -> impl Iterator<Item = &Tensor> {
        let sums = self.step.parents.iter().flatten().filter_map(|edge| self.sums.get(edge));
        self.step.values.iter().chain(self.incoming.iter().flatten()).chain(sums)
    }
}

/// Dropping a chain of vertices would recurse once for each. Past this depth, steps are set aside for the outermost drop.
const MAX_DROP_DEPTH: usize = 32;

thread_local! {
    static DROP_DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Without a destructor, so that it is still there when a tensor in another thread-local is dropped.
    static SET_ASIDE: RefCell<ManuallyDrop<Vec<Step>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

impl Drop for Vertex {
    fn drop(&mut self) {
        let step = self.step.get_mut().unwrap_or_else(PoisonError::into_inner);
        if step.is_none() {
            return;
        }
        let depth = DROP_DEPTH.get();
        if depth == MAX_DROP_DEPTH {
            return SET_ASIDE.with_borrow_mut(|steps| steps.extend(step.take()));
        }
        let _restore = crate::defer::set_for_now(&DROP_DEPTH, depth + 1);
        *step = None;
        while depth == 0
            && let steps = SET_ASIDE.with_borrow_mut(|steps| mem::take(&mut **steps))
            && !steps.is_empty()
        {
            drop(steps);
        }
    }
}

/// Addresses are distinct already, so one multiplication spreads them well enough.
#[derive(Default)]
struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    fn write_usize(&mut self, value: usize) {
        self.0 = (self.0 ^ value as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
