//! Image augmentations: what they compute for a known draw, and how their draws are distributed.

use std::collections::BTreeSet;

use furnace::data::transforms::*;
use furnace::prelude::*;

use crate::{assert_near, assert_refused};

/// One channel in which each pixel holds its own number.
fn numbered(height: i64, width: i64) -> Tensor {
    arange(0, height * width, 1).to(DType::F64).reshape([1, height, width])
}

/// The results of many draws.
fn draws(transform: &impl Module, image: &Tensor, count: usize) -> Tensor {
    manual_seed(0);
    vmap(|_| transform.forward(image), &zeros([count]))
}

#[test]
fn a_resized_crop_has_the_values_of_pytorchs_antialiased_interpolation() {
    // No box has twice the image's area, so the square in the middle is taken.
    let crop =
        |size: [usize; 2]| RandomResizedCrop::new(size).scale(2.0, 2.0).ratio(1.0, 1.0).forward(&numbered(5, 9).sin());
    assert_near(
        &crop([2, 3]),
        &tensor([[
            [0.02030416287, -0.071048176937, -0.019189796667],
            [0.020580582117, 0.070721057179, -0.02168981756],
        ]]),
        1e-10,
    );
    assert_near(
        &crop([1, 7]),
        &tensor([[[
            0.080380416168,
            0.076542169556,
            0.052394113285,
            -0.000779314996,
            -0.053440958553,
            -0.076745407941,
            -0.079731797227,
        ]]]),
        1e-10,
    );
}

#[test]
fn resized_crops_have_the_areas_and_shapes_that_were_asked_for() {
    let coordinates = stack(furnace::meshgrid([&arange(0.0, 60.0, 1.0), &arange(0.0, 80.0, 1.0)]), 0);
    // Enlarged, a crop's corners are those of its box.
    let crops = draws(&RandomResizedCrop::new([60, 80]).scale(0.1, 0.4).ratio(0.5, 2.0), &coordinates, 300);
    let (starts, ends) = (crops.i((.., .., 0, 0)), crops.i((.., .., -1, -1)));
    let sizes = &ends - &starts + 1;
    let (area, log_ratio) = (sizes.prod_dim(1) / 4800, (sizes.i((.., 1)) / sizes.i((.., 0))).log2());
    assert_near(&stack([area.min(), area.mean(), area.max()], 0), &tensor([0.1, 0.25, 0.4]), 0.02);
    assert_near(&stack([log_ratio.min(), log_ratio.mean(), log_ratio.max()], 0), &tensor([-1.0, 0.0, 1.0]), 0.1);
    assert_eq!((starts.amin_dim(0), ends.amax_dim(0)), (tensor([0.0, 0.0]), tensor([59.0, 79.0])));
}

#[test]
fn a_crop_is_at_any_place_of_the_padded_image() {
    let padded = (numbered(2, 3) + 1).pad([1; 4], 0);
    let windows = padded.unfold(1, 2, 1).unfold(2, 4, 1).reshape([-1, 8]);
    let set = |rows: Tensor| rows.unbind(0).iter().map(Tensor::to_vec::<i64>).collect::<BTreeSet<_>>();
    assert_eq!(set(draws(&RandomCrop::new([2, 4]).padding(1), &(numbered(2, 3) + 1), 100)), set(windows));
    assert_eq!(CenterCrop::new([1, 2]).forward(&numbered(3, 4)), tensor([[[5.0, 6.0]]]));
    assert_refused(
        || RandomCrop::new(4).forward(&numbered(3, 9)),
        "RandomCrop: cannot cut [4, 4] out of an image of [3, 9]; set a `padding`, or use `resize_image` first",
    );
}

#[test]
fn flips_gray_and_erasing_happen_with_their_probability() {
    let image = arange(1.0, 301.0, 1.0).reshape([3, 10, 10]) / 300;
    let share = |results: Tensor, expected: Tensor| {
        let (changed, same) = (results.isclose(expected).all_dim([1, 2, 3]), results.eq(&image).all_dim([1, 2, 3]));
        assert!((&changed ^ same).all().item_as::<bool>());
        changed.to(DType::F64).mean()
    };
    let gray = image.i(0) * 0.299 + image.i(1) * 0.587 + image.i(2) * 0.114;
    assert_near(&share(draws(&RandomHorizontalFlip::new(), &image, 1000), image.flip(2)), &tensor(0.5), 0.05);
    assert_near(&share(draws(&RandomVerticalFlip::new().p(0.9), &image, 1000), image.flip(1)), &tensor(0.9), 0.05);
    assert_near(&share(draws(&RandomGrayscale::new(), &image, 1000), gray), &tensor(0.1), 0.05);

    let erased =
        draws(&RandomErasing::new().p(0.75).scale(0.16, 0.16).ratio(4.0, 4.0).value(-1.0), &image, 1000).eq(-1);
    let boxes =
        stack([erased.any_dim([1, 3]).sum_dim(1), erased.any_dim([1, 2]).sum_dim(1), erased.sum_dim([1, 2, 3])], 1);
    let is_erased = boxes.eq(tensor([8, 2, 48])).all_dim(1);
    assert!((&is_erased | boxes.eq(0).all_dim(1)).all().item_as::<bool>());
    assert_near(&is_erased.to(DType::F64).mean(), &tensor(0.75), 0.05);
}

