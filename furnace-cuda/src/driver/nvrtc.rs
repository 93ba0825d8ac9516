//! NVRTC, the compiler of CUDA source.

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::nvrtc::sys;
use furnace_core::Result;

use super::device_error;
use super::libraries::Library;

/// Without contraction, a fused kernel rounds as its operations do apart. Line information serves NVIDIA's tools.
pub(crate) const OPTIONS: [&str; 4] =
    ["--std=c++17", "--device-as-default-execution-space", "--fmad=false", "-lineinfo"];

static VERSION: OnceLock<Result<(i32, i32)>> = OnceLock::new();
static COMPILATIONS: AtomicUsize = AtomicUsize::new(0);

/// How many kernels NVRTC has compiled in this process.
pub fn compilations() -> usize {
    COMPILATIONS.load(Ordering::Relaxed)
}

macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: every pointer is to a live value, a C string, or a buffer of the size that NVRTC asked for.
        match unsafe { sys::$function($($argument),*) } {
            sys::nvrtcResult::NVRTC_SUCCESS => Ok(()),
            status => Err(device_error(format_args!("{} failed with {status:?}", stringify!($function)))),
        }
    };
}

/// Loads an NVRTC whose output a driver for CUDA `driver` can run.
pub(super) fn load(driver: u32) -> Result<()> {
    let library =
        Library { name: "nvrtc", title: "NVRTC", wheel: "nvidia-cuda-nvrtc", is_present: sys::is_culib_present };
    let load = || {
        let (mut major, mut minor) = (0, 0);
        library.load(driver, || call!(nvrtcVersion(&mut major, &mut minor)).map(|()| major))?;
        Ok((major, minor))
    };
    VERSION.get_or_init(load).clone().map(drop)
}

pub(crate) fn version() -> Result<(i32, i32)> {
    VERSION.get().cloned().unwrap_or_else(|| Err(device_error("NVRTC is not loaded")))
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        _ = call!(nvrtcDestroyProgram(&mut self.0));
    }
}

/// Compiles to a cubin, which any driver of NVRTC's major version loads. For a GPU that NVRTC does not know, or if
/// `as_ptx`, it gives PTX, which the driver compiles further.
pub(crate) fn compile(source: &str, architecture: u32, as_ptx: bool) -> Result<Vec<u8>> {
    version()?;
    COMPILATIONS.fetch_add(1, Ordering::Relaxed);
    let mut count = 0;
    call!(nvrtcGetNumSupportedArchs(&mut count))?;
    let mut known = vec![0; count as usize];
    call!(nvrtcGetSupportedArchs(known.as_mut_ptr()))?;
    let nearest = known
        .into_iter()
        .map(|known| known as u32)
        .filter(|&known| known <= architecture)
        .max()
        .unwrap_or(architecture);
    let as_ptx = as_ptx || nearest != architecture;
    let target = format!("--gpu-architecture={}_{nearest}", if as_ptx { "compute" } else { "sm" });

    let text = |text: &str| CString::new(text).expect("kernels and options hold no NUL");
    let (source, options) = (text(source), OPTIONS.into_iter().chain([&*target]).map(text).collect::<Vec<_>>());
    let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let mut handle = null_mut();
    call!(nvrtcCreateProgram(&mut handle, source.as_ptr(), c"furnace.cu".as_ptr(), 0, null(), null()))?;
    let program = Program(handle);
    macro_rules! read {
        ($size:ident, $contents:ident) => {{
            let mut size = 0;
            call!($size(program.0, &mut size))?;
            let mut contents = vec![0u8; size];
            call!($contents(program.0, contents.as_mut_ptr().cast()))?;
            contents
        }};
    }
    if let Err(error) = call!(nvrtcCompileProgram(program.0, pointers.len() as i32, pointers.as_ptr())) {
        let log = read!(nvrtcGetProgramLogSize, nvrtcGetProgramLog);
        return Err(device_error(format_args!(
            "a kernel does not compile ({error}):\n{}",
            String::from_utf8_lossy(&log)
        )));
    }
    Ok(if as_ptx { read!(nvrtcGetPTXSize, nvrtcGetPTX) } else { read!(nvrtcGetCUBINSize, nvrtcGetCUBIN) })
}
