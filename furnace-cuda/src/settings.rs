//! What the environment variables `FURNACE_CUDA_DEBUG` and `FURNACE_CUDA_CACHE_MB` ask for.

use furnace_core::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    /// Wait after each launch, so that an error names the operation that caused it.
    pub(crate) sync: bool,
    /// Give each buffer an allocation of exactly its size, so that a memory checker sees every overrun.
    pub(crate) exact: bool,
    /// Index with 64 bits, as only huge tensors otherwise do.
    pub(crate) wide: bool,
    /// Load PTX, as only a GPU that is newer than NVRTC otherwise does.
    pub(crate) ptx: bool,
    /// Use no path that needs a trial, as on an old GPU without cuDNN.
    pub(crate) plain: bool,
}

impl Settings {
    pub(crate) fn from_environment() -> Result<Settings> {
        let (mut settings, list) = (Settings::default(), std::env::var("FURNACE_CUDA_DEBUG").unwrap_or_default());
        for name in list.split(',').map(str::trim) {
            match name {
                "" => {}
                "sync" => settings.sync = true,
                "exact" => settings.exact = true,
                "wide" => settings.wide = true,
                "ptx" => settings.ptx = true,
                "plain" => settings.plain = true,
                _ => {
                    let problem = format!("there is no switch `{name}`; list any of sync, exact, wide, ptx and plain");
                    return Err(Error::new(ErrorKind::Device, "FURNACE_CUDA_DEBUG", problem));
                }
            }
        }
        cache_megabytes().map(|_| settings)
    }
}

pub(crate) fn cache_megabytes() -> Result<Option<u64>> {
    const NAME: &str = "FURNACE_CUDA_CACHE_MB";
    match std::env::var(NAME).unwrap_or_default().trim() {
        "" => Ok(None),
        text => text.parse().map(Some).map_err(|_| {
            Error::new(ErrorKind::Device, NAME, format_args!("`{text}` is not a whole number of megabytes"))
        }),
    }
}
