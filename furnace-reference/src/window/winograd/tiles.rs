//! Moves tiles between an image and the sixteen planes in which they are multiplied.
//!
//! A tile is 2 × 2 results, or the 4 × 4 pixels that those read. A plane has a row for each tile, and a column for each channel.

use std::ops::Range;

use super::transforms::{both_ways, from_pixels, from_results, to_results};
use crate::matrix::{Mat, MatMut};
use crate::simd::{Real, Vector, vectorized};

/// The images of a batch, with their channels last.
#[derive(Clone, Copy)]
pub(super) struct Images {
    pub(super) height: usize,
    pub(super) width: usize,
    pub(super) channels: usize,
    /// How far above and to the left of them the first tile begins.
    pub(super) margin: [usize; 2],
}

/// How many tiles cover the results of one image, down and across.
pub(super) type Grid = [usize; 2];

impl Images {
    /// Where each pixel of a tile of `SIDE` begins, unless it is outside the image.
    #[inline(always)]
    fn places<const SIDE: usize>(&self, [down, across]: Grid, tile: usize) -> [Option<usize>; 16] {
        let (line, column) = (tile / across, tile % across);
        let (image, top, left) = (line / down, 2 * (line % down), 2 * column);
        let mut places = [None; 16];
        for (pixel, place) in places[..SIDE * SIDE].iter_mut().enumerate() {
            let (y, x) =
                ((top + pixel / SIDE).wrapping_sub(self.margin[0]), (left + pixel % SIDE).wrapping_sub(self.margin[1]));
            *place = (y < self.height && x < self.width)
                .then(|| ((image * self.height + y) * self.width + x) * self.channels);
        }
        places
    }
}

#[inline(always)]
fn gather<V: Vector, const SIDE: usize>(
    rule: impl Fn([V; SIDE]) -> [V; 4] + Copy,
    (source, images, grid): (&[V::Elem], Images, Grid),
    tiles: Range<usize>,
    mut planes: MatMut<V::Elem>,
) {
    let mut planes = planes.block(..16, ..);
    for (tile, start) in tiles.zip((0..).step_by(images.channels)) {
        let places = images.places::<SIDE>(grid, tile);
        for channel in (0..images.channels).step_by(V::LANES) {
            both_ways(
                rule,
                #[inline(always)]
                |pixel| match places[pixel] {
                    Some(place) => V::load(&source[place + channel..]),
                    None => V::zero(),
                },
                #[inline(always)]
                |plane, value: V| value.store(&mut planes.row(plane)[start + channel..]),
            );
        }
    }
}

vectorized!(
    /// Each row of `planes` is one plane.
    pub(super) fn gather_pixels<T: Real>(source: (&[T], Images, Grid), tiles: Range<usize>, planes: MatMut<T>)
    where
        V: Vector<Elem = T>,
    {
        gather::<V, 4>(from_pixels, source, tiles, planes);
    }
);

vectorized!(
    pub(super) fn gather_results<T: Real>(source: (&[T], Images, Grid), tiles: Range<usize>, planes: MatMut<T>)
    where
        V: Vector<Elem = T>,
    {
        gather::<V, 2>(from_results, source, tiles, planes);
    }
);

vectorized!(
    /// `target` lacks the first `skipped` elements of the images.
    pub(super) fn scatter_results<T: Real>(
        target: &mut [T],
        skipped: usize,
        images: Images,
        grid: Grid,
        tiles: Range<usize>,
        planes: Mat<T>,
    ) where
        V: Vector<Elem = T>,
    {
        let planes = planes.block(..16, ..);
        for (tile, start) in tiles.zip((0..).step_by(images.channels)) {
            let places = images.places::<2>(grid, tile);
            for channel in (0..images.channels).step_by(V::LANES) {
                both_ways(
                    to_results,
                    #[inline(always)]
                    |plane| V::load(&planes.row(plane)[start + channel..]),
                    #[inline(always)]
                    |pixel, value: V| {
                        if let Some(place) = places[pixel] {
                            value.store(&mut target[place - skipped + channel..]);
                        }
                    },
                );
            }
        }
    }
);
