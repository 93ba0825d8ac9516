//! The loss of connectionist temporal classification (Graves, Fernández, Gomez and Schmidhuber, 2006).

use crate::args::{Int, options};
use crate::error::{ensure, fail};
use crate::{DType, Reduction, Tensor, scan, stack, where_};

options! {
    /// Options of [`Tensor::ctc_loss_with`].
    CtcOptions {
        /// The class that stands for no label. The default is 0.
        blank: i64 = 0, |blank: impl Int| blank.to_i64();
        /// How the sequences' losses are combined. The default is the mean, of each loss over the length of its target.
        reduction: Reduction = Reduction::Mean, |reduction: Reduction| reduction;
        /// Whether a target that cannot be aligned has a loss of 0, instead of infinity. The default is `false`.
        zero_infinity: bool = false, |zero: bool| zero;
    }
}

const NAME: &str = "ctc_loss";
const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

impl Tensor {
    /// Gives the negative log-probability of all alignments of each target with these log-probabilities `[time, batch, classes]`.
    ///
    /// `targets` has a padded row for each sequence, or is a vector of all of them. The lengths are vectors of integers.
    #[track_caller]
    pub fn ctc_loss(&self, targets: &Tensor, input_lengths: &Tensor, target_lengths: &Tensor) -> Tensor {
        self.ctc_loss_with(targets, input_lengths, target_lengths, CtcOptions::new())
    }

    /// [`ctc_loss`](Self::ctc_loss) with options.
    #[track_caller]
    pub fn ctc_loss_with(
        &self,
        targets: &Tensor,
        input_lengths: &Tensor,
        target_lengths: &Tensor,
        options: CtcOptions,
    ) -> Tensor {
        let &[time, batch, classes] = self.expect_float(NAME).shape() else {
            fail!(Shape, NAME, "needs [time, batch, classes], but got shape {:?}", self.shape());
        };
        let blank = options.blank;
        ensure!(
            (0..classes as i64).contains(&blank),
            Index,
            NAME,
            "the blank {blank} is not one of the {classes} classes; set `blank` to an index of the last dimension"
        );
        let [frames, lengths] = [input_lengths, target_lengths].map(|lengths| {
            lengths.expect_shape(NAME, "vector of lengths", &[batch]).as_indices(NAME).to(self.device())
        });
        (frames.ge(0) & frames.le(time)).expect_all(NAME, &format!("the input lengths must lie between 0 and {time}"));
        let labels = padded_labels(&targets.as_indices(NAME), &lengths, time, blank);

        let mut losses = -log_likelihoods(&self.widened(), &labels, &frames, &lengths, blank);
        if options.zero_infinity {
            losses = losses.masked_fill(&losses.isinf(), 0);
        }
        if options.reduction == Reduction::Mean {
            losses /= lengths.maximum(1);
        }
        options.reduction.of(losses).cast(self.dtype())
    }
}

/// The targets as rows, with the blank after the end of each. Labels past `time` cannot be aligned, and may be left out.
#[track_caller]
fn padded_labels(targets: &Tensor, lengths: &Tensor, time: usize, blank: i64) -> Tensor {
    let (batch, most) = (lengths.numel(), targets.expect_rank(NAME, 1..=2, "a matrix or a vector of targets").size(-1));
    let needed = if targets.ndim() == 1 { lengths.sum() } else { lengths.clone() };
    (lengths.ge(0) & lengths.le(most) & needed.le(most))
        .expect_all(NAME, &format!("the target lengths must not be negative, or ask for more than the {most} labels"));
    let longest = lengths.maximum(0).seen_largest().map_or(most, |longest| longest as usize).min(most).min(time);
    let places = targets.device().indices(longest);
    let rows = if targets.ndim() == 1 {
        let starts = lengths.cumsum(0) - lengths;
        targets.take_slices(NAME, 0, &(starts.unsqueeze(1) + &places).clamp(0, most.saturating_sub(1)))
    } else {
        targets.expect_shape(NAME, "matrix of targets", &[batch, most]).narrow(1, 0, longest)
    };
    where_(&places.lt(lengths.unsqueeze(1)), rows, blank)
}

/// The forward algorithm. The states of an alignment are the labels, with a blank before, between and after them.
#[track_caller]
fn log_likelihoods(
    log_probabilities: &Tensor,
    labels: &Tensor,
    frames: &Tensor,
    lengths: &Tensor,
    blank: i64,
) -> Tensor {
    let (time, batch, like) = (log_probabilities.size(0), labels.size(0), log_probabilities.like());
    let states = stack([&labels.full_like(blank), labels], 2).flatten(1, 2).pad([0, 1], blank);
    let count = states.size(1);
    let earlier = |x: &Tensor, steps: i64, fill: f64| x.pad([steps, 0], fill).narrow(1, 0, count);
    // The blank between two labels can be skipped only if they differ.
    let may_skip = states.ne(earlier(&states, 2, -1.0)) & states.ne(blank);
    let emissions = log_probabilities.gather(2, &states.broadcast(&[time, batch, count]));
    let is_running = frames.device().with_dtype(DType::I64).arange(0, time, 1).unsqueeze(1).lt(frames).unsqueeze(2);

    let step = |reached: &Tensor, (emission, is_running): &(Tensor, Tensor)| {
        let skipping = where_(&may_skip, earlier(reached, 2, IMPOSSIBLE), IMPOSSIBLE);
        let arriving = reached.logaddexp(earlier(reached, 1, IMPOSSIBLE)).logaddexp(skipping);
        (where_(is_running, arriving + emission, reached), ())
    };
    let start = like.zeros([batch, 1]).pad([0, count - 1], IMPOSSIBLE);
    let reached = scan(step, &start, &(emissions, is_running)).0;

    // An alignment ends in the last label or in the blank after it. The padding stands for states that do not exist.
    let reached = reached.pad([1, 1], IMPOSSIBLE);
    let ending = |offset: i64| reached.gather(1, &(lengths * 2 + offset).clamp(0, count + 1).unsqueeze(1)).squeeze(1);
    ending(0).logaddexp(ending(1))
}
