//! Attention on tensor cores, for 16-bit floats. The scores never leave the registers.

use furnace_core::{DType, Result};

use super::Inputs;
use super::tiling::{Pass, Tiling, WIDEST_HEAD};
use crate::driver::Grid;
use crate::kernels::map::{contiguous, copy};
use crate::launch::{Argument, Kernel, Parameter, arguments, kernels};
use crate::queue::Queue;
use crate::view::View;

/// The elements in one 16-byte access.
const PIECE: usize = 8;
/// Kernels count rows and blocks in 32 bits, with room to overshoot.
const MOST_ROWS: usize = 1 << 30;
/// A shorter part of the keys is not worth a block, and a share of the launch that joins the parts.
const SHORTEST_PART: usize = 128;
const MOST_PARTS: usize = 128;

arguments! {
    /// A tensor `[examples, heads, rows, width]`, with the strides of its first three dimensions.
    struct Heads { start: u64, example: u64, head: u64, row: u64, rows: u32, width: u32 }

    struct Problem {
        query: Heads,
        key: Heads,
        value: Heads,
        mask: Heads,
        /// The mask's stride from key to key.
        mask_step: u32,
        heads: u32,
        /// The heads that share one of the key and the value.
        group: u32,
        /// For dropout: each query's seed, the hash below which a weight is dropped, and the factor of the others.
        seeds: u64,
        threshold: u32,
        boost: f32,
        /// The blocks that share a head.
        blocks: u32,
        causal: u32,
        scale: f32,
    }

    struct Forward { problem: Problem, output: Heads, logsumexp: u64, parts: u64, keys_in_part: u32 }

    struct Parts { output: Heads, logsumexp: u64, parts: u64, count: u32, width: u32, heads: u32, factor: f32 }

    struct Backward {
        problem: Problem,
        output: Heads,
        doutput: Heads,
        dquery: Heads,
        dkey: Heads,
        dvalue: Heads,
        logsumexp: u64,
        summaries: u64,
        padded_queries: u64,
    }
}

kernels! {
    "tiles.cu", "dropout.cu", "scores.cu", "forward.cu", "backward.cu";
    ATTEND: Forward = "attend<Tiling<$0, $1, $2, $3, $4, $5>, $6, $7>(a)";
    JOIN_PARTS: Parts = "join_parts<$0>(a)";
    QUERIES_GRADIENT: Backward = "queries_gradient<Tiling<$0, $1, $2, $3, $4, $5>, $6, $7>(a)";
    KEYS_GRADIENT: Backward = "keys_gradient<Tiling<$0, $1, $2, $3, $4, $5>, $6, $7>(a)";
}

/// The source of the kernels.
pub(super) fn source() -> String {
    FILES.concat()
}

impl Heads {
    fn new(view: &View) -> Heads {
        let [example, head, row] = [0, 1, 2].map(|dim| view.broadcast_stride(4, dim) as u64);
        let [rows, width] = [2, 3].map(|dim| view.shape[dim] as u32);
        Heads { start: view.address(), example, head, row, rows, width }
    }
}

/// The kernels that suit some inputs. They serve any others of the same dtype, widths and kind of mask.
#[derive(Clone, Copy)]
pub(super) struct Tiled<'a> {
    queue: &'a Queue,
    dtype: DType,
    masked: bool,
    drops: bool,
    width: usize,
    /// The number of queries that the forward kernel is chosen for.
    queries: usize,
}

