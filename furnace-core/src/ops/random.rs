//! Operations that draw from the thread's default generator.

use std::f64::consts::FRAC_1_SQRT_2;
use std::ops::Range;

use super::search::count_before;
use crate::args::{Int, Ints, at_least, sizes};
use crate::backend::Draw;
use crate::dispatch::batches_of;
use crate::error::ensure;
use crate::random::draw;
use crate::{DType, Device, Tensor};

impl Device {
    /// Draws floats uniformly from `[0, 1)`. Of complex numbers, each part is drawn so.
    #[track_caller]
    pub fn rand(&self, shape: impl Ints) -> Tensor {
        self.draw_floats("rand", Draw::Uniform, &sizes("rand", shape))
    }

    /// Draws floats from the standard normal distribution. Of complex numbers, each part has half of the variance.
    #[track_caller]
    pub fn randn(&self, shape: impl Ints) -> Tensor {
        self.draw_floats("randn", Draw::Normal, &sizes("randn", shape))
    }

    #[track_caller]
    fn draw_floats(&self, operation: &str, kind: Draw, shape: &[usize]) -> Tensor {
        let dtype = self.dtype().unwrap_or(crate::default_dtype());
        if dtype.is_complex() {
            let scale = if kind == Draw::Normal { FRAC_1_SQRT_2 } else { 1.0 };
            let part = || draw(kind, self, dtype.to_real(), shape) * scale;
            return Tensor::complex(part(), part());
        }
        ensure!(dtype.is_floating_point(), DType, operation, "draws floats, not {dtype}; use `randint` for integers");
        draw(kind, self, dtype, shape)
    }

    /// Draws integers uniformly from a range. They are `i64` unless this handle has a dtype.
    #[track_caller]
    pub fn randint<I: Int>(&self, range: Range<I>, shape: impl Ints) -> Tensor {
        let (low, high) = (range.start.to_i64(), range.end.to_i64());
        ensure!(low < high, Value, "randint", "the range {low}..{high} is empty");
        self.narrowed(
            "randint",
            draw(Draw::Integer { low, high }, self, DType::I64, &sizes("randint", shape)),
            low,
            high - 1,
        )
    }

    /// Draws a permutation of `0..n`, in `i64` unless this handle has a dtype.
    #[track_caller]
    pub fn randperm(&self, n: impl Int) -> Tensor {
        let n = at_least("randperm", "length", 0, n);
        self.narrowed("randperm", draw(Draw::Permutation, self, DType::I64, &[n]), 0, n.saturating_sub(1) as i64)
    }

    #[track_caller]
    fn narrowed(&self, operation: &str, values: Tensor, least: i64, most: i64) -> Tensor {
        let dtype = self.dtype().unwrap_or(DType::I64);
        let fits = dtype.exact_integers().contains(&least) && dtype.exact_integers().contains(&most);
        ensure!(fits, Value, operation, "{dtype} cannot hold all of {least}..={most}; use a wider dtype");
        values.cast(dtype)
    }
}

impl Tensor {
    /// Draws uniform floats with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn rand_like(&self) -> Tensor {
        let _batches = batches_of(&[&self.real()]);
        self.like().rand(self.shape())
    }

    /// Draws standard normal floats with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn randn_like(&self) -> Tensor {
        let _batches = batches_of(&[&self.real()]);
        self.like().randn(self.shape())
    }

    /// Draws integers from a range, with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn randint_like<I: Int>(&self, range: Range<I>) -> Tensor {
        let _batches = batches_of(&[&self.real()]);
        self.like().randint(range, self.shape())
    }

    /// Draws 1 with each of these probabilities, and otherwise 0.
    #[track_caller]
    pub fn bernoulli(&self) -> Tensor {
        let _batches = batches_of(&[self]);
        let probabilities = self.expect_float("bernoulli").detach().widened();
        (probabilities.ge(0) & probabilities.le(1)).expect_all("bernoulli", "probabilities must lie between 0 and 1");
        probabilities.rand_like().lt(probabilities).cast(self.dtype())
    }

    /// Draws `count` indices from each row of weights in the last dimension. Weights need not sum to 1.
    #[track_caller]
    pub fn multinomial(&self, count: impl Int, replacement: bool) -> Tensor {
        let (name, _batches) = ("multinomial", batches_of(&[self]));
        let (weights, count) = (self.expect_float(name).detach().cast(DType::F64), at_least(name, "count", 0, count));
        let classes = weights.expect_rank(name, 1.., "a dimension of weights").size(-1);
        ensure!(classes > 0, Shape, name, "the rows of {:?} have no weights", self.shape());
        (weights.ge(0) & weights.isfinite()).expect_all(name, "weights must be finite and not negative");
        let needed = if replacement { 1 } else { count.max(1) };
        weights
            .gt(0)
            .sum_dim(-1)
            .ge(needed)
            .expect_all(name, &format!("each row needs at least {needed} positive weights"));
        if !replacement {
            // Exponential clocks with these rates ring in the order of a draw without replacement. A time could overflow, but
            // its logarithm cannot.
            let log_times = (-(-weights.rand_like()).log1p()).log() - weights.log();
            return log_times.masked_fill(&weights.eq(0), f64::INFINITY).topk_smallest(count, -1).1;
        }
        let bounds = (&weights / weights.amax_keepdim(-1)).cumsum(-1);
        let shape = [&self.shape()[..self.ndim() - 1], &[count]].concat();
        let targets = bounds.like().rand(&shape) * bounds.narrow(-1, classes - 1, 1);
        count_before(&bounds.narrow(-1, 0, classes - 1), &targets, true)
    }

    /// Zeroes each element with probability `p`, and scales the others by `1 / (1 - p)`.
    #[track_caller]
    pub fn dropout(&self, p: f64) -> Tensor {
        self.drop_blocks("dropout", p, 0)
    }

    /// [`dropout`](Self::dropout) of whole channels of `[batch, channels, height, width]`, with or without the batch.
    #[track_caller]
    pub fn dropout2d(&self, p: f64) -> Tensor {
        self.expect_rank("dropout2d", 3..=4, "[batch, channels, height, width]").drop_blocks("dropout2d", p, 2)
    }

    /// [`dropout`](Self::dropout) of whole channels of `[batch, channels, depth, height, width]`, with or without the batch.
    #[track_caller]
    pub fn dropout3d(&self, p: f64) -> Tensor {
        self.expect_rank("dropout3d", 4..=5, "[batch, channels, depth, height, width]").drop_blocks("dropout3d", p, 3)
    }

    /// Makes one choice for each block of the last `block_dims` dimensions.
    #[track_caller]
    fn drop_blocks(&self, operation: &str, p: f64, block_dims: usize) -> Tensor {
        ensure!((0.0..=1.0).contains(&p), Value, operation, "the probability must lie between 0 and 1, but is {p}");
        if p == 0.0 {
            return self.expect_float(operation).unchanged();
        }
        let _batches = batches_of(&[self]);
        let blocks = &self.expect_float(operation).shape()[..self.ndim() - block_dims];
        let dropped = self.device().with_dtype(DType::F32).rand(blocks).lt(p).with_ones_at(blocks.len(), block_dims);
        self.masked_fill(&dropped, 0) * if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 }
    }
}
