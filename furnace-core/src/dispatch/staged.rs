//! The values of a program that is being traced, which have a type but no elements.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Tensor;
use super::tensor::Repr;
use super::{Content, Level, Node, Spec};
use crate::backend::Layout;
use crate::error::fail;
use crate::memory::Shared;
use crate::{DType, Scalar};

/// The number of a value within its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ValueId(pub(crate) u32);

impl ValueId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A tensor of the trace at `level`.
#[derive(Clone)]
pub(crate) struct Staged {
    pub(crate) level: Level,
    pub(crate) id: ValueId,
    /// The value that this is a view of, or its own id.
    pub(crate) buffer: ValueId,
}

/// A number of the trace at `level`, which may differ from run to run: a step count, a rate, or a generator's counter.
pub(crate) struct Symbol {
    pub(crate) level: Level,
    pub(crate) id: ValueId,
    pub(crate) kind: NumberType,
    /// Its value in the call that is being compiled. A number that a loop or a branch changes has none.
    pub(crate) example: Option<Scalar>,
    /// Whether the traced code has looked at the example. The program is then right only for that value.
    was_read: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NumberType {
    pub(crate) dtype: DType,
    /// Whether it counts a generator's streams, of which any may be skipped.
    pub(crate) counts_streams: bool,
}

/// All that a program knows of a value.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Type {
    Tensor(Spec),
    Number(NumberType),
    Vacant,
}

impl Symbol {
    #[cold]
    #[track_caller]
    pub(super) fn read(&self) -> Scalar {
        let Some(example) = self.example else {
            fail!(
                Transform,
                self.level.name(),
                "a counter or setting that changes inside a loop or a branch cannot be read as a Rust number; use tensor operations, such as `rand`"
            )
        };
        self.was_read.store(true, Relaxed);
        example
    }

    pub(crate) fn was_read(&self) -> bool {
        self.was_read.load(Relaxed)
    }
}

impl Type {
    /// The type of a tensor, with its strides, or of a number.
    pub(crate) fn of(value: &Tensor) -> Type {
        match &value.0 {
            Repr::Node(node) => Type::Tensor(node.spec.with_layout(node.spec.layout.at_start())),
            Repr::Symbol(symbol) => Type::Number(symbol.kind),
            Repr::Vacant => Type::Vacant,
            Repr::Bool(_) | Repr::Int(_) | Repr::FloatBits(_) | Repr::Complex(_) => {
                Type::Number(NumberType { dtype: value.dtype(), counts_streams: false })
            }
        }
    }

    /// The same type from the start of a buffer, as the input of a program has it.
    pub(crate) fn at_start(&self) -> Type {
        self.spec().map_or_else(|| self.clone(), |spec| Type::Tensor(spec.with_layout(spec.layout.at_start())))
    }

    /// The type in which cotangents of this one are summed.
    pub(crate) fn wide(&self) -> Type {
        self.spec().map_or_else(|| self.clone(), |spec| Type::Tensor(spec.clone().with_dtype(spec.dtype.accumulator())))
    }

    /// The same type in row-major order.
    pub(crate) fn packed(&self) -> Type {
        self.map_shape(|shape| Layout::contiguous(shape))
    }

    /// The type of `count` of these along a new first dimension.
    #[track_caller]
    pub(crate) fn stacked(&self, count: usize) -> Type {
        self.map_shape(|shape| Layout::contiguous(&[&[count], shape].concat()))
    }

    /// The type of one slice along the first dimension.
    pub(crate) fn row(&self) -> Type {
        self.map_shape(|shape| Layout::contiguous(&shape[1..]))
    }

    fn map_shape(&self, layout: impl FnOnce(&[usize]) -> Layout) -> Type {
        match self {
            Type::Tensor(spec) => Type::Tensor(spec.with_layout(layout(spec.shape()))),
            Type::Number(_) | Type::Vacant => self.clone(),
        }
    }

    pub(crate) fn spec(&self) -> Option<&Spec> {
        if let Type::Tensor(spec) = self { Some(spec) } else { None }
    }

    /// The size of its distinct elements.
    pub(crate) fn bytes(&self) -> usize {
        self.spec().map_or(0, |spec| spec.layout.distinct() * spec.dtype.size())
    }

    /// Whether a value of one can stand for a value of the other, which strides do not matter for.
    pub(crate) fn is_like(&self, other: &Type) -> bool {
        match (self, other) {
            (Type::Tensor(a), Type::Tensor(b)) => a.dtype == b.dtype && a.device == b.device && a.shape() == b.shape(),
            (Type::Number(a), Type::Number(b)) => a.dtype == b.dtype,
            (a, b) => a == b,
        }
    }

    /// A value of this type that is 0 and takes no memory.
    #[track_caller]
    pub(crate) fn zero(&self) -> Tensor {
        match self {
            Type::Tensor(spec) => spec.constant(0),
            Type::Number(kind) => Tensor::number(Scalar::read(kind.dtype, &[0; 8])),
            Type::Vacant => Tensor::VACANT,
        }
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Type::Tensor(spec) => write!(f, "{}{:?} on {}", spec.dtype, spec.shape(), spec.device),
            Type::Number(kind) => write!(f, "a number of {}", kind.dtype),
            Type::Vacant => f.write_str("state that is yet to be made"),
        }
    }
}

impl Tensor {
    pub(crate) fn symbolic(level: Level, id: ValueId, kind: NumberType, example: Option<Scalar>) -> Tensor {
        Tensor(Repr::Symbol(Shared::new(Symbol { level, id, kind, example, was_read: AtomicBool::new(false) })))
    }

    #[inline]
    pub(crate) fn symbol(&self) -> Option<&Symbol> {
        if let Repr::Symbol(symbol) = &self.0 { Some(symbol) } else { None }
    }

    #[inline]
    pub(crate) fn staged(&self) -> Option<&Staged> {
        if let Some(Node { content: Content::Staged(staged), .. }) = self.node() { Some(staged) } else { None }
    }

    /// The trace that an untracked tensor or number belongs to, and its id there.
    pub(crate) fn place_in_trace(&self) -> Option<(&Level, ValueId)> {
        let symbol = self.symbol().map(|symbol| (&symbol.level, symbol.id));
        self.staged().map(|staged| (&staged.level, staged.id)).or(symbol)
    }

    /// The value of a number in the call that is being traced, if that is known. Unlike `as_number`, it binds no program.
    pub(crate) fn example(&self) -> Option<Scalar> {
        self.symbol().map_or_else(|| self.as_number(), |symbol| symbol.example)
    }

    /// The values of all examples, if there are any yet. A rule uses it to pick a cheaper formula where it sees that this is safe.
    pub(crate) fn peek(&self) -> Option<&Tensor> {
        Some(self.base()).filter(|base| matches!(base.node(), Some(Node { content: Content::Data(_), .. })))
    }

    /// The largest of these whole numbers over all examples, if they have values yet. It is 0 if there are none.
    #[track_caller]
    pub(crate) fn seen_largest(&self) -> Option<i64> {
        let values = self.peek()?;
        Some(if values.numel() == 0 { 0 } else { crate::dispatch::untraced(|| values.max().item_as()) })
    }
}

impl Staged {
    /// Raises the error for a tensor that is used where its trace cannot see it.
    #[cold]
    #[track_caller]
    pub(crate) fn fail_outside(&self, operation: &str) -> ! {
        self.level.expect_live(operation);
        let name = self.level.name();
        fail!(
            Transform,
            operation,
            "a tensor inside `{name}` was used on another thread; use `vmap` or a plain loop there"
        )
    }
}
