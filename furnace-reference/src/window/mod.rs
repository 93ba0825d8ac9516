//! Convolution and pooling: the operations that slide a window over an image.
//!
//! They all work on channels-last data, seen as a matrix with a row for each pixel (or window) of the whole batch and a
//! column for each channel. Vectors then run along the channels, whatever the window's stride, padding and dilation.

mod conv;
mod depthwise;
mod pool;
mod runs;
mod winograd;

pub(crate) use conv::{conv, convolve_then, kernel_order};
pub(crate) use pool::{max_pool, max_pool_backward, sum_pool};

use furnace_core::Result;
use furnace_core::backend::RawTensor;

use crate::view::{Buffer, View, dense_strides};

/// The elements of `[batch, channels, ..]` in the order `[batch, .., channels]`, in the dtype that they are computed in.
fn channels_last(tensor: RawTensor<'_>) -> Result<Buffer<'_>> {
    let view = View::from(tensor);
    view.arranged(view.dtype.accumulator(), &dense_strides(view.shape, channels_last_order(view.shape.len())))
}

fn channels_last_order(ndim: usize) -> impl DoubleEndedIterator<Item = usize> {
    std::iter::once(0).chain(2..ndim).chain([1])
}
