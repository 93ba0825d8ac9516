//! Convolution and pooling, with their gradients, against loops over every tap.

use furnace::prelude::*;

use crate::naive::{Array, Cases, check, for_each_index};

#[derive(Debug)]
struct Geometry {
    image: Vec<usize>,
    kernel: Vec<usize>,
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
}

impl Geometry {
    fn random(cases: &mut Cases) -> Geometry {
        let (rank, largest) = cases.pick(&[(1, 40), (2, 7), (2, 7), (3, 2)]);
        let image = (0..rank).map(|_| 5 + cases.below(largest)).collect();
        let mut draw = |options: &[usize]| (0..rank).map(|_| cases.pick(options)).collect();
        let (kernel, stride) = (draw(&[1, 2, 3, 3]), draw(&[1, 1, 2, 3]));
        Geometry { image, kernel, stride, padding: draw(&[0, 1, 2]), dilation: draw(&[1, 1, 2]) }
    }

    fn square(side: usize, kernel: usize) -> Geometry {
        let both = |size| vec![size; 2];
        Geometry {
            image: both(side),
            kernel: both(kernel),
            stride: both(1),
            padding: both(kernel / 2),
            dilation: both(1),
        }
    }

    fn windows(&self) -> Vec<usize> {
        let reach = |dim: usize| (self.kernel[dim] - 1) * self.dilation[dim] + 1;
        (0..self.image.len())
            .map(|dim| (self.image[dim] + 2 * self.padding[dim] - reach(dim)) / self.stride[dim] + 1)
            .collect()
    }

    /// The row-major numbers of the window, the tap and the pixel, for each tap that lies in the image.
    fn taps(&self) -> Vec<[usize; 3]> {
        let (mut taps, mut count) = (Vec::new(), 0);
        let (rank, per_window) = (self.image.len(), self.kernel.iter().product::<usize>());
        for_each_index(&[self.windows(), self.kernel.clone()].concat(), |index| {
            let pixel = (0..rank).try_fold(0, |pixel, dim| {
                let at = (index[dim] * self.stride[dim] + index[rank + dim] * self.dilation[dim])
                    .checked_sub(self.padding[dim])?;
                (at < self.image[dim]).then_some(pixel * self.image[dim] + at)
            });
            taps.extend(pixel.map(|pixel| [count / per_window, count % per_window, pixel]));
            count += 1;
        });
        taps
    }
}

fn convolve(x: &Tensor, w: &Tensor, geometry: &Geometry, groups: usize) -> Tensor {
    let Geometry { stride, padding, dilation, .. } = geometry;
    let options = ConvOptions::new().stride(&stride[..]).padding(&padding[..]).dilation(&dilation[..]).groups(groups);
    match geometry.image.len() {
        1 => x.conv1d_with(w, None, options),
        2 => x.conv2d_with(w, None, options),
        _ => x.conv3d_with(w, None, options),
    }
}

fn max_pool(x: &Tensor, Geometry { kernel, stride, padding, dilation, .. }: &Geometry) -> (Tensor, Tensor) {
    let options = PoolOptions::new().stride(&stride[..]).padding(&padding[..]).dilation(&dilation[..]);
    match kernel.len() {
        1 => x.max_pool1d_with_indices(&kernel[..], options),
        2 => x.max_pool2d_with_indices(&kernel[..], options),
        _ => x.max_pool3d_with_indices(&kernel[..], options),
    }
}

fn average_pool(x: &Tensor, Geometry { kernel, stride, padding, .. }: &Geometry) -> Tensor {
    let options = PoolOptions::new().stride(&stride[..]).padding(&padding[..]);
    match kernel.len() {
        1 => x.avg_pool1d_with(&kernel[..], options),
        2 => x.avg_pool2d_with(&kernel[..], options),
        _ => x.avg_pool3d_with(&kernel[..], options),
    }
}

fn shape(first: usize, second: usize, rest: &[usize]) -> Vec<usize> {
    [&[first, second], rest].concat()
}

