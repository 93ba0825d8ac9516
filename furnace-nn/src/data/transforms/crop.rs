//! Cutting a box out of an image, or blanking one.

use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Ints, Tensor, Tree, where_};

use super::{chance, exact, height_and_width, image_size, positive_range, probability, uniform};
use crate::Module;

/// How many boxes are drawn, of which the first that fits is taken.
const ATTEMPTS: usize = 10;

/// A run of whole pixels along one dimension. Both are `f64` tensors without dimensions.
struct Span {
    start: Tensor,
    length: Tensor,
}

impl Span {
    /// A span of this length at a random place among `size` pixels.
    fn placed(image: &Tensor, length: Tensor, size: usize) -> Span {
        Span { start: (uniform(image, &[], [0.0, 1.0]) * (size as f64 + 1.0 - &length)).floor(), length }
    }

    /// For each of `size` pixels, whether it is in the span.
    fn covers(&self, size: usize) -> Tensor {
        let offsets = self.start.like().arange(0, size as i64, 1) - &self.start;
        offsets.ge(0) & offsets.lt(&self.length)
    }
}

/// The height and the width of a random box within the image, and whether one was found. `scale` bounds its share of the area,
/// and `ratio` its width over its height.
fn random_box(image: &Tensor, scale: [f64; 2], ratio: [f64; 2], most: [usize; 2]) -> ([Tensor; 2], Tensor) {
    let area = uniform(image, &[ATTEMPTS], scale) * (image.size(-2) * image.size(-1));
    let ratio = uniform(image, &[ATTEMPTS], ratio.map(f64::ln)).exp();
    let (heights, widths) = ((&area / &ratio).sqrt().round(), (area * ratio).sqrt().round());
    let fits = heights.ge(1) & heights.le(most[0]) & widths.ge(1) & widths.le(most[1]);
    let first = fits.to(DType::U8).argmax();
    ([heights.i(&first), widths.i(&first)], fits.any())
}

/// Resizes a span of dimension -2 to `rows`, by linear interpolation that averages over all pixels when it shrinks.
fn resize_rows(image: &Tensor, span: &Span, rows: usize) -> Tensor {
    let scale = &span.length / rows;
    let radius = scale.clamp_min(1);
    let centres = ((exact(image).arange(0, rows as i64, 1) + 0.5) * scale - 0.5).unsqueeze(1);
    // No shape may depend on the draw, so there are as many taps as the whole image would need.
    let taps = 2 * image.size(-2).div_ceil(rows) + 1;
    let sources = (&centres - &radius).ceil() + exact(image).arange(0, taps as i64, 1);
    let is_outside = sources.lt(0) | sources.ge(&span.length);
    let weights = (1 - (&sources - centres).abs() / radius).relu().masked_fill(&is_outside, 0);
    let weights = (&weights / weights.sum_keepdim(1)).to(image.dtype());
    let sources = (sources.clamp(0, &span.length - 1) + &span.start).to(DType::I64);
    let near = image.index_select(-2, &sources.ravel()).unflatten(-2, [rows, taps]);
    (near * weights.unsqueeze(-1)).sum_dim(-2)
}

/// Cuts out a box of random area, shape and place, and resizes it bilinearly, with antialiasing.
#[derive(Clone, Debug, Tree)]
pub struct RandomResizedCrop {
    #[tree(static)]
    size: [usize; 2],
    #[tree(static)]
    scale: [f64; 2],
    #[tree(static)]
    ratio: [f64; 2],
}

impl RandomResizedCrop {
    /// Makes the augmentation, with the size of its results: one number, or a height and a width.
    #[track_caller]
    pub fn new(size: impl Ints) -> RandomResizedCrop {
        RandomResizedCrop {
            size: height_and_width("RandomResizedCrop", size),
            scale: [0.08, 1.0],
            ratio: [0.75, 4.0 / 3.0],
        }
    }

    /// Sets the range of the box's share of the image's area. The default is 0.08 to 1.
    #[must_use]
    #[track_caller]
    pub fn scale(self, least: f64, most: f64) -> RandomResizedCrop {
        RandomResizedCrop { scale: positive_range("RandomResizedCrop", "scale", least, most), ..self }
    }

    /// Sets the range of the box's width over its height. The default is 3/4 to 4/3.
    #[must_use]
    #[track_caller]
    pub fn ratio(self, least: f64, most: f64) -> RandomResizedCrop {
        RandomResizedCrop { ratio: positive_range("RandomResizedCrop", "ratio", least, most), ..self }
    }

    /// The height and the width of the largest box with an allowed ratio.
    fn largest_box(&self, size: [usize; 2]) -> [f64; 2] {
        let [height, width] = size.map(|size| size as f64);
        [height.min(width / self.ratio[0]), width.min(height * self.ratio[1])].map(|length| length.round().max(1.0))
    }
}

impl Module for RandomResizedCrop {
    #[track_caller]
    fn forward(&self, image: &Tensor) -> Tensor {
        let size = image_size("RandomResizedCrop", image);
        let (lengths, is_found) = random_box(image, self.scale, self.ratio, size);
        // If no box fits, the largest one in the middle is taken.
        let span = |dim: usize| {
            let (drawn, largest) = (Span::placed(image, lengths[dim].clone(), size[dim]), self.largest_box(size)[dim]);
            let start = where_(&is_found, drawn.start, ((size[dim] as f64 - largest) / 2.0).floor());
            Span { start, length: where_(&is_found, drawn.length, largest) }
        };
        let lower = resize_rows(image, &span(0), self.size[0]);
        resize_rows(&lower.transpose(-1, -2), &span(1), self.size[1]).transpose(-1, -2).contiguous()
    }
}

