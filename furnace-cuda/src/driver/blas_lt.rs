//! cuBLASLt, for products that add a bias and apply an activation as they write their result.

use std::ffi::{c_int, c_void};
use std::num::NonZeroUsize;
use std::ptr::{self, null_mut};
use std::sync::OnceLock;

use furnace_core::{DType, Result};
use lru::LruCache;

use super::blas::{self, Compute, Kind, check};
use super::libraries::{Found, Library, functions};
use super::{Current, Handle, Stream};

const LIBRARY: Library = Library { name: "cublasLt", title: "cuBLASLt", needs: &[], ..blas::LIBRARY };
/// Every address must be a multiple of this.
pub(crate) const ALIGNMENT: u64 = 16;
/// No more plans than this are kept, so that ever new shapes cannot fill the host's memory.
const MOST_PLANS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

type Object = *mut c_void;

functions! {
    struct Functions {
        cublasLtGetProperty(c_int, *mut c_int);
        cublasLtCreate(*mut Object);
        cublasLtMatmulDescCreate(*mut Object, Compute, Kind);
        cublasLtMatmulDescSetAttribute(Object, c_int, *const c_void, usize);
        cublasLtMatmulDescDestroy(Object);
        cublasLtMatrixLayoutCreate(*mut Object, Kind, u64, u64, i64);
        cublasLtMatrixLayoutDestroy(Object);
        cublasLtMatmulPreferenceCreate(*mut Object);
        cublasLtMatmulPreferenceSetAttribute(Object, c_int, *const c_void, usize);
        cublasLtMatmulPreferenceDestroy(Object);
        cublasLtMatmulAlgoGetHeuristic(Object, Object, Object, Object, Object, Object, Object, c_int, *mut Plan, *mut c_int);
        cublasLtMatmul(
            Object, Object, *const f32, u64, Object, u64, Object, *const f32, u64, Object, u64, Object,
            *const [u64; 8], u64, usize, Object,
        );
    }
}

macro_rules! call {
    ($functions:ident.$function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: the host pointers are to live values of the sizes given, and the objects are alive and ours alone.
        check(stringify!($function), unsafe { ($functions.$function)($($argument),*) })
    };
}

/// The library's functions and its version.
fn load() -> Result<&'static (Functions, [c_int; 3])> {
    static LOADED: OnceLock<Result<(Functions, [c_int; 3])>> = OnceLock::new();
    let driver = super::start()?;
    let examine = |library| {
        let (functions, mut version) = (Functions::look_up(library)?, [0; 3]);
        for (property, number) in (0..).zip(&mut version) {
            call!(functions.cublasLtGetProperty(property, number)).ok()?;
        }
        let suits = (12..=driver).contains(&(version[0] as u32));
        Some(if suits { Found::Suitable((functions, version)) } else { Found::Unsuitable(version[0].to_string()) })
    };
    LOADED.get_or_init(|| LIBRARY.load(driver, examine)).as_ref().map_err(Clone::clone)
}

pub(crate) fn version() -> Result<[c_int; 3]> {
    load().map(|(_, version)| *version)
}

/// What follows a product. The numbers are those of `cublasLtEpilogue_t`.
///
/// Its ReLU is left out, since nothing promises that a NaN passes through that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Epilogue {
    Bias = 4,
    BiasAndTanhGelu = 36,
}

/// `epilogue(a b)` in `f16` or `bf16`, where `a` is `[rows, inner]`. The result is contiguous.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Linear {
    pub(crate) dtype: DType,
    pub(crate) rows: usize,
    pub(crate) inner: usize,
    pub(crate) columns: usize,
    /// For `a` and `b`, as in [`blas::Matrices`].
    pub(crate) transposed: [bool; 2],
    pub(crate) leading: [usize; 2],
    pub(crate) epilogue: Epilogue,
}

/// A `cublasLtMatmulHeuristicResult_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Plan {
    algorithm: [u64; 8],
    pub(crate) workspace_bytes: usize,
    status: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

/// A descriptor, and the function that destroys it.
struct Owned(Object, unsafe extern "C" fn(Object) -> c_int);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the descriptor is alive and of the function's kind, and nothing else has it.
        unsafe { self.1(self.0) };
    }
}

/// A handle, which is never destroyed.
pub(crate) struct BlasLt {
    functions: &'static Functions,
    handle: Handle<c_void>,
    plans: LruCache<Linear, Option<Plan>>,
}

impl BlasLt {
    pub(crate) fn new(_: Current) -> Result<BlasLt> {
        let ((functions, _), mut handle) = (load()?, null_mut());
        call!(functions.cublasLtCreate(&mut handle))?;
        Ok(BlasLt { functions, handle: Handle(handle), plans: LruCache::new(MOST_PLANS) })
    }

    /// The best way that needs no more than `most_bytes` of workspace, if cuBLASLt has one.
    pub(crate) fn plan(&mut self, _: Current, linear: &Linear, most_bytes: usize) -> Option<Plan> {
        if let Some(&plan) = self.plans.get(linear) {
            return plan;
        }
        // Whatever keeps cuBLASLt from planning, the caller has another way.
        let plan = self.search(linear, most_bytes as u64).ok().flatten();
        self.plans.put(*linear, plan);
        plan
    }