/// `channels` and `features` count one group's.
fn check_convolution(
    cases: &mut Cases,
    geometry: &Geometry,
    [batch, groups, channels, features]: [usize; 4],
    dtype: DType,
) {
    let x = cases.floats(&shape(batch, groups * channels, &geometry.image));
    let w = cases.floats(&shape(groups * features, channels, &geometry.kernel));
    let dy = cases.floats(&shape(batch, groups * features, &geometry.windows()));
    let [mut y, mut dx, mut dw] = [&dy, &x, &w].map(|array| Array::zeros(&array.shape));
    let [pixels, kernel, windows] = [&x, &w, &dy].map(|array| array.shape[2..].iter().product::<usize>());
    let taps = geometry.taps();
    for_each_index(&[batch, groups, features, channels], |index| {
        let (feature, channel) = (index[1] * features + index[2], index[1] * channels + index[3]);
        let (x_start, y_start) =
            ((index[0] * groups * channels + channel) * pixels, (index[0] * groups * features + feature) * windows);
        let w_start = (feature * channels + index[3]) * kernel;
        let (x, w, dy) = (&x.values[x_start..], &w.values[w_start..], &dy.values[y_start..]);
        let (dx, dw, y) = (&mut dx.values[x_start..], &mut dw.values[w_start..], &mut y.values[y_start..]);
        for &[window, tap, pixel] in &taps {
            y[window] += x[pixel] * w[tap];
            dx[pixel] += dy[window] * w[tap];
            dw[tap] += dy[window] * x[pixel];
        }
    });

    let (value, pullback) =
        vjp(|(x, w)| convolve(x, w, geometry, groups), &(cases.tensor(&x, dtype), cases.tensor(&w, dtype)));
    let (got_dx, got_dw) = pullback.call(&cases.tensor(&dy, dtype));
    let case = format!("{:?} with {:?}, {geometry:?}", x.shape, w.shape);
    check(&value, &y, &case);
    check(&got_dx, &dx, &format!("input gradient of {case}"));
    check(&got_dw, &dw, &format!("weight gradient of {case}"));
}

/// These take Winograd's method: in one part and in several, with odd sizes, and with every padding.
#[test]
fn convolutions_of_three_by_three_taps_and_many_channels_are_right() {
    let mut cases = Cases(6);
    for (image, padding, [batch, channels, features], dtype) in [
        ([14, 14], [1, 1], [1, 16, 16], DType::F32),
        ([9, 31], [0, 2], [2, 16, 48], DType::F64),
        ([7, 7], [1, 1], [3, 96, 96], DType::F32),
        ([18, 17], [2, 0], [14, 32, 16], DType::F32),
        ([2, 102], [1, 0], [1, 16, 32], DType::F16),
    ] {
        let (image, padding) = (image.to_vec(), padding.to_vec());
        let geometry = Geometry { image, kernel: vec![3; 2], stride: vec![1; 2], padding, dilation: vec![1; 2] };
        check_convolution(&mut cases, &geometry, [batch, 1, channels, features], dtype);
    }
}

#[test]
fn an_infinite_or_huge_pixel_reaches_only_its_own_windows() {
    for value in [f64::INFINITY, 3e38] {
        let mut image = zeros([1, 16, 18, 18]);
        image.set((0, 3, 8..10, 8), value);
        let convolved = image.conv2d(&full([16, 16, 3, 3], 0.25), None);
        let mut expected = zeros([16, 16]);
        expected.set((6..10, 6..9), tensor([[0.25], [0.5], [0.5], [0.25]]) * value);
        assert_eq!(convolved.i((0, 5)), expected);
    }
}

#[test]
fn convolutions_of_any_geometry_are_right() {
    let mut cases = Cases(5);
    for _ in 0..80 {
        let geometry = Geometry::random(&mut cases);
        let [groups, channels, features] =
            cases.pick(&[[1, 1, 1], [1, 1, 9], [1, 3, 17], [2, 9, 4], [19, 1, 1], [3, 1, 2], [1, 2, 40]]);
        let (batch, dtype) = (1 + cases.below(2), cases.pick(&[DType::F32, DType::F32, DType::F64, DType::F16]));
        check_convolution(&mut cases, &geometry, [batch, groups, channels, features], dtype);
    }
}

#[test]
fn convolutions_that_span_blocks_and_threads_are_right() {
    let mut cases = Cases(6);
    for (side, kernel, sizes) in [
        (17, 3, [5, 1, 8, 24]),
        (4, 3, [2, 1, 70, 66]),
        (20, 1, [3, 1, 20, 33]),
        (30, 3, [3, 20, 1, 1]),
        (90, 3, [2, 1, 1, 1]),
    ] {
        check_convolution(&mut cases, &Geometry::square(side, kernel), sizes, DType::F32);
    }
}

