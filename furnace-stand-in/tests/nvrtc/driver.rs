//! The rules of launches, contexts, streams and graphs, and the control interface.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use crate::harness::*;

const INCREMENT: &str = "KERNEL __launch_bounds__(128) k(int* x) { x[threadIdx.x] += 1; }";

#[test]
fn launches_past_a_limit_or_with_the_wrong_arguments_are_refused() {
    let expected =
        ["grid [1, 65536, 1]", "grid [0, 1, 1]", "more than 128 threads", "49153 bytes", "16 bytes of arguments"];
    alone(&expected, |gpu| {
        let (kernel, x, one) = (gpu.kernel(INCREMENT), gpu.upload(&[0]), [1; 3]);
        let refused = [
            gpu.launch_with(kernel, [1, 65_536, 1], one, 0, &[x]),
            gpu.launch_with(kernel, [0, 1, 1], one, 0, &[x]),
            gpu.launch_with(kernel, one, [1, 1, 65], 0, &[x]),
            gpu.launch_with(kernel, one, [43, 3, 1], 0, &[x]),
            gpu.launch_with(kernel, one, one, 49_153, &[x]),
            gpu.launch_with(kernel, one, one, 0, &[x, 0]),
            gpu.launch_with(kernel, one, one, 0, &[]),
        ];
        assert_eq!(refused, [CUDA_ERROR_INVALID_VALUE; 7]);
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        ok(unsafe { cuFuncSetAttribute(kernel, attribute, 49_153) });
        ok(gpu.launch_with(kernel, one, one, 49_153, &[x]));
        assert_eq!(gpu.download::<i32>(x, 1), [1]);
    });
}

#[test]
fn modules_that_cannot_run_are_refused() {
    alone(&["`nanosleep.u32", "`.sat` is unsupported", "recursion", "for sm_90"], |_| {
        let load =
            |source, target| unsafe { cuModuleLoadData(&mut null_mut(), compile(source, target).as_ptr().cast()) };
        let sources = [
            "KERNEL k() { __nanosleep(1); }",
            r#"KERNEL k(int* x) { asm("add.sat.s32 %0, %0, 1;" : "+r"(*x)); }"#,
            "__device__ int f(int n) { return n < 2 ? n : f(n - 1) * f(n - 2); } KERNEL k(int* x) { *x = f(*x); }",
        ];
        assert_eq!(sources.map(|source| load(source, "sm_80")), [CUDA_ERROR_INVALID_PTX; 3]);
        assert_eq!(load(INCREMENT, "sm_90"), CUDA_ERROR_NO_BINARY_FOR_GPU);
    });
}

