//! For each kernel, the elements of its inputs that an element of its output is computed from.

use super::{Set, Value, union};
use crate::backend::{ConvPart, Layout, Op, Window};
use crate::dispatch::Launch;

/// For each element of the output, the sets that flow into it.
struct Flows<'a> {
    operands: &'a [Value],
    into: Vec<Vec<&'a Set>>,
}

impl Flows<'_> {
    fn add(&mut self, output: usize, operand: usize, element: usize) {
        if let Some(sets) = &self.operands[operand].sets {
            self.into[output].push(&sets[element]);
        }
    }

    /// Adds an operand that is broadcast to `shape`, whose elements go to these places.
    fn add_all(&mut self, places: impl Iterator<Item = usize>, operand: usize, own: &[usize], shape: &[usize]) {
        for (place, element) in places.zip(broadcast(own, shape).positions()) {
            self.add(place, operand, element);
        }
    }
}

/// The position in a row-major tensor of shape `own` for each element of `shape`.
fn broadcast(own: &[usize], shape: &[usize]) -> Layout {
    let packed = Layout::contiguous(own);
    let mut strides = vec![0; shape.len()];
    for (stride, (&size, &step)) in strides.iter_mut().rev().zip(own.iter().zip(packed.strides()).rev()) {
        *stride = if size == 1 { 0 } else { step };
    }
    Layout::new(shape, &strides, 0)
}

/// For each element of `shape`, its position in a row-major `whole` if it had index 0 in `dim`. Also the stride of `dim` there.
fn lines(whole: &[usize], dim: usize, shape: &[usize]) -> (Layout, usize) {
    let mut strides = Layout::contiguous(whole).strides().to_vec();
    let stride = std::mem::take(&mut strides[dim]);
    (Layout::new(shape, &strides, 0), stride)
}

/// The sets of the one output, in row-major order, or `None` if there is no rule.
pub(super) fn propagate(launch: &Launch, operands: &[Value], layouts: &[Layout]) -> Option<Vec<Set>> {
    let [output] = &launch.outputs[..] else { return None };
    let (shape, count) = (output.shape(), output.layout.numel());
    if count == 0 {
        return Some(Vec::new());
    }
    let shapes: Vec<&[usize]> = layouts.iter().map(Layout::shape).collect();
    let mut flows = Flows { operands, into: vec![Vec::new(); count] };
    // The positions that an element of an index may name, along a dimension of this size.
    let indices: Option<Vec<i64>> = match launch.op {
        Op::Gather(_) | Op::Scatter(_) => operands[1].known.as_ref().map(crate::Tensor::to_vec),
        _ => None,
    };
    let named = |element: usize, size: usize| match &indices {
        Some(indices) if (0..size as i64).contains(&indices[element]) => {
            indices[element] as usize..indices[element] as usize + 1
        }
        _ => 0..size,
    };
    match &launch.op {
        Op::Map(_) | Op::Convert(_) => {
            for (operand, own) in shapes.iter().enumerate() {
                flows.add_all(0..count, operand, own, shape);
            }
        }
        Op::Place(place) => {
            flows.add_all(0..count, 0, shapes[0], shape);
            if !place.add {
                place.region.positions().for_each(|position| flows.into[position].clear());
            }
            flows.add_all(place.region.positions(), 1, shapes[1], place.region.shape());
        }
        Op::Cat(cat) => {
            let (whole, mut start) = (Layout::contiguous(shape), 0);
            for (operand, own) in shapes.iter().enumerate() {
                let region = Layout::new(own, whole.strides(), start * whole.strides()[cat.dim]);
                flows.add_all(region.positions(), operand, own, own);
                start += own[cat.dim];
            }
        }
        Op::Reduce(reduce) => {
            let kept = |(dim, &size): (usize, &usize)| if reduce.dims >> dim & 1 == 1 { 1 } else { size };
            let kept: Vec<usize> = shapes[0].iter().enumerate().map(kept).collect();
            flows.add_all(broadcast(&kept, shapes[0]).positions(), 0, shapes[0], shapes[0]);
        }
        Op::Scan(scan) => {
            for operand in 0..operands.len() {
                flows.add_all(0..count, operand, shape, shape);
            }
            let mut sets: Vec<Set> = flows.into.into_iter().map(union).collect();
            let (stride, last) = (Layout::contiguous(shape).strides()[scan.dim], shape[scan.dim] - 1);
            for taken in 0..count {
                let element = if scan.reverse { count - 1 - taken } else { taken };
                if element / stride % (last + 1) != if scan.reverse { last } else { 0 } {
                    let before = if scan.reverse { element + stride } else { element - stride };
                    sets[element] = union([&sets[before], &sets[element]]);
                }
            }
            return Some(sets);
        }
        Op::Gather(gather) => {
            let (starts, stride) = lines(shapes[0], gather.dim, shape);
            for (element, start) in starts.positions().enumerate() {
                named(element, shapes[0][gather.dim]).for_each(|index| flows.add(element, 0, start + index * stride));
            }
        }
        Op::Scatter(scatter) => {
            flows.add_all(0..count, 0, shapes[0], shape);
            let (starts, stride) = lines(shape, scatter.dim, shapes[1]);
            for (element, start) in starts.positions().enumerate() {
                let places = named(element, shape[scatter.dim]);
                if places.len() == 1 && !scatter.add {
                    flows.into[start + places.start * stride].clear();
                }
                places.for_each(|index| flows.add(start + index * stride, 2, element));
            }
        }
        Op::Matmul(_) | Op::Solve(_) => return Some(by_rows_and_columns(&launch.op, operands, &shapes, count)),
        Op::Conv(conv) => {
            let (result, first, second) = match conv.solve_for {
                ConvPart::Features => (FEATURES, IMAGE, KERNEL),
                ConvPart::Image => (IMAGE, FEATURES, KERNEL),
                ConvPart::Kernel => (KERNEL, IMAGE, FEATURES),
            };
            let mut parts = [shape; 3];
            (parts[first], parts[second]) = (shapes[0], shapes[1]);
            for_each_product(&conv.window, conv.groups, parts, |elements| {
                flows.add(elements[result], 0, elements[first]);
                flows.add(elements[result], 1, elements[second]);
            });
        }
        Op::SumPool(pool) => {
            let (result, source) = if pool.transposed { (IMAGE, FEATURES) } else { (FEATURES, IMAGE) };
            let channels = [shape[0], shape[1]];
            for_each_product(&pool.window, shape[1], [&channels; 3], |elements| {
                flows.add(elements[result], 0, elements[source]);
            });
        }
        _ => return None,
    }
    Some(flows.into.into_iter().map(union).collect())
}

