//! Complex tensors, each of which is a pair of real ones.
//!
//! The pair is the outermost thing about a tensor: it is the parts that transformations track. A primitive that meets a complex
//! operand is done on parts ([`rules`]), and a tree shows its transformations two real leaves for each complex one. So tapes,
//! programs and backends see only real tensors, and a derivative is that of the real view, which is PyTorch's convention.

mod functions;
pub(crate) mod linalg;
pub(crate) mod rules;

pub(crate) use functions::sign;
