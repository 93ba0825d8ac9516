//! cuDNN, for convolution and its gradients.

use std::ffi::{c_int, c_void};
use std::num::NonZeroUsize;
use std::ptr::null_mut;
use std::sync::OnceLock;

use furnace_core::{DType, Error, ErrorKind, Result};
use lru::LruCache;

use super::libraries::{Found, Library, functions};
use super::{Current, Handle, Stream, device_error};

pub(super) const LIBRARY: Library = Library {
    name: "cudnn",
    title: "cuDNN",
    wheels: ["nvidia-cudnn-cu12", "nvidia-cudnn-cu13"],
    own_version: Some(9),
    needs: &["cudnn_graph", "cudnn_ops", "cudnn_cnn", "cudnn_engines", "cudnn_heuristic"],
};

/// A handle or a descriptor.
type Object = *mut c_void;
type Ints = *const c_int;

// The three parts of a convolution take the same arguments: two operands, the convolution itself, and the result.
functions! {
    struct Functions {
        cudnnGetProperty(c_int, *mut c_int);
        cudnnCreate(*mut Object);
        cudnnSetStream(Object, Object);
        cudnnCreateTensorDescriptor(*mut Object);
        cudnnCreateFilterDescriptor(*mut Object);
        cudnnCreateConvolutionDescriptor(*mut Object);
        cudnnSetTensorNdDescriptor(Object, c_int, c_int, Ints, Ints);
        cudnnSetFilterNdDescriptor(Object, c_int, c_int, c_int, Ints);
        cudnnSetConvolutionNdDescriptor(Object, c_int, Ints, Ints, Ints, c_int, c_int);
        cudnnSetConvolutionGroupCount(Object, c_int);
        cudnnSetConvolutionMathType(Object, c_int);
        cudnnGetConvolutionForwardAlgorithm_v7(Object, Object, Object, Object, Object, c_int, *mut c_int, *mut Advice);
        cudnnGetConvolutionBackwardDataAlgorithm_v7(Object, Object, Object, Object, Object, c_int, *mut c_int, *mut Advice);
        cudnnGetConvolutionBackwardFilterAlgorithm_v7(Object, Object, Object, Object, Object, c_int, *mut c_int, *mut Advice);
        cudnnGetConvolutionForwardWorkspaceSize(Object, Object, Object, Object, Object, c_int, *mut usize);
        cudnnGetConvolutionBackwardDataWorkspaceSize(Object, Object, Object, Object, Object, c_int, *mut usize);
        cudnnGetConvolutionBackwardFilterWorkspaceSize(Object, Object, Object, Object, Object, c_int, *mut usize);
        cudnnConvolutionForward(Object, *const f32, Object, u64, Object, u64, Object, c_int, u64, usize, *const f32, Object, u64);
        cudnnConvolutionBackwardData(Object, *const f32, Object, u64, Object, u64, Object, c_int, u64, usize, *const f32, Object, u64);
        cudnnConvolutionBackwardFilter(Object, *const f32, Object, u64, Object, u64, Object, c_int, u64, usize, *const f32, Object, u64);
    }
}

/// A `cudnnConvolutionFwdAlgoPerf_t`, or one of its two siblings.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Advice {
    algorithm: c_int,
    status: c_int,
    time: f32,
    memory: usize,
    is_deterministic: c_int,
    math: c_int,
    reserved: [c_int; 3],
}

const NOT_SUPPORTED: std::ops::Range<c_int> = 3000..4000;
const DEVICE_ALLOCATION_FAILED: c_int = 4004;
/// No more plans than this are kept, so that ever new shapes cannot fill the host's memory.
const MOST_PLANS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

fn check(call: &str, status: c_int) -> Result<()> {
    let problem = || format!("{call} failed with status {status}; CUDNN_LOGLEVEL_DBG=2 says why");
    match status {
        0 => Ok(()),
        DEVICE_ALLOCATION_FAILED => Err(Error::new(ErrorKind::OutOfMemory, "cuda", "cuDNN ran out of device memory")),
        _ if NOT_SUPPORTED.contains(&status) => Err(Error::new(ErrorKind::Unsupported, "cuda", problem())),
        _ => Err(device_error(problem())),
    }
}

macro_rules! call {
    ($function:expr, $name:expr, $($argument:expr),*) => {
        // SAFETY: the host pointers are to live values of the sizes given, and the objects are ours alone.
        check($name, unsafe { $function($($argument),*) })
    };
    ($functions:ident.$function:ident($($argument:expr),*)) => {
        call!(($functions.$function), stringify!($function), $($argument),*)
    };
}

