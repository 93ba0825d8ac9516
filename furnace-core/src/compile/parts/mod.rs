//! Takes each part of a batch through many kernels, one part after another.
//!
//! Run kernel by kernel, a step writes each result to memory, and all threads wait for each other after each. But most of its work
//! treats the examples apart. That work becomes a graph of its own for one part of the batch, whose values stay in the cache of the
//! thread that runs it. Sums over the batch, such as the weights' gradients, are added up at the end. The number of parts follows
//! from the sizes alone, so no result depends on the number of threads.

mod chain;
mod outline;
mod rules;

use self::chain::Chain;
use super::graph::Graph;
use crate::Result;

pub(super) fn split(graph: &mut Graph) -> Result<()> {
    match Chain::find(graph).and_then(|chain| Some((chain.best_count(graph)?, chain))) {
        Some((count, chain)) => outline::replace(graph, &chain, count),
        None => Ok(()),
    }
}