#[test]
fn an_affine_map_turns_clockwise_scales_and_shifts() {
    assert_near(&RandomAffine::new(90.0, 90.0).forward(&numbered(3, 3)), &numbered(3, 3).t().flip(2), 1e-12);
    let still = || RandomAffine::new(0.0, 0.0);
    assert_near(&still().scale(2.0, 2.0).forward(&numbered(1, 5)), &tensor([[[1.0, 1.5, 2.0, 2.5, 3.0]]]), 1e-12);
    let shifted = draws(&still().translate(0.25, 0.0), &(numbered(1, 4) + 1), 50).unbind(0);
    let shifted: BTreeSet<Vec<i64>> = shifted.iter().map(Tensor::to_vec).collect();
    assert_eq!(shifted, [vec![0, 1, 2, 3], vec![1, 2, 3, 4], vec![2, 3, 4, 0]].into());
}

/// Hue, saturation and value, by the textbook's cases.
fn hsv(pixel: &Tensor) -> [f64; 3] {
    let [red, green, blue] = pixel.to_vec::<f64>()[..] else { panic!("it has three channels") };
    let angle = (3f64.sqrt() * (green - blue)).atan2(2.0 * red - green - blue).to_degrees().rem_euclid(360.0);
    let (most, least) = (red.max(green).max(blue), red.min(green).min(blue));
    let rise = (red + green + blue - most - 2.0 * least) / (most - least);
    let sector = (angle / 60.0).floor();
    [(sector + if sector % 2.0 == 0.0 { rise } else { 1.0 - rise }) / 6.0, 1.0 - least / most, most]
}

#[test]
fn jitter_changes_one_quality_by_one_amount() {
    let image = Generator::new(2).scope(|| rand([3, 1, 24]).to(DType::F64) * 0.2 + 0.4);
    let gray = image.i(0) * 0.299 + image.i(1) * 0.587 + image.i(2) * 0.114;
    let jitter = ColorJitter::new;
    for (jitter, base) in [
        (jitter().brightness(0.5), tensor(0.0)),
        (jitter().contrast(0.5), gray.mean()),
        (jitter().saturation(0.5), gray),
    ] {
        let factors = ((draws(&jitter, &image, 200) - &base) / (&image - &base)).flatten(1, -1);
        assert_near(&factors.amin_dim(1), &factors.amax_dim(1), 1e-9);
        assert_near(&stack([factors.min(), factors.max()], 0), &tensor([0.5, 1.5]), 0.03);
    }
    let mut turns = Vec::new();
    for turned in draws(&jitter().hue(0.25), &image, 50).unbind(0) {
        let changes = (0..24).map(|pixel| {
            let [old, new] = [&image, &turned].map(|image| hsv(&image.select(2, pixel)));
            [(new[0] - old[0] + 0.5).rem_euclid(1.0) - 0.5, new[1] - old[1], new[2] - old[2]]
        });
        let changes: Vec<[f64; 3]> = changes.collect();
        assert_near(&tensor(&changes), &tensor([changes[0][0], 0.0, 0.0]).expand([24, 3]), 1e-9);
        turns.push(changes[0][0]);
    }
    assert_near(&stack([tensor(&turns).min(), tensor(&turns).max()], 0), &tensor([-0.25, 0.25]), 0.05);
}

#[test]
fn a_compiled_pipeline_draws_anew_at_each_call_as_eager_mode_does() {
    let augment = nn::Sequential::new()
        .layer(RandomResizedCrop::new(8))
        .layer(RandomCrop::new(8).padding(2))
        .layer(RandomAffine::new(-20.0, 20.0))
        .layer(ColorJitter::new().brightness(0.2).contrast(0.2).saturation(0.2).hue(0.1))
        .layer(RandomErasing::new())
        .layer(Normalize::new([0.5, 0.4, 0.3], [0.2; 3]));
    let whole_batch = |images: &Tensor| vmap(|image| augment.forward(image), images);
    let (compiled, images) = (compile(whole_batch), rand([2, 3, 9, 12]));
    let results = [0, 1].map(|seed| Generator::new(seed).scope(|| compiled.call(&images)));
    assert_near(&results[1], &Generator::new(1).scope(|| whole_batch(&images)), 1e-4);
    assert!(results[0] != results[1] && results[0].dtype() == DType::F32 && compiled.stats().misses == 1);
    assert_eq!(Normalize::new([1.0, 3.0], [2.0, 4.0]).forward(&(numbered(1, 1) + 5)), tensor([[[2.0]], [[0.5]]]));
}
