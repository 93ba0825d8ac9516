//! Pooling, and the two moves between an image and its windows that convolution needs.

use furnace_core::Result;
use furnace_core::backend::Window;

use super::map::Operands;
use super::pack::{PACK_BYTES, WORTH_PACKING, full_width, width_dividing};
use super::walk::{Axes, Walk};
use crate::launch::{Argument, Divisor, Kernel, Parameter, arguments, kernels};
use crate::queue::Queue;
use crate::view::{Operand, View};

arguments! {
    struct Windowed {
        operands: [Operand; 6],
        walk: Axes<6>,
        image: [i64; 3],
        count: [i64; 3],
        kernel: [i64; 3],
        stride: [Divisor; 3],
        padding: [i64; 3],
        dilation: [i64; 3],
        /// The spatial strides of operands 1 and 2.
        strides: [[u64; 3]; 2],
        /// Operand 1's strides from tap to tap, if it has an element for each.
        tap_strides: [u64; 3],
    }
}

kernels! {
    "window.cu";
    UNFOLD: Windowed = "unfold<$0, $1, $2>(a)";
    FOLD_WINDOWS: Windowed = "fold<$0, $1, $2, $3, $4>(a)";
    SUM_POOL: Windowed = "sum_pool<$0, $1, $2>(a)";
    MAX_POOL: Windowed = "max_pool<$0, $1, $2>(a)";
}

/// `[outer, inner, ..]` with three spatial dimensions.
pub(super) fn in_three_dimensions(view: &View) -> View {
    (view.rank()..5).fold(view.clone(), |view, _| view.repeated(2, 1))
}

/// An input whose spatial dimensions, from `first` on, a kernel steps through by itself.
struct Spatial {
    rest: View,
    strides: [u64; 3],
    extent: usize,
}

impl Spatial {
    fn new(view: &View, first: usize) -> Spatial {
        let mut rest = view.clone();
        rest.shape[first..][..3].fill(1);
        Spatial {
            rest,
            strides: std::array::from_fn(|dim| view.broadcast_stride(view.rank(), first + dim) as u64),
            extent: view.extent(),
        }
    }

    fn whole(view: &View) -> Spatial {
        Spatial { rest: view.clone(), strides: [0; 3], extent: view.extent() }
    }
}

/// One launch of a kernel of `window.cu`.
struct WindowLaunch<'a> {
    window: &'a Window,
    output: &'a View,
    inputs: [&'a Spatial; 2],
    coordinates: [View; 3],
    tap_strides: [u64; 3],
}