#[test]
fn calls_need_the_right_context() {
    alone(&["no context is current", "function belongs to device 0", "belongs to device 0\n"], |gpu| {
        let (kernel, x) = (gpu.kernel(INCREMENT), gpu.upload(&[0]));
        let elsewhere = std::thread::spawn(move || unsafe { cuMemFree_v2(x) });
        assert_eq!(elsewhere.join().unwrap(), CUDA_ERROR_INVALID_CONTEXT);
        let second = Gpu::numbered(1);
        assert_eq!(second.launch_with(kernel, [1; 3], [1; 3], 0, &[x]), CUDA_ERROR_INVALID_CONTEXT);
        second.launch(second.kernel(INCREMENT), 1, 1, &[x]);
        assert_eq!(second.wait(), CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

#[test]
fn work_waits_until_it_is_waited_for() {
    alone(&[], |gpu| unsafe {
        let (other, mut values) = (Gpu::new(), [5]);
        let x = gpu.upload(&values);
        values[0] = 0;
        gpu.launch(gpu.kernel(INCREMENT), 1, 1, &[x]);
        ok(cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), x, 4, gpu.stream));
        assert_eq!((values, other.download::<i32>(x, 1), counter("kernels_run")), ([0], vec![-1], 0));
        let event = created(|out| cuEventCreate(out, 0));
        ok(cuEventRecord(event, gpu.stream));
        ok(cuStreamWaitEvent(other.stream, event, 0));
        assert_eq!(other.download::<i32>(x, 1), [6]);
        assert_eq!((values, counter("kernels_run")), ([6], 1));
    });
}

#[test]
fn a_long_queue_runs_by_itself() {
    alone(&[], |gpu| {
        let (kernel, x) = (gpu.kernel(INCREMENT), gpu.upload(&[0]));
        (0..10_000).for_each(|_| gpu.launch(kernel, 1, 1, &[x]));
        assert!(counter("kernels_run") > 5000);
        assert_eq!(gpu.download::<i32>(x, 1), [10_000]);
    });
}

#[test]
fn page_locked_memory_is_read_when_the_copy_runs() {
    let gpu = Gpu::new();
    unsafe {
        let (host, x) = (created(|out| cuMemHostAlloc(out, 4, 0)), gpu.allocate(4));
        ok(cuMemcpyHtoDAsync_v2(x, host, 4, gpu.stream));
        host.cast::<i32>().write(9);
        assert_eq!(gpu.download::<i32>(x, 1), [9]);
    }
}

#[test]
fn a_copy_keeps_bytes_unwritten() {
    alone(&["thread [1, 0, 0]", "uninitialised"], |gpu| unsafe {
        let (from, to) = (gpu.allocate(8), gpu.upload(&[7, 7]));
        ok(cuMemsetD8Async(from, 1, 4, gpu.stream));
        ok(cuMemcpyDtoDAsync_v2(to, from, 8, gpu.stream));
        assert_eq!(cuMemcpyDtoDAsync_v2(to, from, 9, gpu.stream), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(gpu.download::<i32>(to, 2), [0x0101_0101, -1]);
        gpu.launch(gpu.kernel(INCREMENT), 1, 2, &[to]);
        assert_eq!(gpu.wait(), CUDA_ERROR_LAUNCH_FAILED);
    });
}

#[test]
fn a_graph_replays_until_its_buffer_is_freed() {
    alone(&["use after free"], |gpu| unsafe {
        let (kernel, x) = (gpu.kernel(INCREMENT), gpu.upload(&[0]));
        let graph = gpu.capture(|| gpu.launch(kernel, 1, 1, &[x]));
        (0..3).for_each(|_| ok(cuGraphLaunch(graph, gpu.stream)));
        assert_eq!(gpu.download::<i32>(x, 1), [3]);
        ok(cuMemFree_v2(x));
        ok(cuGraphLaunch(graph, gpu.stream));
        assert_eq!(gpu.wait(), CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

#[test]
fn a_graph_needs_its_modules() {
    alone(&["the module of k was unloaded"], |gpu| unsafe {
        let (module, x) = (gpu.module(INCREMENT), gpu.upload(&[0]));
        let graph = gpu.capture(|| gpu.launch(function(module, "k"), 1, 1, &[x]));
        ok(cuModuleUnload(module));
        ok(cuGraphLaunch(graph, gpu.stream));
        assert_eq!(gpu.wait(), CUDA_ERROR_LAUNCH_FAILED);
    });
}

#[test]
fn only_the_capturing_thread_invalidates_a_capture() {
    alone(&["allocating is not", "freeing is not", "synchronising is not", "copying pageable"], |gpu| unsafe {
        let x = gpu.upload(&[0]);
        let calls: [&dyn Fn() -> CUresult; 4] =
            [&|| cuMemAlloc_v2(&mut 0, 4), &|| cuMemFree_v2(x), &|| gpu.wait(), &|| {
                cuMemcpyHtoDAsync_v2(x, [1].as_ptr().cast(), 4, gpu.stream)
            }];
        for call in calls {
            gpu.begin_capture();
            assert_eq!(call(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            assert_eq!(cuMemsetD8Async(x, 0, 4, gpu.stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
            assert_eq!(cuStreamEndCapture(gpu.stream, &mut null_mut()), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        }
        gpu.capture(|| std::thread::spawn(|| ok(cuMemFree_v2(Gpu::new().allocate(4)))).join().unwrap());
        assert_eq!(gpu.download::<i32>(x, 1), [0]);
    });
}

#[test]
fn allocations_fail_on_request() {
    alone(&[], |gpu| {
        let succeeds = |bytes| unsafe { cuMemAlloc_v2(&mut 0, bytes) } != CUDA_ERROR_OUT_OF_MEMORY;
        control::<extern "C" fn(u64, u64)>("fail_allocations")(1, 2);
        assert_eq!([10; 4].map(succeeds), [true, false, false, true]);
        control::<extern "C" fn(u64)>("set_memory_limit")(100);
        let x = gpu.allocate(70);
        assert_eq!([11, 10].map(succeeds), [false, true]);
        ok(unsafe { cuMemFree_v2(x) });
        assert_eq!([counter("live_allocations"), counter("live_bytes")], [3, 30]);
    });
}

#[test]
fn discarded_launches_are_counted_but_not_run() {
    alone(&[], |gpu| {
        let calls = |name: &CStr| control::<extern "C" fn(*const c_char) -> u64>("calls")(name.as_ptr());
        let (kernel, x) = (gpu.kernel(INCREMENT), gpu.upload(&[0]));
        let before = calls(c"");
        for discards in [1, 0] {
            control::<extern "C" fn(c_int)>("discard_launches")(discards);
            gpu.launch(kernel, 1, 1, &[x]);
        }
        assert_eq!([calls(c"cuLaunchKernel"), calls(c"") - before, calls(c"cuGraphLaunch")], [2, 2, 0]);
        assert_eq!(gpu.download::<i32>(x, 1), [1]);
    });
}

#[test]
fn the_environment_sets_the_version_and_the_devices() {
    if role().is_none() {
        let settings = [("FURNACE_STAND_IN_DRIVER_VERSION", "11080"), ("FURNACE_STAND_IN_DEVICES", "0")];
        return expect_printed(spawn("alone", &settings), &[]);
    }
    assert_eq!(created(|out| unsafe { cuDriverGetVersion(out) }), 11080);
    assert_eq!(unsafe { cuInit(0) }, CUDA_ERROR_NO_DEVICE);
}

#[test]
fn the_safe_interface_of_cudarc_works_too() {
    alone(&[], |_| {
        let context = cudarc::driver::CudaContext::new(1).unwrap();
        assert!(context.name().unwrap().contains("stand-in"));
        assert_eq!(context.compute_capability().unwrap(), (8, 0));
        let (first, second) = (context.new_stream().unwrap(), context.default_stream());
        let values = second.clone_dtoh(&first.clone_htod(&[1, 2, 3]).unwrap()).unwrap();
        second.synchronize().unwrap();
        assert_eq!(values, [1, 2, 3]);
    });
}
