//! The convolutions of cuDNN, by their definition.

use crate::FACTOR_OF_FAST_PRODUCTS;
use crate::error::{Result, require};
use crate::memory::Memory;
use crate::number::{Float, read_bits, write_bits};

pub(crate) const IMAGE: usize = 0;
pub(crate) const KERNEL: usize = 1;
pub(crate) const FEATURES: usize = 2;

/// A dense tensor `[outer, channels, ..]` that has its channels last in memory.
#[derive(Clone)]
pub(crate) struct Tensor {
    pub element: Float,
    pub shape: Vec<usize>,
}

/// How the windows slide along one spatial dimension.
#[derive(Clone, Copy)]
pub(crate) struct Slide {
    pub padding: usize,
    pub stride: usize,
    pub dilation: usize,
}

#[derive(Clone)]
pub(crate) struct Convolution {
    /// The image, the kernel and the features, which fit each other.
    pub tensors: [Tensor; 3],
    pub addresses: [u64; 3],
    /// Which of them is computed.
    pub result: usize,
    pub slides: Vec<Slide>,
    /// Whether `f32` operands keep only ten bits of their fraction.
    pub uses_tf32: bool,
    pub workspace: (u64, usize),
}

impl Tensor {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Convolution {
    pub fn run(&self, device: usize, memory: &mut Memory) -> Result {
        let (element, (workspace, workspace_bytes)) = (self.tensors[IMAGE].element, self.workspace);
        memory.find(Some(device), workspace, workspace_bytes).map_err(|error| error.within("the workspace"))?;
        let kept_bits = if self.uses_tf32 { u64::MAX << 13 } else { u64::MAX };
        let bytes_of = |position: usize| self.tensors[position].count() * element.bytes();
        let (start, length) = (self.addresses[self.result], bytes_of(self.result));
        let mut values = self.tensors.each_ref().map(|tensor| vec![0.0; tensor.count()]);
        for position in (0..3).filter(|&position| position != self.result) {
            let (address, size) = (self.addresses[position], bytes_of(position));
            let is_apart = address + size as u64 <= start || start + length as u64 <= address;
            require!(is_apart, LaunchFailed, "the result overlaps an operand");
            let elements = memory.read(device, address, size)?.chunks_exact(element.bytes());
            values[position] = elements.map(|bytes| element.value(read_bits(bytes) & kept_bits)).collect();
        }
        self.add_products(&mut values);
        let elements = memory.write(device, start, length)?.chunks_exact_mut(element.bytes());
        for (bytes, value) in elements.zip(&values[self.result]) {
            write_bits(bytes, element.nearest(value * *FACTOR_OF_FAST_PRODUCTS));
        }
        Ok(())
    }

    /// Each place of the image that lies under a tap of a window, with that tap and that window. Each is a row-major position.
    fn meetings(&self) -> Vec<[usize; 3]> {
        let mut meetings = vec![[0; 3]];
        for (dim, &Slide { padding, stride, dilation }) in self.slides.iter().enumerate() {
            let sizes = self.tensors.each_ref().map(|tensor| tensor.shape[2 + dim]);
            let mut along = Vec::new();
            for window in 0..sizes[FEATURES] {
                for tap in 0..sizes[KERNEL] {
                    let place = (window * stride + tap * dilation).checked_sub(padding);
                    along.extend(place.filter(|&place| place < sizes[IMAGE]).map(|place| [place, tap, window]));
                }
            }
            let join = |outer: [usize; 3], inner: [usize; 3]| [0, 1, 2].map(|at| outer[at] * sizes[at] + inner[at]);
            meetings = meetings.iter().flat_map(|&outer| along.iter().map(move |&inner| join(outer, inner))).collect();
        }
        meetings
    }

    fn add_products(&self, [image, kernel, features]: &mut [Vec<f64>; 3]) {
        let [places, taps, windows] = self.tensors.each_ref().map(|tensor| tensor.shape[2..].iter().product::<usize>());
        let [channels, in_group, filters] = self.tensors.each_ref().map(|tensor| tensor.shape[1]);
        let filters_in_group = filters / (channels / in_group);
        for [place, tap, window] in self.meetings() {
            for example in 0..self.tensors[IMAGE].shape[0] {
                for filter in 0..filters {
                    let pixels =
                        &mut image[(example * places + place) * channels + filter / filters_in_group * in_group..];
                    let weights = &mut kernel[(filter * taps + tap) * in_group..][..in_group];
                    let feature = &mut features[(example * windows + window) * filters + filter];
                    for (pixel, weight) in pixels.iter_mut().zip(weights) {
                        match self.result {
                            IMAGE => *pixel += *weight * *feature,
                            KERNEL => *weight += *pixel * *feature,
                            _ => *feature += *pixel * *weight,
                        }
                    }
                }
            }
        }
    }
}
