//! Finding NVIDIA's libraries, which may be in a toolkit or a pip wheel that the system's loader does not look in.
//!
//! cudarc would take the first file that has one of a few names, whatever its version. So it opens only the driver, and
//! lends its types for the rest.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use furnace_core::Result;

use super::device_error;

/// Defines a struct of some of a library's functions, each of which returns a status, and a way to look them up.
macro_rules! functions {
    (struct $table:ident { $($name:ident($($argument:ty),* $(,)?);)+ }) => {
        #[allow(non_snake_case)]
        struct $table { $($name: unsafe extern "C" fn($($argument),*) -> std::ffi::c_int,)+ }

        impl $table {
            fn look_up(library: &'static libloading::Library) -> Option<$table> {
                // SAFETY: the types are those of NVIDIA's headers, and the library is never closed.
                Some($table { $($name: *unsafe { library.get(stringify!($name)) }.ok()?,)+ })
            }
        }
    };
}
pub(super) use functions;

pub(super) struct Library {
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    /// The names on PyPI, for CUDA 12 and 13.
    pub(super) wheels: [&'static str; 2],
    /// The version in its file's name, if that is not CUDA's.
    pub(super) own_version: Option<u32>,
    /// How the names start of the libraries beside it that it needs, and that the system's loader would not find there.
    pub(super) needs: &'static [&'static str],
}

/// What an open file turns out to be.
pub(super) enum Found<T> {
    Suitable(T),
    /// It has this version.
    Unsuitable(String),
}

impl Library {
    /// Takes the first file that suits a driver for CUDA `driver`: on the library path, in a toolkit, or in a wheel.
    /// `examine` gives `None` for one that lacks a function.
    pub(super) fn load<T>(
        &self,
        driver: u32,
        examine: impl Fn(&'static libloading::Library) -> Option<Found<T>>,
    ) -> Result<T> {
        let (names, mut first_unsuitable) = (self.file_names(driver, cfg!(windows)), None);
        let wheels = std::iter::once(&WHEEL_FOLDERS).flat_map(|folders| folders.iter().cloned());
        let in_folders = toolkit_folders()
            .into_iter()
            .chain(wheels)
            .flat_map(|folder| names.iter().map(move |name| folder.join(name)).filter(|file| file.exists()));
        for file in names.iter().map(PathBuf::from).chain(in_folders) {
            self.open_needs(&file);
            let Some(library) = open(&file) else { continue };
            match examine(library).unwrap_or_else(|| Found::Unsuitable(format!("in {}", file.display()))) {
                Found::Suitable(functions) => return Ok(functions),
                Found::Unsuitable(version) => _ = first_unsuitable.get_or_insert(version),
            }
        }
        let (title, wheel) = (self.title, self.wheels[usize::from(driver > 12)]);
        Err(device_error(match first_unsuitable {
            None => format!("found no {title}; install it with `pip install {wheel}`"),
            Some(version) => format!(
                "{title} {version} does not suit a driver for CUDA {driver}, or is too old; install another with \
                 `pip install {wheel}`"
            ),
        }))
    }

    /// The names that a suitable file may have, in the order of preference.
    fn file_names(&self, driver: u32, windows: bool) -> Vec<String> {
        let name = self.name;
        let versions = self.own_version.map_or(12..=driver.min(13), |own| own..=own).rev();
        match (windows, name) {
            (true, "nvrtc") => versions.map(|major| format!("nvrtc64_{major}0_0.dll")).collect(),
            (true, _) => versions.map(|major| format!("{name}64_{major}.dll")).collect(),
            (false, _) => [format!("lib{name}.so")]
                .into_iter()
                .chain(versions.map(|major| format!("lib{name}.so.{major}")))
                .collect(),
        }
    }

    fn open_needs(&self, file: &Path) {
        let Some(folder) = file.parent().filter(|folder| !folder.as_os_str().is_empty()) else { return };
        for need in self.needs {
            let prefix = format!("{}{need}", std::env::consts::DLL_PREFIX);
            let is_needed =
                |file: &PathBuf| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix));
            entries(folder).filter(is_needed).for_each(|file| _ = open(&file));
        }
    }
}

/// Opens a library for good.
fn open(file: &Path) -> Option<&'static libloading::Library> {
    // SAFETY: the initialisers of NVIDIA's libraries are sound to run.
    unsafe { libloading::Library::new(file) }.ok().map(|library| &*Box::leak(Box::new(library)))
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

#[cfg(test)]
mod tests {
    use crate::driver::{blas, dnn, nvrtc};

    /// These are the files in NVIDIA's wheels for Windows.
    #[test]
    fn names_on_windows() {
        assert_eq!(nvrtc::LIBRARY.file_names(13, true), ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]);
        assert_eq!(nvrtc::LIBRARY.file_names(12, true), ["nvrtc64_120_0.dll"]);
        assert_eq!(blas::LIBRARY.file_names(14, true), ["cublas64_13.dll", "cublas64_12.dll"]);
        assert_eq!(dnn::LIBRARY.file_names(12, true), ["cudnn64_9.dll"]);
    }
}
