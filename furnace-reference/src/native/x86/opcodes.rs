//! The vector instructions that we use, as Intel's manual lists them.

use super::assembler::Map::{self, M0F, M0F3A, M0F38};
use super::assembler::Prefix::{self, F2, F3, P66};
use super::assembler::{Opcode, Wide};
use crate::native::ir::{Binary, Shape};

const fn plain(name: &'static str, prefix: Prefix, map: Map, byte: u8) -> Opcode {
    Opcode { name: [name, ""], prefix, map, byte, wide: Wide::Never, writes_rm: false }
}

impl Opcode {
    const fn storing(self) -> Opcode {
        Opcode { writes_rm: true, ..self }
    }

    const fn wide(self) -> Opcode {
        Opcode { wide: Wide::Always, ..self }
    }

    /// The form for `f64` lanes or for `f32` lanes. Only EVEX tells them apart by the `W` bit.
    fn sized(self, shape: Shape, suffixes: [&'static str; 2]) -> Opcode {
        let wide = if shape.is_double { Wide::InEvex } else { Wide::Never };
        Opcode { name: [self.name[0], suffixes[usize::from(shape.is_double)]], wide, ..self }
    }
}

/// An instruction that has forms for vectors and for single floats.
fn arithmetic(name: &'static str, byte: u8, shape: Shape) -> Opcode {
    if shape.lanes > 1 {
        return on_vectors(name, byte, shape);
    }
    plain(name, if shape.is_double { F2 } else { F3 }, M0F, byte).sized(shape, ["ss", "sd"])
}

fn on_vectors(name: &'static str, byte: u8, shape: Shape) -> Opcode {
    plain(name, if shape.is_double { P66 } else { Prefix::None }, M0F, byte).sized(shape, ["ps", "pd"])
}

fn on_integers(name: &'static str, bytes: [u8; 2], shape: Shape) -> Opcode {
    plain(name, P66, M0F, bytes[usize::from(shape.is_double)]).sized(shape, ["d", "q"])
}

pub(super) fn binary(op: Binary, shape: Shape) -> Opcode {
    match op {
        Binary::Add => arithmetic("vadd", 0x58, shape),
        Binary::Mul => arithmetic("vmul", 0x59, shape),
        Binary::Sub => arithmetic("vsub", 0x5c, shape),
        Binary::Min => arithmetic("vmin", 0x5d, shape),
        Binary::Div => arithmetic("vdiv", 0x5e, shape),
        Binary::Max => arithmetic("vmax", 0x5f, shape),
        Binary::And => on_vectors("vand", 0x54, shape),
        Binary::Or => on_vectors("vor", 0x56, shape),
        Binary::Xor => on_vectors("vxor", 0x57, shape),
        Binary::AddBits => on_integers("vpadd", [0xfe, 0xd4], shape),
        Binary::SubBits => on_integers("vpsub", [0xfa, 0xfb], shape),
    }
}

pub(super) fn sqrt(shape: Shape) -> Opcode {
    arithmetic("vsqrt", 0x51, shape)
}

pub(super) fn compare(shape: Shape) -> Opcode {
    arithmetic("vcmp", 0xc2, shape)
}

pub(super) fn load(shape: Shape) -> Opcode {
    arithmetic(if shape.lanes > 1 { "vmovu" } else { "vmov" }, 0x10, shape)
}

pub(super) fn store(shape: Shape) -> Opcode {
    Opcode { byte: 0x11, ..load(shape) }.storing()
}

pub(super) fn broadcast(shape: Shape) -> Opcode {
    plain("vbroadcast", P66, M0F38, 0x18 + u8::from(shape.is_double)).sized(shape, ["ss", "sd"])
}

pub(super) fn round(shape: Shape) -> Opcode {
    plain("vround", P66, M0F3A, 0x08 + u8::from(shape.is_double)).sized(shape, ["ps", "pd"])
}

/// The `reg` field is 6 to shift left, and 2 to shift right.
pub(super) fn shift(name: &'static str, shape: Shape) -> Opcode {
    on_integers(name, [0x72, 0x73], shape)
}

/// Which operands a fused multiply-add multiplies, and which it adds. It always overwrites the first.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// `first * second + third`.
    AddThird,
    /// `second * third + first`.
    AddFirst,
}

