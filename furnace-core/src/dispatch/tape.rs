//! The graph that reverse mode records, and the backward pass over it.
//!
//! There is no global tape: each tracked tensor points to the vertex that made it, and each vertex to its parents, so a
//! graph lives only as long as a tensor that needs it.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::mem;
use std::panic::Location;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::{SmallVec, smallvec};

use super::context::ORIGIN;
use super::release::HEAVY_BYTES;
use super::{Arg, Args, KeptPrimitive, Level, Mark, Outputs, Primitive, Spec, interpret, is_observed};
use crate::Tensor;
use crate::memory::Shared;

/// One output of a vertex.
#[derive(Clone)]
pub(crate) struct Edge {
    pub(super) vertex: Shared<Vertex>,
    pub(super) output: usize,
}

pub(super) struct Vertex {
    /// When it was recorded: later than any parent. Leaves have 0.
    pub(super) time: u64,
    /// Whether it matters which elements of its cotangent are masked out. See [`Masking`].
    pub(super) wants_mask: bool,
    /// For a variable: whether its latest gradient was given in parts, one to each of several tied fields.
    pub(super) was_split: AtomicBool,
    /// About how many bytes it keeps alive, not counting those behind [`HeavyVertices`].
    pub(super) weight: u32,
    pub(super) outputs: SmallVec<[Spec; 1]>,
    /// `None` for a leaf, and once it has been released.
    pub(super) step: Mutex<Option<Step>>,
}

impl Vertex {
    #[inline]
    pub(super) fn new(time: u64, wants_mask: bool, outputs: SmallVec<[Spec; 1]>, step: Option<Step>) -> Vertex {
        Vertex { time, wants_mask, was_split: AtomicBool::new(false), weight: 0, outputs, step: Mutex::new(step) }
    }
}

/// What a primitive's `vjp` needs.
pub(super) struct Step {
    pub(super) primitive: KeptPrimitive,
    pub(super) location: &'static Location<'static>,
    pub(super) parents: SmallVec<[Option<Edge>; 2]>,
    /// The inputs and then the outputs, vacant where the rule does not read them. Empty if it reads none.
    pub(super) values: SmallVec<[Tensor; 3]>,
}

/// What a primitive's `vjp` does with a [`Cotangent`] of which some elements are masked out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Masking {
    /// It mixes elements, so it takes zeros in their place.
    Ignored,
    /// It keeps a zero a zero, and passes the mask on if a parent wants one.
    Passed,
    /// It multiplies by a slope that may be infinite or NaN, so a zero would not stay one.
    Needed,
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

/// How the results of a function depend on the leaves of its graph.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Linearity {
    Linear,
    /// Linear, if the constants that it adds are zeros.
    Affine,
    Nonlinear(&'static str),
}

impl Edge {
    /// A new variable with the shape of `value`.
    pub(crate) fn leaf(value: &Tensor, wants_mask: bool) -> Edge {
        let outputs = smallvec![value.spec().clone()];
        Edge { vertex: Shared::new(Vertex::new(0, wants_mask, outputs, None)), output: 0 }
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
        self.vertex.time == 0
    }

    pub(crate) fn was_split(&self) -> bool {
        self.vertex.was_split.load(Ordering::Relaxed)
    }

    pub(crate) fn set_split(&self, is_split: bool) {
        self.vertex.was_split.store(is_split, Ordering::Relaxed);
    }

    pub(super) fn spec(&self) -> &Spec {
        &self.vertex.outputs[self.output]
    }

    pub(crate) fn wants_mask(&self) -> bool {
        self.vertex.wants_mask
    }

    /// Shows `visit` each step that leads to these edges.
    fn for_each_step<'a>(roots: impl Iterator<Item = &'a Edge>, mut visit: impl FnMut(&Step)) {
        let mut waiting: Vec<Edge> = roots.cloned().collect();
        let mut seen = HashSet::new();
        while let Some(Edge { vertex, .. }) = waiting.pop() {
            if seen.insert(vertex.address())
                && let Some(step) = &*crate::lock(&vertex.step)
            {
                visit(step);
                waiting.extend(step.parents.iter().flatten().cloned());
            }
        }
    }

    /// For each leaf that this depends on, by its [id](Self::id), the time of the first step that reads it.
    pub(crate) fn first_uses(&self) -> HashMap<usize, u64> {
        let mut first_uses = HashMap::new();
        let mut seen = HashSet::new();
        let mut waiting = vec![self.vertex.clone()];
        while let Some(vertex) = waiting.pop() {
            let Some(step) = &*crate::lock(&vertex.step) else { continue };
            for parent in step.parents.iter().flatten() {
                if parent.is_leaf() {
                    let first = first_uses.entry(parent.id()).or_insert(vertex.time);
                    *first = vertex.time.min(*first);
                } else if seen.insert(parent.id()) {
                    waiting.push(parent.vertex.clone());
                }
            }
        }
        first_uses
    }

    /// The least linear of the steps that lead to these edges.
    pub(crate) fn linearity<'a>(roots: impl Iterator<Item = &'a Edge>) -> Linearity {
        let mut linearity = Linearity::Linear;
        Edge::for_each_step(roots, |step| {
            let varied: SmallVec<[bool; 4]> = step.parents.iter().map(Option::is_some).collect();
            linearity = linearity.max(step.primitive.linearity(&varied));
        });
        linearity
    }

    /// What the steps that lead to these edges have saved, once each.
    pub(crate) fn saved_values<'a>(roots: impl Iterator<Item = &'a Edge>) -> Vec<Tensor> {
        let mut seen = HashSet::new();
        let mut saved = Vec::new();
        Edge::for_each_step(roots, |step| {
            saved.extend(step.values.iter().filter(|value| seen.insert(value.address())).cloned())
        });
        saved
    }
}

