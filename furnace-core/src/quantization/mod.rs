//! The block formats of GGUF files, in which quantised tensors keep their elements.

pub(crate) mod decode;
pub(crate) mod encode;

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind};

/// Declares [`Quantization`] from a table: the variant, its name, and the elements and the bytes of a block.
macro_rules! formats {
    ($($(#[doc = $doc:literal])+ $format:ident $name:literal $len:literal $bytes:literal,)*) => {
        /// How a quantised tensor keeps its elements: each row is cut into blocks, which hold small integers and their scale.
        ///
        /// The formats are those of GGUF files, byte for byte. All can be loaded and used. `Q8_0` and `Q4_0` can also be
        /// [made](crate::Tensor::quantize), and the CPU multiplies by them without dequantising the matrix.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Quantization {
            $($(#[doc = $doc])+ $format,)*
        }

        impl Quantization {
            /// Every format.
            pub const ALL: &'static [Quantization] = &[$(Quantization::$format),*];

            /// The name that llama.cpp uses, such as `q4_0`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Quantization::$format => $name,)*
                }
            }

            /// The elements in a block.
            pub const fn block_len(self) -> usize {
                match self {
                    $(Quantization::$format => $len,)*
                }
            }

            /// The bytes of a block.
            pub const fn block_bytes(self) -> usize {
                match self {
                    $(Quantization::$format => $bytes,)*
                }
            }
        }
    };
}

formats! {
    /// 8 bits, with a scale for every 32 elements.
    Q8_0 "q8_0" 32 34,
    /// 4 bits, with a scale for every 32 elements.
    Q4_0 "q4_0" 32 18,
    /// 4 bits, with a scale and an offset for every 32 elements.
    Q4_1 "q4_1" 32 20,
    /// 5 bits, with a scale for every 32 elements.
    Q5_0 "q5_0" 32 22,
    /// 5 bits, with a scale and an offset for every 32 elements.
    Q5_1 "q5_1" 32 24,
    /// 2 bits, with a quantised scale and offset for every 16 of 256 elements.
    Q2K "q2_K" 256 84,
    /// 3 bits, with a quantised scale for every 16 of 256 elements.
    Q3K "q3_K" 256 110,
    /// 4 bits, with a quantised scale and offset for every 32 of 256 elements.
    Q4K "q4_K" 256 144,
    /// 5 bits, with a quantised scale and offset for every 32 of 256 elements.
    Q5K "q5_K" 256 176,
    /// 6 bits, with a quantised scale for every 16 of 256 elements.
    Q6K "q6_K" 256 210,
    /// 4 bits that choose among unevenly spaced levels, with a scale for every 32 elements.
    Iq4Nl "iq4_nl" 32 18,
    /// The levels of `Iq4Nl`, with a quantised scale for every 32 of 256 elements.
    Iq4Xs "iq4_xs" 256 136,
}

impl Quantization {
    /// The shape of the elements in blocks of this shape.
    pub(crate) fn shape_of(self, blocks: &[usize]) -> crate::layout::Dims {
        let mut shape = crate::layout::Dims::from_slice(blocks);
        shape[blocks.len() - 1] = (blocks[blocks.len() - 1] / self.block_bytes()).saturating_mul(self.block_len());
        shape
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads a [name](Quantization::name), in either case.
impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Quantization, Error> {
        let found = Quantization::ALL.iter().find(|format| format.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| {
            let names: Vec<&str> = Quantization::ALL.iter().map(|format| format.name()).collect();
            Error::new(ErrorKind::Value, "Quantization", format_args!("{name:?} is none of {}", names.join(", ")))
        })
    }
}