pub(super) fn mul_add(order: Order, shape: Shape) -> Opcode {
    let (name, byte) = match order {
        Order::AddThird => ("vfmadd213", 0xa8),
        Order::AddFirst => ("vfmadd231", 0xb8),
    };
    let suffixes = if shape.lanes > 1 { ["ps", "pd"] } else { ["ss", "sd"] };
    let opcode = plain(name, P66, M0F38, byte + u8::from(shape.lanes == 1)).sized(shape, suffixes);
    if shape.is_double { opcode.wide() } else { opcode }
}

/// AVX2 only. The mask's register is in the high half of the immediate.
pub(super) fn blend_by_vector(shape: Shape) -> Opcode {
    plain("vblendv", P66, M0F3A, 0x4a + u8::from(shape.is_double)).sized(shape, ["ps", "pd"])
}

/// AVX2 only.
pub(super) fn signs_to_general(shape: Shape) -> Opcode {
    on_vectors("vmovmsk", 0x50, shape)
}

/// AVX-512 only, as are the next two.
pub(super) fn blend_by_mask(shape: Shape) -> Opcode {
    plain("vblendm", P66, M0F38, 0x65).sized(shape, ["ps", "pd"])
}

pub(super) fn mask_to_vector(shape: Shape) -> Opcode {
    plain("vpmovm2", F3, M0F38, 0x38).sized(shape, ["d", "q"])
}

pub(super) fn signs_to_mask(shape: Shape) -> Opcode {
    plain("vpmov", F3, M0F38, 0x39).sized(shape, ["d2m", "q2m"])
}

/// Loads one or two bytes to each lane.
pub(super) fn widen(bytes: usize, shape: Shape) -> Opcode {
    match (bytes, shape.is_double) {
        (1, false) => plain("vpmovzxbd", P66, M0F38, 0x31),
        (1, true) => plain("vpmovzxbq", P66, M0F38, 0x32),
        _ => plain("vpmovzxwd", P66, M0F38, 0x33),
    }
}

/// Stores one or two bytes of each lane. AVX-512 only.
pub(super) fn narrow(bytes: usize, shape: Shape) -> Opcode {
    match (bytes, shape.is_double) {
        (1, false) => plain("vpmovdb", F3, M0F38, 0x31).storing(),
        (1, true) => plain("vpmovqb", F3, M0F38, 0x32).storing(),
        _ => plain("vpmovdw", F3, M0F38, 0x33).storing(),
    }
}

/// From a float of this shape to one of the other precision.
pub(super) fn change_precision(from: Shape) -> Opcode {
    let opcode = arithmetic("vcvt", 0x5a, from);
    Opcode { name: ["vcvt", if from.is_double { "sd2ss" } else { "ss2sd" }], ..opcode }
}

pub(super) fn from_integer(shape: Shape) -> Opcode {
    arithmetic("vcvtsi2", 0x2a, shape).wide()
}

pub(super) const COPY: Opcode = plain("vmovaps", Prefix::None, M0F, 0x28);
pub(super) const STORE_UNCACHED: Opcode = plain("vmovntps", Prefix::None, M0F, 0x2b).storing();
pub(super) const DUPLICATE_EVEN_LANES: Opcode = plain("vmovsldup", F3, M0F, 0x12);
pub(super) const FROM_GENERAL: Opcode = plain("vmovq", P66, M0F, 0x6e).wide();
pub(super) const TO_GENERAL: Opcode = plain("vmovq", P66, M0F, 0x7e).wide().storing();
pub(super) const FROM_HALVES: Opcode = plain("vcvtph2ps", P66, M0F38, 0x13);
pub(super) const TO_HALVES: Opcode = plain("vcvtps2ph", P66, M0F3A, 0x1d).storing();

// These have only a VEX form.
pub(super) const EXTRACT_HALF: Opcode = plain("vextracti128", P66, M0F3A, 0x39).storing();
pub(super) const PACK_TO_SHORTS: Opcode = plain("vpackusdw", P66, M0F38, 0x2b);
pub(super) const PACK_TO_BYTES: Opcode = plain("vpackuswb", P66, M0F, 0x67);
pub(super) const MASK_TO_GENERAL: Opcode = plain("kmovw", Prefix::None, M0F, 0x93);
pub(super) const TEST_MASK: Opcode = plain("kortestw", Prefix::None, M0F, 0x98);