impl<'a> Tiled<'a> {
    pub(super) fn suiting(queue: &'a Queue, inputs: &Inputs) -> Option<Self> {
        let Inputs { query, key, value, mask, scale, dropout, .. } = *inputs;
        let (dtype, width, masked) = (query.dtype, query.shape[3].max(value.shape[3]), !mask.is_number());
        let has_size = |view: &View| view.numel() > 0 && view.numel() / view.shape[3] * inputs.group() <= MOST_ROWS;
        let has_mask = || mask.dtype == dtype && mask.narrow(0, 0, 1).narrow(1, 0, 1).extent() <= u32::MAX as usize;
        let suits = queue.gpu.context.architecture >= 80
            && matches!(dtype, DType::F16 | DType::BF16)
            && width <= WIDEST_HEAD
            && [query, key, value].into_iter().all(has_size)
            // The kernels find the largest score before they scale it.
            && (1e-30..1e30).contains(&scale)
            // The weights that are kept must fit in `f16`.
            && dropout.is_none_or(|(probability, _)| probability <= 0.999)
            && (!masked || has_mask());
        suits.then_some(Tiled { queue, dtype, masked, drops: dropout.is_some(), width, queries: query.shape[2] })
    }

    pub(super) fn tiling(&self, pass: Pass) -> Tiling {
        let tiling = Tiling::new(pass, self.width, self.masked || self.drops, self.queue.gpu.context.most_shared_bytes);
        if pass == Pass::Forward { tiling.for_few_queries(self.queries) } else { tiling }
    }

    pub(super) fn forward(&self, inputs: &Inputs, output: &View, logsumexp: &View) -> Result<()> {
        let (queue, tiling, room) = (self.queue, self.tiling(Pass::Forward), self.room_for(output)?);
        let (rows, keys) = (logsumexp.numel(), inputs.key.shape[2]);
        let problem = self.problem(inputs)?.shared_by(inputs.query, tiling);
        let keys_in_part = self.keys_in_part(inputs, tiling);
        let count = keys.div_ceil(keys_in_part);
        let parts = if count > 1 { queue.scratch(DType::F32, &[rows, count, 2 + tiling.width])?.address() } else { 0 };
        let (heads, logsumexp) = (Heads::new(&room), logsumexp.address());
        let arguments = Forward { problem, output: heads, logsumexp, parts, keys_in_part: keys_in_part as u32 };
        self.launch(&ATTEND, Pass::Forward, inputs.query, count, &arguments)?;
        if count > 1 {
            let arguments = Parts {
                output: heads,
                logsumexp,
                parts,
                count: count as u32,
                width: tiling.width as u32,
                heads: problem.heads,
                factor: std::f32::consts::LOG2_E * if self.masked { 1.0 } else { problem.scale },
            };
            let grid = Grid { blocks: rows as u32, layers: 1, threads: heads.width };
            queue.launch(&JOIN_PARTS, &[Parameter::Type(self.dtype)], grid, &arguments)?;
        }
        self.deliver(output, &room)
    }

    /// Where the queries alone would leave most of the device idle, the keys are cut into parts as well.
    fn keys_in_part(&self, inputs: &Inputs, tiling: Tiling) -> usize {
        let (threads, keys) = (blocks(inputs.query, tiling) * tiling.threads(), inputs.key.shape[2]);
        let wanted = if inputs.causal { 1 } else { 256 * self.queue.gpu.context.multiprocessors / threads };
        keys.div_ceil(wanted.clamp(1, MOST_PARTS)).max(SHORTEST_PART).next_multiple_of(tiling.step)
    }

    pub(super) fn backward(&self, inputs: &Inputs, saved: [&View; 3], gradients: [&View; 3]) -> Result<()> {
        let ([doutput, output, logsumexp], queue) = (saved, self.queue);
        let (by_queries, by_keys) = (self.tiling(Pass::QueriesGradient), self.tiling(Pass::KeysGradient));
        assert!(by_queries.owned().is_multiple_of(by_keys.step), "a step would read summaries that nothing wrote");
        let (shape, problem) = (&inputs.query.shape, self.problem(inputs)?);
        let padded_queries = shape[2].next_multiple_of(by_queries.owned());
        let rooms = [self.room_for(gradients[0])?, self.room_for(gradients[1])?, self.room_for(gradients[2])?];
        let [dquery, dkey, dvalue] = rooms.each_ref().map(Heads::new);
        let mut arguments = Backward {
            problem: problem.shared_by(inputs.query, by_queries),
            output: self.readable(output)?,
            doutput: self.readable(doutput)?,
            dquery,
            dkey,
            dvalue,
            logsumexp: contiguous(queue, logsumexp, DType::F32)?.address(),
            summaries: queue.scratch(DType::F32, &[shape[0], shape[1], 3, padded_queries])?.address(),
            padded_queries: padded_queries as u64,
        };
        self.launch(&QUERIES_GRADIENT, Pass::QueriesGradient, inputs.query, 1, &arguments)?;
        arguments.problem = problem.shared_by(gradients[1], by_keys);
        self.launch(&KEYS_GRADIENT, Pass::KeysGradient, gradients[1], by_keys.width.div_ceil(128), &arguments)?;
        gradients.into_iter().zip(&rooms).try_for_each(|(gradient, room)| self.deliver(gradient, room))
    }

