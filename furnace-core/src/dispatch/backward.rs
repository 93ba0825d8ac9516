//! The backward pass.

use std::collections::hash_map::Entry;
use std::collections::{BinaryHeap, HashMap};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::PoisonError;

use smallvec::{SmallVec, smallvec};

use super::context::ORIGIN;
use super::tape::{Step, Vertex};
use super::{Cotangent, Edge, Origin, Spec, Tracking, is_observed, nan};
use crate::layout::Span;
use crate::memory::Shared;
use crate::{Tensor, lock};

/// A sum of 16-bit cotangents goes on in `f32` after this many. In `bf16`, 256 + 1 is 256.
const NARROW_TERMS: u32 = 4;

/// The cotangents that have reached one vertex so far.
struct Sums {
    /// Holding the vertex keeps its address from being used again.
    vertex: Shared<Vertex>,
    by_output: SmallVec<[Option<Cotangent>; 1]>,
    terms: u32,
}

impl Sums {
    /// Takes the sum for an output, to add one more term to it.
    #[inline]
    fn take(&mut self, output: usize) -> Option<Cotangent> {
        let sum = self.by_output[output].take()?;
        self.terms = self.terms.saturating_add(1);
        let wide = sum.dtype().accumulator();
        Some(if self.terms >= NARROW_TERMS { sum.cast(wide) } else { sum })
    }
}

/// The sums of the cotangents that have reached each vertex so far. After the pass, only the leaves' are left.
#[derive(Default)]
pub(crate) struct Cotangents {
    sums: HashMap<usize, Sums, BuildHasherDefault<AddressHasher>>,
    /// The time and the address of each vertex. The latest goes first, so every consumer comes before its producer, and a
    /// cotangent is used up about as soon as the value was made before its use.
    waiting: BinaryHeap<(u64, usize)>,
}