    fn search(&self, linear: &Linear, most_bytes: u64) -> Result<Option<Plan>> {
        const MAX_WORKSPACE_BYTES: c_int = 1;
        const REDUCTION_SCHEME_MASK: c_int = 3;
        const MIN_ALIGNMENTS: [c_int; 4] = [5, 6, 7, 8];
        // The other schemes round partial sums to 16 bits.
        const IN_COMPUTE_TYPE: u32 = 2;
        let (functions, mut preference) = (self.functions, null_mut());
        call!(functions.cublasLtMatmulPreferenceCreate(&mut preference))?;
        let preference = Owned(preference, functions.cublasLtMatmulPreferenceDestroy);
        call!(functions.cublasLtMatmulPreferenceSetAttribute(
            preference.0,
            MAX_WORKSPACE_BYTES,
            pointer_to(&most_bytes),
            8
        ))?;
        let alignments = MIN_ALIGNMENTS.map(|attribute| (attribute, ALIGNMENT as u32));
        for (attribute, value) in alignments.into_iter().chain([(REDUCTION_SCHEME_MASK, IN_COMPUTE_TYPE)]) {
            call!(functions.cublasLtMatmulPreferenceSetAttribute(preference.0, attribute, pointer_to(&value), 4))?;
        }
        // Only the alignment of the bias's address matters here.
        let [operation, b, a, result] = &self.describe(linear, ALIGNMENT)?;
        let (handle, mut plan, mut count) = (self.handle.0, Plan::default(), 0);
        call!(functions.cublasLtMatmulAlgoGetHeuristic(
            handle,
            operation.0,
            b.0,
            a.0,
            result.0,
            result.0,
            preference.0,
            1,
            &mut plan,
            &mut count
        ))?;
        Ok((count == 1 && plan.status == 0).then_some(plan))
    }

    /// Takes the addresses of the result, `a`, `b` and the bias.
    pub(crate) fn run(
        &mut self,
        _: Current,
        stream: Stream,
        linear: &Linear,
        plan: &Plan,
        [at_result, at_a, at_b, at_bias]: [u64; 4],
        workspace: u64,
    ) -> Result<()> {
        let (functions, [operation, b, a, result]) = (self.functions, &self.describe(linear, at_bias)?);
        call!(functions.cublasLtMatmul(
            self.handle.0,
            operation.0,
            &1.0,
            at_b,
            b.0,
            at_a,
            a.0,
            &0.0,
            at_result,
            result.0,
            at_result,
            result.0,
            &plan.algorithm,
            workspace,
            plan.workspace_bytes,
            stream.0.cast(),
        ))
    }

    /// The operation, `b`, `a` and the result. cuBLASLt is column-major, and so sees the transposed product, `bᵀ aᵀ`.
    fn describe(&self, linear: &Linear, bias: u64) -> Result<[Owned; 4]> {
        const TRANSPOSE_FIRST: c_int = 3;
        const TRANSPOSE_SECOND: c_int = 4;
        const EPILOGUE: c_int = 7;
        const BIAS_POINTER: c_int = 8;
        let &Linear { dtype, rows, inner, columns, transposed, leading, epilogue } = linear;
        let (functions, mut operation) = (self.functions, null_mut());
        call!(functions.cublasLtMatmulDescCreate(&mut operation, Compute::F32, Kind::F32))?;
        let operation = Owned(operation, functions.cublasLtMatmulDescDestroy);
        let settings = [
            (TRANSPOSE_FIRST, transposed[1].into()),
            (TRANSPOSE_SECOND, transposed[0].into()),
            (EPILOGUE, epilogue as u32),
        ];
        for (attribute, value) in settings {
            call!(functions.cublasLtMatmulDescSetAttribute(operation.0, attribute, pointer_to::<u32>(&value), 4))?;
        }
        call!(functions.cublasLtMatmulDescSetAttribute(operation.0, BIAS_POINTER, pointer_to(&bias), 8))?;
        let kind = if dtype == DType::F16 { Kind::F16 } else { Kind::BF16 };
        let layout = |rows: usize, columns: usize, transposed: bool, leading: usize| {
            let (mut layout, [adjacent, apart]) =
                (null_mut(), if transposed { [rows, columns] } else { [columns, rows] });
            call!(functions.cublasLtMatrixLayoutCreate(
                &mut layout,
                kind,
                adjacent as u64,
                apart as u64,
                leading as i64
            ))
            .map(|()| Owned(layout, functions.cublasLtMatrixLayoutDestroy))
        };
        Ok([
            operation,
            layout(inner, columns, transposed[1], leading[1])?,
            layout(rows, inner, transposed[0], leading[0])?,
            layout(rows, columns, false, columns)?,
        ])
    }
}

fn pointer_to<T>(value: &T) -> *const c_void {
    ptr::from_ref(value).cast()
}
