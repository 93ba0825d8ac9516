#![doc = include_str!("../README.md")]

pub use furnace_core::{
    AttentionOptions, BatchNormOptions, Buffer, CacheStats, Checkpointing, CloseOptions, Compiled, CompiledMut,
    Complex, ConvOptions, CovOptions, DType, Device, Element, EmbeddingOptions, Error, ErrorKind, Explanation, Frozen,
    Generator, GradcheckOptions, Gradients, Index, Int, IntoTensor, Ints, Kept, LoopOptions, LossOptions, Mode,
    NormOptions, Objective, Operand, PadMode, Point, PoolOptions, Profile, ProfileRow, Pullback, Quantization,
    Reduction, Resize, Result, Scalar, ScanOptions, ScatterOptions, ScatterReduce, Selector, SoftplusOptions,
    StftOptions, Subscript, Target, Tensor, Tree, VarOptions, VmapOptions, allow_tf32, autocast, backend, bf16, cat,
    catch, checkpoint, clear_kernel_cache, compile, compile_mut, complex, cond, curl, custom_jvp, custom_vjp,
    detect_nan, diff, diff_n, divergence, einsum, f16, finite, grad, gradcheck, gradcheck_with, hessian, hvp,
    implicit_fixed_point, implicit_root, jacfwd, jacobian, jacrev, jet, jvp, kernel_cache_stats, laplacian, linalg,
    manual_seed, memory, meshgrid, polar, profile, scan, scan_with, stack, switch, tree, value_and_grad,
    value_and_grad_with_aux, vjp, vmap, vmap_with, where_, while_loop, while_loop_with,
};
pub use furnace_core::{
    BagMode, CtcOptions, DiffOptions, EmbeddingBagOptions, FloatInfo, FoldOptions, GridSampleOptions, IntegerInfo,
    MarginOptions, QuantileInterpolation, QuantileOptions, Readable, SampleMode, SamplePadding, TripletOptions,
    UniqueOptions, default_dtype, with_default_dtype,
};
#[cfg(feature = "ndarray")]
pub use furnace_device::from_ndarray;
pub use furnace_device::{
    arange, bartlett_window, blackman_window, cpu, cuda, cuda_device_count, default_device, eye, fori_loop,
    fori_loop_with, from_fn, from_slice, full, hamming_window, hamming_window_with, hann_window, linspace, logspace,
    ones, rand, randint, randn, randperm, tensor, with_default_device, zeros,
};
#[doc(inline)]
pub use furnace_distributed as distributed;
pub use furnace_nn::io::{load, save};
pub use furnace_nn::{Module, data, distributions, io, nn, optim, tensorboard};
pub use furnace_reference::{instruction_set, num_threads};
#[doc(inline)]
pub use furnace_solve as solve;

/// Discrete Fourier transforms of any length, as in `torch.fft`.
///
/// `f64` and `c128` are transformed in double precision, and all other dtypes in single.
///
/// ```
/// use furnace::{fft, tensor};
///
/// let x = tensor([1.0, 0.0, -1.0, 0.0]);
/// assert_eq!(fft::rfft(&x).abs(), tensor([0.0, 2.0, 0.0]));
/// assert!(fft::irfft(&fft::rfft(&x)).allclose(&x));
/// ```
pub mod fft {
    #[doc(inline)]
    pub use furnace_core::fft::*;
    #[doc(inline)]
    pub use furnace_device::{fftfreq, rfftfreq};
}

/// What nearly every program uses: `use furnace::prelude::*;`.
pub mod prelude {
    pub use crate::data::Dataset;
    #[cfg(feature = "ndarray")]
    pub use crate::from_ndarray;
    pub use crate::{
        AttentionOptions, Buffer, Checkpointing, Compiled, CompiledMut, ConvOptions, DType, Device, Frozen, Generator,
        Index, LoopOptions, LossOptions, Mode, Module, Objective, PadMode, PoolOptions, Quantization, Reduction,
        Resize, ScanOptions, ScatterReduce, Selector, Tensor, Tree, VmapOptions, arange, autocast, cat, catch,
        checkpoint, compile, compile_mut, cond, cpu, cuda, cuda_device_count, curl, custom_jvp, custom_vjp, data,
        default_device, diff, diff_n, distributions, divergence, einsum, eye, fft, fori_loop, fori_loop_with, from_fn,
        from_slice, full, grad, gradcheck, hessian, hvp, jacfwd, jacobian, jacrev, jet, jvp, laplacian, linalg,
        linspace, load, logspace, manual_seed, meshgrid, nn, ones, optim, profile, rand, randint, randn, randperm,
        save, scan, scan_with, solve, stack, switch, tensor, tree, value_and_grad, value_and_grad_with_aux, vjp, vmap,
        vmap_with, where_, while_loop, while_loop_with, with_default_device, with_default_dtype, zeros,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../docs/tutorial.md")]
mod tutorial_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/training.md")]
mod training {}

#[cfg(doctest)]
#[doc = include_str!("../docs/recipes.md")]
mod recipes_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/tensors.md")]
mod tensors_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/complex.md")]
mod complex_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/differentiation.md")]
mod differentiation_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/compile.md")]
mod compile_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/loops.md")]
mod loops_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/profiling.md")]
mod profiling_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/data.md")]
mod data_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/files.md")]
mod files_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/language.md")]
mod language_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/cuda.md")]
mod cuda_page {}

#[cfg(doctest)]
#[doc = include_str!("../docs/distributed.md")]
mod distributed_page {}
