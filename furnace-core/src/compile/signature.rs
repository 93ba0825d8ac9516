//! What a compiled program depends on, other than the values in its arguments.

use crate::autocast::chosen as chosen_autocast;
use crate::device::chosen_device;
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
    /// Whether it is the gradient of an unused parameter, which is a constant to the program.
    unused: bool,
}

impl LeafKind {
    pub(super) fn of(leaf: &Tensor) -> LeafKind {
        let device = leaf.node().map(|node| node.spec.device);
        LeafKind {
            dtype: leaf.dtype(),
            device,
            shape: leaf.shape().into(),
            frozen: leaf.is_frozen(),
            unused: leaf.is_unused(),
        }
    }

    #[inline]
    pub(super) fn fits(&self, leaf: &Tensor) -> bool {
        self.dtype == leaf.dtype()
            && self.device == leaf.node().map(|node| node.spec.device)
            && self.shape.iter().eq(leaf.shape())
            && self.frozen == leaf.is_frozen()
            && self.unused == leaf.is_unused()
    }

    fn describe(&self) -> String {
        let (LeafKind { dtype, shape, .. }, frozen) = (self, if self.frozen { "frozen " } else { "" });
        let unused = if self.unused { "unused " } else { "" };
        self.device.map_or_else(
            || format!("a number of {dtype}"),
            |device| format!("{frozen}{unused}{dtype}{shape:?} on {device}"),
        )
    }
}

pub(super) struct Signature<S, I> {
    pub(super) state: Skeleton<S>,
    pub(super) input: Skeleton<I>,
    /// The state's leaves, the input's, and the default generator's.
    pub(super) leaves: Vec<LeafKind>,
    default_device: Option<Device>,
    autocast: Option<DType>,
}

impl<S: Tree, I: Tree> Signature<S, I> {
    pub(super) fn of(state: &S, input: &I, leaves: &[Tensor]) -> Self {
        let (mut state, mut input) = (Skeleton::unlinked(state), Skeleton::unlinked(input));
        state.freeze_like(leaves);
        input.freeze_like(&leaves[state.len()..]);
        Signature {
            state,
            input,
            leaves: leaves.iter().map(LeafKind::of).collect(),
            default_device: chosen_device(),
            autocast: chosen_autocast(),
        }
    }

    pub(super) fn fits(&self, state: &S, input: &I, leaves: &[Tensor]) -> bool {
        self.leaves.len() == leaves.len()
            && self.default_device.same_structure(&chosen_device())
            && self.autocast == chosen_autocast()
            && self.leaves.iter().zip(leaves).all(|(kind, leaf)| kind.fits(leaf))
            && self.state.tree().same_structure(state)
            && self.input.tree().same_structure(input)
    }

    /// Words for how this differs from an `earlier` one.
    pub(super) fn change_from(&self, earlier: &Self) -> String {
        if !self.default_device.same_structure(&earlier.default_device) {
            return "the default device changed".to_owned();
        } else if self.autocast != earlier.autocast {
            return "the dtype of `autocast` changed".to_owned();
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
