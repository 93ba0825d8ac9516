//! Sharing a tensor's rows out among the ranks, and finding the optimizer state in a tree that is shared out so.

use furnace_core::internal::numbers::VACANT;
use furnace_core::internal::trees;
use furnace_core::internal::trees::Leaf;
use furnace_core::{DType, Tensor, Tree, cat};
use furnace_device::cpu;

use crate::collective::{Call, Kind};
use crate::group::ProcessGroup;

/// How the name of a number leaf starts, that stands beside the `state` of a sharded optimizer.
pub(crate) const MARKER: &str = "#part-";

impl ProcessGroup {
    /// The rows that each rank has of a tensor with this many. The last ranks may have fewer, or none.
    fn rows_each(&self, rows: usize) -> usize {
        rows.div_ceil(self.size())
    }

    /// This rank's rows, as a view. Every rank has all of a tensor without dimensions.
    pub(crate) fn own_part(&self, whole: &Tensor) -> Tensor {
        let Some(&rows) = whole.shape().first() else { return whole.clone() };
        let start = rows.min(self.rank() * self.rows_each(rows));
        whole.narrow(0, start, self.rows_each(rows).min(rows - start))
    }

    /// A collective that gives each rank its own part of the mean of each tensor: a reduce-scatter.
    #[track_caller]
    pub(crate) fn mean_of_parts(&self, operation: &'static str, leaves: &[String], wholes: &[Tensor]) -> Vec<Tensor> {
        let by_rank = |whole: &Tensor| match whole.shape().first() {
            Some(&rows) => {
                let each = self.rows_each(rows);
                padded(whole, each * self.size()).unflatten(0, [self.size(), each])
            }
            None => whole.expand([self.size()]),
        };
        let call = Call::plain(operation, Kind::MeanAndScatter);
        let means = self.perform(&call, leaves.to_vec(), wholes.iter().map(by_rank).collect());
        let unpadded = |(mean, whole): (Tensor, &Tensor)| {
            if whole.ndim() == 0 { mean } else { mean.narrow(0, 0, self.own_part(whole).size(0)) }
        };
        means.into_iter().zip(wholes).map(unpadded).collect()
    }

    /// A collective that joins the ranks' parts of tensors with these numbers of rows: an all-gather.
    #[track_caller]
    pub(crate) fn join_parts(
        &self,
        operation: &'static str,
        leaves: Vec<String>,
        parts: &[(Tensor, usize)],
    ) -> Vec<Tensor> {
        let even = parts.iter().map(|(part, rows)| padded(part, self.rows_each(*rows))).collect();
        let by_rank = self.perform(&Call::plain(operation, Kind::Gather), leaves, even);
        by_rank.iter().zip(parts).map(|(by_rank, (_, rows))| by_rank.flatten(0, 1).narrow(0, 0, *rows)).collect()
    }

    /// A collective that makes the state of rank 0's sharded optimizers whole, on its host.
    ///
    /// It joins one tensor at a time, so no other rank needs room for more than that.
    #[track_caller]
    pub(crate) fn consolidate(&self, tree: &mut impl Tree) {
        let sharded = Sharded::find(tree);
        if sharded.0.is_empty() {
            return;
        }
        trees::update(tree, &mut |leaf, tensor| {
            if is_marker(leaf) {
                *tensor = VACANT;
            } else if sharded.is_own(leaf, tensor) {
                let (part, words) = (tensor.detach().to(cpu()), vec![leaf.describe()]);
                let own_rows = cpu().with_dtype(DType::I64).full((), part.size(0) as i64);
                let rows =
                    self.perform(&Call::plain("save", Kind::Sum), words.clone(), vec![own_rows])[0].item_as::<i64>();
                let whole = self.join_parts("save", words, &[(part, rows as usize)]).remove(0);
                if self.rank() == 0 {
                    *tensor = whole;
                }
            }
        });
    }
}

/// The tensor with rows of zeros added, up to `rows`.
fn padded(tensor: &Tensor, rows: usize) -> Tensor {
    if tensor.size(0) == rows {
        return tensor.clone();
    }
    cat([tensor, &tensor.like().zeros([&[rows - tensor.size(0)], &tensor.shape()[1..]].concat())], 0)
}

fn is_marker(leaf: Leaf) -> bool {
    leaf.path().rsplit('.').next().is_some_and(|name| name.starts_with(MARKER))
}

/// Whether a leaf under `state`, the path of an optimizer's state, is a part of a tensor's rows.
pub(crate) fn is_part(leaf: Leaf, tensor: &Tensor, state: &str) -> bool {
    leaf.is_under(state) && tensor.ndim() > 0
}

/// The paths of the states of a tree's sharded optimizers.
pub(crate) struct Sharded(Vec<String>);

impl Sharded {
    pub(crate) fn find(tree: &impl Tree) -> Sharded {
        let mut states = Vec::new();
        trees::inspect(tree, &mut |leaf, _| {
            if let Some(start) = leaf.path().rfind(MARKER).filter(|_| is_marker(leaf)) {
                states.push(format!("{}state", &leaf.path()[..start]));
            }
        });
        Sharded(states)
    }

    /// Whether a leaf is this rank's own, and has no counterpart on the others.
    pub(crate) fn is_own(&self, leaf: Leaf, tensor: &Tensor) -> bool {
        is_marker(leaf) || self.0.iter().any(|state| is_part(leaf, tensor, state))
    }
}
