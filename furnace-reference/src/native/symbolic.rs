//! Values that run a formula of `math` by writing its instructions down.
//!
//! A formula makes constants out of nothing, as in `V::of(1.0)`, so the builder cannot be passed along with its values. It is
//! lent to the thread instead, while the formula runs.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Not, Sub};

use furnace_core::backend::Elementwise;
use smallvec::SmallVec;

use super::builder::{Builder, OpenBranch};
use super::helper::helper;
use super::ir::{Address, Binary, Format, Kind, Op, Predicate, Rounding, Shape, Value};
use crate::map::formula;
use crate::simd::{Exact, Lanewise, Real, Vector, derived_operators, patch_lanes};

/// Up to four values of one shape, which go through a formula side by side. A long formula is a chain in which each step waits
/// for the last, and the processor overlaps such chains only if they are close together in the code.
pub(crate) type Bundle = SmallVec<[Value; MAX_CHAINS]>;
pub(crate) const MAX_CHAINS: usize = 4;

struct Session {
    builder: Builder,
    shape: Shape,
    chains: usize,
}

thread_local!(static SESSION: RefCell<Option<Session>> = const { RefCell::new(None) });

fn with_session<R>(f: impl FnOnce(&mut Session) -> R) -> R {
    SESSION.with_borrow_mut(|session| f(session.as_mut().expect("symbolic values exist only within `apply`")))
}

/// Adds the instructions of a function of floats that has a [`formula`]. `is_uniform` says whether the second operand is the same in all lanes.
pub(crate) fn apply(builder: &mut Builder, function: Elementwise, operands: &[&[Value]], is_uniform: bool) -> Bundle {
    fn in_precision<T: Real>(function: Elementwise, operands: &[&[Value]], is_uniform: bool) -> Bundle {
        let operand = |position: usize| Symbolic::<T>::new(operands[position.min(operands.len() - 1)]);
        formula(function, [0, 1, 2].map(operand), is_uniform).bundle()
    }
    let Kind::Floats(shape) = builder.kind(operands[0][0]) else { unreachable!("a formula works on floats") };
    let lent = std::mem::replace(builder, Builder::new(builder.target(), 0));
    SESSION.set(Some(Session { builder: lent, shape, chains: operands[0].len() }));
    let run = if shape.is_double { in_precision::<f64> } else { in_precision::<f32> };
    let result = run(function, operands, is_uniform);
    *builder = SESSION.take().expect("it was set above").builder;
    result
}

/// Floats or a mask.
#[derive(Clone, Copy)]
enum Symbolic<T> {
    /// It is known now, so arithmetic on it needs no instructions.
    Constant(T),
    /// One value for each chain, and then copies of the last.
    Values([Value; MAX_CHAINS], PhantomData<T>),
}

// The formulas are inlined whole. If these were too, they would take as long to compile as a tier of kernels does.
impl<T: Real> Symbolic<T> {
    #[inline(never)]
    fn new(values: &[Value]) -> Self {
        let bits = with_session(|session| session.builder.bits_of(values[0]));
        match bits.filter(|_| values.iter().all(|&value| value == values[0])) {
            Some(bits) => Self::with_bits(bits),
            None => Self::Values(std::array::from_fn(|chain| values[chain.min(values.len() - 1)]), PhantomData),
        }
    }

    #[inline(never)]
    fn bundle(self) -> Bundle {
        with_session(|Session { builder, shape, chains }| match self {
            Self::Constant(value) => Bundle::from_elem(builder.constant(Kind::Floats(*shape), value.bits()), *chains),
            Self::Values(values, _) => Bundle::from_slice(&values[..*chains]),
        })
    }

    /// Does the same in each chain.
    fn each<const N: usize>(operands: [Self; N], mut add: impl FnMut(&mut Builder, [Value; N]) -> Value) -> Self {
        let operands = operands.map(Self::bundle);
        let results: Bundle = with_session(|Session { builder, chains, .. }| {
            (0..*chains).map(|chain| add(builder, operands.each_ref().map(|operand| operand[chain]))).collect()
        });
        Self::new(&results)
    }

    #[inline(never)]
    fn instruction<const N: usize>(op: Op, operands: [Self; N]) -> Self {
        Self::each(operands, |builder, operands| builder.apply(op, &operands))
    }

