//! Finding the driver and the libraries, and living beside other CUDA code.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use furnace::prelude::*;
use furnace_core::internal::backends::Collectives;

use crate::support::{alone, child, gpu, is_child, stand_in};

fn empty_folder(name: &str) -> PathBuf {
    let folder = std::env::temp_dir().join(format!("furnace-{name}-{}", std::process::id()));
    fs::create_dir(&folder).unwrap();
    folder
}

/// The folder of the library path that holds a file whose name starts so.
fn folder_with(start: &str) -> PathBuf {
    let is_named = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with(start);
    let holds = |folder: &PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().any(is_named);
    std::env::split_paths(&std::env::var_os("LD_LIBRARY_PATH").unwrap()).find(holds).unwrap()
}

fn path_of(folders: &[&Path]) -> String {
    std::env::join_paths(folders).unwrap().into_string().unwrap()
}

#[test]
fn nccl_is_found_as_its_wheel_ships_it() {
    if is_child() {
        return assert_eq!(furnace_cuda::Cuda::new(0, cpu()).unwrap().unique_id().unwrap().len(), 128);
    }
    let Some(_) = stand_in() else { return };
    let (folder, driver) = (empty_folder("nccl"), folder_with("libcuda.so").join("libcuda.so"));
    fs::create_dir_all(folder.join("nvidia/nccl/lib")).unwrap();
    for link in ["libcuda.so", "libcublas.so", "nvidia/nccl/lib/libnccl.so.2"] {
        symlink(&driver, folder.join(link)).unwrap();
    }
    let path = path_of(&[&folder, &folder_with("libnvrtc.so")]);
    child(&[("LD_LIBRARY_PATH", &path), ("PYTHONPATH", folder.to_str().unwrap())]);
    fs::remove_dir_all(folder).unwrap();
}

#[test]
fn an_old_nvrtc_does_not_hide_a_wheel() {
    if is_child() {
        return assert_eq!(gpu().ones([2]).sum().item(), 2.0);
    }
    let Some(_) = stand_in() else { return };
    let toolkit = empty_folder("toolkit");
    let source = "int nvrtcVersion(int* major, int* minor) { *major = 11; *minor = 8; return 0; }";
    fs::write(toolkit.join("old.c"), source).unwrap();
    let built = Command::new("cc").args(["-shared", "old.c", "-o", "libnvrtc.so"]).current_dir(&toolkit).status();
    assert!(built.unwrap().success());
    let wheel = folder_with("libnvrtc.so");
    child(&[
        ("LD_LIBRARY_PATH", &path_of(&[&toolkit, &folder_with("libcuda.so")])),
        ("PYTHONPATH", wheel.ancestors().nth(3).unwrap().to_str().unwrap()),
        ("FURNACE_CUDA_CACHE_MB", "0"),
    ]);
    fs::remove_dir_all(toolkit).unwrap();
}

#[test]
fn a_driver_that_does_not_start_gets_the_right_advice() {
    if is_child() {
        return println!("{}", cuda(0).unwrap_err());
    }
    let Some(_) = stand_in() else { return };
    for (status, advice) in
        [("34", "`stubs` off the library path"), ("802", "nvidia-fabricmanager"), ("3", "kernel module")]
    {
        let printed = child(&[("FURNACE_STAND_IN_INIT_STATUS", status)]);
        assert!(printed.contains(advice), "{printed}");
    }
}

#[test]
fn an_error_that_only_a_restart_mends_says_so() {
    alone(|| {
        let Some(stand_in) = stand_in() else { return };
        let x = gpu().ones([2]);
        stand_in.fault();
        for error in [catch(|| gpu().synchronize()).unwrap_err(), catch(|| x.sum().item()).unwrap_err()] {
            let error = error.to_string();
            assert!(error.contains("ILLEGAL_ADDRESS") && error.contains("must be restarted"), "{error}");
        }
    });
}

#[test]
fn the_callers_own_context_stays_current() {
    alone(|| {
        let Some(_) = stand_in() else { return };
        // SAFETY: the types are those of NVIDIA's header, and the pointers are to live values.
        let (theirs, current) = unsafe {
            let (driver, mut theirs) = (libloading::Library::new("libcuda.so").unwrap(), 0usize);
            let retain = driver.get::<unsafe extern "C" fn(*mut usize, c_int) -> c_int>("cuDevicePrimaryCtxRetain");
            assert_eq!(retain.unwrap()(&mut theirs, 1), 0);
            assert_eq!(driver.get::<unsafe extern "C" fn(usize) -> c_int>("cuCtxSetCurrent").unwrap()(theirs), 0);
            (theirs, *driver.get::<extern "C" fn(&mut usize) -> c_int>("cuCtxGetCurrent").unwrap())
        };
        let is_theirs = || {
            let mut context = 0;
            current(&mut context) == 0 && context == theirs
        };
        let (x, square) = (gpu().tensor([[1.0, 2.0], [3.0, 4.0]]), compile(|x: &Tensor| x.matmul(x).cumsum(0)));
        for _ in 0..4 {
            let squared = square.call(&x);
            assert!(is_theirs());
            assert_eq!(squared.to_vec::<f32>(), [7.0, 10.0, 22.0, 32.0]);
        }
        assert!(catch(|| x.index_select(0, &gpu().tensor([2])).to_vec::<f32>()).is_err());
        drop((x, square));
        gpu().empty_cache();
        assert!(is_theirs());
    });
}

#[test]
fn products_can_take_the_entry_point_for_sizes_past_32_bits() {
    if !is_child() {
        return drop(child(&[("FURNACE_CUDA_DEBUG", "wide")]));
    }
    let (a, b) = (cpu().arange(0.0, 24.0, 1.0).reshape([2, 3, 4]), cpu().arange(0.0, 40.0, 1.0).reshape([2, 5, 4]));
    assert_eq!(a.to(gpu()).matmul(&b.to(gpu()).t()).to(cpu()), a.matmul(&b.t()));
    assert!(stand_in().is_none_or(|stand_in| stand_in.calls("cublasGemmStridedBatchedEx_64") == 1));
}
