//! The handle that programs use.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::numbers::is_number;
use furnace_core::internal::trees::Leaf;
use furnace_core::internal::{arguments, context, errors, numbers, trees};
use furnace_core::{Error, ErrorKind, Generator, Int, Point, Result, Scalar, Tensor, Tree, catch};
use furnace_device::cpu;
use rand::RngExt;

use crate::agreement::Request;
use crate::collective::{Call, Collective, Kind};
use crate::link::Link;
use crate::parts::Sharded;

/// How [`ProcessGroup::all_reduce`] combines the ranks' tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// The sum. Integers wrap around, and bools give whether any is true.
    Sum,
    /// The mean, of floats only.
    Avg,
    /// The largest value.
    Max,
    /// The smallest value.
    Min,
}

/// The processes of a job, which are called its ranks.
///
/// A *collective* is a method that all ranks call together: in the same order, and with trees that have the same paths, shapes
/// and dtypes. If they do not, each of them panics with an error that says how they differ, and which [`catch`] can catch.
/// Collectives on trees work inside every transformation, `compile` included.
///
/// ```
/// use furnace::distributed::{ProcessGroup, ReduceOp};
///
/// let group = ProcessGroup::world()?;
/// let ranks = group.all_reduce(&furnace::tensor(1), ReduceOp::Sum);
/// assert_eq!(ranks.item(), group.size() as f64);
/// # furnace::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct ProcessGroup {
    /// `None` in a group of one.
    pub(crate) link: Option<&'static Link>,
    pub(crate) may_stage: bool,
}

impl ProcessGroup {
    /// The group of all processes that `mpirun` or `srun` has started, or of this one alone if there is no launcher.
    ///
    /// The first call waits for the other ranks, and leaves this one its share of the cores. From then on, a panic on any
    /// thread of one of several ranks ends the whole job.
    ///
    /// # Errors
    /// If a launcher has started several ranks that cannot be joined, as without the feature `mpi`.
    pub fn world() -> Result<ProcessGroup> {
        Ok(ProcessGroup { link: crate::launch::world()?, may_stage: false })
    }

    /// Sets whether this handle copies tensors through the host where their devices cannot exchange them, as a GPU without
    /// NCCL cannot. That is slow, so the default is `false`, which makes it an error.
    #[must_use]
    pub fn stage_through_host(self, stage: bool) -> ProcessGroup {
        ProcessGroup { may_stage: stage, ..self }
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.link.map_or(0, |link| link.rank)
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.link.map_or(1, |link| link.size)
    }

    /// This process's number among the ranks on its machine, by which it can choose a GPU.
    pub fn local_rank(&self) -> usize {
        self.link.map_or(0, |link| link.local_rank)
    }

    /// Waits until all ranks have called it. It does not wait for work that is queued on a device.
    #[track_caller]
    pub fn barrier(&self) {
        self.perform(&Call::plain("barrier", Kind::Sum), Vec::new(), Vec::new());
    }

    /// Combines each tensor with its counterparts on the other ranks, and gives all ranks the result, in the same dtype.
    ///
    /// On the CPU, sums are taken in the order of the ranks, and those of half types in `f32`.
    ///
    /// # Panics
    /// With [`ReduceOp::Avg`], if a tensor is not of floats.
    #[track_caller]
    #[must_use = "the tree that was passed in stays as it is"]
    pub fn all_reduce<T: Tree>(&self, tree: &impl Point<T>, op: ReduceOp) -> T {
        let tree = arguments::point(tree);
        if op == ReduceOp::Avg {
            let (leaves, tensors) =
                chosen_leaves(&tree, &|_, tensor| !is_number(tensor) && !tensor.is_floating_point());
            if let Some((leaf, tensor)) = leaves.first().zip(tensors.first()) {
                let dtype = tensor.dtype();
                errors::fail!(DType, "all_reduce", "{leaf} is {dtype}, which has no mean; cast it, or take the sum");
            }
        }
        let kind = match op {
            ReduceOp::Sum => Kind::Sum,
            ReduceOp::Avg => Kind::Mean,
            // These are not linear. Gathering is, and leaves their derivatives to `amax` and `amin`.
            ReduceOp::Max | ReduceOp::Min => Kind::Gather,
        };
        let result = self.map(&Call { operation: "all_reduce", kind, arguments: format!("{op:?}") }, tree, &is_tensor);
        match op {
            ReduceOp::Sum | ReduceOp::Avg => result,
            ReduceOp::Max => result.map_tensors(|rows| rows.amax_dim(0)),
            ReduceOp::Min => result.map_tensors(|rows| rows.amin_dim(0)),
        }
    }

    /// Gives all ranks what rank `src` has of everything that `save` would write: parameters, buffers, and the counters
    /// and hyperparameters of optimizers. Each rank keeps its own part of a sharded optimizer's state.
    ///
    /// The result is computed from the tree, so to train it with `backward`, call `requires_grad` afterwards.
    ///
    /// # Panics
    /// If there is no such rank, or if the tree has such counters inside `compile`.
    #[track_caller]
    #[must_use = "the tree that was passed in stays as it is"]
    pub fn broadcast<T: Tree>(&self, tree: &impl Point<T>, src: impl Int) -> T {
        let (src, size) = (at_least("broadcast", "rank", 0, src), self.size());
        ensure!(src < size, Value, "broadcast", "there is no rank {src} in a group of {size}");
        let call = Call { operation: "broadcast", kind: Kind::Broadcast(src), arguments: format!("src = {src}") };
        let mut tree = arguments::point(tree);
        let sharded = Sharded::find(&tree);
        self.broadcast_numbers(&call, &mut tree, &sharded);
        self.map(&call, tree, &|leaf, tensor| !is_number(tensor) && !sharded.is_own(leaf, tensor))
    }

