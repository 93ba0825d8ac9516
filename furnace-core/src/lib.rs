//! Tensors, operations and differentiation for Furnace. Use them through the `furnace` crate.

// The derive macro names `::furnace`.
extern crate self as furnace;

mod args;
mod autocast;
pub mod backend;
mod compile;
mod complex;
mod control;
mod default_dtype;
mod defer;
mod dispatch;
mod dtype;
mod error;
#[doc(hidden)]
pub mod internal;
mod layout;
mod limits;
pub mod memory;
mod ops;
mod primitives;
mod profile;
mod program;
mod promotion;
mod quantization;
mod random;
mod scalar;
mod tensor;
mod transforms;
pub mod tree;

pub use args::{Int, Ints, Operand};
pub use autocast::{allow_tf32, autocast};
pub use backend::device::Device;
pub use compile::cache::CacheStats;
pub use compile::explain::Explanation;
pub use compile::kernel::{clear_kernel_cache, kernel_cache_stats};
pub use compile::objective::Objective;
pub use compile::{Compiled, CompiledMut, compile, compile_mut};
pub use control::chunks::{VmapOptions, vmap_with};
pub use control::trees::{cond, scan, scan_with, switch, while_loop, while_loop_with};
pub use control::{Checkpointing, LoopOptions, ScanOptions};
pub use default_dtype::{default_dtype, with_default_dtype};
pub use dispatch::Tensor;
pub use dispatch::nan::detect_nan;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result, catch};
pub use furnace_derive::Tree;
pub use half::{bf16, f16};
pub use limits::{FloatInfo, IntegerInfo};
pub use num_complex::Complex;
pub use ops::activation::{EmbeddingOptions, SoftplusOptions};
pub use ops::attention::AttentionOptions;
pub use ops::bag::{BagMode, EmbeddingBagOptions};
pub use ops::complex::{complex, polar};
pub use ops::conv::ConvOptions;
pub use ops::convert::Target;
pub use ops::ctc::CtcOptions;
pub use ops::einsum::einsum;
pub use ops::interpolate::Resize;
pub use ops::join::{cat, meshgrid, stack};
pub use ops::loss::{LossOptions, Reduction};
pub use ops::margins::{MarginOptions, TripletOptions};
pub use ops::norm::BatchNormOptions;
pub use ops::order::{QuantileInterpolation, QuantileOptions};
pub use ops::pad::PadMode;
pub use ops::patches::FoldOptions;
pub use ops::pointwise::{CloseOptions, where_};
pub use ops::pool::PoolOptions;
pub use ops::running::DiffOptions;
pub use ops::sample::{GridSampleOptions, SampleMode, SamplePadding};
pub use ops::search::UniqueOptions;
pub use ops::segment::{ScatterOptions, ScatterReduce};
pub use ops::statistics::{CovOptions, NormOptions, VarOptions};
pub use ops::stft::StftOptions;
pub use ops::subscript::{Index, Subscript};
pub use ops::{fft, linalg};
pub use profile::{Profile, ProfileRow, profile};
pub use quantization::Quantization;
pub use random::{Generator, manual_seed};
pub use scalar::{Element, Scalar};
pub use tensor::IntoTensor;
pub use tensor::readable::Readable;
pub use transforms::auxiliary::value_and_grad_with_aux;
pub use transforms::batch::vmap;
pub use transforms::check::{GradcheckOptions, gradcheck, gradcheck_with};
pub use transforms::custom::{Kept, checkpoint, custom_jvp, custom_vjp};
pub use transforms::finite;
pub use transforms::forward::{diff, jvp};
pub use transforms::higher::{curl, divergence, hessian, hvp, jacfwd, jacobian, jacrev};
pub use transforms::reverse::{Gradients, Pullback, grad, value_and_grad, vjp};
pub use transforms::solving::implicit::{implicit_fixed_point, implicit_root};
pub use transforms::taylor::{diff_n, jet, laplacian};
pub use tree::buffer::Buffer;
pub use tree::definition::{Point, Tree};
pub use tree::markers::{Frozen, Mode};
pub use tree::selector::Selector;

/// Locks a mutex whose contents no panic can leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
