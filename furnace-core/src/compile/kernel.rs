//! The cache of the fused kernels that backends have prepared.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use super::cache::{Cache, CacheStats};
use crate::backend::fuser::{Kernel, Runnable};
use crate::{Device, Result, lock};

/// The most kernels that are kept for programs that are yet to be compiled.
const CACHE_CAPACITY: usize = 1024;

pub(crate) struct PreparedKernel {
    pub(crate) kernel: Arc<Kernel>,
    pub(super) runnable: Box<dyn Runnable>,
    pub(super) code_name: Option<String>,
}

type Key = (Device, Arc<Kernel>);

static CACHE: LazyLock<Mutex<Cache<Key, Arc<PreparedKernel>>>> =
    LazyLock::new(|| Mutex::new(Cache::new(CACHE_CAPACITY)));

/// Prepares a kernel, unless one with the same content is cached. That can take a GPU's compiler long, so it holds no lock.
pub(super) fn prepare(device: Device, kernel: Kernel) -> Result<Arc<PreparedKernel>> {
    let (cache, key) = (|| lock(&CACHE), (device, Arc::new(kernel)));
    if let Some(prepared) = cache().get(&key) {
        return Ok(prepared);
    }
    let (start, fuser) = (Instant::now(), device.backend().fuser().expect("only such devices' nodes are fused"));
    let runnable = fuser.prepare(&key.1)?;
    let prepared = Arc::new(PreparedKernel { code_name: runnable.code_name(&key.1), runnable, kernel: key.1.clone() });
    cache().insert(key, prepared.clone(), start.elapsed());
    Ok(prepared)
}

/// Reports on the cache of fused kernels, which all compiled functions share. It keeps the 1,024 that were wanted last.
pub fn kernel_cache_stats() -> CacheStats {
    lock(&CACHE).stats()
}

/// Empties the cache of fused kernels, and resets its statistics. Programs keep the kernels that they use.
pub fn clear_kernel_cache() {
    *lock(&CACHE) = Cache::new(CACHE_CAPACITY);
}
