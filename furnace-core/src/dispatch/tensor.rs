//! The tensor type, and what can be asked of it without computing anything.

use super::{Content, Level, Mark, Node, Parts, Rewrites, Symbol, Tie, Tracked};
use crate::backend::{Layout, Output, RawTensor, Storage};
use crate::error::fail;
use crate::memory::Shared;
use crate::{Complex, DType, Device, Scalar};

/// An array of any number of dimensions, whose dtype, shape and device are run-time values.
///
/// Tensors are values: nothing changes a tensor that someone else can see. Cloning is cheap, and `reshape`,
/// `transpose`, `i` and `expand` give views of the same buffer. Operators on an owned tensor, `+=` and [`set`](Self::set)
/// write in place when the buffer has no other owner, and copy when it has.
///
/// ```
/// use furnace::tensor;
///
/// let a = tensor([[1.0f32, 2.0], [3.0, 4.0]]);
/// let mut b = a.clone();
/// b += 1;
/// assert_eq!((2.0 * &a - b).sum_dim(-1), tensor([1.0f32, 5.0]));
/// ```
///
/// # Panics
/// Every operation panics at the caller's line if shapes, dtypes, devices or indices do not fit it.
/// [`catch`](crate::catch) turns that into an error value.
#[derive(Clone)]
pub struct Tensor(pub(super) Repr);

#[derive(Clone)]
pub(super) enum Repr {
    Node(Shared<Node>),
    // The next three are the `2.0` of `x * 2.0`. A number passes through rules and tapes as any operand does, but has no
    // buffer and no device, and no public operation returns one. With one word in every variant, a tensor travels in two
    // registers instead of through memory.
    Bool(u64),
    Int(u64),
    FloatBits(u64),
    /// A number in a program that is being traced.
    Symbol(Shared<Symbol>),
    /// A complex number, or the place of a complex tensor in a tree without values.
    Complex(Shared<Parts>),
    /// An empty slot: its tensor was taken, is not needed, or is yet to be made.
    Vacant,
}

/// All that is known of a tensor but its values.
#[derive(Debug, PartialEq)]
pub(crate) struct Spec {
    pub(crate) dtype: DType,
    pub(crate) device: Device,
    pub(crate) layout: Layout,
}

static NUMBER_LAYOUT: Layout = Layout::SCALAR;

