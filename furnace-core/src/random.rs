//! Counter-based random numbers.

use std::cell::RefCell;
use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::{fmt, mem};

use rand::{RngExt, SeedableRng, TryRng};

use crate::backend::{Draw, Layout};
use crate::defer::Defer;
use crate::dispatch::cell::Cell;
use crate::dispatch::context::MARKER;
use crate::dispatch::{Arg, Spec, apply_one};
use crate::primitives::create::Sample;
use crate::primitives::number::Fold;
use crate::tree::{Visitor, VisitorMut};
use crate::{DType, Device, Tensor, Tree};

/// A source of random numbers: a seed and a counter.
///
/// Each thread has a default generator, which [`manual_seed`] sets and all random operations use. [`scope`](Self::scope)
/// puts another in its place. A generator is a [`Tree`], so it can be saved, and it implements the traits of the `rand` crate.
///
/// ```
/// use furnace::{Generator, randn};
///
/// let (mut a, mut b) = (Generator::new(7), Generator::new(7));
/// assert_eq!(a.scope(|| randn([3])), b.scope(|| randn([3])));
/// ```
pub struct Generator {
    // These hold number leaves, so that they are saved. As cells, they are followed by compiled code that captures the generator.
    seed: Arc<Cell>,
    /// Every draw, of one number or of a whole tensor, takes the next stream.
    counter: Arc<Cell>,
    /// The second sample of the last pair of normals, or NaN.
    kept_normal: Arc<Cell>,
}

/// The paths of the cells in a saved generator.
const FIELDS: [&str; 3] = ["seed", "counter", "kept_normal"];

thread_local! {
    static DEFAULT: RefCell<Generator> = {
        let seed = Tensor::number(RandomState::new().hash_one(0).cast_signed());
        RefCell::new(Generator::from_cells(start(seed).map(Cell::primordial)))
    };
}

/// What the cells of a new generator hold.
fn start(seed: Tensor) -> [Tensor; 3] {
    [seed, Tensor::number(0), Tensor::number(f64::NAN)]
}

/// Seeds this thread's default generator. Until then, each thread starts from a seed of the system's choosing.
pub fn manual_seed(seed: u64) {
    DEFAULT.with_borrow_mut(|default| default.manual_seed(seed));
}

/// The cells of this thread's default generator.
pub(crate) fn default_cells() -> [Arc<Cell>; 3] {
    DEFAULT.with_borrow(|default| default.cells().map(Arc::clone))
}

impl Generator {
    /// Makes a generator from a seed.
    pub fn new(seed: u64) -> Generator {
        Generator::from_cells(start(Tensor::number(seed.cast_signed())).map(Cell::new))
    }

    fn from_cells([seed, counter, kept_normal]: [Arc<Cell>; 3]) -> Generator {
        Generator { seed, counter, kept_normal }
    }

    fn cells(&self) -> [&Arc<Cell>; 3] {
        [&self.seed, &self.counter, &self.kept_normal]
    }

    fn set_state(&mut self, state: [Tensor; 3]) {
        for (cell, value) in self.cells().into_iter().zip(state) {
            cell.set(value);
        }
    }

    /// A copy of this thread's default generator, to save or to go back to.
    pub fn current() -> Generator {
        DEFAULT.with_borrow(Generator::clone)
    }

    /// Makes this the thread's default generator.
    pub fn set_current(self) {
        DEFAULT.with_borrow_mut(|default| default.set_state(self.cells().map(Cell::get)));
    }

    /// Gives an independent generator, seeded by a draw from this thread's default one, for another thread or as state.
    pub fn split() -> Generator {
        DEFAULT.with_borrow_mut(Generator::fork)
    }

    /// Gives an independent generator, seeded by a draw from this one.
    pub fn fork(&mut self) -> Generator {
        Generator::from_cells(start(self.next_bits()).map(Cell::new))
    }

    /// Starts again from `seed`, forgetting any kept normal sample.
    pub fn manual_seed(&mut self, seed: u64) {
        self.set_state(start(Tensor::number(seed.cast_signed())));
    }

    /// Runs `f` with this generator as the thread's default one.
    pub fn scope<R>(&mut self, f: impl FnOnce() -> R) -> R {
        let mut exchange = || DEFAULT.with_borrow_mut(|default| mem::swap(default, self));
        exchange();
        let _restore = Defer(exchange);
        f()
    }

    /// Draws one standard normal number by Marsaglia's polar method. That makes a pair, whose second is kept for the next call.
    pub fn normal(&mut self) -> f64 {
        let kept = self.kept_normal.get().item();
        if !kept.is_nan() {
            self.kept_normal.set(Tensor::number(f64::NAN));
            return kept;
        }
        loop {
            let [u, v] = [(); 2].map(|()| 2.0 * self.random::<f64>() - 1.0);
            let square = u * u + v * v;
            if square > 0.0 && square < 1.0 {
                let scale = (-2.0 * square.ln() / square).sqrt();
                self.kept_normal.set(Tensor::number(v * scale));
                return u * scale;
            }
        }
    }

    /// The seed and the stream for one draw.
    fn next_stream(&mut self) -> [Tensor; 2] {
        let stream = self.counter.get();
        self.counter.set(Fold::NextStream.apply(&mut [Arg::Kept(&stream)]));
        [self.seed.get(), stream]
    }

    /// 64 random bits, as a number.
    fn next_bits(&mut self) -> Tensor {
        Fold::Philox.apply(&mut self.next_stream().each_ref().map(Arg::Kept))
    }
}

impl Clone for Generator {
    fn clone(&self) -> Generator {
        Generator::from_cells(self.cells().map(|cell| Cell::new(cell.get())))
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Generator");
        for (name, cell) in FIELDS.into_iter().zip(self.cells()) {
            fields.field(name, &cell.get());
        }
        fields.finish()
    }
}

impl Tree for Generator {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (name, cell) in FIELDS.into_iter().zip(self.cells()) {
            visitor.field(name, &cell.get());
        }
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        for (name, cell) in FIELDS.into_iter().zip(self.cells()) {
            let mut value = cell.get();
            visitor.field(name, &mut value);
            cell.set(value);
        }
    }

    fn mirror(&self) -> Generator {
        self.clone()
    }

    fn same_structure(&self, _: &Generator) -> bool {
        true
    }
}

impl TryRng for Generator {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.try_next_u64()? as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.next_bits().item_as::<i64>().cast_unsigned())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        for chunk in bytes.chunks_mut(8) {
            chunk.copy_from_slice(&self.try_next_u64()?.to_le_bytes()[..chunk.len()]);
        }
        Ok(())
    }
}

impl SeedableRng for Generator {
    type Seed = [u8; 8];

    fn from_seed(seed: [u8; 8]) -> Generator {
        Generator::new(u64::from_le_bytes(seed))
    }

    fn seed_from_u64(seed: u64) -> Generator {
        Generator::new(seed)
    }
}

/// Draws a tensor from the default generator.
#[track_caller]
pub(crate) fn draw(draw: Draw, device: &Device, dtype: DType, shape: &[usize]) -> Tensor {
    let sample =
        Sample { draw, spec: Spec { dtype, device: device.without_dtype(), layout: Layout::contiguous(shape) } };
    let [seed, stream] = DEFAULT.with_borrow_mut(Generator::next_stream);
    match MARKER.get() {
        Some(marker) => apply_one(&sample, [&seed, &stream, &marker]),
        None => apply_one(&sample, [&seed, &stream]),
    }
}
