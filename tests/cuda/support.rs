//! Helpers that the CUDA tests share.

use std::process::Command;

use furnace::prelude::*;

use crate::stand_in::StandIn;

pub fn gpu() -> Device {
    cuda(0).unwrap()
}

pub fn stand_in() -> Option<StandIn> {
    gpu();
    StandIn::find().or_else(|| {
        println!("on a real GPU, the driver's calls cannot be counted or made to fail");
        None
    })
}

/// Every leaf is as expected, to `tolerance` times the largest finite magnitude in it.
#[track_caller]
pub fn assert_matches(what: &str, actual: &[Tensor], expected: &[Tensor], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (position, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert_eq!((actual.shape(), actual.dtype()), (expected.shape(), expected.dtype()), "{what}, result {position}");
        let (actual, expected) = (actual.to_vec::<f64>(), expected.to_vec::<f64>());
        let scale = expected.iter().map(|value| value.abs()).filter(|value| value.is_finite()).fold(0.0, f64::max);
        for (at, (a, e)) in actual.into_iter().zip(expected).enumerate() {
            let close = a == e || (a - e).abs() <= tolerance * scale || (a.is_nan() && e.is_nan());
            assert!(close, "{what}, result {position}, element {at}: got {a}, expected {e}");
        }
    }
}

pub fn is_child() -> bool {
    std::env::var_os("FURNACE_TEST_CHILD").is_some()
}

/// Runs the current test again in a process of its own, where [`is_child`] holds, and gives what that printed.
#[track_caller]
pub fn child(variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env("FURNACE_TEST_CHILD", "1");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains("running 1 test"), "{printed}");
    printed
}

/// Runs `f` where no other test uses the driver, and with none of the switches for debugging.
#[track_caller]
pub fn alone(f: impl FnOnce()) {
    if is_child() { f() } else { print!("{}", child(&[("FURNACE_CUDA_DEBUG", "")])) }
}

/// Runs `f` in a process of its own, and fails if a fast path failed its trial there, since the plain one would then hide it.
#[track_caller]
pub fn on_the_fast_paths(f: impl FnOnce()) {
    if is_child() {
        return f();
    }
    let printed = child(&[]);
    assert!(!printed.contains("failed its trial"), "{printed}");
}