/// An element of a product comes from a row and a column. One of a solution comes from the whole matrix and a column.
fn by_rows_and_columns(op: &Op, operands: &[Value], shapes: &[&[usize]], count: usize) -> Vec<Set> {
    let (&[.., rows, inner], &[.., columns]) = (shapes[0], shapes[1]) else { unreachable!("both are matrices") };
    let line = |operand: usize, start: usize, step: usize, len: usize| {
        union(operands[operand].sets.iter().flat_map(|sets| (0..len).map(move |term| &sets[start + term * step])))
    };
    let mut sets = Vec::with_capacity(count);
    for matrix in 0..count / (rows * columns) {
        let right: Vec<Set> =
            (0..columns).map(|column| line(1, matrix * inner * columns + column, columns, inner)).collect();
        let whole = matches!(op, Op::Solve(_)).then(|| line(0, matrix * rows * inner, 1, rows * inner));
        for row in 0..rows {
            let left = whole.clone().unwrap_or_else(|| line(0, (matrix * rows + row) * inner, 1, inner));
            sets.extend(right.iter().map(|right| union([&left, right])));
        }
    }
    sets
}

const IMAGE: usize = 0;
const KERNEL: usize = 1;
const FEATURES: usize = 2;

/// Calls `f` with the elements of the image, the kernel and the feature map that each product of a convolution relates.
fn for_each_product(window: &Window, groups: usize, shapes: [&[usize]; 3], mut f: impl FnMut([usize; 3])) {
    let (examples, channels, features) = (shapes[IMAGE][0], shapes[IMAGE][1], shapes[FEATURES][1]);
    let [pixels, taps, windows] =
        [window.image, window.kernel, window.count].map(|sizes| sizes.iter().product::<usize>());
    let unravel = |at: usize, [_, height, width]: [usize; 3]| [at / (height * width), at / width % height, at % width];
    let pixel = |at: usize, tap: usize| {
        let (at, tap) = (unravel(at, window.count), unravel(tap, window.kernel));
        (0..3).try_fold(0, |pixel, dim| {
            let place =
                (at[dim] * window.stride[dim] + tap[dim] * window.dilation[dim]).checked_sub(window.padding[dim])?;
            (place < window.image[dim]).then_some(pixel * window.image[dim] + place)
        })
    };
    let per_group = channels / groups;
    for (at, tap) in (0..windows).flat_map(|at| (0..taps).map(move |tap| (at, tap))) {
        let Some(pixel) = pixel(at, tap) else { continue };
        for map in 0..examples * features {
            let (example, feature) = (map / features, map % features);
            let first_channel = example * channels + feature / (features / groups) * per_group;
            for channel in 0..per_group {
                let weight = (feature * per_group + channel) * taps + tap;
                f([(first_channel + channel) * pixels + pixel, weight, map * windows + at]);
            }
        }
    }
}