    /// Stacks each tensor with its counterparts on the other ranks, in a new first dimension that runs over the ranks.
    #[track_caller]
    #[must_use = "the tree that was passed in stays as it is"]
    pub fn all_gather<T: Tree>(&self, tree: &impl Point<T>) -> T {
        self.map(&Call::plain("all_gather", Kind::Gather), arguments::point(tree), &is_tensor)
    }

    /// Gives a generator that differs on each rank, by one draw from one that is the same on all.
    ///
    /// That stays the same on all, so a checkpoint needs only rank 0's, and suits any number of ranks.
    pub fn fork_generator(&self, shared: &mut Generator) -> Generator {
        Generator::new(shared.random::<u64>().wrapping_add(self.rank() as u64))
    }

    /// A collective in which rank 0 saves its tree. When it returns, on any rank, the file is whole or all ranks have the error.
    ///
    /// The file has the whole state of a [sharded optimizer](crate::ZeroRedundancyOptimizer), which rank 0 gathers on its host.
    pub fn save<T: Tree>(&self, path: impl AsRef<Path>, tree: &impl Point<T>) -> Result<()> {
        let mut tree = arguments::point(tree);
        catch(|| self.consolidate(&mut tree))?;
        let write = || if self.rank() == 0 { catch(|| furnace_nn::io::save(path, &tree))? } else { Ok(()) };
        let Some(link) = self.link else { return write() };
        link.exchange(
            "save",
            |_| Request::new("`save`"),
            |exchange| {
                let written = write();
                let failure = exchange.transport.first_failure(&written);
                written.and(failure.map_or(Ok(()), |failure| Err(Error::new(ErrorKind::Io, "save", failure))))
            },
        )
    }

    /// Passes the leaves that `choose` accepts through a collective.
    #[track_caller]
    fn map<T: Tree>(&self, call: &Call, mut tree: T, choose: Choice) -> T {
        let (leaves, tensors) = chosen_leaves(&tree, choose);
        let results = self.perform(call, leaves, tensors);
        replace_leaves(&mut tree, choose, results);
        tree
    }

    /// Number leaves go as tensors in an exchange of their own, which no transformation touches.
    #[track_caller]
    fn broadcast_numbers(&self, call: &Call, tree: &mut impl Tree, sharded: &Sharded) {
        let choose: Choice =
            &|leaf, tensor| is_number(tensor) && !numbers::is_vacant(tensor) && !sharded.is_own(leaf, tensor);
        let (leaves, numbers) = chosen_leaves(tree, choose);
        let Some(first) = leaves.first() else { return };
        ensure!(
            !context::is_tracing(),
            Transform,
            "broadcast",
            "{first} is a counter or a hyperparameter, which cannot be received inside `compile`; broadcast it outside"
        );
        let as_tensor = |number: &Tensor| match numbers::as_number(number) {
            Some(Scalar::Int(integer)) => cpu().tensor(integer),
            _ => cpu().tensor(number.item()),
        };
        let results = self.perform(call, leaves, numbers.iter().map(as_tensor).collect());
        let as_number = |result: &Tensor| match result.is_floating_point() {
            true => numbers::operand(result.item()),
            false => numbers::operand(result.item_as::<i64>()),
        };
        replace_leaves(tree, choose, results.iter().map(as_number).collect());
    }

    #[track_caller]
    pub(crate) fn perform(&self, call: &Call, leaves: Vec<String>, tensors: Vec<Tensor>) -> Vec<Tensor> {
        match (self.link, call.kind) {
            (Some(link), _) => {
                context::perform(Arc::new(Collective::new(link, call, leaves, self.may_stage)), &tensors)
            }
            (None, Kind::Gather) => tensors.iter().map(|tensor| tensor.unsqueeze(0)).collect(),
            (None, _) => tensors,
        }
    }
}

impl fmt::Debug for ProcessGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessGroup").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}

type Choice<'a> = &'a dyn Fn(Leaf, &Tensor) -> bool;

pub(crate) fn is_trained(leaf: Leaf, _: &Tensor) -> bool {
    leaf.is_trained()
}

fn is_tensor(_: Leaf, tensor: &Tensor) -> bool {
    !is_number(tensor)
}

/// The leaves that `choose` accepts: words for each, and their values.
pub(crate) fn chosen_leaves(tree: &impl Tree, choose: Choice) -> (Vec<String>, Vec<Tensor>) {
    let mut chosen = (Vec::new(), Vec::new());
    trees::inspect(tree, &mut |leaf, tensor| {
        chosen.extend(choose(leaf, tensor).then(|| (leaf.describe(), tensor.clone())));
    });
    chosen
}

pub(crate) fn replace_leaves(tree: &mut impl Tree, choose: Choice, results: Vec<Tensor>) {
    let mut results = results.into_iter();
    trees::update(tree, &mut |leaf, tensor| {
        if choose(leaf, tensor) {
            let result = results.next().expect("each chosen leaf has a result");
            // A buffer never carries a derivative, though its neighbours in the collective may.
            *tensor = if leaf.is_buffer() { result.detach() } else { result };
        }
    });
}
