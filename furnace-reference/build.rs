//! Sets `cfg(x86_kernels)`, which all x86 code is behind.
//!
//! `FURNACE_NO_X86=1` leaves it out, so that an x86 machine can test what other processors get.

use std::env;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(x86_kernels)");
    println!("cargo::rerun-if-env-changed=FURNACE_NO_X86");
    let is_x86 = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|architecture| architecture == "x86_64");
    if is_x86 && env::var("FURNACE_NO_X86").as_deref() != Ok("1") {
        println!("cargo::rustc-cfg=x86_kernels");
    }
}
