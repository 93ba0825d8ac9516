//! The counts of traffic, for patterns whose cost is known from NVIDIA's programming guide.

use std::ffi::c_void;

use crate::harness::*;

/// The counts of one warp that runs `body`, in which `x` and `y` are separate buffers.
fn counts(gpu: &Gpu, body: &str) -> String {
    type Receive = extern "C" fn(*mut c_void, *const u8, usize);
    extern "C" fn receive(json: *mut c_void, text: *const u8, length: usize) {
        unsafe { (*json.cast::<Vec<u8>>()).extend_from_slice(std::slice::from_raw_parts(text, length)) }
    }
    let kernel = gpu.kernel(&format!("KERNEL k(float* y, const float* x) {{ int i = threadIdx.x; {body} }}"));
    let (x, y, mut json) = (gpu.upload(&[1.0_f32; 1024]), gpu.allocate(4096), Vec::<u8>::new());
    ok(gpu.wait());
    control::<extern "C" fn()>("start_counting")();
    gpu.launch(kernel, 1, 32, &[y, x]);
    ok(gpu.wait());
    control::<extern "C" fn(*mut c_void, Receive)>("stop_counting")((&raw mut json).cast(), receive);
    String::from_utf8(json).unwrap()
}

#[test]
fn sectors_widths_and_bank_conflicts() {
    let through_shared = |kind: &str, stride: usize| {
        format!(
            "__shared__ {kind} tile[32 * {stride}]; tile[i * {stride}] = (({kind}*)x)[i]; __syncwarp();
            (({kind}*)y)[i] = tile[(i ^ 1) * {stride}];"
        )
    };
    let repeated =
        "float sum = 0; _Pragma(\"unroll 1\") for (int k = 0; k < 5; k++) sum += ((volatile float*)x)[i]; y[i] = sum;";
    alone(&[], |gpu| {
        for (body, expected) in [
            ("y[i] = x[i];", r#""sectors_read": 4, "sectors_written": 4, "sectors_cached": 0"#),
            ("y[i] = x[i + 1];", r#""sectors_read": 5,"#),
            ("y[2 * i] = x[32 * i];", r#""sectors_read": 32, "sectors_written": 8,"#),
            ("((float4*)y)[i] = ((float4*)x)[i];", r#""accesses_by_width": [0, 0, 0, 0, 64]"#),
            (repeated, r#""sectors_read": 4, "sectors_written": 4, "sectors_cached": 16"#),
            (&through_shared("float", 33), r#""bank_conflicts": 0}"#),
            (&through_shared("float", 32), r#""bank_conflicts": 62}"#),
            (&through_shared("float4", 1), r#""bank_conflicts": 0}"#),
            (&through_shared("float4", 2), r#""bank_conflicts": 8}"#),
        ] {
            let counts = counts(&gpu, body);
            assert!(counts.contains(expected), "{body}: {counts}");
            assert!(
                counts.contains(r#""blocks": 1, "threads": 32,"#) && !counts.contains(r#""registers": 0"#),
                "{counts}"
            );
        }
    });
}
