//! What a compiled program depends on, other than the values in its arguments.

use crate::dispatch::content::Packing;
use crate::dispatch::context::{SETTINGS, Settings};
use crate::layout::Dims;
use crate::tree::{self, Skeleton};
use crate::{DType, Device, Tensor, Tree};

/// All of a leaf that is not its values.
#[derive(PartialEq)]
pub(super) struct LeafKind {
    dtype: DType,
    /// `None` for a number.
    device: Option<Device>,
    shape: Dims,
    frozen: bool,
    vacant: bool,
    /// Whether it is the gradient of an unused parameter, which is a constant to the program.
    unused: bool,
    packing: Option<Packing>,
}

impl LeafKind {
    pub(super) fn of(leaf: &Tensor) -> LeafKind {
        let device = leaf.node().map(|node| node.spec.device);
        LeafKind {
            dtype: leaf.dtype(),
            device,
            shape: leaf.shape().into(),
            frozen: leaf.is_frozen(),
            vacant: leaf.is_vacant(),
            unused: leaf.is_unused(),
            packing: leaf.packing(),
        }
    }

    #[inline]
    pub(super) fn fits(&self, leaf: &Tensor) -> bool {
        self.dtype == leaf.dtype()
            && self.device == leaf.node().map(|node| node.spec.device)
            && self.shape.iter().eq(leaf.shape())
            && self.frozen == leaf.is_frozen()
            && self.vacant == leaf.is_vacant()
            && self.unused == leaf.is_unused()
            && self.packing == leaf.packing()
    }

    pub(super) fn is_tensor(&self) -> bool {
        self.device.is_some()
    }

    fn describe(&self) -> String {
        let (LeafKind { dtype, shape, .. }, frozen) = (self, if self.frozen { "frozen " } else { "" });
        let unused = if self.unused { "unused " } else { "" };
        let format = self.packing.map_or_else(String::new, |packing| format!(" in {}", packing.format));
        self.device.map_or_else(
            || format!("a number of {dtype}"),
            |device| format!("{frozen}{unused}{dtype}{shape:?}{format} on {device}"),
        )
    }
}

pub(super) struct Signature<S, I> {
    pub(super) state: Skeleton<S>,
    pub(super) input: Skeleton<I>,
    /// The state's leaves, the input's, and the marker.
    pub(super) leaves: Vec<LeafKind>,
    settings: Settings,
}

impl<S: Tree, I: Tree> Signature<S, I> {
    pub(super) fn of(state: &S, input: &I, leaves: &[Tensor]) -> Self {
        let (mut state, mut input) = (Skeleton::unlinked(state), Skeleton::unlinked(input));
        state.freeze_like(leaves);
        input.freeze_like(&leaves[state.len()..]);
        Signature { state, input, leaves: leaves.iter().map(LeafKind::of).collect(), settings: SETTINGS.get() }
    }

    pub(super) fn fits(&self, state: &S, input: &I, leaves: &[Tensor]) -> bool {
        self.leaves.len() == leaves.len()
            && self.settings == SETTINGS.get()
            && self.leaves.iter().zip(leaves).all(|(kind, leaf)| kind.fits(leaf))
            && self.state.tree().same_structure(state)
            && self.input.tree().same_structure(input)
    }

    /// Whether the two differ in their leaves at most.
    pub(super) fn same_trees(&self, other: &Self) -> bool {
        self.state.tree().same_structure(other.state.tree()) && self.input.tree().same_structure(other.input.tree())
    }

    /// Words for how this differs from an `earlier` one.
    pub(super) fn change_from(&self, earlier: &Self) -> String {
        if self.settings.precision != earlier.settings.precision {
            return "the dtype of `autocast` changed".to_owned();
        } else if self.settings.tf32 != earlier.settings.tf32 {
            return "the choice of `allow_tf32` changed".to_owned();
        } else if self.settings != earlier.settings {
            return "the default device changed".to_owned();
        } else if !self.state.tree().same_structure(earlier.state.tree()) {
            return "the structure or a static field of the state changed".to_owned();
        } else if !self.input.tree().same_structure(earlier.input.tree()) {
            return "the structure or a static field of the input changed; pass a number that varies as a tensor"
                .to_owned();
        }
        let mut names = Vec::new();
        tree::inspect(self.state.tree(), &mut |leaf, _| names.push(format!("{} of the state", leaf.describe())));
        tree::inspect(self.input.tree(), &mut |leaf, _| names.push(format!("{} of the input", leaf.describe())));
        match names.iter().zip(earlier.leaves.iter().zip(&self.leaves)).find(|(_, (before, now))| before != now) {
            Some((name, (before, now))) => format!("{name} changed from {} to {}", before.describe(), now.describe()),
            None => "a captured `Buffer` changed its shape, or a counter or hyperparameter that the function reads as a Rust number changed".to_owned(),
        }
    }
}
