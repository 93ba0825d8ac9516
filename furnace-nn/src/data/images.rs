//! Operations on images, which are `[channels, height, width]` floats from 0 to 1.

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Int, Tensor};
use furnace_device::default_device;

/// Turns `u8` pixels into floats on the default device. They cross to it as bytes, which are a quarter of the size.
pub(super) fn from_bytes(pixels: &Tensor) -> Tensor {
    pixels.to(default_device()).to(default_float()) / 255.0
}

/// Does the same for pixels of sixteen bits, which are given as `i16`.
pub(super) fn from_words(pixels: &Tensor) -> Tensor {
    let levels = pixels.to(default_device()).to(DType::I32).remainder(1 << 16);
    (levels.to(default_float().accumulator()) / 65_535.0).to(default_float())
}

fn default_float() -> DType {
    default_device().dtype().filter(|dtype| dtype.is_floating_point()).unwrap_or(furnace_core::default_dtype())
}

/// Lays images of `[count, channels, height, width]` out in rows of `columns`, with two black pixels around each.
///
/// ```
/// assert_eq!(furnace::data::make_grid(&furnace::rand([5, 1, 8, 8]), 3).shape(), [1, 22, 32]);
/// ```
#[track_caller]
pub fn make_grid(images: &Tensor, columns: impl Int) -> Tensor {
    const BORDER: usize = 2;
    let (columns, shape) = (at_least("make_grid", "number of columns", 1, columns), images.shape());
    let valid = shape.len() == 4 && shape[0] > 0;
    ensure!(
        valid,
        Shape,
        "make_grid",
        "needs one or more images as [count, channels, height, width], but got {shape:?}"
    );
    let (count, channels, height, width) = (shape[0], shape[1], shape[2] + BORDER, shape[3] + BORDER);
    let (rows, columns) = (count.div_ceil(columns), columns.min(count));
    let cells = images.pad([BORDER, 0, BORDER, 0, 0, 0, 0, rows * columns - count], 0);
    let grid = cells.reshape([rows, columns, channels, height, width]).permute([2, 0, 3, 1, 4]);
    grid.reshape([channels, rows * height, columns * width]).pad([0, BORDER, 0, BORDER], 0)
}

/// Resizes the last two dimensions by antialiased bicubic interpolation, as Pillow does. Sharp edges may overshoot a little.
#[track_caller]
pub fn resize_image(image: &Tensor, height: impl Int, width: impl Int) -> Tensor {
    let (name, shape) = ("resize_image", image.shape());
    let (height, width) = (at_least(name, "height", 1, height), at_least(name, "width", 1, width));
    ensure!(
        shape.len() >= 2 && image.numel() > 0,
        Shape,
        name,
        "needs pixels as [.., height, width], but got {shape:?}"
    );
    ensure!(image.is_floating_point(), DType, name, "needs floats, but got {}", image.dtype());
    resize_rows(&resize_rows(image, height).transpose(-1, -2), width).transpose(-1, -2).contiguous()
}

/// Keys's cubic, with a = -0.5.
fn cubic(distance: f64) -> f64 {
    match distance.abs() {
        x if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x if x < 2.0 => ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0,
        _ => 0.0,
    }
}

/// Each new row is a weighted sum of the old rows near it.
fn resize_rows(image: &Tensor, rows: usize) -> Tensor {
    let old_rows = image.size(-2);
    let scale = old_rows as f64 / rows as f64;
    // When shrinking, the filter widens so that every old row counts.
    let spread = scale.max(1.0);
    let taps = (4.0 * spread).ceil() as usize + 1;
    let centre = |at: &[usize]| (at[0] as f64 + 0.5) * scale - 0.5;
    let source = |at: &[usize]| (centre(at) - 2.0 * spread).ceil().max(0.0) as usize + at[1];
    let weight =
        |at: &[usize]| if source(at) < old_rows { cubic((source(at) as f64 - centre(at)) / spread) } else { 0.0 };
    let weights = image.like().from_fn([rows, taps], weight);
    let sources = image.device().from_fn([rows, taps], |at| source(at).min(old_rows - 1) as i64);
    let near = image.index_select(-2, &sources.ravel()).unflatten(-2, [rows, taps]);
    (near * (&weights / weights.sum_keepdim(1)).unsqueeze(-1)).sum_dim(-2)
}
