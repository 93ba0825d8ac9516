//! Finding NVIDIA's libraries, which may be in a toolkit or a pip wheel that the system's loader does not look in.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// Whether cudarc can load the library `name`, if need be after loading it from a known folder by its full path.
///
/// `majors` are the versions to look for, best first. cudarc panics on a missing library, so this comes before any call.
pub(super) fn find(name: &str, majors: &[u32], is_present: unsafe fn() -> bool) -> bool {
    // SAFETY: it only opens NVIDIA's library, whose initialisers are sound to run.
    let is_present = || unsafe { is_present() };
    let in_folders = |folders: &[PathBuf]| {
        majors.iter().any(|&major| folders.iter().any(|folder| preload(folder, name, major) && is_present()))
    };
    is_present() || in_folders(&toolkit_folders()) || in_folders(&WHEEL_FOLDERS)
}

/// Opens the library for good, so that a later search by its bare name finds it. Those that it needs beside it come first.
fn preload(folder: &Path, name: &str, major: u32) -> bool {
    let version = if cfg!(windows) { format!("64_{major}") } else { format!(".so.{major}") };
    let files: Vec<PathBuf> = entries(folder).collect();
    let open = |stem: &str| {
        let prefix = format!("{}{stem}{version}", std::env::consts::DLL_PREFIX);
        let named = |file: &&PathBuf| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix));
        // SAFETY: as in `find`.
        files.iter().filter(named).any(|file| unsafe { libloading::Library::new(file) }.map(std::mem::forget).is_ok())
    };
    open(&format!("{name}-builtins"));
    open(&format!("{name}Lt"));
    open(name)
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn library_folders(root: &Path) -> [PathBuf; 5] {
    ["lib", "lib64", "bin", "bin/x64", "bin/x86_64"].map(|folder| root.join(folder))
}

fn toolkit_folders() -> Vec<PathBuf> {
    let named = ["CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let usual = ["/usr/local/cuda", "/opt/cuda"].into_iter().filter(|_| cfg!(unix));
    named.map(PathBuf::from).chain(usual.map(PathBuf::from)).flat_map(|root| library_folders(&root)).collect()
}

/// Only Python knows where pip puts things, with virtual environments, user folders and version managers.
static WHEEL_FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let ask = |python| {
        let mut command = Command::new(python);
        let output = command.args(["-c", "import sys; print(*sys.path, sep=chr(10))"]).stdin(Stdio::null()).output();
        output.ok().filter(|output| output.status.success())
    };
    let listed = ["python3", "python"].into_iter().find_map(ask).map(|output| output.stdout).unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let packages = listed.lines().map(Path::new).filter(|folder| folder.is_absolute());
    packages
        .flat_map(|folder| entries(&folder.join("nvidia")).chain([folder.join("torch")]))
        .flat_map(|wheel| library_folders(&wheel))
        .collect()
});
