//! Loops and branches that are traced once, however often they run.
//!
//! A call goes through these steps, for example that of `scan`:
//! 1. `trees.rs` takes the user's trees apart, and `bodies.rs` traces the closure to a program.
//! 2. That becomes one primitive, a [`Loop`](crate::program::nested::Loop), which goes through `apply` as any other does.
//! 3. Each transformation on the way makes a loop of the transformed body: `loops.rs` and `reverse.rs` have those rules.
//! 4. At the bottom, `compile/loops.rs` lowers the body to a graph of kernels, and replays that for each step.

mod bodies;
mod checkpoints;
pub(crate) mod chunks;
mod deferred;
mod loops;
mod phases;
mod reverse;
mod sweep;
mod switch;
pub(crate) mod trees;

use crate::args::{Int, at_least, options};

/// How much of a loop reverse mode keeps. What it does not keep, it computes again, with the same draws.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Checkpointing {
    /// What the derivative needs of each of the `n` steps.
    #[default]
    Off,
    /// About `√n` carries, and `√n` whole steps at a time. Each step runs once more.
    SquareRoot,
    /// At most 16 carries for each power of 16 in `n`. Each step runs once more for each of those powers.
    Logarithmic,
}

options! {
    /// Options of [`scan_with`](crate::scan_with).
    ScanOptions {
        /// Whether to go from the last row to the first. The outputs keep the order of the rows. The default is `false`.
        reverse: bool = false, |reverse: bool| reverse;
        /// The number of steps, for a scan over no tensors, such as `&()`. Otherwise it must be the number of rows.
        length: Option<usize> = None, |length: impl Int| Some(at_least("scan", "length", 0, length));
        /// What reverse mode keeps. The default is [`Checkpointing::Off`].
        checkpointing: Checkpointing = Checkpointing::Off, |checkpointing: Checkpointing| checkpointing;
    }
}

options! {
    /// Options of [`while_loop_with`](crate::while_loop_with) and `fori_loop_with`.
    LoopOptions {
        /// The loop ends after this many steps, even if its condition still holds or its range goes on. By default there is no limit.
        max_steps: Option<usize> = None, |steps: impl Int| Some(at_least("LoopOptions", "limit of steps", 0, steps));
        /// What reverse mode keeps. The default is [`Checkpointing::Off`].
        checkpointing: Checkpointing = Checkpointing::Off, |checkpointing: Checkpointing| checkpointing;
    }
}
