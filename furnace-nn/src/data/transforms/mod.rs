//! Augmentations of images, with torchvision's names.
//!
//! Each is a [`Module`](crate::Module) that takes floats from 0 to 1 as `[.., channels, height, width]`, so
//! [`Sequential`](crate::nn::Sequential) composes them. One call makes one draw, from the thread's generator. So use them in a
//! data set's `map`, or under `vmap` for a whole batch. They read no value, and work inside `compile`.
//!
//! ```
//! use furnace::data::transforms::{Normalize, RandomHorizontalFlip, RandomResizedCrop};
//! use furnace::prelude::*;
//!
//! let augment = nn::Sequential::new()
//!     .layer(RandomResizedCrop::new(8).scale(0.5, 1.0))
//!     .layer(RandomHorizontalFlip::new())
//!     .layer(Normalize::new([0.5; 3], [0.25; 3]));
//! assert_eq!(vmap(|image| augment.forward(image), &rand([5, 3, 12, 16])).shape(), [5, 3, 8, 8]);
//! ```

mod affine;
mod color;
mod crop;
mod flip;

pub use affine::RandomAffine;
pub use color::{ColorJitter, Normalize, RandomGrayscale};
pub use crop::{CenterCrop, RandomCrop, RandomErasing, RandomResizedCrop};
pub use flip::{RandomHorizontalFlip, RandomVerticalFlip};
use furnace_core::internal::context::batches_of;
use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Device, Ints, Tensor};

/// An image's height and width.
#[track_caller]
fn image_size(transform: &str, image: &Tensor) -> [usize; 2] {
    let (shape, dtype) = (image.shape(), image.dtype());
    let has_pixels = shape.len() >= 3 && image.numel() > 0;
    ensure!(has_pixels, Shape, transform, "needs pixels as [.., channels, height, width], but got {shape:?}");
    ensure!(image.is_floating_point(), DType, transform, "needs floats from 0 to 1, but got {dtype}");
    [image.size(-2), image.size(-1)]
}

/// Makes the tensors of an image's coordinates and draws.
fn exact(image: &Tensor) -> Device {
    image.device().with_dtype(DType::F64)
}

/// Numbers that are uniform in `low..high`, for this image.
fn uniform(image: &Tensor, shape: &[usize], [low, high]: [f64; 2]) -> Tensor {
    let _batches = batches_of(&[image]);
    exact(image).rand(shape) * (high - low) + low
}

/// A bool that is true with probability `p`.
fn chance(image: &Tensor, p: f64) -> Tensor {
    uniform(image, &[], [0.0, 1.0]).lt(p)
}

#[track_caller]
fn probability(transform: &str, p: f64) -> f64 {
    ensure!((0.0..=1.0).contains(&p), Value, transform, "the probability must lie between 0 and 1, but is {p}");
    p
}

#[track_caller]
fn positive_range(transform: &str, name: &str, least: f64, most: f64) -> [f64; 2] {
    let fits = 0.0 < least && least <= most && most.is_finite();
    ensure!(
        fits,
        Value,
        transform,
        "`{name}` must go from a number above 0 up to a finite one, but is {least} to {most}"
    );
    [least, most]
}

/// Reads one size, or a height and a width.
#[track_caller]
fn height_and_width(transform: &str, size: impl Ints) -> [usize; 2] {
    let size = crate::nn::parameter::per_dimension(transform, "size", 1, 2, size);
    [size[0], size[1]]
}