fn check_pools(cases: &mut Cases, geometry: &mut Geometry, batch: usize, channels: usize) {
    geometry
        .padding
        .iter_mut()
        .zip(&geometry.kernel)
        .for_each(|(padding, kernel)| *padding = (kernel / 2).min(*padding));
    // Few distinct values, so that there are ties.
    let x = cases.integers(&shape(batch, channels, &geometry.image), 6);
    let dy = cases.floats(&shape(batch, channels, &geometry.windows()));
    let [pixels, windows] = [&x, &dy].map(|array| array.shape[2..].iter().product::<usize>());
    let dtype = cases.float_dtype();
    let (input, cotangent, case) =
        (cases.tensor(&x, dtype), cases.tensor(&dy, dtype), format!("{:?}, {geometry:?}", x.shape));

    let (mut maxima, mut indices) = (Array::from_fn(&dy.shape, |_| f64::NEG_INFINITY), Array::zeros(&dy.shape));
    let (mut dx, taps) = (Array::zeros(&x.shape), geometry.taps());
    for plane in 0..batch * channels {
        for &[window, _, pixel] in &taps {
            let (at, value) = (plane * windows + window, x.values[plane * pixels + pixel]);
            if value > maxima.values[at] {
                (maxima.values[at], indices.values[at]) = (value, pixel as f64);
            }
        }
        (plane * windows..(plane + 1) * windows)
            .for_each(|at| dx.values[plane * pixels + indices.values[at] as usize] += dy.values[at]);
    }
    let (value, pullback) = vjp(|x| max_pool(x, geometry).0, &input);
    check(&value, &maxima, &format!("maxima of {case}"));
    check(&max_pool(&input, geometry).1, &indices, &format!("indices of {case}"));
    check(&pullback.call(&cotangent), &dx, &format!("gradient of the maxima of {case}"));

    if geometry.dilation.iter().all(|&dilation| dilation == 1) {
        let (mut means, mut dx) = (Array::zeros(&dy.shape), Array::zeros(&x.shape));
        let size = geometry.kernel.iter().product::<usize>() as f64;
        for plane in 0..batch * channels {
            for &[window, _, pixel] in &taps {
                means.values[plane * windows + window] += x.values[plane * pixels + pixel] / size;
                dx.values[plane * pixels + pixel] += dy.values[plane * windows + window] / size;
            }
        }
        let (value, pullback) = vjp(|x| average_pool(x, geometry), &input);
        check(&value, &means, &format!("means of {case}"));
        check(&pullback.call(&cotangent), &dx, &format!("gradient of the means of {case}"));
    }
}

#[test]
fn pools_of_any_geometry_are_right() {
    let mut cases = Cases(7);
    for _ in 0..80 {
        let (mut geometry, batch, channels) =
            (Geometry::random(&mut cases), 1 + cases.below(2), cases.pick(&[1, 3, 8, 21]));
        check_pools(&mut cases, &mut geometry, batch, channels);
    }
    (0..4).for_each(|_| check_pools(&mut cases, &mut Geometry::square(24, 3), 4, 19));
}

#[test]
fn nan_wins_its_window() {
    let x = tensor([[[1.0, f64::NAN, 3.0, f64::NEG_INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY]]]);
    let geometry = Geometry { image: vec![6], kernel: vec![3], stride: vec![3], padding: vec![0], dilation: vec![1] };
    let (maxima, indices) = max_pool(&x, &geometry);
    check(&maxima, &Array { shape: vec![1, 1, 2], values: vec![f64::NAN, f64::NEG_INFINITY] }, "maxima");
    assert_eq!(indices.to_vec::<i64>(), [1, 3]);
}

#[test]
fn uneven_windows_keep_a_nan_to_themselves_and_agree_with_the_product_of_weights() {
    manual_seed(9);
    let image = randn([6, 9, 5, 11, 13]).to(DType::F64);
    let means = image.adaptive_avg_pool3d([3, 4, 5]);
    let expected = image.i((2, 3, 1..4, 2..6, 5..8)).mean();
    assert!((means.i((2, 3, 1, 1, 2)) - expected).abs().item() < 1e-14);
    let mut spoiled = image.clone();
    spoiled.set((0, 0, 0, 0, 0), f64::NAN);
    let by_masks = spoiled.adaptive_avg_pool3d([3, 4, 5]);
    assert_eq!(by_masks.isnan().sum().item(), 1.0);
    assert!((by_masks - means).nan_to_num().abs().max().item() < 1e-14);
}
