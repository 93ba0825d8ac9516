//! cuBLAS, for batched matrix products.

use std::ffi::c_void;
use std::ptr::{self, null_mut};
use std::sync::OnceLock;

use cudarc::cublas::sys::{self, cublasComputeType_t as Compute, cublasOperation_t as Operation, cudaDataType};
use furnace_core::{DType, Error, ErrorKind, Result};

use super::libraries::Library;
use super::{Current, Handle, Stream, device_error};

macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: the host pointers are to live values of the types that are stated beside them, and the handle is ours alone.
        match unsafe { sys::$function($($argument),*) } {
            sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
            sys::cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => {
                Err(Error::new(ErrorKind::OutOfMemory, "cuda", "cuBLAS ran out of device memory"))
            }
            status => Err(device_error(format_args!("{} failed with {status:?}", stringify!($function)))),
        }
    };
}

/// Loads a cuBLAS that a driver for CUDA `driver` can run.
pub(super) fn load(driver: u32) -> Result<()> {
    static LOADED: OnceLock<Result<()>> = OnceLock::new();
    let library =
        Library { name: "cublas", title: "cuBLAS", wheel: "nvidia-cublas", is_present: sys::is_culib_present };
    let major = || {
        let mut major = 0;
        call!(cublasGetProperty(sys::libraryPropertyType::MAJOR_VERSION, &mut major)).map(|()| major)
    };
    LOADED.get_or_init(|| library.load(driver, major)).clone()
}

/// A batch of matrices, each of which is row-major or, if `transposed`, column-major.
#[derive(Clone, Copy)]
pub(crate) struct Matrices {
    pub(crate) address: u64,
    pub(crate) dtype: DType,
    pub(crate) transposed: bool,
    /// The step from one stored row to the next.
    pub(crate) leading: usize,
    pub(crate) batch_stride: usize,
}

/// `output = scale * a b`, or that added to it. The output is row-major, and `a` is `[rows, inner]`.
pub(crate) struct Product {
    pub(crate) output: Matrices,
    pub(crate) a: Matrices,
    pub(crate) b: Matrices,
    pub(crate) batch: usize,
    pub(crate) rows: usize,
    pub(crate) inner: usize,
    pub(crate) columns: usize,
    pub(crate) scale: f64,
    pub(crate) add: bool,
}

pub(crate) struct Blas {
    handle: Handle<sys::cublasContext>,
    stream: Option<Stream>,
    /// An address and a size. With memory of ours, cuBLAS allocates none while a graph is captured.
    workspace: (u64, usize),
}

impl Blas {
    pub(crate) fn new(_: Current, workspace: (u64, usize)) -> Result<Blas> {
        let mut handle = null_mut();
        call!(cublasCreate_v2(&mut handle))?;
        call!(cublasSetMathMode(handle, sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION))?;
        Ok(Blas { handle: Handle(handle), stream: None, workspace })
    }

    pub(crate) fn multiply(&mut self, _: Current, stream: Stream, product: &Product) -> Result<()> {
        let device = |address: u64| ptr::without_provenance_mut::<c_void>(address as usize);
        if self.stream.is_none_or(|last| last.0 != stream.0) {
            self.stream = None;
            call!(cublasSetStream_v2(self.handle.0, stream.0.cast()))?;
            // Setting the stream has reset it.
            call!(cublasSetWorkspace_v2(self.handle.0, device(self.workspace.0), self.workspace.1))?;
            self.stream = Some(stream);
        }
        let &Product { output, a, b, batch, rows, inner, columns, scale, add } = product;
        let sizes = [batch, rows, inner, columns, output.leading, a.leading, b.leading];
        if sizes.iter().any(|&size| i32::try_from(size).is_err()) {
            let problem =
                format!("cuBLAS takes sizes below 2³¹, not {batch} of [{rows}, {inner}] by [{inner}, {columns}]");
            return Err(Error::new(ErrorKind::Shape, "matmul", problem));
        }
        let kind = |matrices: Matrices| match matrices.dtype {
            DType::F16 => cudaDataType::CUDA_R_16F,
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            DType::F32 => cudaDataType::CUDA_R_32F,
            _ => cudaDataType::CUDA_R_64F,
        };
        let operation =
            |matrices: Matrices| if matrices.transposed { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N };
        // The factors have the type that is computed in, not that of the matrices.
        let doubles = [scale, f64::from(u8::from(add))];
        let singles = doubles.map(|factor| factor as f32);
        let (compute, [alpha, beta]): (_, [*const c_void; 2]) = match a.dtype {
            DType::F64 => (Compute::CUBLAS_COMPUTE_64F, doubles.each_ref().map(|factor| ptr::from_ref(factor).cast())),
            _ => (Compute::CUBLAS_COMPUTE_32F, singles.each_ref().map(|factor| ptr::from_ref(factor).cast())),
        };
        // cuBLAS is column-major, and so sees the transposed product, `bᵀ aᵀ`.
        call!(cublasGemmStridedBatchedEx(
            self.handle.0,
            operation(b),
            operation(a),
            columns as i32,
            rows as i32,
            inner as i32,
            alpha,
            device(b.address),
            kind(b),
            b.leading as i32,
            b.batch_stride as i64,
            device(a.address),
            kind(a),
            a.leading as i32,
            a.batch_stride as i64,
            beta,
            device(output.address),
            kind(output),
            output.leading as i32,
            output.batch_stride as i64,
            batch as i32,
            compute,
            sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
        ))
    }
}
