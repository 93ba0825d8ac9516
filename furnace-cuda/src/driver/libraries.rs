//! Finding NVIDIA's libraries, which may be in a toolkit or a pip wheel that the system's loader does not look in.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use furnace_core::Result;

use super::device_error;

/// A library that cudarc opens by its bare name. cudarc panics on a missing one, so [`Library::load`] comes before any call.
pub(super) struct Library {
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    /// The name on PyPI, for CUDA 13.
    pub(super) wheel: &'static str,
    pub(super) is_present: unsafe fn() -> bool,
}

impl Library {
    /// Finds a version that suits a driver for CUDA `driver`. `major` asks the one that cudarc then takes for its version.
    pub(super) fn load(&self, driver: u32, major: impl FnOnce() -> Result<i32>) -> Result<()> {
        let Library { name, title, wheel, is_present } = *self;
        let install = format!("`pip install {wheel}{}`", if driver == 12 { "-cu12" } else { "" });
        let suitable = || (12..=driver.min(13)).rev();
        let in_folders =
            |folders: &[PathBuf]| suitable().any(|major| folders.iter().any(|folder| preload(folder, name, major)));
        // Of those that are open or on the path cudarc prefers the newer, so an old one there does not hide a wheel.
        let mut on_the_path = suitable().map(|major| format!("lib{name}.so.{major}")).chain([format!("lib{name}.so")]);
        if !on_the_path.any(|file| open(file.as_ref())) && !in_folders(&toolkit_folders()) {
            in_folders(&WHEEL_FOLDERS);
        }
        // SAFETY: it only opens NVIDIA's library, whose initialisers are sound to run.
        if !unsafe { is_present() } {
            return Err(device_error(format_args!("found no {title}; install it with {install}")));
        }
        match major()? as u32 {
            major if (12..=driver).contains(&major) => Ok(()),
            major => Err(device_error(format_args!(
                "{title} {major} does not suit a driver for CUDA {driver}; take it off the library path, and {install}"
            ))),
        }
    }
}

/// Opens a library for good, so that a later search by its bare name finds it.
fn open(file: &Path) -> bool {
    // SAFETY: the initialisers of NVIDIA's libraries are sound to run.
    unsafe { libloading::Library::new(file) }.map(std::mem::forget).is_ok()
}

/// Opens a library of the folder, after those beside it that it needs.
fn preload(folder: &Path, name: &str, major: u32) -> bool {
    let version = if cfg!(windows) { format!("64_{major}") } else { format!(".so.{major}") };
    let files: Vec<PathBuf> = entries(folder).collect();
    let open_named = |stem: &str| {
        let prefix = format!("{}{stem}{version}", std::env::consts::DLL_PREFIX);
        let named = |file: &&PathBuf| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix));
        files.iter().filter(named).any(|file| open(file))
    };
    open_named(&format!("{name}-builtins"));
    open_named(&format!("{name}Lt"));
    open_named(name)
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
