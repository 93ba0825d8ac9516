//! Sums, means and maxima of bags of embeddings.

use super::search::count_before;
use crate::args::{Int, options};
use crate::error::{ensure, fail};
use crate::{EmbeddingOptions, ScatterOptions, ScatterReduce, Tensor};

/// How [`Tensor::embedding_bag_with`] combines the rows of a bag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BagMode {
    /// Their sum.
    Sum,
    /// Their mean.
    #[default]
    Mean,
    /// The largest of each feature.
    Max,
}

options! {
    /// Options of [`Tensor::embedding_bag_with`].
    EmbeddingBagOptions {
        /// How the rows of a bag are combined. The default is [`BagMode::Mean`].
        mode: BagMode = BagMode::Mean, |mode: BagMode| mode;
        /// For sums, a factor for each index. The default is none.
        per_sample_weights: Option<Tensor> = None, |weights: &Tensor| Some(weights.clone());
        /// Whether one more offset says where the last bag ends. The default is `false`.
        include_last_offset: bool = false, |include: bool| include;
        /// An index that belongs to no bag. The default is none.
        padding_idx: Option<i64> = None, |index: impl Int| Some(index.to_i64());
        /// As in [`EmbeddingOptions::sparse`]. The default is `false`.
        sparse: bool = false, |sparse: bool| sparse;
    }
}

const NAME: &str = "embedding_bag";

impl Tensor {
    /// Looks these integers up in the rows of `weight`, and gives the mean of each bag of them. An empty bag gives zeros.
    ///
    /// Each row of a matrix is a bag. A vector needs `offsets`, the ascending places where its bags start.
    ///
    /// ```
    /// use furnace::tensor;
    ///
    /// let weight = tensor([[1.0], [2.0], [4.0]]);
    /// assert_eq!(tensor([0, 1, 2]).embedding_bag(&weight, &tensor([0, 1])), tensor([[1.0], [3.0]]));
    /// ```
    #[track_caller]
    pub fn embedding_bag<'a>(&self, weight: &Tensor, offsets: impl Into<Option<&'a Tensor>>) -> Tensor {
        self.embedding_bag_with(weight, offsets, EmbeddingBagOptions::new())
    }

    /// [`embedding_bag`](Self::embedding_bag) with options.
    #[track_caller]
    pub fn embedding_bag_with<'a>(
        &self,
        weight: &Tensor,
        offsets: impl Into<Option<&'a Tensor>>,
        options: EmbeddingBagOptions,
    ) -> Tensor {
        self.bags(weight, offsets.into(), &options)
    }

    #[track_caller]
    fn bags(&self, weight: &Tensor, offsets: Option<&Tensor>, options: &EmbeddingBagOptions) -> Tensor {
        weight.expect_float(NAME).expect_rank(NAME, 2..=2, "a weight [count, features]");
        let indices = self.as_indices(NAME).ravel();
        // What belongs to no bag goes to one more, which is dropped.
        let (count, mut bag) = self.bag_of_each(offsets, options.include_last_offset);
        if let Some(padding) = options.padding_idx {
            bag = bag.masked_fill(&indices.eq(weight.position(NAME, 0, padding)), count);
        }
        let mut rows = indices.embedding_with(weight, EmbeddingOptions::new().sparse(options.sparse)).widened();
        if let Some(factors) = &options.per_sample_weights {
            ensure!(options.mode == BagMode::Sum, Value, NAME, "`per_sample_weights` go only with `BagMode::Sum`");
            rows *=
                factors.expect_shape(NAME, "tensor of weights", self.shape()).cast(rows.dtype()).ravel().unsqueeze(1);
        }
        let zeros = rows.like().zeros([count.saturating_add(1), weight.size(1)]);
        let combined = match options.mode {
            BagMode::Sum => zeros.index_add(0, &bag, rows),
            BagMode::Mean => {
                zeros.index_add(0, &bag, rows) / bag.like().zeros([count + 1, 1]).index_add(0, &bag, 1).maximum(1)
            }
            BagMode::Max => {
                zeros.index_reduce_with(0, &bag, rows, ScatterReduce::Amax, ScatterOptions::new().include_self(false))
            }
        };
        combined.narrow(0, 0, count).cast(weight.dtype())
    }

    /// The number of bags, and the bag of each index.
    #[track_caller]
    fn bag_of_each(&self, offsets: Option<&Tensor>, has_last_offset: bool) -> (usize, Tensor) {
        let places = self.device().indices(self.numel());
        match (self.shape(), offsets) {
            (&[count, size], None) => (count, places.trunc_divide(size.max(1))),
            (&[len], Some(offsets)) => {
                let offsets = offsets.expect_rank(NAME, 1..=1, "a vector of offsets").as_indices(NAME);
                let is_covered = offsets.numel() > 0 || (len == 0 && !has_last_offset);
                ensure!(is_covered, Shape, NAME, "there are no offsets; give at least one");
                (offsets.i(..1).eq(0).all() & offsets.diff(0).ge(0).all() & offsets.le(len).all())
                    .expect_all(NAME, &format!("the offsets must start at 0, and ascend to at most {len}"));
                (offsets.numel() - usize::from(has_last_offset), count_before(&offsets.i(1..), &places, true))
            }
            (shape, _) => {
                fail!(Shape, NAME, "needs a vector of indices with offsets or a matrix without, but got {shape:?}")
            }
        }
    }
}
