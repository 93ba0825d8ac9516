//! How attention's kernels for tensor cores cut their work into tiles.

use furnace_core::DType;

use crate::launch::Parameter;

/// The widest head whose sums fit in a warp's registers.
pub(super) const WIDEST_HEAD: usize = 256;
/// The rows of one product on the tensor cores.
const TILE: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    Forward,
    QueriesGradient,
    KeysGradient,
}

/// The `Tiling` of `tiles.cu`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    /// The length that rows are padded to.
    pub(super) width: usize,
    /// The tiles of 16 rows that a warp owns. With two, each read of shared memory feeds twice as many products.
    tiles: usize,
    warps: usize,
    /// The rows of the other side that pass through shared memory at once.
    pub(super) step: usize,
    /// Whether a warp keeps its own rows in registers.
    in_registers: bool,
}

impl Tiling {
    /// The largest tiles that spill no register, and that fit in `most_shared` bytes. A mask or dropout makes a kernel `busy`.
    pub(super) fn new(pass: Pass, width: usize, busy: bool, most_shared: usize) -> Tiling {
        let width = width.next_multiple_of(if width > 128 { 2 * TILE } else { TILE });
        let (tiles, step, in_registers) = match (pass, width, busy) {
            (Pass::Forward, ..=64, false) => (2, 64, true),
            (Pass::Forward, ..=128, false) => (2, 32, false),
            (Pass::Forward, ..=128, true) => (1, 64, true),
            (Pass::Forward, ..) => (1, 32, false),
            (_, ..=64, false) => (1, 64, true),
            (_, ..=64, true) => (1, 32, true),
            (_, ..=128, _) => (1, 32, false),
            _ => (1, 16, false),
        };
        let mut tiling = Tiling { width, tiles, warps: 4, step, in_registers };
        if tiling.shared_bytes(pass) > most_shared {
            tiling.warps /= 2;
        }
        tiling
    }

    /// For a forward pass with so few queries that one warp can own them all, as when a model writes one token at a time.
    pub(super) fn for_few_queries(self, queries: usize) -> Tiling {
        if queries <= TILE { Tiling { tiles: 1, warps: 1, step: 32, ..self } } else { self }
    }

    /// The rows that a block owns.
    pub(super) fn owned(self) -> usize {
        TILE * self.tiles * self.warps
    }

    pub(super) fn threads(self) -> usize {
        32 * self.warps
    }

    /// The block's own rows of one or two matrices, and two stages of two others.
    pub(super) fn shared_bytes(self, pass: Pass) -> usize {
        let own_rows = if pass == Pass::Forward { self.owned() } else { 2 * self.owned() };
        let summaries = if pass == Pass::KeysGradient { 2 * 3 * self.step * size_of::<f32>() } else { 0 };
        (own_rows + 4 * self.step) * (self.width + 8) * size_of::<u16>() + summaries
    }

    pub(super) fn parameters(self, dtype: DType, [masked, drops]: [bool; 2]) -> [Parameter; 8] {
        let number = |value: usize| Parameter::Number(value as u8);
        [
            Parameter::Type(dtype),
            number(self.width / TILE),
            number(self.tiles),
            number(self.warps),
            number(self.step),
            Parameter::flag(self.in_registers),
            Parameter::flag(masked),
            Parameter::flag(drops),
        ]
    }
}
