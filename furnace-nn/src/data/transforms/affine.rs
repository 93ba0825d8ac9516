//! Turning, shifting and scaling.

use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Tensor, Tree};

use super::{exact, image_size, positive_range, uniform};
use crate::Module;

const NAME: &str = "RandomAffine";

/// Turns, scales and shifts an image about its centre, by random amounts. It interpolates bilinearly, and what comes into
/// view is black.
#[derive(Clone, Debug, Tree)]
pub struct RandomAffine {
    #[tree(static)]
    degrees: [f64; 2],
    #[tree(static)]
    translate: [f64; 2],
    #[tree(static)]
    scale: [f64; 2],
}

impl RandomAffine {
    /// Makes an augmentation that only turns, clockwise by an angle in this range, as `RandomAffine::new(-15.0, 15.0)`.
    #[track_caller]
    pub fn new(least_degrees: f64, most_degrees: f64) -> RandomAffine {
        let fits = least_degrees <= most_degrees && (most_degrees - least_degrees).is_finite();
        ensure!(fits, Value, NAME, "the angles must be finite and rise, but are {least_degrees} to {most_degrees}");
        RandomAffine { degrees: [least_degrees, most_degrees], translate: [0.0; 2], scale: [1.0; 2] }
    }

    /// Sets the largest shifts, in either direction, as shares of the width and of the height. The defaults are 0.
    #[must_use]
    #[track_caller]
    pub fn translate(self, across: f64, down: f64) -> RandomAffine {
        let fit = (0.0..=1.0).contains(&across) && (0.0..=1.0).contains(&down);
        ensure!(fit, Value, NAME, "the shifts must lie between 0 and 1, but are {across} and {down}");
        RandomAffine { translate: [across, down], ..self }
    }

    /// Sets the range of the factor by which lengths grow. The default is 1 to 1.
    #[must_use]
    #[track_caller]
    pub fn scale(self, least: f64, most: f64) -> RandomAffine {
        RandomAffine { scale: positive_range(NAME, "scale", least, most), ..self }
    }
}

impl Module for RandomAffine {
    #[track_caller]
    fn forward(&self, image: &Tensor) -> Tensor {
        let [height, width] = image_size(NAME, image);
        let angle = uniform(image, &[], self.degrees.map(f64::to_radians));
        let scale = uniform(image, &[], self.scale);
        let middle = |size: usize| (size as f64 - 1.0) / 2.0;
        let unshifted = |size: usize, share: f64| {
            let shift = (uniform(image, &[], [-share, share]) * size).round();
            exact(image).arange(0, size as i64, 1) - middle(size) - shift
        };
        let x = unshifted(width, self.translate[0]);
        let y = unshifted(height, self.translate[1]).unsqueeze(1);
        let (cos, sin) = (angle.cos() / &scale, angle.sin() / scale);
        sample(image, &y * &cos - &x * &sin + middle(height), x * cos + y * sin + middle(width))
    }
}

/// The image at these rows and columns, each `[height, width]`, which may lie between its pixels or outside it.
fn sample(image: &Tensor, rows: Tensor, columns: Tensor) -> Tensor {
    let (height, width, pixels) = (image.size(-2), image.size(-1), image.flatten(-2, -1));
    // The pixel before or after each place along one dimension, and its weight.
    let neighbour = |places: &Tensor, size: usize, after: i64| {
        let pixel = places.floor() + after;
        let weight = (1 - (places - &pixel).abs()).masked_fill(&(pixel.lt(0) | pixel.ge(size)), 0);
        (pixel.clamp(0, size - 1).to(DType::I64), weight)
    };
    let corners = [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter().map(|(below, right)| {
        let (row, row_weight) = neighbour(&rows, height, below);
        let (column, column_weight) = neighbour(&columns, width, right);
        let picked = pixels.index_select(-1, &(row * width + column).ravel());
        picked.reshape(image.shape()) * (row_weight * column_weight).to(image.dtype())
    });
    corners.sum()
}
