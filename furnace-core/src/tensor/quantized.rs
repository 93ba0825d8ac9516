//! Quantised tensors: floats that are kept as blocks of small integers.
//!
//! Products and look-ups read the blocks. Transposing and converting keep them (see `quantized_rules`), and every other
//! operation works on the dequantised values. So no primitive sees a quantised tensor, and no program has one: it has the
//! blocks, which are ordinary bytes.

use std::sync::OnceLock;

use crate::backend::{Dequantize, Layout};
use crate::dispatch::content::{Packing, Quantized};
use crate::dispatch::{Content, Spec, apply_one, untraced, without_finished};
use crate::error::ensure;
use crate::memory::Shared;
use crate::quantization::encode::encode;
use crate::{DType, Quantization, Tensor};

/// `quantize` widens about this many elements at a time.
const ELEMENTS_AT_ONCE: usize = 1 << 18;

impl Packing {
    /// The quantised tensor that has these blocks. It is frozen if they are.
    #[track_caller]
    pub(crate) fn around(self, blocks: &Tensor) -> Tensor {
        let shape = self.format.shape_of(blocks.shape());
        let layout = match self.is_transposed {
            true => Layout::dense(&[shape[1], shape[0]], [1, 0].into_iter()),
            false => Layout::contiguous(&shape),
        };
        let content = Quantized { packing: self, blocks: blocks.unchanged(), dense: OnceLock::new() };
        let spec = Spec { dtype: self.dtype, device: blocks.device(), layout };
        let mut tensor = Tensor::from_parts(spec, Content::Quantized(Shared::new(content)));
        tensor.set_frozen(blocks.is_frozen());
        tensor
    }

    /// The elements of some or all of the rows of blocks.
    #[track_caller]
    pub(crate) fn dequantize(self, blocks: &Tensor) -> Tensor {
        let rows = apply_one(&Dequantize { format: self.format }, [blocks]).cast(self.dtype);
        if self.is_transposed { rows.t() } else { rows }
    }
}

impl Quantized {
    #[track_caller]
    pub(super) fn to_dense(&self) -> Tensor {
        self.packing.dequantize(&self.blocks)
    }

    pub(super) fn dense(&self) -> &Tensor {
        self.dense.get_or_init(|| if self.blocks.is_plain() { untraced(|| self.to_dense()) } else { self.to_dense() })
    }
}

impl Tensor {
    /// Rounds these floats to a block format. The result has the same shape, dtype and device, and less memory.
    ///
    /// It can stand wherever a tensor can. [`linear`](Self::linear), the right side of [`matmul`](Self::matmul) and
    /// [`embedding`](Self::embedding) read its blocks, `t` and `to` keep them, and every other operation sees the dequantised
    /// values. In a tree it is never trained.
    ///
    /// ```
    /// use furnace::prelude::*;
    ///
    /// let (weight, x) = (randn([8, 64]), randn([2, 64]));
    /// let small = weight.quantize(Quantization::Q8_0);
    /// assert_eq!(small.blocks().unwrap().shape(), [8, 68]);
    /// assert!((x.linear(&small, None) - x.linear(&weight, None)).abs().max().item() < 0.5);
    /// ```
    ///
    /// # Panics
    /// If the format is neither `Q8_0` nor `Q4_0`, the last size is no multiple of 32, or an element is too large for the
    /// format's scales. It reads the values, so it also panics where [`to_vec`](Self::to_vec) would.
    #[must_use]
    #[track_caller]
    pub fn quantize(&self, format: Quantization) -> Tensor {
        let columns = self.expect_float("quantize").expect_rank("quantize", 1.., "rows").size(-1);
        let (shape, len) = (self.shape(), format.block_len());
        ensure!(
            columns > 0 && columns.is_multiple_of(len),
            Shape,
            "quantize",
            "{format} has blocks of {len}, so the last size of {shape:?} must be a positive multiple of that"
        );
        if self.blocks().is_some() && self.quantization() == Some(format) {
            return self.unchanged();
        }
        self.expect_readable("quantize", "so it cannot be quantised there; do that beforehand");
        let row_bytes = columns / len * format.block_bytes();
        let blocks = untraced(|| {
            // A weight that is yet to be loaded repeats one element, and its blocks then repeat one row.
            let rows = self.detach().reshaped(&[self.numel() / columns, columns]);
            let distinct = if rows.strides()[0] == 0 { rows.size(0).min(1) } else { rows.size(0) };
            let step = ELEMENTS_AT_ONCE.div_ceil(columns);
            let source = rows.to_dense();
            let blocks = self.device().fill_host(DType::U8, Layout::contiguous(&[distinct, row_bytes]), |bytes| {
                for (part, bytes) in bytes[..distinct * row_bytes].chunks_mut(step * row_bytes).enumerate() {
                    let values = source.narrow(0, part * step, bytes.len() / row_bytes);
                    values.read("quantize", DType::F32, |values| encode(format, bytemuck::cast_slice(values), bytes));
                }
            });
            blocks.broadcast(&[rows.size(0), row_bytes]).reshaped(&[&shape[..shape.len() - 1], &[row_bytes]].concat())
        });
        crate::dispatch::with_tracer(|tracer| tracer.note_read(self.base().stored_ref()));
        Packing { format, dtype: self.dtype(), is_transposed: false }.around(&blocks)
    }