    /// An instruction with two operands. If both are constants, `now` gives its result instead.
    #[inline(never)]
    fn folding(self, op: Op, other: Self, now: fn(T::Portable, T::Portable) -> T::Portable) -> Self {
        match (self, other) {
            (Self::Constant(a), Self::Constant(b)) => {
                Self::Constant(now(Lanewise::splat(a), Lanewise::splat(b)).to_array().as_ref()[0])
            }
            _ => Self::instruction(op, [self, other]),
        }
    }

    #[inline(never)]
    fn compare(self, predicate: Predicate, other: Self, now: fn(&T, &T) -> bool) -> SymbolicMask<T> {
        SymbolicMask(match (self, other) {
            (Self::Constant(a), Self::Constant(b)) => Self::with_bits(if now(&a, &b) { u64::MAX } else { 0 }),
            _ => Self::instruction(Op::Compare(predicate), [self, other]),
        })
    }
}

#[derive(Clone, Copy)]
struct SymbolicMask<T>(Symbolic<T>);

impl<T: Real> SymbolicMask<T> {
    fn known(self) -> Option<bool> {
        if let Symbolic::Constant(mask) = self.0 { Some(mask.bits() != 0) } else { None }
    }
}

macro_rules! binary_methods {
    ($($method:ident $op:ident),+) => {$(
        fn $method(self, other: Self) -> Self {
            self.folding(Op::Binary(Binary::$op), other, |a, b| a.$method(b))
        }
    )+};
}

macro_rules! operators {
    ($($trait:ident $method:ident),+) => {$(
        impl<T: Real> $trait for Symbolic<T> {
            type Output = Self;
            binary_methods!($method $trait);
        }
    )+};
}
operators!(Add add, Sub sub, Mul mul, Div div);
derived_operators!(Symbolic<T> where T: Real);

impl<T: Real> BitAnd for SymbolicMask<T> {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0.and(other.0))
    }
}

impl<T: Real> BitOr for SymbolicMask<T> {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }
}

impl<T: Real> Not for SymbolicMask<T> {
    type Output = Self;
    fn not(self) -> Self {
        Self(self.0.xor(Symbolic::with_bits(u64::MAX)))
    }
}

impl<T: Real> Lanewise for Symbolic<T> {
    type Elem = T;
    type Mask = SymbolicMask<T>;
    const FUSED: bool = true;

    binary_methods!(min Min, max Max, and And, or Or, xor Xor, add_bits AddBits, sub_bits SubBits);

    fn splat(value: T) -> Self {
        Self::Constant(value)
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self::instruction(Op::MulAdd, [self, factor, addend])
    }

    fn sqrt(self) -> Self {
        Self::instruction(Op::Sqrt, [self])
    }

    fn floor(self) -> Self {
        Self::instruction(Op::Round(Rounding::Down), [self])
    }

    fn ceil(self) -> Self {
        Self::instruction(Op::Round(Rounding::Up), [self])
    }

    fn trunc(self) -> Self {
        Self::instruction(Op::Round(Rounding::TowardZero), [self])
    }

    fn round(self) -> Self {
        Self::instruction(Op::Round(Rounding::NearestEven), [self])
    }

    fn lt(self, other: Self) -> Self::Mask {
        self.compare(Predicate::Less, other, T::lt)
    }

    fn le(self, other: Self) -> Self::Mask {
        self.compare(Predicate::LessOrEqual, other, T::le)
    }

    fn eq(self, other: Self) -> Self::Mask {
        self.compare(Predicate::Equal, other, T::eq)
    }

    fn is_nan(self) -> Self::Mask {
        self.compare(Predicate::NotEqual, self, T::ne)
    }

