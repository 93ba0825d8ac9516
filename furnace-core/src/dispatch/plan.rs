//! What a primitive's shape rule gives: the types of its outputs, and how they get their values.

use smallvec::SmallVec;

use super::{Arg, NumberType, Spec, Type, device_of, list_of};
use crate::Scalar;
use crate::backend::{Layout, Op, Support};

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a box would cost each eager operation an allocation")]
pub(crate) enum Plan {
    /// A backend's kernel writes them.
    Kernel(Launch),
    /// The output is the first input's buffer, with this layout.
    View(Layout),
    /// The output is a number. It has an `example` if the inputs have.
    Number { kind: NumberType, example: Option<Scalar> },
    /// The primitive's own `evaluate` makes them, in compiled code too.
    Host(Host),
    /// Other primitives make them, by `expand`. A program still holds this one, for the sake of its rules.
    Expansion,
    /// As `Expansion`, but a program holds those other primitives in its place.
    Inline,
}

/// One call of a backend.
#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) op: Op,
    /// How many of the primitive's inputs, from the first, the kernel gets.
    pub(crate) operands: usize,
    pub(crate) outputs: SmallVec<[Spec; 1]>,
    /// For each output, bit `i` says that it may take over the buffer of input `i`.
    pub(crate) donors: [u8; 3],
}

/// Work that no backend does.
#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) outputs: Vec<Type>,
    pub(crate) effects: Effects,
}

/// What running a primitive may do besides giving its outputs. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effects {
    None,
    /// It can fail on its values, or never end. So it must not run unless the program says so.
    MayFail,
    /// Failing is its purpose, so it runs even if nothing needs its outputs.
    Checks,
    /// Others can observe it, so it is never merged with another or moved past one.
    External,
}

impl Plan {
    /// A kernel that gets all the inputs, which must be on one device.
    #[inline]
    #[track_caller]
    pub(crate) fn kernel<const N: usize>(name: &str, op: impl Into<Op>, inputs: &[Arg], outputs: [Spec; N]) -> Plan {
        device_of(name, inputs);
        Plan::Kernel(Launch::new(op.into(), inputs.len(), outputs))
    }

    /// The kernel of a fused primitive, or its definition if the backend says beforehand that it has none.
    #[inline]
    #[track_caller]
    pub(crate) fn fused<const N: usize>(name: &str, op: impl Into<Op>, inputs: &[Arg], outputs: [Spec; N]) -> Plan {
        let op = op.into();
        match device_of(name, inputs).backend().support(&op, outputs[0].dtype) {
            Support::None => Plan::Expansion,
            Support::Kernel | Support::OnHost => Plan::Kernel(Launch::new(op, inputs.len(), outputs)),
        }
    }

    /// Lets each output of a kernel take over the input at its position in this list.
    pub(crate) fn in_place_of(mut self, inputs: &[usize]) -> Plan {
        if let Plan::Kernel(launch) = &mut self {
            for (donors, input) in launch.donors.iter_mut().zip(inputs) {
                *donors = 1 << input;
            }
        }
        self
    }
}

impl Launch {
    #[inline]
    pub(crate) fn new<const N: usize>(op: Op, operands: usize, outputs: [Spec; N]) -> Launch {
        Launch { op, operands, outputs: list_of(outputs), donors: [0; 3] }
    }
}
