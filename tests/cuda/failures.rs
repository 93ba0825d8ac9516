//! Bad elements, and a machine that lacks something.

use furnace::ErrorKind;
use furnace::prelude::*;

use crate::support::{alone, child, gpu, is_child, stand_in};

#[test]
fn a_bad_index_or_divisor_is_reported_at_the_next_read_and_only_once() {
    alone(|| {
        let (x, pick) =
            (gpu().tensor([1, 2, 3]), compile(|(x, index): &(Tensor, Tensor)| x.index_select(0, index).cumsum(0)));
        for index in [0, 1, 2, 7, 1, -9, 2] {
            let index = gpu().tensor([index]);
            for picked in [catch(|| x.index_select(0, &index).item()), catch(|| pick.call(&(&x, &index)).item())] {
                match index.item_as::<i64>() {
                    index @ 0..3 => assert_eq!(picked.unwrap(), index as f64 + 1.0),
                    _ => assert!(picked.unwrap_err().to_string().starts_with("index_select: index ")),
                }
            }
        }
        let error = catch(|| x.remainder(&(&x - 2)).to_vec::<i32>()).unwrap_err();
        assert!(error.kind() == ErrorKind::Value && error.to_string().contains("division by zero"), "{error}");
        assert_eq!(x.sum().item(), 6.0);
    });
}

#[test]
fn an_error_follows_the_bad_values_and_spares_other_threads() {
    alone(|| {
        let pick = compile(|index: &Tensor| index.device().ones([3]).index_select(0, index).cumsum(0));
        let picked = |index: i64| pick.call(&gpu().tensor([index]));
        let elsewhere =
            |f: &(dyn Fn() -> f64 + Sync)| std::thread::scope(|scope| scope.spawn(|| catch(f)).join().unwrap());
        // The threads then share the function's constants, its scratch memory and its graph.
        (0..4).for_each(|_| assert_eq!(picked(0).item(), 1.0));
        for _ in 0..3 {
            let bad = picked(5);
            assert_eq!(elsewhere(&|| picked(1).item()).unwrap(), 1.0);
            assert_eq!(elsewhere(&|| (&bad + 1).item()).unwrap_err().kind(), ErrorKind::Index);
            assert_eq!(catch(|| bad.item()).unwrap_err().kind(), ErrorKind::Index);
            assert_eq!(picked(2).item(), 1.0);
        }
        std::thread::scope(|scope| drop(scope.spawn(|| picked(7))));
        assert_eq!(catch(|| gpu().synchronize()).unwrap_err().kind(), ErrorKind::Index);
    });
}

#[test]
fn hundreds_of_threads_get_only_their_own_errors() {
    alone(|| {
        const THREADS: i64 = 200;
        let (x, all_launched) = (gpu().ones([3]), std::sync::Barrier::new(THREADS as usize));
        let pick = |index: i64| x.index_select(0, &gpu().tensor([index]));
        std::thread::scope(|scope| {
            for number in 0..THREADS {
                let (pick, all_launched) = (&pick, &all_launched);
                scope.spawn(move || {
                    let picked = pick(if number % 3 == 0 { 3 + number } else { 0 });
                    all_launched.wait();
                    match catch(|| picked.item()) {
                        Ok(value) => assert!(number % 3 != 0 && value == 1.0),
                        Err(error) => assert!(error.to_string().contains(&format!("index {} ", 3 + number)), "{error}"),
                    }
                });
            }
        });
        // Nor does a thread inherit the error that one before it never read.
        std::thread::scope(|scope| drop(scope.spawn(|| pick(9)).join()));
        for _ in 0..THREADS {
            std::thread::scope(|scope| scope.spawn(|| assert_eq!(pick(1).item(), 1.0)).join().unwrap());
        }
        assert!(catch(|| gpu().synchronize()).is_err() && catch(|| gpu().synchronize()).is_ok());
    });
}

#[test]
fn what_is_missing_is_named_and_the_cpu_works() {
    if is_child() {
        println!("{}", cuda(0).unwrap_err());
        return assert_eq!(cpu().ones([2]).sum().item(), 2.0);
    }
    let says = |variables: &[(&str, &str)], expected: &str| {
        let printed = child(variables);
        assert!(printed.contains(expected), "{printed}");
    };
    says(&[("FURNACE_CUDA_DEBUG", "fast")], "there is no switch `fast`");
    if stand_in().is_none() {
        return says(&[("CUDA_VISIBLE_DEVICES", "")], "sees no GPU");
    }
    says(&[("FURNACE_STAND_IN_DEVICES", "0")], "sees no GPU");
    says(&[("FURNACE_STAND_IN_DRIVER_VERSION", "11080")], "install driver 525");
    says(&[("LD_LIBRARY_PATH", "")], "found no NVIDIA driver");
    let folders = std::env::var("LD_LIBRARY_PATH").unwrap();
    let holds = |folder: &&str, file: &str| std::path::Path::new(folder).join(file).exists();
    if folders.split(':').any(|folder| holds(&folder, "libnvrtc.so.13")) {
        says(&[("FURNACE_STAND_IN_DRIVER_VERSION", "12040")], "pip install nvidia-cuda-nvrtc-cu12");
    } else {
        says(&[("FURNACE_STAND_IN_DRIVER_VERSION", "12040")], "cuBLAS 13 does not suit a driver for CUDA 12");
    }
    let driver = folders.split(':').find(|folder| holds(folder, "libcuda.so")).unwrap();
    says(&[("LD_LIBRARY_PATH", driver), ("PATH", "")], "found no NVRTC; install it with `pip install");
}

#[test]
fn nvrtc_is_found_in_a_pip_wheel() {
    if is_child() {
        return assert_eq!(gpu().ones([2]).sum().item(), 2.0);
    }
    let folders = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let (wheels, others): (Vec<&str>, Vec<&str>) = folders.split(':').partition(|folder| folder.contains("/nvidia/"));
    let packages: Vec<&str> = wheels.iter().filter_map(|folder| Some(folder.rsplit_once("/nvidia/")?.0)).collect();
    child(&[
        ("LD_LIBRARY_PATH", &others.join(":")),
        ("PYTHONPATH", &packages.join(":")),
        ("FURNACE_CUDA_CACHE_MB", "0"),
    ]);
}
