//! The driver: contexts, memory, modules and launches.
//!
//! Device addresses are plain numbers. The host never follows one, so a wrong one is the device's error, not undefined
//! behaviour.
#![allow(unsafe_code)]

pub(crate) mod blas;
pub(crate) mod blas_lt;
pub(crate) mod dnn;
pub(crate) mod graph;
mod libraries;
pub(crate) mod nccl;
pub(crate) mod nvrtc;
pub(crate) mod pinned;

use std::ffi::{CStr, c_void};
use std::ptr::{self, null_mut};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use furnace_core::{Error, ErrorKind, Result};

pub(crate) fn device_error(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Device, "cuda", problem)
}

/// Whether every later call will fail in the same way.
fn is_sticky(status: CUresult) -> bool {
    // A bad address, a time-out, a failed assertion, the other faults of a kernel, and faults of memory or of a peer.
    matches!(status as u32, 700 | 702 | 710 | 714..=719 | 721 | 214 | 226 | 911)
}

#[inline]
fn check(call: &str, status: CUresult) -> Result<()> {
    #[cold]
    fn failed(call: &str, status: CUresult) -> Error {
        match status {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                Error::new(ErrorKind::OutOfMemory, "cuda", format_args!("{call} ran out of device memory"))
            }
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => device_error(
                "the driver is older than NVRTC, and cannot load its PTX; install an NVRTC that is no newer",
            ),
            _ if is_sticky(status) => device_error(format_args!(
                "{call} found that earlier work on the GPU failed with {status:?}. This error is sticky: the GPU is of no \
                 more use to this process, which must be restarted. FURNACE_CUDA_DEBUG=sync finds the operation"
            )),
            _ => device_error(format_args!("{call} failed with {status:?}")),
        }
    }
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failed(call, status)) }
}

/// Calls the driver, which must be loaded. Every pointer passed must be null or valid for what the function does with it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: only this module calls it, with pointers to live values of the sizes given, and with handles that are
        // never destroyed while they can be named.
        $crate::driver::check(stringify!($function), unsafe { cudarc::driver::sys::$function($($argument),*) })
    };
}
use call;

/// Loads and starts the driver, and gives the major version of CUDA that it supports.
fn start() -> Result<u32> {
    static STARTED: OnceLock<Result<u32>> = OnceLock::new();
    let start = || {
        // SAFETY: it only opens NVIDIA's library, whose initialisers are sound to run.
        if !unsafe { sys::is_culib_present() } {
            return Err(device_error("found no NVIDIA driver (libcuda); install version 525 or later"));
        }
        // SAFETY: it takes no pointer.
        match unsafe { sys::cuInit(0) } {
            CUresult::CUDA_SUCCESS => {}
            CUresult::CUDA_ERROR_NO_DEVICE => {
                return Err(device_error("the driver sees no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES"));
            }
            CUresult::CUDA_ERROR_STUB_LIBRARY => {
                return Err(device_error(
                    "the libcuda that was found is a toolkit's stub, which is only for linking; take the folder `stubs` off \
                     the library path, and in a container pass the GPU in",
                ));
            }
            CUresult::CUDA_ERROR_SYSTEM_NOT_READY => {
                return Err(device_error(
                    "the driver is not ready; on a machine with NVSwitch, start the service nvidia-fabricmanager in the \
                     same version as the driver, and wait for it",
                ));
            }
            status => {
                let mend = "install a driver of version 525 or later that matches the kernel module";
                return Err(device_error(format_args!("the driver does not start ({status:?}); {mend}")));
            }
        }
        let mut version = 0;
        call!(cuDriverGetVersion(&mut version))?;
        let (major, minor) = (version as u32 / 1000, version % 1000 / 10);
        match major {
            12.. => Ok(major),
            _ => Err(device_error(format_args!(
                "the driver supports CUDA {major}.{minor}, and Furnace needs 12; install driver 525 or later"
            ))),
        }
    };
    STARTED.get_or_init(start).clone()
}

/// How many GPUs the driver sees: 0 if there is no driver that works.
pub fn device_count() -> usize {
    let mut count = 0;
    start().and_then(|_| call!(cuDeviceGetCount(&mut count))).map_or(0, |()| count as usize)
}

fn model_of(device: sys::CUdevice) -> Result<String> {
    let (mut name, mut version) = ([0u8; 256], 0);
    call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
    call!(cuDriverGetVersion(&mut version))?;
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    Ok(format!("{name} with a driver for CUDA {}.{}", version / 1000, version % 1000 / 10))
}

/// A handle of the driver's, which any thread may use.
#[derive(PartialEq, Eq)]
pub(crate) struct Handle<T>(*mut T);

// SAFETY: the host never follows the pointer, and NVIDIA's libraries take their handles from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`. The kinds of handle that two threads must not use at once are reached only through `&mut`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

/// It is never destroyed.
pub(crate) type Stream = Handle<sys::CUstream_st>;
/// Its module is never unloaded.
pub(crate) type Function = Handle<sys::CUfunc_st>;

/// The blocks of a launch.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub(crate) blocks: u32,
    /// The grid's second dimension.
    pub(crate) layers: u32,
    pub(crate) threads: u32,
}

/// A device's primary context, which is shared with any other CUDA library in the process and is never released.
pub(crate) struct Context {
    handle: Handle<sys::CUctx_st>,
    /// Such as 80 for compute capability 8.0.
    pub(crate) architecture: u32,
    pub(crate) multiprocessors: usize,
    pub(crate) total_bytes: usize,
    /// The most shared memory that a block can ask for.
    pub(crate) most_shared_bytes: usize,
    /// The name of the GPU, and the version of its driver.
    pub(crate) model: String,
}

