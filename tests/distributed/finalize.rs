//! Checks every job's end, through MPI's profiling interface: a program may define `MPI_Finalize` and call `PMPI_Finalize`.
#![allow(unsafe_code)]

use std::ffi::c_int;

// SAFETY: these are the signatures in MPI's standard. They are called only in the place of `MPI_Finalize`, while MPI runs.
unsafe extern "C" {
    safe fn MPI_Is_thread_main(flag: &mut c_int) -> c_int;
    safe fn PMPI_Finalize() -> c_int;
}

// SAFETY: the library's own symbol of this name is weak, and is meant to be replaced.
#[unsafe(no_mangle)]
extern "C" fn MPI_Finalize() -> c_int {
    let mut is_main = 0;
    MPI_Is_thread_main(&mut is_main);
    assert!(is_main != 0, "MPI is finalised by another thread than the one that initialised it");
    PMPI_Finalize()
}