impl Tensor {
    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        match &self.0 {
            Repr::Node(node) => node.spec.dtype,
            Repr::Bool(_) | Repr::Vacant => DType::Bool,
            Repr::Int(_) => DType::I64,
            Repr::FloatBits(_) => DType::F64,
            Repr::Symbol(symbol) => symbol.kind.dtype,
            Repr::Complex(_) => DType::C128,
        }
    }

    /// The device that holds the elements.
    #[inline]
    pub fn device(&self) -> Device {
        self.expect_node().spec.device
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout().shape()
    }

    /// The number of dimensions.
    #[inline]
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.layout().numel()
    }

    /// The step in the buffer, in elements, along each dimension.
    pub fn strides(&self) -> &[usize] {
        self.layout().strides()
    }

    /// Whether the elements lie in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout().is_contiguous()
    }

    /// Whether the dtype is one of the float types.
    #[inline]
    pub fn is_floating_point(&self) -> bool {
        self.dtype().is_floating_point()
    }

    /// Whether both are views of one buffer.
    pub fn shares_buffer(&self, other: &Tensor) -> bool {
        let [ours, theirs] = [self, other].map(|x| x.parts().map_or(x, |parts| &parts.real).base().stored_ref());
        match (ours.staged(), theirs.staged()) {
            (Some(ours), Some(theirs)) => ours.level == theirs.level && ours.buffer == theirs.buffer,
            (None, None) => ours.raw().storage.address() == theirs.raw().storage.address(),
            _ => false,
        }
    }

    pub(crate) const VACANT: Tensor = Tensor(Repr::Vacant);

    #[inline]
    pub(crate) fn is_vacant(&self) -> bool {
        matches!(self.0, Repr::Vacant)
    }

    #[inline]
    pub(crate) fn number<T: Into<Scalar>>(value: T) -> Tensor {
        Tensor(match value.into() {
            Scalar::Bool(value) => Repr::Bool(value.into()),
            Scalar::Int(value) => Repr::Int(value.cast_unsigned()),
            Scalar::Float(value) => Repr::FloatBits(value.to_bits()),
            Scalar::Complex(value) => return Tensor::complex_number(value),
        })
    }

    #[cold]
    fn complex_number(value: Complex<f64>) -> Tensor {
        Tensor::complex(Tensor::number(value.re), Tensor::number(value.im))
    }

    #[inline(always)]
    pub(crate) fn from_parts(spec: Spec, content: Content) -> Tensor {
        Tensor(Repr::Node(Shared::new(Node { spec, frozen: false, tie: None, rewrites: Rewrites::No, content })))
    }

    /// As `from_parts`, copying the spec straight to its place.
    #[inline(always)]
    pub(crate) fn with_spec(spec: &Spec, storage: Storage) -> Tensor {
        Tensor(Repr::Node(Shared::new_with(
            #[inline(always)]
            || Node {
                spec: spec.clone(),
                frozen: false,
                tie: None,
                rewrites: Rewrites::No,
                content: Content::Data(storage),
            },
        )))
    }

    /// Another view of the buffer of an untracked tensor.
    #[inline]
    #[track_caller]
    pub(crate) fn with_layout(&self, layout: Layout) -> Tensor {
        let content = Content::Data(self.raw().storage.clone());
        let Node { spec, rewrites, .. } = self.expect_node();
        let rewrites = match *rewrites {
            Rewrites::Whole if layout.numel() < spec.layout.numel() => Rewrites::Part,
            same => same,
        };
        Tensor(Repr::Node(Shared::new(Node {
            spec: spec.with_layout(layout),
            frozen: false,
            tie: None,
            rewrites,
            content,
        })))
    }

    /// Wraps `inner` for the transformation at `level`.
    #[inline]
    pub(crate) fn track(level: Level, inner: Tensor, mark: Mark) -> Tensor {
        let content = |inner, mark| Content::Tracked(Tracked { level, inner, mark });
        if let Mark::Batch = mark {
            let example = inner.spec().with_layout(Layout::new(&inner.shape()[1..], &inner.strides()[1..], 0));
            return Tensor::from_parts(example, content(inner, mark));
        }
        Tensor(Repr::Node(Shared::new_with(
            #[inline(always)]
            || Node {
                spec: inner.spec().clone(),
                frozen: false,
                tie: None,
                rewrites: Rewrites::No,
                content: content(inner, mark),
            },
        )))
    }

    #[inline]
    pub(crate) fn node(&self) -> Option<&Node> {
        match &self.0 {
            Repr::Node(node) => Some(node),
            _ => None,
        }
    }

    /// The node, if no other tensor has it.
    #[inline]
    pub(crate) fn unique_node(&mut self) -> Option<&mut Node> {
        match &mut self.0 {
            Repr::Node(node) => node.get_mut(),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_unique(&self) -> bool {
        matches!(&self.0, Repr::Node(node) if node.is_unique())
    }

    #[inline]
    pub(crate) fn expect_node(&self) -> &Node {
        self.node().expect("a number stands where a tensor is needed")
    }

    #[inline]
    pub(crate) fn spec(&self) -> &Spec {
        &self.expect_node().spec
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        self.node().map_or(&NUMBER_LAYOUT, |node| &node.spec.layout)
    }

    /// The value of a number. Looking at a symbol's ties the compiled program to that value.
    #[inline]
    #[track_caller]
    pub(crate) fn as_number(&self) -> Option<Scalar> {
        match self.0 {
            Repr::Bool(value) => Some(Scalar::Bool(value != 0)),
            Repr::Int(value) => Some(Scalar::Int(value.cast_signed())),
            Repr::FloatBits(bits) => Some(Scalar::Float(f64::from_bits(bits))),
            Repr::Symbol(ref symbol) => Some(symbol.read()),
            Repr::Complex(ref parts) => parts.as_number(),
            Repr::Node(_) | Repr::Vacant => None,
        }
    }

    /// The value of a real number that is the same in every call.
    #[inline]
    pub(crate) fn constant(&self) -> Option<Scalar> {
        if let Repr::Symbol(_) | Repr::Complex(_) = self.0 { None } else { self.as_number() }
    }

    #[inline]
    pub(crate) fn is_number(&self) -> bool {
        !matches!(self.0, Repr::Node(_))
    }

    /// Whether it is a real number, or a real tensor that has elements and that nothing tracks.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        match &self.0 {
            Repr::Node(node) => matches!(node.content, Content::Data(_)),
            other => !matches!(other, Repr::Complex(_)),
        }
    }

    /// Whether it is sparse or quantised.
    #[inline]
    pub(crate) fn is_compressed(&self) -> bool {
        self.node().is_some_and(|node| matches!(node.content, Content::Sparse(_) | Content::Quantized(_)))
    }

    /// A number that only this tensor and its clones have, while they live. Numbers that are no symbols have 0.
    pub(crate) fn address(&self) -> usize {
        match &self.0 {
            Repr::Node(node) => node.address(),
            Repr::Symbol(symbol) => symbol.address(),
            Repr::Bool(_) | Repr::Int(_) | Repr::FloatBits(_) | Repr::Complex(_) | Repr::Vacant => 0,
        }
    }

    /// Whether one is a clone of the other.
    pub(crate) fn is_same(&self, other: &Tensor) -> bool {
        self.address() != 0 && self.address() == other.address()
    }

    #[inline]
    pub(crate) fn tracked(&self) -> Option<&Tracked> {
        match &self.node()?.content {
            Content::Tracked(tracked) => Some(tracked),
            _ => None,
        }
    }

    /// What the transformation at `level` knows of this tensor, if it tracks it.
    #[inline]
    pub(crate) fn tracked_at(&self, level: &Level) -> Option<&Tracked> {
        self.tracked().filter(|tracked| tracked.level == *level)
    }

    /// Each transformation's view of this tensor, innermost first.
    pub(crate) fn layers(&self) -> impl Iterator<Item = &Tracked> {
        std::iter::successors(self.tracked(), |tracked| tracked.inner.tracked())
    }

    /// The untracked tensor under all transformations. It has a leading dimension for each `vmap`.
    pub(crate) fn base(&self) -> &Tensor {
        self.layers().last().map_or(self, |tracked| &tracked.inner)
    }

    /// The elements of an untracked tensor.
    #[inline]
    #[track_caller]
    pub(crate) fn raw(&self) -> RawTensor<'_> {
        let Node { spec, content: Content::Data(storage), .. } = self.expect_node() else {
            return self.raw_of_sparse();
        };
        RawTensor { dtype: spec.dtype, layout: &spec.layout, storage }
    }

    #[cold]
    #[track_caller]
    fn raw_of_sparse(&self) -> RawTensor<'_> {
        if self.is_compressed() {
            return self.dense().raw();
        } else if let Some(staged) = self.staged() {
            staged.fail_outside("tensor");
        }
        fail!(
            Transform,
            "compile_mut",
            "this state is poisoned: a call failed while updating it; load or build it again"
        )
    }

    #[inline]
    pub(crate) fn raw_mut(&mut self) -> Output<'_> {
        let Some(Node { spec, content: Content::Data(storage), .. }) = self.unique_node() else {
            unreachable!("an output is untracked and has one owner")
        };
        Output { dtype: spec.dtype, layout: &spec.layout, storage }
    }

    /// Whether it is a real tensor of floats, the only kind that can have a derivative.
    #[inline]
    pub(crate) fn is_differentiable(&self) -> bool {
        self.node().is_some_and(|node| node.spec.dtype.is_floating_point())
    }

    #[inline]
    pub(crate) fn is_frozen(&self) -> bool {
        self.node().is_some_and(|node| node.frozen)
    }

    /// The result of an operation that has nothing to do. Unlike a clone, it is not frozen.
    #[inline]
    pub(crate) fn unchanged(&self) -> Tensor {
        if self.is_frozen() { self.thawed() } else { self.clone() }
    }

    /// A frozen `requires_grad` variable is a constant to the operations that read it.
    #[cold]
    fn thawed(&self) -> Tensor {
        if let Some(parts) = self.parts() {
            return parts.map(Tensor::unchanged);
        }
        let mut result = if self.is_variable() { self.base() } else { self }.clone();
        result.set_frozen(false);
        result
    }

    #[inline]
    pub(crate) fn set_frozen(&mut self, frozen: bool) {
        if self.node().is_some_and(|node| node.frozen != frozen) {
            self.toggle_frozen();
        }
    }

    #[cold]
    fn toggle_frozen(&mut self) {
        let frozen = !self.is_frozen();
        if self.is_complex() {
            self.change_parts(&mut |parts| {
                [&mut parts.real, &mut parts.imag].into_iter().for_each(|part| part.set_frozen(frozen))
            });
        } else {
            *self = Tensor(Repr::Node(Shared::new(Node { frozen, ..self.expect_node().clone() })));
        }
    }

    pub(crate) fn set_tie(&mut self, tie: Option<Tie>) {
        if let Some(node) = self.node().filter(|node| node.tie != tie) {
            *self = Tensor(Repr::Node(Shared::new(Node { tie, ..node.clone() })));
        }
    }
}

