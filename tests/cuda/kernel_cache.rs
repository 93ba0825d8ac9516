//! The cache of compiled kernels on disk.

use std::fs;
use std::path::{Path, PathBuf};

use furnace::prelude::*;

use crate::support::{child, gpu, is_child, stand_in};

/// In a child, uses an eager kernel and a fused one, twice.
fn use_kernels() {
    for size in [3, 5] {
        let x = gpu().tensor(vec![2.0f32; size]);
        assert_eq!(compile(|x: &Tensor| (x + 1) * x).call(&x).to_vec::<f32>(), vec![6.0; size]);
    }
    println!("compiled {};", furnace_cuda::compilations());
}

/// How many kernels a new process compiles.
fn compilations(folder: &Path, more: &[(&str, &str)]) -> usize {
    let printed =
        child(&[&[("FURNACE_CUDA_CACHE", folder.to_str().unwrap()), ("FURNACE_CUDA_DEBUG", "")], more].concat());
    printed.split_once("compiled ").unwrap().1.split_once(';').unwrap().0.parse().unwrap()
}

fn empty_folder(name: &str) -> PathBuf {
    let folder = std::env::temp_dir().join(format!("furnace-{name}-{}", std::process::id()));
    fs::create_dir(&folder).unwrap();
    folder
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_second_process_compiles_nothing_and_damage_is_mended() {
    if is_child() {
        return use_kernels();
    }
    let (folder, test) = (empty_folder("kernels"), std::thread::current());
    std::thread::scope(|scope| {
        for _ in 0..3 {
            let thread = std::thread::Builder::new().name(test.name().unwrap().to_owned());
            thread.spawn_scoped(scope, || assert!(compilations(&folder, &[]) <= 2)).unwrap();
        }
    });
    assert_eq!((entries(&folder).len(), compilations(&folder, &[])), (2, 0));
    let damages: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes.truncate(bytes.len() - 9), |bytes| *bytes.iter_mut().nth_back(700).unwrap() ^= 1, Vec::clear];
    for damage in damages {
        let entry = &entries(&folder)[0];
        let mut bytes = fs::read(entry).unwrap();
        damage(&mut bytes);
        fs::write(entry, bytes).unwrap();
        assert_eq!([compilations(&folder, &[]), compilations(&folder, &[])], [1, 0]);
    }
    // PTX is another entry than the cubin of the same source. A real driver may be too old for this NVRTC's.
    if stand_in().is_some() {
        assert_eq!(compilations(&folder, &[("FURNACE_CUDA_DEBUG", "ptx")]), 2);
    }
    fs::remove_dir_all(folder).unwrap();
}

#[test]
fn the_cache_is_bounded_and_need_not_be_writable() {
    if is_child() {
        return use_kernels();
    }
    let folder = empty_folder("bounded");
    (0..8).for_each(|old| fs::write(folder.join(format!("{old}.kernel")), vec![0; 300_000]).unwrap());
    fs::write(folder.join("notes.txt"), "not an entry").unwrap();
    let limited = [("FURNACE_CUDA_CACHE_MB", "1")];
    assert_eq!([compilations(&folder, &limited), compilations(&folder, &limited)], [2, 0]);
    assert!(entries(&folder).iter().map(|entry| entry.metadata().unwrap().len()).sum::<u64>() <= 1 << 20);
    // Nobody, root included, can make a folder inside a file.
    assert_eq!(compilations(&folder.join("notes.txt/kernels"), &[]), 2);
    assert_eq!(fs::read_to_string(folder.join("notes.txt")).unwrap(), "not an entry");
    fs::remove_dir_all(folder).unwrap();
}