    /// Gives the values of a quantised tensor as an ordinary one. Any other tensor stays as it is.
    #[must_use]
    #[track_caller]
    pub fn dequantize(&self) -> Tensor {
        self.quantized().map_or_else(|| self.unchanged(), Quantized::to_dense)
    }

    /// The format, if this is a quantised tensor.
    pub fn quantization(&self) -> Option<Quantization> {
        self.packing().map(|packing| packing.format)
    }

    /// The bytes of a quantised tensor, as a GGUF file has them: its shape, with the bytes of a row for the last size. It is
    /// `None` for any other tensor, and for a transposed one.
    pub fn blocks(&self) -> Option<Tensor> {
        self.quantized().filter(|content| !content.packing.is_transposed).map(|content| content.blocks.clone())
    }

    /// Undoes [`blocks`](Self::blocks): makes a quantised `f32` tensor of these bytes, without copying them.
    ///
    /// # Panics
    /// Unless they are `u8`, and their last dimension runs through whole blocks.
    #[track_caller]
    pub fn from_blocks(blocks: &Tensor, format: Quantization) -> Tensor {
        let (name, dtype, bytes) = ("from_blocks", blocks.dtype(), format.block_bytes());
        ensure!(dtype == DType::U8, DType, name, "needs bytes, which are u8, but got {dtype}");
        let (last, shape) = (blocks.expect_rank(name, 1.., "rows of bytes").size(-1), blocks.shape());
        ensure!(
            last.is_multiple_of(bytes),
            Shape,
            name,
            "a block of {format} has {bytes} bytes, which does not divide the last size of {shape:?}"
        );
        let (packing, blocks) = (Packing { format, dtype: DType::F32, is_transposed: false }, without_finished(blocks));
        // Under `vmap`, each example has its own.
        if blocks.tracked().is_some() { packing.dequantize(blocks) } else { packing.around(&blocks.unchanged()) }
    }

    #[inline]
    pub(crate) fn quantized(&self) -> Option<&Quantized> {
        match &self.node()?.content {
            Content::Quantized(quantized) => Some(quantized),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn packing(&self) -> Option<Packing> {
        self.quantized().map(|quantized| quantized.packing)
    }

    /// The tensor that has this one's memory: its blocks, or itself.
    pub(crate) fn stored_ref(&self) -> &Tensor {
        self.quantized().map_or(self, |quantized| &quantized.blocks)
    }

    /// What a program gets in the place of this leaf. [`Packing::around`] undoes it.
    pub(crate) fn stored(&self) -> Tensor {
        let mut stored = self.stored_ref().clone();
        stored.set_frozen(self.is_frozen());
        stored
    }
}

/// The quantised ones among some leaves, by position, while their blocks stand in for them.
#[derive(Clone, Default)]
pub(crate) struct Packings(Vec<(usize, Packing)>);

impl Packings {
    /// Replaces each quantised leaf with its blocks.
    pub(crate) fn strip(leaves: &mut [Tensor]) -> Packings {
        let mut packings = Vec::new();
        for (position, leaf) in leaves.iter_mut().enumerate() {
            if let Some(packing) = leaf.packing() {
                packings.push((position, packing));
                *leaf = leaf.stored();
            }
        }
        Packings(packings)
    }

    /// Does the same to the next carries of a loop, which must be quantised as the first were.
    #[track_caller]
    pub(crate) fn strip_again(&self, operation: &str, leaves: &mut [Tensor]) {
        for &(position, packing) in &self.0 {
            let problem = "a step changes a quantised tensor of the carry into another kind; `dequantize` it first";
            ensure!(leaves[position].packing() == Some(packing), DType, operation, "{problem}");
            leaves[position] = leaves[position].stored();
        }
    }

    /// Undoes [`strip`](Self::strip).
    #[track_caller]
    pub(crate) fn restore(&self, leaves: &mut [Tensor]) {
        for &(position, packing) in &self.0 {
            // A `vmap` may have batched the blocks on their way through a loop or a call.
            let blocks = &leaves[position];
            leaves[position] = match without_finished(blocks).tracked() {
                Some(_) => packing.dequantize(blocks),
                None => packing.around(without_finished(blocks)),
            };
        }
    }

    /// [`restore`](Self::restore), on a copy.
    #[track_caller]
    pub(crate) fn restored(&self, leaves: &[Tensor]) -> Vec<Tensor> {
        let mut leaves = leaves.to_vec();
        self.restore(&mut leaves);
        leaves
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