impl Clone for Spec {
    #[inline(always)]
    fn clone(&self) -> Spec {
        self.with_layout(self.layout.clone())
    }
}

impl Spec {
    /// The same device and dtype, with a contiguous layout of `shape`.
    #[track_caller]
    pub(crate) fn with_shape(&self, shape: &[usize]) -> Spec {
        self.with_layout(Layout::contiguous(shape))
    }

    #[inline(always)]
    pub(crate) fn with_layout(&self, layout: Layout) -> Spec {
        Spec { dtype: self.dtype, device: self.device, layout }
    }

    #[inline]
    pub(crate) fn with_dtype(self, dtype: DType) -> Spec {
        Spec { dtype, ..self }
    }

    #[inline]
    pub(crate) fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// A tensor with `value` everywhere, which takes one element of memory.
    #[track_caller]
    pub(crate) fn constant(&self, value: impl Into<Scalar>) -> Tensor {
        let device = self.device.with_dtype(self.dtype);
        if self.layout.numel() == 0 {
            device.full(self.shape(), value)
        } else {
            device.full((), value).broadcast(self.shape())
        }
    }
}

impl AsRef<Tensor> for Tensor {
    fn as_ref(&self) -> &Tensor {
        self
    }
}

/// The tensor without the wrappers of derivatives that have ended.
pub(crate) fn without_finished(mut tensor: &Tensor) -> &Tensor {
    while let Some(tracked) = tensor.tracked().filter(|tracked| !tracked.level.is_live()) {
        if let Mark::Batch = tracked.mark {
            tracked.level.expect_live("transformation");
        }
        tensor = &tracked.inner;
    }
    tensor
}