/// The library's functions and its version.
fn load() -> Result<&'static (Functions, [c_int; 3])> {
    static LOADED: OnceLock<Result<(Functions, [c_int; 3])>> = OnceLock::new();
    let examine = |library| {
        let (functions, mut version) = (Functions::look_up(library)?, [0; 3]);
        for (property, number) in (0..).zip(&mut version) {
            call!(functions.cudnnGetProperty(property, number)).ok()?;
        }
        Some(if version[0] == 9 {
            Found::Suitable((functions, version))
        } else {
            Found::Unsuitable(version[0].to_string())
        })
    };
    LOADED.get_or_init(|| LIBRARY.load(super::start()?, examine)).as_ref().map_err(Error::clone)
}

/// The version, or an error that says what to install.
pub(crate) fn version() -> Result<[c_int; 3]> {
    load().map(|(_, version)| *version)
}

/// Which of a convolution's three tensors is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Features,
    Image,
    Kernel,
}

/// A convolution of dense tensors that have their channels last. The shapes have the channels second, and three spatial sizes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Convolution {
    pub(crate) part: Part,
    /// A float of 16 or 32 bits.
    pub(crate) dtype: DType,
    /// Whether `f32` operands may be rounded to TF32.
    pub(crate) tf32: bool,
    /// Each has fewer than 2³¹ elements.
    pub(crate) image: [c_int; 5],
    pub(crate) kernel: [c_int; 5],
    pub(crate) features: [c_int; 5],
    pub(crate) padding: [c_int; 3],
    pub(crate) stride: [c_int; 3],
    pub(crate) dilation: [c_int; 3],
}

impl Convolution {
    /// cuDNN takes two spatial dimensions or three, and is faster with two.
    pub(crate) fn spatial_rank(&self) -> usize {
        if [self.image[2], self.kernel[2], self.features[2]] == [1; 3] && self.padding[0] == 0 { 2 } else { 3 }
    }

    pub(crate) fn groups(&self) -> c_int {
        self.image[1] / self.kernel[1]
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    algorithm: c_int,
    pub(crate) workspace_bytes: usize,
}

/// A handle and one set of descriptors, which are never destroyed.
pub(crate) struct Dnn {
    functions: &'static Functions,
    handle: Handle<c_void>,
    image: Handle<c_void>,
    kernel: Handle<c_void>,
    features: Handle<c_void>,
    convolution: Handle<c_void>,
    plans: LruCache<Convolution, Option<Plan>>,
}

impl Dnn {
    pub(crate) fn new(_: Current) -> Result<Dnn> {
        let (functions, _) = load()?;
        let create = |function: unsafe extern "C" fn(*mut Object) -> c_int| {
            let mut object = null_mut();
            call!(function, "starting cuDNN", &mut object).map(|()| Handle(object))
        };
        Ok(Dnn {
            functions,
            handle: create(functions.cudnnCreate)?,
            image: create(functions.cudnnCreateTensorDescriptor)?,
            kernel: create(functions.cudnnCreateFilterDescriptor)?,
            features: create(functions.cudnnCreateTensorDescriptor)?,
            convolution: create(functions.cudnnCreateConvolutionDescriptor)?,
            plans: LruCache::new(MOST_PLANS),
        })
    }

    /// The best way that needs no more than `most_bytes` of workspace, if cuDNN has one.
    pub(crate) fn plan(&mut self, _: Current, convolution: &Convolution, most_bytes: usize) -> Option<Plan> {
        if let Some(&plan) = self.plans.get(convolution) {
            return plan;
        }
        // Whatever keeps cuDNN from planning, the caller has another way.
        let plan = self.search(convolution, most_bytes).ok().flatten();
        self.plans.put(*convolution, plan);
        plan
    }

    fn search(&mut self, convolution: &Convolution, most_bytes: usize) -> Result<Option<Plan>> {
        let (functions, handle) = (self.functions, self.handle.0);
        // The later algorithms are Winograd's and Fourier's, which round more and spread a NaN beyond its windows.
        let (advise, measure, is_direct): (_, _, fn(c_int) -> bool) = match convolution.part {
            Part::Features => (
                functions.cudnnGetConvolutionForwardAlgorithm_v7,
                functions.cudnnGetConvolutionForwardWorkspaceSize,
                |algorithm| algorithm <= 3,
            ),
            Part::Image => (
                functions.cudnnGetConvolutionBackwardDataAlgorithm_v7,
                functions.cudnnGetConvolutionBackwardDataWorkspaceSize,
                |algorithm| algorithm <= 1,
            ),
            Part::Kernel => (
                functions.cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                functions.cudnnGetConvolutionBackwardFilterWorkspaceSize,
                |algorithm| matches!(algorithm, 0 | 1 | 3),
            ),
        };
        let ([a, b, result], description) = (self.describe(convolution)?, self.convolution.0);
        let (mut list, mut count) = ([Advice::default(); 16], 0);
        let room = list.len() as c_int;
        call!(advise, "choosing an algorithm", handle, a, b, description, result, room, &mut count, list.as_mut_ptr())?;
        let is_usable =
            |advice: &&Advice| advice.status == 0 && advice.is_deterministic == 1 && is_direct(advice.algorithm);
        for &Advice { algorithm, .. } in list.iter().take(count as usize).filter(is_usable) {
            let mut workspace_bytes = 0;
            let measured = call!(measure, "sizing", handle, a, b, description, result, algorithm, &mut workspace_bytes);
            if measured.is_ok() && workspace_bytes <= most_bytes {
                return Ok(Some(Plan { algorithm, workspace_bytes }));
            }
        }
        Ok(None)
    }