#[track_caller]
fn expect_room(transform: &str, crop: [usize; 2], image: [usize; 2], mend: &str) {
    let fits = crop[0] <= image[0] && crop[1] <= image[1];
    ensure!(fits, Shape, transform, "cannot cut {crop:?} out of an image of {image:?}; {mend}");
}

/// Cuts out a box of one size at a random place.
#[derive(Clone, Debug, Tree)]
pub struct RandomCrop {
    #[tree(static)]
    size: [usize; 2],
    #[tree(static)]
    padding: [usize; 2],
}

impl RandomCrop {
    /// Makes the augmentation, with the box's size: one number, or a height and a width.
    #[track_caller]
    pub fn new(size: impl Ints) -> RandomCrop {
        RandomCrop { size: height_and_width("RandomCrop", size), padding: [0; 2] }
    }

    /// Sets how many black pixels are first added on each side: one number, or `[above and below, left and right]`. The default is 0.
    #[must_use]
    #[track_caller]
    pub fn padding(self, padding: impl Ints) -> RandomCrop {
        let padding = crate::nn::parameter::per_dimension("RandomCrop", "padding", 0, 2, padding);
        RandomCrop { padding: [padding[0], padding[1]], ..self }
    }
}

impl Module for RandomCrop {
    #[track_caller]
    fn forward(&self, image: &Tensor) -> Tensor {
        image_size("RandomCrop", image);
        let [down, across] = self.padding;
        let mut image = image.pad([across, across, down, down], 0);
        expect_room(
            "RandomCrop",
            self.size,
            [image.size(-2), image.size(-1)],
            "set a `padding`, or use `resize_image` first",
        );
        for (dim, length) in [-2, -1].into_iter().zip(self.size) {
            let span = Span::placed(&image, exact(&image).full((), length as f64), image.size(dim));
            image = image.index_select(dim, &(exact(&image).arange(0, length as i64, 1) + span.start).to(DType::I64));
        }
        image
    }
}

/// Cuts out a box of one size in the middle, as is usual for evaluation.
#[derive(Clone, Debug, Tree)]
pub struct CenterCrop {
    #[tree(static)]
    size: [usize; 2],
}

impl CenterCrop {
    /// Makes the transform, with the box's size: one number, or a height and a width.
    #[track_caller]
    pub fn new(size: impl Ints) -> CenterCrop {
        CenterCrop { size: height_and_width("CenterCrop", size) }
    }
}

impl Module for CenterCrop {
    #[track_caller]
    fn forward(&self, image: &Tensor) -> Tensor {
        let size = image_size("CenterCrop", image);
        expect_room("CenterCrop", self.size, size, "use `resize_image` first");
        let [top, left] = [0, 1].map(|dim| ((size[dim] - self.size[dim]) as f64 / 2.0).round_ties_even() as usize);
        image.narrow(-2, top, self.size[0]).narrow(-1, left, self.size[1])
    }
}

/// Fills a box of random area, shape and place with one value, at random.
#[derive(Clone, Debug, Tree)]
pub struct RandomErasing {
    #[tree(static)]
    p: f64,
    #[tree(static)]
    scale: [f64; 2],
    #[tree(static)]
    ratio: [f64; 2],
    #[tree(static)]
    value: f64,
}

impl Default for RandomErasing {
    fn default() -> RandomErasing {
        RandomErasing::new()
    }
}

impl RandomErasing {
    /// Makes the augmentation.
    pub fn new() -> RandomErasing {
        RandomErasing { p: 0.5, scale: [0.02, 0.33], ratio: [0.3, 3.3], value: 0.0 }
    }

    /// Sets the probability. The default is 0.5.
    #[must_use]
    #[track_caller]
    pub fn p(self, p: f64) -> RandomErasing {
        RandomErasing { p: probability("RandomErasing", p), ..self }
    }

    /// Sets the range of the box's share of the image's area. The default is 0.02 to 0.33.
    #[must_use]
    #[track_caller]
    pub fn scale(self, least: f64, most: f64) -> RandomErasing {
        RandomErasing { scale: positive_range("RandomErasing", "scale", least, most), ..self }
    }

    /// Sets the range of the box's height over its width. The default is 0.3 to 3.3.
    #[must_use]
    #[track_caller]
    pub fn ratio(self, least: f64, most: f64) -> RandomErasing {
        RandomErasing { ratio: positive_range("RandomErasing", "ratio", least, most), ..self }
    }

    /// Sets what the box is filled with. The default is 0.
    #[must_use]
    pub fn value(self, value: f64) -> RandomErasing {
        RandomErasing { value, ..self }
    }
}

impl Module for RandomErasing {
    #[track_caller]
    fn forward(&self, image: &Tensor) -> Tensor {
        let [height, width] = image_size("RandomErasing", image);
        let width_over_height = [self.ratio[1].recip(), self.ratio[0].recip()];
        let ([rows, columns], is_found) = random_box(image, self.scale, width_over_height, [height - 1, width - 1]);
        let rows = Span::placed(image, rows, height).covers(height) & is_found & chance(image, self.p);
        let columns = Span::placed(image, columns, width).covers(width);
        image.masked_fill(&(rows.unsqueeze(1) & columns), self.value)
    }
}
