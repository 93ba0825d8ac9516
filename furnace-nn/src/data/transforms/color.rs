//! Changing the colours of an image.

use furnace_core::internal::errors::ensure;
use furnace_core::{Tensor, Tree, where_};

use super::{chance, image_size, probability, uniform};
use crate::Module;

/// One number for each channel, in the image's dtype.
fn by_channel(image: &Tensor, values: &[f64]) -> Tensor {
    image.like().from_slice(values, [values.len(), 1, 1])
}

#[track_caller]
fn expect_gray_or_rgb(transform: &str, image: &Tensor) {
    image_size(transform, image);
    ensure!(matches!(image.size(-3), 1 | 3), Shape, transform, "needs 1 or 3 channels, but got {:?}", image.shape());
}

/// The luma of ITU-R 601, as one channel.
fn gray(image: &Tensor) -> Tensor {
    if image.size(-3) == 1 {
        image.clone()
    } else {
        (image * by_channel(image, &[0.299, 0.587, 0.114])).sum_keepdim(-3)
    }
}

/// Turns the hue of an RGB image by a share of the colour wheel. Each pixel keeps its largest and its least channel value.
fn turn_hue(image: &Tensor, turn: Tensor) -> Tensor {
    let [red, green, blue] = [0, 1, 2].map(|channel| image.narrow(-3, channel, 1));
    let value = image.amax_keepdim(-3);
    let chroma = &value - image.amin_keepdim(-3);
    let divisor = chroma.masked_fill(&chroma.eq(0), 1);
    // In sixths of the wheel, from red.
    let near_green_or_blue = where_(&value.eq(&green), (&blue - &red) / &divisor + 2, (&red - &green) / &divisor + 4);
    let hue = where_(&value.eq(&red), (green - blue) / divisor, near_green_or_blue) + turn * 6;
    let sector = (hue + by_channel(image, &[5.0, 3.0, 1.0])) % 6;
    value - chroma * sector.minimum(4 - &sector).clamp(0, 1)
}

/// Changes the brightness, the contrast, the saturation and the hue by random amounts.
///
/// It does so in that order, where torchvision's order is random. Each amount is 0 until it is set.
#[derive(Clone, Debug, Default, Tree)]
pub struct ColorJitter {
    #[tree(static)]
    brightness: f64,
    #[tree(static)]
    contrast: f64,
    #[tree(static)]
    saturation: f64,
    #[tree(static)]
    hue: f64,
}

macro_rules! amounts {
    ($($(#[doc = $doc:literal])+ $field:ident up to $most:expr;)*) => {$(
        $(#[doc = $doc])+
        #[must_use]
        #[track_caller]
        pub fn $field(self, $field: f64) -> ColorJitter {
            let (name, most) = (stringify!($field), $most);
            ensure!((0.0..=most).contains(&$field), Value, "ColorJitter", "`{name}` must lie between 0 and {most:?}, but is {}", $field);
            ColorJitter { $field, ..self }
        }
    )*};
}

impl ColorJitter {
    /// Makes an augmentation that changes nothing.
    pub fn new() -> ColorJitter {
        ColorJitter::default()
    }

    amounts! {
        /// Sets how far the factor of the brightness may be from 1.
        brightness up to f64::MAX;
        /// Sets how far the factor of the contrast may be from 1.
        contrast up to f64::MAX;
        /// Sets how far the factor of the saturation may be from 1.
        saturation up to f64::MAX;
        /// Sets the largest turn of the hue, in either direction, as a share of the colour wheel. It is at most 0.5.
        hue up to 0.5;
    }
}

impl Module for ColorJitter {
    #[track_caller]
    fn forward(&self, image: &Tensor) -> Tensor {
        expect_gray_or_rgb("ColorJitter", image);
        let is_rgb = image.size(-3) == 3;
        let away_from = |base: Tensor, image: Tensor, amount: f64| {
            let factor = uniform(&image, &[], [(1.0 - amount).max(0.0), 1.0 + amount]).to(image.dtype());
            ((image - &base) * factor + base).clamp(0, 1)
        };
        let mut image = image.clone();
        if self.brightness > 0.0 {
            image = away_from(image.like().zeros(()), image, self.brightness);
        }
        if self.contrast > 0.0 {
            image = away_from(gray(&image).mean_keepdim([-2, -1]), image, self.contrast);
        }
        if self.saturation > 0.0 && is_rgb {
            image = away_from(gray(&image), image, self.saturation);
        }
        if self.hue > 0.0 && is_rgb {
            image = turn_hue(&image, uniform(&image, &[], [-self.hue, self.hue]));
        }
        image
    }
}

/// Takes the colour out of an image, at random. It keeps its channels.
#[derive(Clone, Debug, Tree)]
pub struct RandomGrayscale {
    #[tree(static)]
    p: f64,
}

impl Default for RandomGrayscale {
    fn default() -> RandomGrayscale {
        RandomGrayscale::new()
    }
}

impl RandomGrayscale {
    /// Makes the augmentation.
    pub fn new() -> RandomGrayscale {
        RandomGrayscale { p: 0.1 }
    }

    /// Sets the probability. The default is 0.1.
    #[must_use]
    #[track_caller]
    pub fn p(self, p: f64) -> RandomGrayscale {
        RandomGrayscale { p: probability("RandomGrayscale", p) }
    }
}

impl Module for RandomGrayscale {
    #[track_caller]
    fn forward(&self, image: &Tensor) -> Tensor {
        expect_gray_or_rgb("RandomGrayscale", image);
        where_(&chance(image, self.p), gray(image), image)
    }
}

/// Subtracts a mean from each channel, and divides it by a standard deviation. A gray image gets a channel for each mean.
#[derive(Clone, Debug, Tree)]
pub struct Normalize {
    #[tree(static)]
    mean: Vec<f64>,
    #[tree(static)]
    std: Vec<f64>,
}

impl Normalize {
    /// Makes the transform, with a mean and a standard deviation for each channel, or one of each for all.
    #[track_caller]
    pub fn new(mean: impl Into<Vec<f64>>, std: impl Into<Vec<f64>>) -> Normalize {
        let (mean, std) = (mean.into(), std.into());
        let are_pairs = mean.len() == std.len() && !mean.is_empty();
        ensure!(are_pairs, Value, "Normalize", "needs a deviation for each mean, but got {std:?} for {mean:?}");
        ensure!(std.iter().all(|&std| std > 0.0), Value, "Normalize", "the deviations {std:?} must be more than 0");
        Normalize { mean, std }
    }
}

impl Module for Normalize {
    #[track_caller]
    fn forward(&self, image: &Tensor) -> Tensor {
        image_size("Normalize", image);
        let (means, channels) = (self.mean.len(), image.size(-3));
        let fits = means == channels || means == 1 || channels == 1;
        ensure!(
            fits,
            Shape,
            "Normalize",
            "it has {means} means, but the image {:?} has {channels} channels",
            image.shape()
        );
        (image - by_channel(image, &self.mean)) / by_channel(image, &self.std)
    }
}
