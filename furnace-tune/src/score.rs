//! The cost score: a program's time, as a sum of what it does, with prices that are fitted to the table of timings.

use furnace::backend::{Elementwise, Op};
use furnace::prelude::*;
use furnace_core::internal::tuning::{Launch, Variant};

use crate::table::Row;

/// Declares the terms, each with a first guess at its price in nanoseconds.
macro_rules! terms {
    ($($(#[$doc:meta])* $term:ident = $guess:literal,)*) => {
        #[derive(Clone, Copy)]
        enum Term { $($(#[$doc])* $term,)* }
        pub const TERMS: &[&str] = &[$(stringify!($term)),*];
        const GUESSES: Counts = [$($guess),*];
    };
}

terms! {
    Launches = 300.0,
    Instructions = 30.0,
    /// Bytes that go through instructions of three classes.
    Light = 0.01,
    Heavy = 0.05,
    Slow = 0.1,
    /// Those bytes again, in kernels that are too small to be shared among threads.
    Serial = 0.01,
    /// Bytes of loads that are broadcast or strided.
    Gathered = 0.02,
    Reduced = 0.02,
    ProductFlops = 0.01,
    AttentionFlops = 0.03,
    /// Bytes that the other primitives write.
    Primitives = 0.1,
    /// Bytes that are moved, by how much else was moved since their memory was last used.
    ReadNear = 0.005,
    ReadMiddle = 0.01,
    ReadFar = 0.02,
    ReadCold = 0.04,
    WriteNear = 0.005,
    WriteMiddle = 0.01,
    WriteFar = 0.03,
    WriteCold = 0.06,
}

/// How much of each term a program has.
pub type Counts = [f64; TERMS.len()];

/// The base 2 logarithms of the distances that are wholly near, middle, far and cold. Those between are shared out.
const DISTANCES: [f64; 4] = [18.0, 21.0, 23.5, 26.0];
const READS: [Term; 4] = [Term::ReadNear, Term::ReadMiddle, Term::ReadFar, Term::ReadCold];
const WRITES: [Term; 4] = [Term::WriteNear, Term::WriteMiddle, Term::WriteFar, Term::WriteCold];
const SERIAL_ELEMENTS: usize = 1 << 15;

fn class(function: Option<Elementwise>) -> Term {
    use Elementwise::*;
    match function {
        Some(Exp | Expm1 | Log | Log1p | Rsqrt | Sigmoid | Silu | SiluBackward | Tanh) => Term::Heavy,
        Some(Sin | Cos | Erf | Erfc | Gelu | GeluBackward | Pow | LogAddExp) => Term::Slow,
        _ => Term::Light,
    }
}

fn count_arithmetic(launch: &Launch, counts: &mut Counts) {
    let mut add = |term: Term, amount: usize| counts[term as usize] += amount as f64;
    let written: usize = launch.writes.iter().map(|write| write.1).sum();
    let is_attention = matches!(launch.op, Some(Op::Attention(_) | Op::AttentionBackward(_)));
    add(Term::Launches, 1);
    add(if is_attention { Term::AttentionFlops } else { Term::ProductFlops }, launch.product_flops);
    let serial = |len: usize, bytes: usize| if len <= SERIAL_ELEMENTS { bytes } else { 0 };
    match (launch.kernel, launch.op) {
        (Some(kernel), _) => {
            add(Term::Instructions, kernel.instructions.len() + kernel.loads.len());
            for instruction in &kernel.instructions {
                let bytes = kernel.len * instruction.dtype.size().max(instruction.result.size());
                add(class(instruction.function), bytes);
                add(Term::Serial, serial(kernel.len, bytes));
            }
            // A row that repeats is gathered only once for many tiles.
            let gathered = kernel.loads.iter().filter(|load| !matches!(load.axes[..], [(_, 0 | 1)] | [(_, 0), (_, 1)]));
            gathered.for_each(|load| add(Term::Gathered, kernel.len * load.dtype.size()));
            let reduced = kernel.stores.iter().filter(|store| store.reduce.is_some());
            reduced.for_each(|store| {
                add(Term::Reduced, kernel.len * kernel.instructions[store.instruction].result.size())
            });
        }
        (_, Some(Op::Map(map))) => {
            let bytes = launch.reads.iter().map(|read| read.1).fold(written, usize::max);
            add(class(Some(map.function)), bytes);
            add(Term::Serial, serial(bytes / map.dtype.size(), bytes));
        }
        (_, Some(Op::Reduce(_))) => add(Term::Reduced, launch.reads.iter().map(|read| read.1).sum()),
        _ if launch.product_flops == 0 => add(Term::Primitives, written),
        _ => {}
    }
}

fn count_traffic(launches: &[Launch], counts: &mut Counts) {
    let accesses = || launches.iter().flat_map(|launch| launch.reads.iter().chain(&launch.writes));
    let mut sizes = vec![0; accesses().map(|access| access.0 + 1).max().unwrap_or(0)];
    accesses().for_each(|&(block, bytes)| sizes[block] = bytes.max(sizes[block]));
    let (footprint, mut last_used, mut clock) = (sizes.iter().sum::<usize>(), vec![0; sizes.len()], 0);
    // A program is run again and again, so the first lap only finds out what the run before has left.
    for counted in [false, true] {
        for launch in launches {
            let moved: usize = launch.reads.iter().chain(&launch.writes).map(|access| access.1).sum();
            clock += moved;
            for (accesses, levels) in [(&launch.reads[..], READS), (&launch.writes[..], WRITES)] {
                for &(block, bytes) in accesses {
                    let distance = clock - std::mem::replace(&mut last_used[block], clock);
                    if counted {
                        share_out(bytes, distance.min(footprint), levels, counts);
                    }
                }
            }
        }
    }
}

fn share_out(bytes: usize, distance: usize, levels: [Term; 4], counts: &mut Counts) {
    let distance = (distance as f64).log2().clamp(DISTANCES[0], DISTANCES[3]);
    let below = DISTANCES[1..3].iter().filter(|&&level| level < distance).count();
    let further = (distance - DISTANCES[below]) / (DISTANCES[below + 1] - DISTANCES[below]);
    counts[levels[below] as usize] += bytes as f64 * (1.0 - further);
    counts[levels[below + 1] as usize] += bytes as f64 * further;
}

pub fn counts(variant: &Variant) -> Counts {
    let (launches, mut counts) = (variant.launches().collect::<Vec<_>>(), [0.0; TERMS.len()]);
    launches.iter().for_each(|launch| count_arithmetic(launch, &mut counts));
    count_traffic(&launches, &mut counts);
    counts.map(f64::round)
}

/// The price of each term.
pub struct Score(pub Counts);

impl Score {
    pub fn nanoseconds(&self, counts: &Counts) -> f64 {
        self.0.iter().zip(counts).map(|(price, count)| price * count).sum()
    }

    pub fn of(&self, variant: &Variant) -> f64 {
        self.nanoseconds(&counts(variant))
    }

    /// Fits the ratios of each graph's variants to its first, which is what decisions turn on. The times themselves count
    /// for little, and only settle the prices that no ratio does.
    pub fn fit(table: &[Vec<Row>]) -> Score {
        const STEPS: usize = 600;
        let pairs = || table.iter().flat_map(|rows| rows[1..].iter().map(|row| [&rows[0], row]));
        let [base, other] = [0, 1].map(|side| {
            let counts: Vec<f64> = pairs().flat_map(|pair| pair[side].counts).collect();
            let times: Vec<f64> = pairs().map(|pair| pair[side].nanoseconds).collect();
            (tensor(counts).reshape((-1, TERMS.len())), tensor(times))
        });
        // This grows only linearly past 2%, so that a disturbed timing has little say.
        let penalty = |error: Tensor| (error.square() + 0.02 * 0.02).sqrt().mean();
        let guesses = tensor(GUESSES).log();
        let loss = |log_prices: &Tensor| {
            let error = |(counts, times): &(Tensor, Tensor)| ((counts * log_prices.exp()).sum_dim(1) / times).log();
            let base_error = error(&base);
            penalty(error(&other) - &base_error)
                + 0.05 * penalty(base_error)
                + 1e-4 * (log_prices - &guesses).square().mean()
        };
        let (mut log_prices, mut adam) = (guesses.clone(), optim::Adam::new(0.1));
        for step in 0..STEPS {
            adam.set_lr(0.1 * (1.0 - step as f64 / STEPS as f64));
            let gradient = grad(loss, &log_prices);
            adam.step(&mut log_prices, &gradient);
        }
        // Rounding hides the last bits, in which instruction sets differ, from the training.
        let prices = log_prices.to_vec::<f64>();
        Score(std::array::from_fn(|term| ((prices[term] * 100.0).round() / 100.0).exp()))
    }
}