impl Cotangents {
    #[inline(always)]
    fn sums_of(&mut self, edge: &Edge) -> &mut Sums {
        let address = edge.vertex.address();
        match self.sums.entry(address) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                if !edge.is_leaf() {
                    self.waiting.push((edge.vertex.time, address));
                }
                let by_output = match edge.vertex.outputs.len() {
                    1 => SmallVec::from_buf([None]),
                    count => smallvec![None; count],
                };
                entry.insert(Sums { vertex: edge.vertex.clone(), by_output, terms: 0 })
            }
        }
    }

    pub(crate) fn add(&mut self, edge: &Edge, mut cotangent: Cotangent) {
        if cotangent.is_masked() && !edge.vertex.wants_mask {
            cotangent = cotangent.into_zeroed().into();
        }
        let sums = self.sums_of(edge);
        match &mut sums.by_output[edge.output] {
            first @ None => *first = Some(cotangent),
            Some(_) => sums.by_output[edge.output] = sums.take(edge.output).map(|sum| sum.plus(cotangent)),
        }
    }

    /// Runs every rule, from the outputs to the leaves. With `release`, each vertex gives up what it saved.
    pub(crate) fn propagate(&mut self, release: bool) {
        self.propagate_back_to(0, release);
    }

    /// [`propagate`](Self::propagate), only as far as the steps that were recorded at `time`.
    pub(crate) fn propagate_back_to(&mut self, time: u64, release: bool) {
        while let Some(&(_, address)) = self.waiting.peek().filter(|(recorded, _)| *recorded >= time) {
            self.waiting.pop();
            let Sums { mut vertex, by_output, .. } = self.sums.remove(&address).expect("a waiting vertex has a sum");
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
            let mut backward = Backward { step, outputs, incoming: by_output, sums: self };
            if is_observed() && ORIGIN.get().is_none() {
                let origin = Origin { operation: step.primitive.name(), location: step.location, backward: true };
                let _origin = ORIGIN.set(Some(origin));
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
    pub(crate) fn get(&self, edge: &Edge) -> Option<Cotangent> {
        let sum = self.sums.get(&edge.vertex.address())?.by_output[edge.output].clone()?;
        Some(sum.cast(edge.spec().dtype))
    }

    /// Takes the sum that has reached an edge so far. A long sum of 16-bit floats is still in `f32`.
    pub(crate) fn take(&mut self, edge: &Edge) -> Option<Cotangent> {
        self.sums.get_mut(&edge.vertex.address())?.by_output[edge.output].take()
    }

    /// The gradient of a leaf, which is zero if nothing depends on it.
    pub(crate) fn gradient(&self, leaf: &Edge) -> Tensor {
        self.get(leaf).map_or_else(|| Tensor::unused(leaf.spec()), Cotangent::into_zeroed)
    }
}

/// What a `vjp` rule reads, and where it puts its results.
pub(crate) struct Backward<'a> {
    step: &'a Step,
    outputs: &'a [Spec],
    incoming: SmallVec<[Option<Cotangent>; 1]>,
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

    pub(crate) fn output_count(&self) -> usize {
        self.incoming.len()
    }

    /// The spec of an input, if it wants a cotangent.
    pub(crate) fn wanted(&self, input: usize) -> Option<&'a Spec> {
        self.step.parents[input].as_ref().map(Edge::spec)
    }

    pub(crate) fn tracking(&self, input: usize) -> Tracking {
        Tracking::of(self.step.parents[input].as_ref())
    }

    /// Whether it is worth telling an input which elements of its cotangent are masked out.
    #[inline]
    pub(crate) fn wants_mask(&self, input: usize) -> bool {
        self.step.parents[input].as_ref().is_some_and(|edge| edge.vertex.wants_mask)
    }

    /// Takes the cotangent of an output, unless that is zero. A long sum of 16-bit floats is still in `f32`.
    #[inline]
    pub(crate) fn try_take_wide(&mut self, output: usize) -> Option<Cotangent> {
        self.incoming[output].take()
    }

    /// Takes the cotangent of an output with its mask, unless it is zero.
    #[inline]
    pub(crate) fn try_take_masked(&mut self, output: usize) -> Option<Cotangent> {
        Some(self.try_take_wide(output)?.cast(self.outputs[output].dtype))
    }

    #[inline]
    pub(crate) fn take_masked(&mut self, output: usize) -> Cotangent {
        self.try_take_masked(output).unwrap_or_else(|| self.outputs[output].constant(0).into())
    }

    /// Takes the cotangent of an output, unless that is zero.
    pub(crate) fn try_take(&mut self, output: usize) -> Option<Tensor> {
        self.try_take_masked(output).map(Cotangent::into_zeroed)
    }

    pub(crate) fn take(&mut self, output: usize) -> Tensor {
        self.take_masked(output).into_zeroed()
    }

    /// Adds to an input's cotangent. `cotangent` is called, with the input's spec, only if the input wants one.
    #[inline]
    pub(crate) fn give<C: Into<Cotangent>>(&mut self, input: usize, cotangent: impl FnOnce(&Spec) -> C) {
        if let Some(edge) = &self.step.parents[input] {
            self.sums.add(edge, cotangent(edge.spec()).into());
        }
    }

    /// Takes what an input has been given so far, for a rule that adds to that in place and then gives it back.
    pub(crate) fn take_sum(&mut self, input: usize) -> Option<Cotangent> {
        self.sums.take(self.step.parents[input].as_ref()?)
    }

    /// Gives each input from `first` on its entry, if it has one.
    pub(crate) fn give_from(&mut self, first: usize, cotangents: impl IntoIterator<Item = Option<Cotangent>>) {
        for (input, cotangent) in (first..).zip(cotangents) {
            if let Some(cotangent) = cotangent {
                self.give(input, |_| cotangent);
            }
        }
    }

    /// Adds `part` to some elements of an input's cotangent, in place. See [`Cotangent::add_part`].
    pub(crate) fn give_part(
        &mut self,
        input: usize,
        part: Cotangent,
        slice: Option<(usize, Span)>,
        add: &dyn Fn(&mut Tensor, &Tensor) -> Tensor,
    ) {
        let Some(edge) = &self.step.parents[input] else { return };
        let sums = self.sums.sums_of(edge);
        let sum = sums.take(edge.output);
        let part = match &sum {
            Some(sum) => part.cast(sum.dtype()),
            None => part,
        };
        sums.by_output[edge.output] = Some(Cotangent::add_part(sum, part, slice, edge.vertex.wants_mask, add));
    }

    /// The incoming cotangents and the inputs' sums so far, without what is masked out.
    pub(crate) fn cotangents(&self) -> impl Iterator<Item = Tensor> {
        let sums = self.step.parents.iter().flatten().filter_map(|edge| self.sums.get(edge));
        self.incoming.iter().flatten().cloned().chain(sums).map(Cotangent::into_zeroed)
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