    #[inline(never)]
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
        match mask.known() {
            Some(true) => if_true,
            Some(false) => if_false,
            None => Self::each([mask.0, if_true, if_false], |builder, [mask, a, b]| builder.select(mask, a, b)),
        }
    }

    fn shift_bits_left(self, count: u32) -> Self {
        Self::instruction(Op::ShiftLeft(count as u8), [self])
    }

    fn shift_bits_right(self, count: u32) -> Self {
        Self::instruction(Op::ShiftRight(count as u8), [self])
    }

    fn if_any<const N: usize>(
        mask: Self::Mask,
        rare: impl FnOnce() -> [Self; N],
        usual: impl FnOnce() -> [Self; N],
    ) -> [Self; N] {
        if let Some(is_rare) = mask.known() {
            return if is_rare { rare() } else { usual() };
        }
        let mut branch = Branch::open(mask);
        branch.end_usual(&usual());
        let mut results = rare();
        branch.end_rare(&mut results);
        results
    }

    #[inline(never)]
    fn patch(self, rare: Self::Mask, a: Self, b: Self, exact: Exact) -> Self {
        let call = |builder: &mut Builder, operands: [Value; 4]| call_patch::<T>(builder, operands, exact);
        let [patched] = Self::if_any(rare, || [Self::each([self, rare.0, a, b], call)], || [self]);
        patched
    }
}

/// The code of an [`if_any`](Lanewise::if_any) while it is being written.
struct Branch {
    open: OpenBranch,
    usual: Vec<Value>,
}

impl Branch {
    #[inline(never)]
    fn open<T: Real>(mask: SymbolicMask<T>) -> Branch {
        let masks = mask.0.bundle();
        let open = with_session(|Session { builder, .. }| {
            let tests: SmallVec<[_; MAX_CHAINS]> = masks.iter().map(|&mask| builder.any_lane(mask)).collect();
            builder.unless_any(tests)
        });
        Branch { open, usual: Vec::new() }
    }

    #[inline(never)]
    fn end_usual<T: Real>(&mut self, results: &[Symbolic<T>]) {
        self.usual = results.iter().flat_map(|result| result.bundle()).collect();
        with_session(|session| session.builder.otherwise(&self.open));
    }

    /// Replaces the results of the rare side with those of whichever side runs.
    #[inline(never)]
    fn end_rare<T: Real>(self, results: &mut [Symbolic<T>]) {
        let rare: Vec<Value> = results.iter().flat_map(|result| result.bundle()).collect();
        let merged = with_session(|session| session.builder.merge(self.open, &self.usual, &rare));
        let chains = rare.len() / results.len();
        for (result, values) in results.iter_mut().zip(merged.chunks(chains)) {
            *result = Symbolic::new(values);
        }
    }
}

/// What passes to [`patch_in_frame`]. Lanes that the values do not have are left out of the mask.
#[repr(C)]
struct PatchCall {
    /// The result so far, the mask, and the two arguments.
    vectors: [[u64; 8]; 4],
    exact: Exact,
    lanes: usize,
}

fn call_patch<T: Real>(builder: &mut Builder, operands: [Value; 4], exact: Exact) -> Value {
    let kind = builder.kind(operands[0]);
    let area = builder.exchange_area(size_of::<PatchCall>());
    for (position, operand) in operands.into_iter().enumerate() {
        builder.store(operand, Format::Plain, Address::in_frame(area + 64 * position));
    }
    let fields = [
        (std::mem::offset_of!(PatchCall, exact), exact as usize),
        (std::mem::offset_of!(PatchCall, lanes), kind.bytes() / size_of::<T>()),
    ];
    for (offset, word) in fields {
        let word = builder.word(word);
        builder.store(word, Format::Plain, Address::in_frame(area + offset));
    }
    builder.call(patch_in_frame::<T>);
    builder.load(kind, Format::Plain, Address::in_frame(area))
}

helper! {
    /// # Safety
    /// The address is that of a `PatchCall`, of whose vectors the first `lanes` are written.
    fn patch_in_frame<T: Real>(area) {
        let call = area.cast::<PatchCall>();
        // SAFETY: promised by the caller. The four vectors do not overlap.
        let (exact, [result, mask, a, b]) = unsafe {
            let vector = |position: usize| std::slice::from_raw_parts_mut(area.add(64 * position).cast::<T>(), (*call).lanes);
            ((*call).exact, [0, 1, 2, 3].map(vector))
        };
        let rare = mask.iter().rev().fold(0, |bits, lane| bits << 1 | u32::from(lane.bits() != 0));
        patch_lanes(result, rare, a, b, exact);
    }
}