impl Context {
    /// Opens a device, once every library that it will need has been found.
    pub(crate) fn open(ordinal: usize) -> Result<Context> {
        start()?;
        let count = device_count();
        if ordinal >= count {
            return Err(device_error(format_args!("there is no device cuda:{ordinal}; the driver sees {count}")));
        }
        let (mut device, mut handle, mut total_bytes) = (0, null_mut(), 0);
        call!(cuDeviceGet(&mut device, ordinal as i32))?;
        let attribute = |attribute| {
            let mut value = 0;
            call!(cuDeviceGetAttribute(&mut value, attribute, device)).map(|()| value as u32)
        };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let multiprocessors = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
        let architecture = major * 10 + minor;
        if architecture < 75 {
            return Err(device_error(format_args!(
                "cuda:{ordinal} has compute capability {major}.{minor}, and Furnace needs 7.5 (Turing) or later"
            )));
        }
        nvrtc::version()?;
        blas::expect_installed()?;
        call!(cuDeviceTotalMem_v2(&mut total_bytes, device))?;
        call!(cuDevicePrimaryCtxRetain(&mut handle, device))?;
        let most_shared_bytes = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize;
        let model = model_of(device)?;
        Ok(Context { handle: Handle(handle), architecture, multiprocessors, total_bytes, most_shared_bytes, model })
    }

    /// Makes this the thread's context, for as long as the result lives.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Entered> {
        let mut before = null_mut();
        call!(cuCtxGetCurrent(&mut before))?;
        if before == self.handle.0 {
            before = null_mut();
        } else {
            call!(cuCtxSetCurrent(self.handle.0))?;
        }
        Ok(Entered { current: Current(std::marker::PhantomData), displaced: before })
    }
}

/// Gives the thread its earlier context back when it is dropped, since other CUDA code in the process relies on that.
/// A thread that had none keeps ours, which spares the next call the switch.
pub(crate) struct Entered {
    current: Current,
    displaced: sys::CUcontext,
}

impl std::ops::Deref for Entered {
    type Target = Current;

    #[inline]
    fn deref(&self) -> &Current {
        &self.current
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if !self.displaced.is_null() {
            // This fails only if the owner has destroyed that context meanwhile.
            _ = call!(cuCtxSetCurrent(self.displaced));
        }
    }
}

/// Shows that the driver is loaded, and that this thread has entered a context.
#[derive(Clone, Copy)]
pub(crate) struct Current(std::marker::PhantomData<*const ()>);

impl Current {
    pub(crate) fn new_stream(self) -> Result<Stream> {
        let mut stream = null_mut();
        call!(cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
        Ok(Handle(stream))
    }

    pub(crate) fn wait(self, stream: Stream) -> Result<()> {
        call!(cuStreamSynchronize(stream.0))
    }

    pub(crate) fn allocate(self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        call!(cuMemAlloc_v2(&mut address, bytes)).map(|()| address)
    }

    pub(crate) fn free(self, address: u64) -> Result<()> {
        call!(cuMemFree_v2(address))
    }

    pub(crate) fn zero(self, stream: Stream, address: u64, bytes: usize) -> Result<()> {
        call!(cuMemsetD8Async(address, 0, bytes, stream.0))
    }

    pub(crate) fn copy(self, stream: Stream, to: u64, from: u64, bytes: usize) -> Result<()> {
        call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream.0))
    }

    /// Waits for the copy, which must not outlive `to`.
    pub(crate) fn download(self, stream: Stream, to: &mut [u8], from: u64) -> Result<()> {
        call!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), stream.0))?;
        self.wait(stream)
    }

    /// Loads what NVRTC made, and finds its kernel.
    pub(crate) fn load(self, image: &[u8], name: &CStr) -> Result<Function> {
        let (mut module, mut function) = (null_mut(), null_mut());
        // PTX must end in a zero, and a cubin must be aligned for its headers.
        let word = |bytes: &[u8]| u64::from_ne_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        let words: Vec<u64> = image.chunks(8).map(word).chain([0]).collect();
        call!(cuModuleLoadData(&mut module, words.as_ptr().cast()))?;
        call!(cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
        Ok(Handle(function))
    }

    #[inline]
    pub(crate) fn launch<A: ?Sized>(self, stream: Stream, function: Function, grid: Grid, arguments: &A) -> Result<()> {
        self.launch_sharing(stream, function, grid, 0, arguments)
    }

    /// Launches with `shared_bytes` of dynamic shared memory, which must be the same in each launch of the function.
    #[inline]
    pub(crate) fn launch_sharing<A: ?Sized>(
        self,
        stream: Stream,
        function: Function,
        grid: Grid,
        shared_bytes: usize,
        arguments: &A,
    ) -> Result<()> {
        const GIVEN_WITHOUT_ASKING: usize = 48 << 10;
        if shared_bytes > GIVEN_WITHOUT_ASKING {
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            call!(cuFuncSetAttribute(function.0, limit, shared_bytes as i32))?;
        }
        // The arguments go as one block, whose size the driver can check against the kernel's.
        let [end, pointer_follows, size_follows] = [0, 1, 2].map(ptr::without_provenance_mut::<c_void>);
        let (block, mut size) = (ptr::from_ref(arguments).cast_mut().cast(), size_of_val(arguments));
        let mut extra = [pointer_follows, block, size_follows, (&raw mut size).cast(), end];
        let Grid { blocks, layers, threads } = grid;
        let (shared, extra) = (shared_bytes as u32, extra.as_mut_ptr());
        call!(cuLaunchKernel(function.0, blocks, layers, 1, threads, 1, 1, shared, stream.0, null_mut(), extra))
    }
}
