//! Averages of a model's weights over training.

use furnace_core::internal::errors::{ensure, fail};
use furnace_core::internal::{numbers, trees, variables};
use furnace_core::{DType, Tensor, Tree};

const NAME: &str = "AveragedModel";

/// A running average of a model's weights, as `torch.optim.swa_utils.AveragedModel`.
///
/// All updates count equally, unless [`ema`](Self::ema) is set. Frozen tensors, `Buffer`s and integers are copied. The average of
/// 16-bit weights is kept in `f32`, where small changes are not lost.
///
/// ```
/// use furnace::prelude::*;
///
/// let mut average = optim::AveragedModel::new(&tensor(0.0)).ema(0.75);
/// for weight in [4.0, 8.0] {
///     average.update_parameters(&tensor(weight));
/// }
/// assert_eq!(average.module(), tensor(5.0));
/// ```
#[derive(Clone, Debug, Tree)]
pub struct AveragedModel<T> {
    module: T,
    /// A number leaf.
    n_averaged: Tensor,
    decay: Option<f64>,
    /// The dtype that each leaf has in the model.
    #[tree(static)]
    dtypes: Vec<DType>,
}

impl<T: Tree> AveragedModel<T> {
    /// Makes an average that is the model itself, until the first update replaces it.
    pub fn new(model: &T) -> AveragedModel<T> {
        let dtypes = trees::flatten(model).iter().map(Tensor::dtype).collect();
        let mut module = model.mirror();
        trees::update_unnamed(&mut module, &mut |leaf, tensor| {
            if !numbers::is_number(tensor) {
                *tensor = variables::with_outermost(tensor, false);
            }
            if leaf.is_trained() {
                *tensor = tensor.to(tensor.dtype().accumulator());
            }
        });
        AveragedModel { module, n_averaged: numbers::operand(0), decay: None, dtypes }
    }

    /// Makes it an exponential moving average: each update after the first keeps the share `decay` of it.
    #[must_use]
    #[track_caller]
    pub fn ema(self, decay: f64) -> AveragedModel<T> {
        ensure!((0.0..=1.0).contains(&decay), Value, NAME, "`decay` must lie between 0 and 1, but is {decay}");
        AveragedModel { decay: Some(decay), ..self }
    }

    /// Takes the model's present weights into the average.
    #[track_caller]
    pub fn update_parameters(&mut self, model: &T) {
        let mut leaves = self.leaves_of(model).into_iter();
        let is_first = self.n_averaged.eq(0);
        let share = match self.decay {
            Some(decay) => is_first.maximum(1.0 - decay),
            None => 1 / (&self.n_averaged + 1),
        };
        let kept = 1 - is_first;
        trees::update_unnamed(&mut self.module, &mut |_, average| {
            let (is_trained, weights) = leaves.next().expect("the two trees have the same leaves");
            if !is_trained {
                *average = weights;
                return;
            }
            // Starting from zeros, the first update is an exact copy.
            *average = average.to(weights.dtype().accumulator());
            *average *= &kept;
            let change = (weights - &*average) * &share;
            *average += change;
        });
        self.n_averaged = &self.n_averaged + 1;
    }

    /// The model with the averaged weights, in its own dtypes. It shares their buffers where it can.
    pub fn module(&self) -> T {
        let mut dtypes = self.dtypes.iter();
        let mut module = self.module.mirror();
        trees::update_unnamed(&mut module, &mut |_, tensor| {
            if let Some(&dtype) = dtypes.next().filter(|dtype| dtype.accumulator() == tensor.dtype()) {
                *tensor = tensor.to(dtype);
            }
        });
        module
    }

    /// Each leaf of the model, after whether it is trained. It fails if one does not fit the average.
    #[track_caller]
    fn leaves_of(&self, model: &T) -> Vec<(bool, Tensor)> {
        let mut averages = trees::matching_leaves(NAME, model, &self.module).into_iter();
        let mut leaves = Vec::new();
        let mut misfit = None;
        trees::inspect(model, &mut |leaf, weights| {
            let average = averages.next().expect("the two trees have the same leaves");
            if numbers::is_number(weights) {
                return leaves.push((false, weights.clone()));
            }
            if leaf.is_trained() && (average.shape() != weights.shape() || average.device() != weights.device()) {
                let describe = |x: &Tensor| format!("{:?} on {}", x.shape(), x.device());
                misfit = Some(format!(
                    "{} is {}, but its average is {}",
                    leaf.describe(),
                    describe(weights),
                    describe(&average)
                ));
            }
            leaves.push((leaf.is_trained(), variables::with_outermost(weights, false)));
        });
        if let Some(misfit) = misfit {
            fail!(Shape, NAME, "{misfit}; make the average from this model, or move it with `.to(&device)`");
        }
        leaves
    }
}