impl<'a> WindowLaunch<'a> {
    /// The coordinates are the output's last three dimensions.
    fn new(window: &'a Window, output: &'a View, inputs: [&'a Spatial; 2]) -> WindowLaunch<'a> {
        let coordinates = [3, 2, 1].map(|from_end| View::coordinate(&output.shape, &[(output.rank() - from_end, 1)]));
        WindowLaunch { window, output, inputs, coordinates, tap_strides: [0; 3] }
    }

    /// How many neighbours a thread takes at once. They must be channels of one place, which are neighbours in all operands.
    fn pack_width(&self, walk: &Walk<6>) -> usize {
        let tensors = [self.output, &self.inputs[0].rest, &self.inputs[1].rest];
        let is_aligned = tensors.iter().all(|tensor| tensor.address().is_multiple_of(PACK_BYTES as u64));
        let (channels, steps) = walk.0[0];
        if steps != [1, 1, 1, 0, 0, 0] || !is_aligned || self.output.numel() < WORTH_PACKING {
            return 1;
        }
        let outer = walk.0[1..].iter().flat_map(|(_, strides)| strides[..3].iter().copied());
        let spatial = self.inputs.iter().flat_map(|input| input.strides).chain(self.tap_strides);
        let multiples = outer.chain(spatial.map(|stride| stride as usize)).fold(channels, |all, stride| all | stride);
        width_dividing(multiples, full_width(self.output.dtype.size().max(tensors[1].dtype.size())))
    }

    fn run(&self, queue: &Queue, kernel: &'static Kernel<Windowed>, own_parameters: &[Parameter]) -> Result<()> {
        let (window, [z, y, x]) = (self.window, &self.coordinates);
        let views = [self.output, &self.inputs[0].rest, &self.inputs[1].rest, z, y, x];
        let (mut walk, signed) =
            (Walk::new(&self.output.shape, views, 0, |_| true), |sizes: [usize; 3]| sizes.map(|size| size as i64));
        let mut arguments = Windowed {
            image: signed(window.image),
            count: signed(window.count),
            kernel: signed(window.kernel),
            stride: window.stride.map(Divisor::new),
            padding: signed(window.padding),
            dilation: signed(window.dilation),
            strides: self.inputs.map(|input| input.strides),
            tap_strides: self.tap_strides,
            ..Windowed::ZERO
        };
        let reach = (0..3).map(|dim| (window.image[dim] + window.padding[dim]).max(window.stride[dim]));
        let extents = self.inputs.map(|input| input.extent);
        let largest = reach.chain(extents).fold(walk.largest().max(window.image.iter().product()), usize::max);
        let width = self.pack_width(&walk);
        walk.take_in_packs(width);
        walk.pack_into(&mut arguments.walk);
        let mut parameters = [queue.index_type(largest); 5];
        parameters[1] = Parameter::Number(width as u8);
        parameters[2..][..own_parameters.len()].copy_from_slice(own_parameters);
        let grid = queue.grid(arguments.walk.count as usize);
        (0..walk.pieces()).try_for_each(|piece| {
            walk.start_piece(piece, |position| views.start(position), &mut arguments.operands);
            queue.launch(kernel, &parameters[..own_parameters.len() + 2], grid, &arguments)
        })
    }
}

pub(super) fn max_pool(queue: &Queue, window: &Window, maxima: &View, indices: &View, image: &View) -> Result<()> {
    let [maxima, indices, image] = [maxima, indices, image].map(in_three_dimensions);
    let inputs = [&Spatial::new(&image, 2), &Spatial::whole(&indices)];
    WindowLaunch::new(window, &maxima, inputs).run(queue, &MAX_POOL, &[Parameter::Type(image.dtype)])
}

pub(super) fn sum_pool(queue: &Queue, window: &Window, sums: &View, image: &View) -> Result<()> {
    let (sums, input) = (in_three_dimensions(sums), Spatial::new(&in_three_dimensions(image), 2));
    WindowLaunch::new(window, &sums, [&input; 2]).run(queue, &SUM_POOL, &[Parameter::Type(sums.dtype)])
}

/// Adds each value to all places of its window, or with `indices` to the one that they name.
pub(super) fn unpool(
    queue: &Queue,
    window: &Window,
    image: &View,
    values: &View,
    indices: Option<&View>,
) -> Result<()> {
    let inputs = [values, indices.unwrap_or(values)].map(|input| Spatial::new(&in_three_dimensions(input), 2));
    let parameters = [Parameter::Type(image.dtype), Parameter::Type(values.dtype), Parameter::flag(indices.is_some())];
    WindowLaunch::new(window, &in_three_dimensions(image), inputs.each_ref()).run(queue, &FOLD_WINDOWS, &parameters)
}

/// Fills `patches`, `[batch, groups, channels, ..windows, ..taps]`, from an image `[batch, groups, channels, ..]`.
pub(super) fn unfold(queue: &Queue, window: &Window, patches: &View, image: &View) -> Result<()> {
    let (patches, mut input) = (patches.as_bits(), Spatial::new(&image.as_bits(), 3));
    input.rest = (0..3).fold(input.rest, |view, _| view.repeated(3, 1));
    let place = |dim: usize| {
        View::coordinate(&patches.shape, &[(3 + dim, window.stride[dim]), (6 + dim, window.dilation[dim])])
    };
    let launch = WindowLaunch { coordinates: [0, 1, 2].map(place), ..WindowLaunch::new(window, &patches, [&input; 2]) };
    launch.run(queue, &UNFOLD, &[Parameter::Type(patches.dtype)])
}

/// The transpose of [`unfold`].
pub(super) fn fold(queue: &Queue, window: &Window, image: &View, patches: &View) -> Result<()> {
    let taps = Spatial::new(patches, 6);
    let input = Spatial { extent: taps.extent, ..Spatial::new(&taps.rest.permute(&[0, 1, 2, 3, 4, 5]), 3) };
    let parameters = [Parameter::Type(image.dtype), Parameter::Type(patches.dtype), Parameter::flag(false)];
    WindowLaunch { tap_strides: taps.strides, ..WindowLaunch::new(window, image, [&input; 2]) }.run(
        queue,
        &FOLD_WINDOWS,
        &parameters,
    )
}