    /// Takes the addresses of the image, the kernel, the features and the workspace. It gives false if cuDNN declines after all.
    pub(crate) fn run(
        &mut self,
        _: Current,
        stream: Stream,
        convolution: &Convolution,
        Plan { algorithm, workspace_bytes }: Plan,
        [image, kernel, features, workspace]: [u64; 4],
    ) -> Result<bool> {
        let (functions, handle) = (self.functions, self.handle.0);
        let (run, name) = match convolution.part {
            Part::Features => (functions.cudnnConvolutionForward, "cudnnConvolutionForward"),
            Part::Image => (functions.cudnnConvolutionBackwardData, "cudnnConvolutionBackwardData"),
            Part::Kernel => (functions.cudnnConvolutionBackwardFilter, "cudnnConvolutionBackwardFilter"),
        };
        let ([a, b, c], description) = (self.describe(convolution)?, self.convolution.0);
        let [at_a, at_b, at_c] = convolution.part.in_order([image, kernel, features]);
        call!(functions.cudnnSetStream(handle, stream.0.cast()))?;
        match call!(
            run,
            name,
            handle,
            &1.0,
            a,
            at_a,
            b,
            at_b,
            description,
            algorithm,
            workspace,
            workspace_bytes,
            &0.0,
            c,
            at_c
        ) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.plans.put(*convolution, None);
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// Fills the descriptors in, and gives those of the operands and the result.
    fn describe(&mut self, convolution: &Convolution) -> Result<[Object; 3]> {
        const FLOAT: c_int = 0;
        const HALF: c_int = 2;
        const BFLOAT16: c_int = 9;
        const CHANNELS_LAST: c_int = 1;
        const CROSS_CORRELATION: c_int = 1;
        const TENSOR_OP_MATH: c_int = 1;
        // Any other would round `f32` operands to TF32.
        const FMA_MATH: c_int = 3;
        let (kind, math) = match convolution.dtype {
            DType::F16 => (HALF, TENSOR_OP_MATH),
            DType::BF16 => (BFLOAT16, TENSOR_OP_MATH),
            _ => (FLOAT, if convolution.tf32 { TENSOR_OP_MATH } else { FMA_MATH }),
        };
        let (functions, spatial) = (self.functions, convolution.spatial_rank());
        let rank = 2 + spatial as c_int;
        let cut = |[outer, channels, depth, height, width]: [c_int; 5]| match spatial {
            2 => [outer, channels, height, width, 0],
            _ => [outer, channels, depth, height, width],
        };
        for (descriptor, shape) in [(self.image, convolution.image), (self.features, convolution.features)] {
            let [_, channels, depth, height, width] = shape;
            let strides = [depth * height * width * channels, 1, height * width * channels, width * channels, channels];
            let (shape, strides) = (cut(shape), cut(strides));
            call!(functions.cudnnSetTensorNdDescriptor(descriptor.0, kind, rank, shape.as_ptr(), strides.as_ptr()))?;
        }
        let (taps, description) = (cut(convolution.kernel), self.convolution.0);
        call!(functions.cudnnSetFilterNdDescriptor(self.kernel.0, kind, CHANNELS_LAST, rank, taps.as_ptr()))?;
        let [padding, stride, dilation] = [&convolution.padding, &convolution.stride, &convolution.dilation]
            .map(|sizes| sizes[3 - spatial..].as_ptr());
        call!(functions.cudnnSetConvolutionNdDescriptor(
            description,
            rank - 2,
            padding,
            stride,
            dilation,
            CROSS_CORRELATION,
            FLOAT
        ))?;
        call!(functions.cudnnSetConvolutionGroupCount(description, convolution.groups()))?;
        call!(functions.cudnnSetConvolutionMathType(description, math))?;
        Ok(convolution.part.in_order([self.image.0, self.kernel.0, self.features.0]))
    }
}

impl Part {
    /// The two operands as cuDNN orders them, and then the result.
    fn in_order<T>(self, [image, kernel, features]: [T; 3]) -> [T; 3] {
        match self {
            Part::Features => [image, kernel, features],
            Part::Image => [kernel, features, image],
            Part::Kernel => [image, features, kernel],
        }
    }
}