thread_local! {
    /// The time of the vertex that this thread recorded last.
    pub(super) static CLOCK: Cell<u64> = const { Cell::new(0) };
}

/// Applies a primitive to inputs of which `level` tracks some, and adds a vertex for it.
#[track_caller]
pub(crate) fn record(primitive: &dyn Primitive, level: Level, inputs: &mut [Arg]) -> Outputs {
    // A step that a rule takes belongs to the line that the rule works for.
    let location = is_observed().then(|| ORIGIN.get()).flatten().map_or(Location::caller(), |origin| origin.location);
    // The vertex is large, so it is filled in where it lies.
    let mut shared = Shared::new_with(|| {
        let step = Step { primitive: primitive.boxed(), location, parents: SmallVec::new(), values: SmallVec::new() };
        Vertex::new(0, false, SmallVec::new(), Some(step))
    });
    let vertex = shared.get_mut().expect("a new vertex has one owner");
    let Ok(Some(step)) = vertex.step.get_mut() else { unreachable!("the step was just made") };

    let mut saved = Saved::NOTHING;
    let mut time = CLOCK.get();
    let mut weight = size_of::<Vertex>();
    for (position, input) in inputs.iter().enumerate() {
        let parent = Edge::of(input, &level);
        if let Some(Edge { vertex: parent, .. }) = parent {
            saved = saved.and(primitive.saves(position));
            time = time.max(parent.time);
            weight += parent.weight as usize;
            vertex.wants_mask |= parent.wants_mask;
        }
        step.parents.push(parent.cloned());
    }
    vertex.time = time + 1;
    CLOCK.set(vertex.time);
    match primitive.masking(inputs) {
        Masking::Ignored => vertex.wants_mask = false,
        Masking::Passed => {}
        Masking::Needed => vertex.wants_mask = true,
    }

    let mut primals = Args::new();
    for (position, input) in inputs.iter_mut().enumerate() {
        primals.push(input.unwrapped(&level, !has_bit(saved.inputs, position)));
    }
    let mut outputs = interpret(primitive, &mut primals);
    // A number among the outputs never gets a cotangent, so any spec can hold its place.
    let Some(filler) = outputs.iter().find(|output| output.is_differentiable()) else { return outputs };
    for output in &outputs {
        vertex.outputs.push(if output.is_number() { filler } else { output }.spec().clone());
    }
    if saved != Saved::NOTHING {
        for (position, input) in primals.iter().enumerate() {
            step.values.push(keep(input, has_bit(saved.inputs, position), &mut weight));
        }
        for (position, output) in outputs.iter().enumerate() {
            step.values.push(keep(output, has_bit(saved.outputs, position), &mut weight));
        }
    }
    weigh(&mut shared, weight, &level);

    let wrap = |output: &mut Tensor, level, edge| {
        *output = Tensor::track(level, mem::replace(output, Tensor::VACANT), Mark::Edge(edge))
    };
    // A single output takes the level and the vertex themselves, which saves four atomic instructions.
    if let [output] = &mut outputs[..] {
        wrap(output, level, Edge { vertex: shared, output: 0 });
    } else {
        for (position, output) in outputs.iter_mut().enumerate().filter(|(_, output)| output.is_differentiable()) {
            wrap(output, level.clone(), Edge { vertex: shared.clone(), output: position });
        }
    }
    outputs
}

/// Notes how many bytes a new vertex keeps alive.
#[inline(always)]
pub(super) fn weigh(vertex: &mut Shared<Vertex>, weight: usize, level: &Level) {
    if weight < HEAVY_BYTES {
        vertex.get_mut().expect("a new vertex has one owner").weight = weight as u32;
    } else if let Some(heavy) = level.heavy_vertices() {
        heavy.add(vertex.clone(), weight);
    }
}

/// What a step holds of a value. Its bytes are added to `weight`.
#[inline(always)]
pub(super) fn keep(value: &Tensor, is_read: bool, weight: &mut usize) -> Tensor {
    if !is_read {
        return Tensor::VACANT;
    }
    let Some(base) = value.base().node() else { return value.clone() };
    *weight = weight.saturating_add(base.spec.layout.numel() * base.spec.dtype.size());
    if base.rewrites.is_part() { value.copied() } else { value.clone() }
}

/// What reverse mode wants for a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tracking {
    Nothing,
    Cotangent,
    /// Also which of the cotangent's elements are masked out.
    CotangentAndMask,
}

impl Tracking {
    pub(crate) fn of(edge: Option<&Edge>) -> Tracking {
        match edge {
            None => Tracking::Nothing,
            Some(edge) if edge.wants_mask() => Tracking::CotangentAndMask,
            Some(_) => Tracking::Cotangent,
        }
    }

    pub(crate) fn of_all(inputs: &[Arg], level: &Level) -> Vec<Tracking> {
        inputs.iter().map(|input| Tracking::of(Edge::of(input, level))).collect()
    }
}