    /// Launches a block for each tile of the rows of `owned`.
    fn launch<A: Argument>(
        &self,
        kernel: &'static Kernel<A>,
        pass: Pass,
        owned: &View,
        layers: usize,
        arguments: &A,
    ) -> Result<()> {
        let (queue, tiling) = (self.queue, self.tiling(pass));
        let grid =
            Grid { blocks: blocks(owned, tiling) as u32, layers: layers as u32, threads: tiling.threads() as u32 };
        let function =
            kernel.function(queue.gpu, queue.current, &tiling.parameters(self.dtype, [self.masked, self.drops]))?;
        queue.current.launch_sharing(queue.stream, function, grid, tiling.shared_bytes(pass), arguments)
    }

    fn problem(&self, inputs: &Inputs) -> Result<Problem> {
        let (probability, seeds) = match inputs.dropout {
            Some((probability, seeds)) => (probability, contiguous(self.queue, seeds, DType::I64)?.address()),
            None => (0.0, 0),
        };
        Ok(Problem {
            query: self.readable(inputs.query)?,
            key: self.readable(inputs.key)?,
            value: self.readable(inputs.value)?,
            mask: if self.masked { Heads::new(inputs.mask) } else { Heads::ZERO },
            mask_step: inputs.mask.broadcast_stride(4, 3) as u32,
            heads: inputs.query.shape[1] as u32,
            group: inputs.group() as u32,
            seeds,
            threshold: (probability * 2f64.powi(32)) as u32,
            boost: (1.0 - probability).recip() as f32,
            blocks: 0,
            causal: inputs.causal.into(),
            scale: inputs.scale as f32,
        })
    }

    /// The view itself if the kernels can move its rows 16 bytes at a time, and otherwise room for a padded copy.
    fn room_for(&self, view: &View) -> Result<View> {
        let is_aligned = view.address().is_multiple_of(16)
            && (0..3).all(|dim| view.broadcast_stride(4, dim).is_multiple_of(PIECE))
            && view.shape[3].is_multiple_of(PIECE);
        if is_aligned && view.strides[3] == 1 && view.dtype == self.dtype {
            return Ok(view.clone());
        }
        let mut shape = view.shape.clone();
        shape[3] = shape[3].next_multiple_of(PIECE);
        self.queue.scratch(self.dtype, &shape)
    }

    fn readable(&self, view: &View) -> Result<Heads> {
        let (room, width) = (self.room_for(view)?, view.shape[3]);
        if room.shape[3] > width {
            copy(self.queue, &room.narrow(3, width, room.shape[3] - width), &View::zero(self.dtype))?;
        }
        copy(self.queue, &room.narrow(3, 0, width), view)?;
        Ok(Heads::new(&room))
    }

    /// Copies a result from its room, unless that is the output itself.
    fn deliver(&self, output: &View, room: &View) -> Result<()> {
        copy(self.queue, output, &room.narrow(3, 0, output.shape[3]))
    }
}

impl Problem {
    fn shared_by(self, owned: &View, tiling: Tiling) -> Problem {
        Problem { blocks: owned.shape[2].div_ceil(tiling.owned()) as u32, ..self }
    }
}

fn blocks(owned: &View, tiling: Tiling) -> usize {
    owned.shape[0] * owned.shape[1] * owned.shape[2].div_ceil(tiling.owned())
}
