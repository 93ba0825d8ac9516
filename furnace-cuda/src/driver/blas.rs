//! cuBLAS, for batched matrix products.

use std::ffi::{c_int, c_void};
use std::ptr::{self, null_mut};
use std::sync::OnceLock;

use furnace_core::{DType, Error, ErrorKind, Result};

use super::libraries::{Found, Library, functions};
use super::{Current, Handle, Stream, device_error};

pub(super) const LIBRARY: Library = Library {
    name: "cublas",
    title: "cuBLAS",
    wheels: ["nvidia-cublas-cu12", "nvidia-cublas"],
    own_version: None,
    needs: &["cublasLt"],
};

type Object = *mut c_void;
type Factor = *const c_void;

// cudarc has these too, but takes ten seconds to build them.
const MAJOR_VERSION: c_int = 0;
const NO_REDUCED_PRECISION_SUMS: c_int = 16;
const DEFAULT_ALGORITHM: c_int = -1;

/// `cudaDataType`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) enum Kind {
    F32 = 0,
    F64 = 1,
    F16 = 2,
    BF16 = 14,
}

/// `cublasComputeType_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) enum Compute {
    F32 = 68,
    F64 = 70,
    Tf32 = 77,
}

/// `cublasOperation_t`
#[derive(Clone, Copy)]
#[repr(C)]
enum Operation {
    Plain = 0,
    Transposed = 1,
}

functions! {
    struct Functions {
        cublasGetProperty(c_int, *mut c_int);
        cublasCreate_v2(*mut Object);
        cublasSetMathMode(Object, c_int);
        cublasSetStream_v2(Object, Object);
        cublasSetWorkspace_v2(Object, u64, usize);
        cublasGemmStridedBatchedEx(
            Object, Operation, Operation, i32, i32, i32, Factor, u64, Kind, i32, i64, u64, Kind, i32, i64,
            Factor, u64, Kind, i32, i64, i32, Compute, c_int,
        );
        cublasGemmStridedBatchedEx_64(
            Object, Operation, Operation, i64, i64, i64, Factor, u64, Kind, i64, i64, u64, Kind, i64, i64,
            Factor, u64, Kind, i64, i64, i64, Compute, c_int,
        );
    }
}

pub(super) fn check(call: &str, status: c_int) -> Result<()> {
    const ALLOC_FAILED: c_int = 3;
    match status {
        0 => Ok(()),
        ALLOC_FAILED => Err(Error::new(ErrorKind::OutOfMemory, "cuda", "cuBLAS ran out of device memory")),
        _ => Err(device_error(format_args!("{call} failed with status {status}; CUBLASLT_LOG_LEVEL=1 may say why"))),
    }
}

macro_rules! call {
    ($functions:ident.$function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: the host pointers are to live values of the types that are stated beside them, and the handle is ours alone.
        check(stringify!($function), unsafe { ($functions.$function)($($argument),*) })
    };
}

/// The functions of a cuBLAS that the driver can run.
fn load() -> Result<&'static Functions> {
    static LOADED: OnceLock<Result<Functions>> = OnceLock::new();
    let driver = super::start()?;
    let examine = |library| {
        let (functions, mut major) = (Functions::look_up(library)?, 0);
        call!(functions.cublasGetProperty(MAJOR_VERSION, &mut major)).ok()?;
        let suits = (12..=driver).contains(&(major as u32));
        Some(if suits { Found::Suitable(functions) } else { Found::Unsuitable(major.to_string()) })
    };
    LOADED.get_or_init(|| LIBRARY.load(driver, examine)).as_ref().map_err(Error::clone)
}

/// Fails with an error that says what to install.
pub(super) fn expect_installed() -> Result<()> {
    load().map(drop)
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
    pub(crate) tf32: bool,
}

pub(crate) struct Blas {
    functions: &'static Functions,
    handle: Handle<c_void>,
    stream: Option<Stream>,
    /// An address and a size. With memory of ours, cuBLAS allocates none while a graph is captured.
    workspace: (u64, usize),
    /// Whether small products also take the entry point for sizes of 64 bits.
    always_wide: bool,
}

impl Blas {
    pub(crate) fn new(_: Current, workspace: (u64, usize), always_wide: bool) -> Result<Blas> {
        let (functions, mut handle) = (load()?, null_mut());
        call!(functions.cublasCreate_v2(&mut handle))?;
        call!(functions.cublasSetMathMode(handle, NO_REDUCED_PRECISION_SUMS))?;
        Ok(Blas { functions, handle: Handle(handle), stream: None, workspace, always_wide })
    }

    pub(crate) fn multiply(&mut self, _: Current, stream: Stream, product: &Product) -> Result<()> {
        let functions = self.functions;
        if self.stream.is_none_or(|last| last.0 != stream.0) {
            self.stream = None;
            call!(functions.cublasSetStream_v2(self.handle.0, stream.0.cast()))?;
            // Setting the stream has reset it.
            call!(functions.cublasSetWorkspace_v2(self.handle.0, self.workspace.0, self.workspace.1))?;
            self.stream = Some(stream);
        }
        let &Product { output, a, b, batch, rows, inner, columns, scale, add, tf32 } = product;
        let kind = |matrices: Matrices| match matrices.dtype {
            DType::F16 => Kind::F16,
            DType::BF16 => Kind::BF16,
            DType::F32 => Kind::F32,
            _ => Kind::F64,
        };
        let operation = |matrices: Matrices| if matrices.transposed { Operation::Transposed } else { Operation::Plain };
        // The factors have the type that is computed in, not that of the matrices.
        let doubles = [scale, f64::from(u8::from(add))];
        let singles = doubles.map(|factor| factor as f32);
        let (compute, [alpha, beta]): (_, [*const c_void; 2]) = match a.dtype {
            DType::F64 => (Compute::F64, doubles.each_ref().map(|factor| ptr::from_ref(factor).cast())),
            dtype => {
                let compute = if tf32 && dtype == DType::F32 { Compute::Tf32 } else { Compute::F32 };
                (compute, singles.each_ref().map(|factor| ptr::from_ref(factor).cast()))
            }
        };
        // cuBLAS is column-major, and so sees the transposed product, `bᵀ aᵀ`.
        macro_rules! multiply {
            ($function:ident, $size:ty) => {
                call!(functions.$function(
                    self.handle.0,
                    operation(b),
                    operation(a),
                    columns as $size,
                    rows as $size,
                    inner as $size,
                    alpha,
                    b.address,
                    kind(b),
                    b.leading as $size,
                    b.batch_stride as i64,
                    a.address,
                    kind(a),
                    a.leading as $size,
                    a.batch_stride as i64,
                    beta,
                    output.address,
                    kind(output),
                    output.leading as $size,
                    output.batch_stride as i64,
                    batch as $size,
                    compute,
                    DEFAULT_ALGORITHM,
                ))
            };
        }
        let sizes = [batch, rows, inner, columns, output.leading, a.leading, b.leading];
        if self.always_wide || sizes.iter().any(|&size| i32::try_from(size).is_err()) {
            multiply!(cublasGemmStridedBatchedEx_64, i64)
        } else {
            multiply!(cublasGemmStridedBatchedEx, i32)
        }
    }
}
