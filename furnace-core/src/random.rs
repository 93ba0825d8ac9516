//! Counter-based random numbers.

use std::cell::RefCell;
use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::mem;

use rand::{RngExt, SeedableRng, TryRng};

use crate::backend::{Draw, Layout, Random};
use crate::defer::Defer;
use crate::dispatch::{Arg, independent_batches, launch_in_place};
use crate::layout::Dims;
use crate::tensor::{Mark, Spec};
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
#[derive(Clone, Debug, Tree)]
pub struct Generator {
    // These are leaves, not static fields, so that they are saved, and are run-time inputs of a compiled function.
    seed: Tensor,
    /// Every draw, of one number or of a whole tensor, takes the next stream.
    counter: Tensor,
    /// The second sample of the last pair of normals, or NaN.
    kept_normal: Tensor,
}

thread_local! {
    static DEFAULT: RefCell<Generator> = RefCell::new(Generator::new(RandomState::new().hash_one(0)));
}

/// Seeds this thread's default generator. Until then, each thread starts from a seed of the system's choosing.
pub fn manual_seed(seed: u64) {
    DEFAULT.set(Generator::new(seed));
}

impl Generator {
    /// Makes a generator from a seed.
    pub fn new(seed: u64) -> Generator {
        Generator {
            seed: Tensor::number(seed.cast_signed()),
            counter: Tensor::number(0),
            kept_normal: Tensor::number(f64::NAN),
        }
    }

    /// A copy of this thread's default generator, to save or to go back to.
    pub fn current() -> Generator {
        DEFAULT.with_borrow(Generator::clone)
    }

    /// Makes this the thread's default generator.
    pub fn set_current(self) {
        DEFAULT.set(self);
    }

    /// Gives an independent generator, seeded by a draw from this thread's default one, for another thread or as state.
    pub fn split() -> Generator {
        DEFAULT.with_borrow_mut(Generator::fork)
    }

    /// Gives an independent generator, seeded by a draw from this one.
    pub fn fork(&mut self) -> Generator {
        Generator::new(self.random())
    }

    /// Starts again from `seed`, forgetting any kept normal sample.
    pub fn manual_seed(&mut self, seed: u64) {
        *self = Generator::new(seed);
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
        let kept = mem::replace(&mut self.kept_normal, Tensor::number(f64::NAN)).item();
        if !kept.is_nan() {
            return kept;
        }
        loop {
            let [u, v] = [(); 2].map(|()| 2.0 * self.random::<f64>() - 1.0);
            let square = u * u + v * v;
            if square > 0.0 && square < 1.0 {
                let scale = (-2.0 * square.ln() / square).sqrt();
                self.kept_normal = Tensor::number(v * scale);
                return u * scale;
            }
        }
    }

    /// The seed and the stream for one draw.
    fn next_stream(&mut self) -> [Tensor; 2] {
        let next = &self.counter + 1;
        [self.seed.clone(), mem::replace(&mut self.counter, next)]
    }
}

/// Philox 2x64 with ten rounds (Salmon and others, 2011).
fn philox(mut key: u64, counter: u64) -> u64 {
    let (mut left, mut right) = (counter, 0);
    for _ in 0..10 {
        let product = u128::from(left) * 0xD2B7_4407_B1CE_6E93;
        (left, right) = ((product >> 64) as u64 ^ key ^ right, product as u64);
        key = key.wrapping_add(0x9E37_79B9_7F4A_7C15);
    }
    left
}

impl TryRng for Generator {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.try_next_u64()? as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        let [seed, stream] = self.next_stream().map(|word| word.item_as::<i64>().cast_unsigned());
        Ok(philox(seed, stream))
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

/// Draws a tensor from the default generator. Inside `vmap`, each example gets a part of one larger draw.
#[track_caller]
pub(crate) fn draw(draw: Draw, device: &Device, dtype: DType, shape: &[usize]) -> Tensor {
    let (batches, device) = (independent_batches(), device.without_dtype());
    let whole: Dims = batches.iter().map(|(_, size)| *size).chain(shape.iter().copied()).collect();
    let spec = Spec { dtype, device, layout: Layout::contiguous(&whole) };
    let stream = DEFAULT.with_borrow_mut(Generator::next_stream).map(|word| word.to(device));
    let [values] = launch_in_place(Random { draw }.into(), &mut stream.each_ref().map(Arg::Kept), [spec], [0]);
    batches.iter().fold(values, |values, (level, _)| Tensor::track(level.clone(), values, Mark::Batch))
}
