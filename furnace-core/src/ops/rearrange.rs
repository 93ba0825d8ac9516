//! Rearrangements that are made of reshapes, permutations and joins.

use crate::Tensor;
use crate::args::{Int, Ints, at_least, sizes};
use crate::error::ensure;
use crate::layout::Span;

impl Tensor {
    /// Cuts a dimension into exactly `sections` views, whose sizes differ by at most 1. The larger ones come first.
    #[track_caller]
    pub fn tensor_split(&self, sections: impl Int, dim: impl Int) -> Vec<Tensor> {
        let name = "tensor_split";
        let (sections, dim) = (at_least(name, "number of sections", 1, sections), self.axis(name, dim));
        let (least, larger) = (self.shape()[dim] / sections, self.shape()[dim] % sections);
        let mut pieces = self.reserve(name, sections);
        for piece in 0..sections {
            pieces.push(
                self.sliced(dim, Span::new(piece * least + piece.min(larger), least + usize::from(piece < larger))),
            );
        }
        pieces
    }

    /// Cuts a dimension before each of `indices`, which are read as the bounds of Python's slices are.
    #[track_caller]
    pub fn tensor_split_at(&self, indices: impl Ints, dim: impl Int) -> Vec<Tensor> {
        let dim = self.axis("tensor_split", dim);
        let (size, mut start, mut pieces) = (self.shape()[dim] as i64, 0, Vec::new());
        for bound in indices.to_list().into_iter().chain([size]) {
            let end = (if bound < 0 { bound + size } else { bound }).clamp(0, size) as usize;
            pieces.push(self.sliced(dim, Span::new(start, end.saturating_sub(start))));
            start = end;
        }
        pieces
    }

    /// As [`repeat`](Self::repeat), where too few entries are those of the last dimensions.
    #[track_caller]
    pub fn tile(&self, repeats: impl Ints) -> Tensor {
        let repeats = sizes("tile", repeats);
        self.repeat([&vec![1; self.ndim().saturating_sub(repeats.len())], &repeats[..]].concat())
    }

    /// Turns by `k` right angles, from the first of two dimensions towards the second.
    ///
    /// ```
    /// use furnace::tensor;
    ///
    /// assert_eq!(tensor([[1, 2], [3, 4]]).rot90(1, [0, 1]), tensor([[2, 4], [1, 3]]));
    /// ```
    #[track_caller]
    pub fn rot90(&self, k: impl Int, dims: impl Ints) -> Tensor {
        let dims = self.axes("rot90", &dims.to_list());
        ensure!(dims.len() == 2, Shape, "rot90", "needs two dimensions, but got {dims:?}");
        match k.to_i64().rem_euclid(4) {
            0 => self.unchanged(),
            1 => self.flip(dims[1]).transpose(dims[0], dims[1]),
            2 => self.flip(&dims[..]),
            _ => self.flip(dims[0]).transpose(dims[0], dims[1]),
        }
    }

    /// Makes `[.., channels * r * r, height, width]` into `[.., channels, height * r, width * r]`, for the factor `r`.
    #[track_caller]
    pub fn pixel_shuffle(&self, upscale_factor: impl Int) -> Tensor {
        let name = "pixel_shuffle";
        let (factor, [batch, channels, height, width]) =
            (at_least(name, "factor", 1, upscale_factor), self.as_images(name));
        let block = factor.saturating_mul(factor);
        ensure!(
            channels.is_multiple_of(block),
            Shape,
            name,
            "{block} does not divide the channels of {:?}",
            self.shape()
        );
        let blocks = self.reshape([batch, channels / block, factor, factor, height, width]);
        self.with_images(&blocks.permute([0, 1, 4, 2, 5, 3]), [channels / block, height * factor, width * factor])
    }

    /// Undoes [`pixel_shuffle`](Self::pixel_shuffle).
    #[track_caller]
    pub fn pixel_unshuffle(&self, downscale_factor: impl Int) -> Tensor {
        let name = "pixel_unshuffle";
        let (factor, [batch, channels, height, width]) =
            (at_least(name, "factor", 1, downscale_factor), self.as_images(name));
        let divides = height.is_multiple_of(factor) && width.is_multiple_of(factor);
        ensure!(
            divides,
            Shape,
            name,
            "{factor} does not divide the height and the width of {:?}; crop or pad it first",
            self.shape()
        );
        let (height, width) = (height / factor, width / factor);
        let blocks = self.reshape([batch, channels, height, factor, width, factor]);
        self.with_images(&blocks.permute([0, 1, 3, 5, 2, 4]), [channels * factor * factor, height, width])
    }

    /// The sizes `[batch, channels, height, width]`, with all leading dimensions as the batch.
    #[track_caller]
    fn as_images(&self, operation: &str) -> [usize; 4] {
        let shape = self.expect_rank(operation, 3.., "[.., channels, height, width]").shape();
        let (batch, image) = shape.split_at(shape.len() - 3);
        [batch.iter().product(), image[0], image[1], image[2]]
    }

    /// `elements` as images of this size, with this tensor's leading dimensions.
    #[track_caller]
    fn with_images(&self, elements: &Tensor, image: [usize; 3]) -> Tensor {
        elements.reshaped(&[&self.shape()[..self.ndim() - 3], &image].concat())
    }
}
