//! NVRTC, the compiler of CUDA source.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use furnace_core::Result;

use super::device_error;
use super::libraries::{Found, Library, functions};

/// Without contraction, a fused kernel rounds as its operations do apart. Line information serves NVIDIA's tools.
pub(crate) const OPTIONS: [&str; 4] =
    ["--std=c++17", "--device-as-default-execution-space", "--fmad=false", "-lineinfo"];

pub(super) const LIBRARY: Library = Library {
    name: "nvrtc",
    title: "NVRTC",
    wheels: ["nvidia-cuda-nvrtc-cu12", "nvidia-cuda-nvrtc"],
    own_version: None,
    needs: &["nvrtc-builtins"],
};

type Handle = *mut c_void;
type Text = *const c_char;

functions! {
    struct Functions {
        nvrtcVersion(*mut c_int, *mut c_int);
        nvrtcGetNumSupportedArchs(*mut c_int);
        nvrtcGetSupportedArchs(*mut c_int);
        nvrtcCreateProgram(*mut Handle, Text, Text, c_int, *const Text, *const Text);
        nvrtcDestroyProgram(*mut Handle);
        nvrtcCompileProgram(Handle, c_int, *const Text);
        nvrtcGetProgramLogSize(Handle, *mut usize);
        nvrtcGetProgramLog(Handle, *mut c_char);
        nvrtcGetPTXSize(Handle, *mut usize);
        nvrtcGetPTX(Handle, *mut c_char);
        nvrtcGetCUBINSize(Handle, *mut usize);
        nvrtcGetCUBIN(Handle, *mut c_char);
    }
}

static COMPILATIONS: AtomicUsize = AtomicUsize::new(0);

/// How many kernels NVRTC has compiled in this process.
pub fn compilations() -> usize {
    COMPILATIONS.load(Ordering::Relaxed)
}

macro_rules! call {
    ($functions:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: every pointer is to a live value, a C string, or a buffer of the size that NVRTC asked for.
        match unsafe { ($functions.$function)($($argument),*) } {
            0 => Ok(()),
            status => Err(device_error(format_args!("{} failed with status {status}", stringify!($function)))),
        }
    };
}

/// The functions and the version of an NVRTC whose output the driver can run.
fn load() -> Result<&'static (Functions, (i32, i32))> {
    static LOADED: OnceLock<Result<(Functions, (i32, i32))>> = OnceLock::new();
    let driver = super::start()?;
    let examine = |library| {
        let (functions, mut major, mut minor) = (Functions::look_up(library)?, 0, 0);
        call!(functions.nvrtcVersion(&mut major, &mut minor)).ok()?;
        let suits = (12..=driver).contains(&(major as u32));
        Some(if suits { Found::Suitable((functions, (major, minor))) } else { Found::Unsuitable(major.to_string()) })
    };
    LOADED.get_or_init(|| LIBRARY.load(driver, examine)).as_ref().map_err(Clone::clone)
}

/// The version, or an error that says what to install.
pub(crate) fn version() -> Result<(i32, i32)> {
    load().map(|(_, version)| *version)
}

struct Program(&'static Functions, Handle);

impl Drop for Program {
    fn drop(&mut self) {
        let Program(functions, handle) = self;
        _ = call!(functions.nvrtcDestroyProgram(handle));
    }
}

/// Compiles to a cubin, which any driver of NVRTC's major version loads. For a GPU that NVRTC does not know, or if
/// `as_ptx`, it gives PTX, which the driver compiles further.
pub(crate) fn compile(source: &str, architecture: u32, as_ptx: bool) -> Result<Vec<u8>> {
    let (functions, _) = load()?;
    COMPILATIONS.fetch_add(1, Ordering::Relaxed);
    let mut count = 0;
    call!(functions.nvrtcGetNumSupportedArchs(&mut count))?;
    let mut known = vec![0; count as usize];
    call!(functions.nvrtcGetSupportedArchs(known.as_mut_ptr()))?;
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
    call!(functions.nvrtcCreateProgram(&mut handle, source.as_ptr(), c"furnace.cu".as_ptr(), 0, null(), null()))?;
    let program = Program(functions, handle);
    macro_rules! read {
        ($size:ident, $contents:ident) => {{
            let mut size = 0;
            call!(functions.$size(program.1, &mut size))?;
            let mut contents = vec![0u8; size];
            call!(functions.$contents(program.1, contents.as_mut_ptr().cast()))?;
            contents
        }};
    }
    if let Err(error) = call!(functions.nvrtcCompileProgram(program.1, pointers.len() as i32, pointers.as_ptr())) {
        let log = read!(nvrtcGetProgramLogSize, nvrtcGetProgramLog);
        return Err(device_error(format_args!(
            "a kernel does not compile ({error}):\n{}",
            String::from_utf8_lossy(&log)
        )));
    }
    Ok(if as_ptx { read!(nvrtcGetPTXSize, nvrtcGetPTX) } else { read!(nvrtcGetCUBINSize, nvrtcGetCUBIN) })
}
