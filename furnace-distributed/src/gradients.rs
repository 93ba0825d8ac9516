//! Averaging gradients over the ranks: after the backward pass, or while it runs.

use std::sync::Arc;

use furnace_core::internal::gradients::GradualBackward;
use furnace_core::internal::{arguments, context, errors, gradients, trees};
use furnace_core::{DType, Point, Tensor, Tree};
use furnace_device::cpu;

use crate::buckets::BUCKET_BYTES;
use crate::collective::{Call, Collective, Kind};
use crate::early::Early;
use crate::group::{ProcessGroup, chosen_leaves, is_trained, replace_leaves};

/// A gradient goes in about this many parts, so that little of it is left to send when the backward pass ends.
const STAGES: usize = 8;
/// A smaller part would spend more time on its messages' latency than on its bytes.
const LEAST_STAGE_BYTES: usize = 256 << 10;

impl ProcessGroup {
    /// Gives the mean of the ranks' gradients. Those of frozen tensors, buffers and integers are zeros, and are not sent.
    ///
    /// A parameter that no rank's loss has used stays unused, so optimizers leave it alone.
    ///
    /// # Panics
    /// Inside `compile`, on a rank whose loss does not use a parameter that another rank's does.
    #[track_caller]
    #[must_use = "the gradients that were passed in stay as they are"]
    pub fn average_gradients<T: Tree>(&self, gradients: &impl Point<T>) -> T {
        let mut gradients = arguments::point(gradients);
        let (leaves, own) = chosen_leaves(&gradients, &is_trained);
        let call = Call::plain("average_gradients", Kind::Mean);
        let mut means = self.perform(&call, leaves.clone(), own.clone());
        self.mark_unused(call.operation, &leaves, &own, &mut means);
        replace_leaves(&mut gradients, &is_trained, means);
        gradients
    }

    /// Computes this rank's loss, and the mean of all ranks' gradients, which is sent while the backward pass still runs.
    ///
    /// The result has the bits of `value_and_grad` followed by [`average_gradients`](Self::average_gradients). The last fields of
    /// the model go first, so it gains the most if the fields are in the order of their use. Tensors on a GPU go after the pass.
    ///
    /// ```
    /// let group = furnace::distributed::ProcessGroup::world()?;
    /// let (loss, gradient) = group.value_and_grad(|x| x.square(), &furnace::tensor(3.0));
    /// assert_eq!((loss.item(), gradient.item()), (9.0, 6.0));
    /// # furnace::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn value_and_grad<T: Tree>(&self, f: impl FnOnce(&T) -> Tensor, at: &impl Point<T>) -> (Tensor, T) {
        let call = Call::plain("value_and_grad", Kind::Mean);
        let (value, mut backward) = GradualBackward::after(call.operation, f, at);
        let Some(link) = self.link else { return (value, backward.finish()) };

        let mut started = Vec::new();
        for stage in stages(backward.input()) {
            let own: Vec<Tensor> = stage.positions.iter().map(|&position| backward.gradient(position)).collect();
            let exchange = Arc::new(Early::new(Collective::new(link, &call, stage.leaves, self.may_stage)));
            exchange.start(&own);
            started.push((exchange, own));
        }
        let mut means = Vec::new();
        for (exchange, own) in started {
            means.extend(context::perform(exchange, &own));
        }
        means.reverse();

        let mut gradients = backward.finish();
        let (leaves, own) = chosen_leaves(&gradients, &is_trained);
        self.mark_unused(call.operation, &leaves, &own, &mut means);
        replace_leaves(&mut gradients, &is_trained, means);
        (value, gradients)
    }

    /// A collective that replaces each of the `combined` gradients with an unused one, if every rank's `own` was that.
    #[track_caller]
    pub(crate) fn mark_unused(
        &self,
        operation: &'static str,
        leaves: &[String],
        own: &[Tensor],
        combined: &mut [Tensor],
    ) {
        let is_used: Vec<bool> = own.iter().map(|gradient| !gradients::is_unused(gradient)).collect();
        let flags = cpu().with_dtype(DType::Bool).from_slice(&is_used, [is_used.len()]);
        let words = vec!["the list of the used parameters".to_owned()];
        let is_used_anywhere = self.perform(&Call::plain(operation, Kind::Sum), words, vec![flags]).remove(0);
        for position in (0..own.len()).filter(|&position| !is_used[position]) {
            let is_used_elsewhere = is_used_anywhere.i(position);
            if context::is_tracing() {
                // A program cannot learn only when it runs which parameters it is to update.
                let requirement = format!(
                    "another rank's loss uses {}, but rank {}'s does not; inside `compile`, all must use the same parameters, \
                     so add 0 times its sum to the loss",
                    leaves[position],
                    self.rank()
                );
                errors::expect_all(&!is_used_elsewhere, operation, &requirement);
            } else if is_used_elsewhere.item_as() {
                continue;
            }
            combined[position] = gradients::unused_like(&combined[position]);
        }
    }
}

/// Trained leaves whose gradients are sent together.
#[derive(Default)]
struct Stage {
    /// Among all the leaves of the tree.
    positions: Vec<usize>,
    /// Words for each.
    leaves: Vec<String>,
    bytes: usize,
}

/// The trained leaves, from the last to the first. The order must not depend on a rank's own graph.
fn stages(model: &impl Tree) -> Vec<Stage> {
    let mut trained = Vec::new();
    let mut positions = 0..;
    trees::inspect(model, &mut |leaf, tensor| {
        if let Some(position) = positions.next().filter(|_| leaf.is_trained()) {
            trained.push((position, leaf.describe(), tensor.numel() * tensor.dtype().size()));
        }
    });
    let total: usize = trained.iter().map(|(_, _, bytes)| bytes).sum();
    let enough = (total / STAGES).clamp(LEAST_STAGE_BYTES, BUCKET_BYTES);
    let mut stages: Vec<Stage> = Vec::new();
    for (position, words, bytes) in trained.into_iter().rev() {
        let mut stage = stages.pop_if(|last| last.bytes < enough).unwrap_or_default();
        stage.positions.push(position);
        stage.leaves.push(words);
        stage.bytes += bytes;
        stages.push(stage);
    }
    stages
}
