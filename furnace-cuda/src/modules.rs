//! The kernels that are loaded on a device. Each is compiled once, and stays for the life of the process.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use furnace_core::Result;

use crate::disk_cache::DiskCache;
use crate::driver::{Current, Function, nvrtc};
use crate::gpu::Gpu;
use crate::lock;

#[derive(Default)]
pub(crate) struct Modules {
    /// By a template's address and its parameters, which spares building the source.
    variants: RwLock<HashMap<(usize, u64), Function>>,
    /// Threads that want one kernel together wait on its lock, and those that want others do not.
    by_source: Mutex<HashMap<String, Arc<Mutex<Option<Function>>>>>,
}

impl Modules {
    #[cold]
    pub(crate) fn variant(&self, key: (usize, u64), load: &dyn Fn() -> Result<Function>) -> Result<Function> {
        if let Some(&function) = self.variants.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(function);
        }
        let function = load()?;
        self.variants.write().unwrap_or_else(PoisonError::into_inner).insert(key, function);
        Ok(function)
    }
}

impl Gpu {
    /// The kernel `name` of a source: from memory, or else from the disk, or else from NVRTC.
    pub(crate) fn load(&self, current: Current, name: &str, source: String) -> Result<Function> {
        // What comes before the kernel follows from its name, and would be most of the memory here.
        let tail = source.rsplit_once("extern \"C\"").map_or(&*source, |(_, tail)| tail).to_owned();
        let slot = lock(&self.modules.by_source).entry(tail).or_default().clone();
        let mut slot = lock(&slot);
        if let Some(function) = *slot {
            return Ok(function);
        }
        let (architecture, as_ptx, (major, minor)) = (self.context.architecture, self.settings.ptx, nvrtc::version()?);
        let options = nvrtc::OPTIONS.join(" ");
        let key = format!("// NVRTC {major}.{minor}, sm_{architecture}, PTX {as_ptx}: {options}\n{source}");
        let (cache, name) = (DiskCache::shared(), CString::new(name).expect("a kernel's name holds no NUL"));
        let function = match cache.and_then(|cache| current.load(&cache.read(&key)?, &name).ok()) {
            Some(function) => function,
            None => {
                let image = nvrtc::compile(&source, architecture, as_ptx)?;
                cache.inspect(|cache| cache.write(&key, &image));
                self.with_room(|| current.load(&image, &name))?
            }
        };
        Ok(*slot.insert(function))
    }
}
