//! A vertex for work that has been done already, with a closure as its rule.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use super::context::ORIGIN;
use super::tape::weigh;
use super::tape::{CLOCK, Step, Vertex, keep};
use super::{Arg, Backward, Boxed, Edge, Level, Linearity, Mark, Outputs, Plan, Primitive, Tracking};
use crate::Tensor;
use crate::memory::Shared;

/// What a primitive that holds a program leaves on the tape.
pub(crate) struct Attachment<F> {
    pub(crate) name: &'static str,
    /// What the rule gets as [`Backward::inputs`]: one for each input, vacant if it is not needed.
    pub(crate) inputs: Vec<Tensor>,
    /// What the rule gets as [`Backward::outputs`].
    pub(crate) residuals: Vec<Tensor>,
    pub(crate) vjp: F,
}

impl<F: Fn(&mut Backward) + Send + Sync + 'static> Attachment<F> {
    /// Makes the outputs that `tracking` names depend on those of the inputs that `level` tracks.
    #[track_caller]
    pub(crate) fn attach(self, level: &Level, inputs: &[Arg], outputs: Vec<Tensor>, tracking: &[Tracking]) -> Outputs {
        let Some(first) = tracking.iter().position(|&wanted| wanted != Tracking::Nothing) else {
            return outputs.into();
        };
        let parents: smallvec::SmallVec<[Option<Edge>; 2]> =
            inputs.iter().map(|input| Edge::of(input, level).cloned()).collect();
        let time = parents.iter().flatten().map(|parent| parent.vertex.time).fold(CLOCK.get(), u64::max) + 1;
        CLOCK.set(time);
        let mut weight =
            size_of::<Vertex>() + parents.iter().flatten().map(|parent| parent.vertex.weight as usize).sum::<usize>();
        let values = self.inputs.iter().chain(&self.residuals).map(|value| keep(value, true, &mut weight)).collect();
        let step = Step {
            primitive: Rule { name: self.name, vjp: Arc::new(self.vjp) }.boxed(),
            location: ORIGIN.get().map_or(Location::caller(), |origin| origin.location),
            parents,
            values,
        };
        // A number among the outputs never gets a cotangent, so any spec can hold its place.
        let specs =
            outputs.iter().map(|output| if output.is_number() { &outputs[first] } else { output }.spec().clone());
        let wants_mask = tracking.contains(&Tracking::CotangentAndMask);
        let mut vertex = Shared::new(Vertex::new(time, wants_mask, specs.collect(), Some(step)));
        weigh(&mut vertex, weight, level);

        let mut outputs = Outputs::from(outputs);
        for (position, output) in outputs.iter_mut().enumerate() {
            if tracking[position] != Tracking::Nothing {
                let edge = Edge { vertex: vertex.clone(), output: position };
                *output = Tensor::track(level.clone(), output.clone(), Mark::Edge(edge));
            }
        }
        outputs
    }
}

#[derive(Clone)]
struct Rule {
    name: &'static str,
    vjp: Arc<dyn Fn(&mut Backward) + Send + Sync>,
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Primitive for Rule {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        unreachable!("only a tape has this, and never applies it")
    }

    fn vjp(&self, backward: &mut Backward) {
        (self.vjp)(backward);
    }

    /// What a program does is not looked into, so it is trusted.
    fn linearity(&self, _: &[bool]) -> Linearity {
        Linearity::Affine
    }
}
