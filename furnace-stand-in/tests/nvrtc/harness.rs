//! A thin layer over the driver's interface, and a way to run a test in a process of its own.

use std::ffi::{CString, c_void};
use std::process::{Child, Command, Stdio};
use std::ptr::null_mut;

use bytemuck::Pod;
pub use cudarc::driver::sys::CUresult::*;
pub use cudarc::driver::sys::*;
use cudarc::nvrtc;

#[track_caller]
pub fn ok(result: CUresult) {
    assert_eq!(result, CUDA_SUCCESS);
}

/// What a call writes through its pointer.
#[track_caller]
pub fn created<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut out = std::mem::MaybeUninit::uninit();
    ok(call(out.as_mut_ptr()));
    unsafe { out.assume_init() }
}

/// A function of the control interface.
pub fn control<F: Copy>(name: &str) -> F {
    let symbol = unsafe { culib().get(format!("furnace_stand_in_{name}").as_bytes()) };
    *symbol.expect("this is a real driver; set FURNACE_STAND_IN=1")
}

pub fn counter(name: &str) -> u64 {
    control::<extern "C" fn() -> u64>(name)()
}

/// A cubin with line information, or else PTX.
pub fn compile(source: &str, architecture: &str) -> Vec<u8> {
    use nvrtc::{result, sys};
    let source = CString::new(source.replace("KERNEL", "extern \"C\" __global__ void")).unwrap();
    let program = result::create_program(&source, None).unwrap();
    unsafe {
        if result::compile_program(program, &[&format!("-arch={architecture}"), "-lineinfo"]).is_err() {
            panic!("{}", String::from_utf8_lossy(bytemuck::cast_slice(&result::get_program_log(program).unwrap())));
        }
        if architecture.starts_with("compute") {
            return bytemuck::cast_slice(&result::get_ptx(program).unwrap()).to_vec();
        }
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program, &mut size).result().unwrap();
        let mut cubin = vec![0_u8; size];
        sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().unwrap();
        cubin
    }
}

pub fn function(module: CUmodule, name: &str) -> CUfunction {
    let name = CString::new(name).unwrap();
    created(|out| unsafe { cuModuleGetFunction(out, module, name.as_ptr()) })
}

/// A stream, on a device whose context is current.
pub struct Gpu {
    pub stream: CUstream,
}

impl Gpu {
    pub fn new() -> Self {
        Self::numbered(0)
    }

    pub fn numbered(device: i32) -> Self {
        // These tests do things that must never reach a real GPU.
        counter("kernels_run");
        unsafe {
            ok(cuInit(0));
            ok(cuCtxSetCurrent(created(|out| cuDevicePrimaryCtxRetain(out, device))));
            Self { stream: created(|out| cuStreamCreate(out, 1)) }
        }
    }

    pub fn load(&self, image: &[u8]) -> CUmodule {
        created(|out| unsafe { cuModuleLoadData(out, image.as_ptr().cast()) })
    }

    pub fn module(&self, source: &str) -> CUmodule {
        self.load(&compile(source, "sm_80"))
    }

    /// The kernel named `k`.
    pub fn kernel(&self, source: &str) -> CUfunction {
        function(self.module(source), "k")
    }

    pub fn allocate(&self, bytes: usize) -> u64 {
        created(|out| unsafe { cuMemAlloc_v2(out, bytes) })
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> u64 {
        let address = self.allocate(size_of_val(values));
        ok(unsafe { cuMemcpyHtoDAsync_v2(address, values.as_ptr().cast(), size_of_val(values), self.stream) });
        address
    }

    #[track_caller]
    pub fn download<T: Pod>(&self, address: u64, count: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); count];
        ok(unsafe { cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), address, count * size_of::<T>(), self.stream) });
        ok(self.wait());
        values
    }

    pub fn wait(&self) -> CUresult {
        unsafe { cuStreamSynchronize(self.stream) }
    }

    /// Launches with packed arguments.
    pub fn launch_with(
        &self,
        kernel: CUfunction,
        grid: [u32; 3],
        block: [u32; 3],
        shared: u32,
        arguments: &[u64],
    ) -> CUresult {
        let ([x, y, z], [width, height, depth], mut size) = (grid, block, size_of_val(arguments));
        let key = std::ptr::without_provenance_mut::<c_void>;
        let mut extra = [key(1), arguments.as_ptr().cast_mut().cast(), key(2), (&raw mut size).cast(), key(0)];
        unsafe {
            cuLaunchKernel(kernel, x, y, z, width, height, depth, shared, self.stream, null_mut(), extra.as_mut_ptr())
        }
    }

    #[track_caller]
    pub fn launch(&self, kernel: CUfunction, blocks: u32, threads: u32, arguments: &[u64]) {
        ok(self.launch_with(kernel, [blocks, 1, 1], [threads, 1, 1], 0, arguments));
    }

    pub fn begin_capture(&self) {
        ok(unsafe { cuStreamBeginCapture_v2(self.stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) });
    }

    pub fn capture(&self, work: impl FnOnce()) -> CUgraphExec {
        self.begin_capture();
        work();
        unsafe {
            let graph = created(|out| cuStreamEndCapture(self.stream, out));
            let executable = created(|out| cuGraphInstantiateWithFlags(out, graph, 0));
            ok(cuGraphDestroy(graph));
            executable
        }
    }
}

/// What the parent told this process, if it is a test's child.
pub fn role() -> Option<String> {
    std::env::var("STAND_IN_TEST_ROLE").ok()
}

/// Runs the current test again in a new process.
pub fn spawn(role: &str, settings: &[(&str, &str)]) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env("STAND_IN_TEST_ROLE", role).envs(settings.iter().copied());
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Checks that the child passed, and that the stand-in printed each of these.
#[track_caller]
pub fn expect_printed(child: Child, expected: &[&str]) {
    let output = child.wait_with_output().unwrap();
    let printed = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{printed}");
    expected.iter().for_each(|text| assert!(printed.contains(text), "`{text}` is not in: {printed}"));
}

/// Runs `body` in a process of its own, since faults stick and counters are shared.
#[track_caller]
pub fn alone(expected: &[&str], body: impl FnOnce(Gpu)) {
    if role().is_some() { body(Gpu::new()) } else { expect_printed(spawn("alone", &[]), expected) }
}
