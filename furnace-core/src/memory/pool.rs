//! Which idle blocks are kept, where, and for how long.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use super::block::{Block, Class, FreeLists};
use crate::lock;

const THREAD_LIMIT: usize = 4 << 20;
const DEFAULT_LIMIT: usize = if usize::BITS > 32 { 2 << 30 } else { 256 << 20 };
/// A cache this small is never worth trimming.
const TRIM_FLOOR: usize = 16 << 20;

/// What the pool holds and has done, over all threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Bytes that live tensors and their graphs use.
    pub used_bytes: usize,
    /// Bytes kept idle for reuse.
    pub cached_bytes: usize,
    /// The highest that `used_bytes` has been since the last [`empty_cache`], give or take the threads' own blocks.
    pub peak_bytes: usize,
    /// Requests that were served from the cache.
    pub hits: usize,
    /// Requests that went to the system.
    pub system_allocations: usize,
}

/// Written only by the thread that owns them, so they need no read-modify-write instructions.
#[derive(Default)]
struct ThreadCounters {
    cached_bytes: AtomicUsize,
    hits: AtomicUsize,
}

struct ThreadCache {
    idle: FreeLists<{ Class::SMALL }>,
    counters: Arc<ThreadCounters>,
}

struct SharedCache {
    idle: FreeLists<{ Class::COUNT }>,
    /// For each class, the number of requests that had been made when it was last asked for.
    last_wanted: [usize; Class::COUNT],
    limit: usize,
    /// Here, blocks in the threads' caches count as used.
    stats: Stats,
    threads: Vec<Arc<ThreadCounters>>,
}

thread_local! {
    static THREAD: ThreadCache = {
        let counters = Arc::<ThreadCounters>::default();
        shared().threads.push(counters.clone());
        ThreadCache { idle: FreeLists::new(), counters }
    };
}

fn shared() -> MutexGuard<'static, SharedCache> {
    static SHARED: Mutex<SharedCache> = Mutex::new(SharedCache {
        idle: FreeLists::new(),
        last_wanted: [0; Class::COUNT],
        limit: DEFAULT_LIMIT,
        stats: Stats { used_bytes: 0, cached_bytes: 0, peak_bytes: 0, hits: 0, system_allocations: 0 },
        threads: Vec::new(),
    });
    lock(&SHARED)
}

/// Takes a block from the nearest cache that has one, or else from the system.
#[inline]
pub(super) fn take(class: Class) -> Option<Block> {
    THREAD.try_with(|thread| thread.take(class)).ok().flatten().or_else(|| take_shared(class))
}

#[inline(never)]
fn take_shared(class: Class) -> Option<Block> {
    shared().take(class)
}

/// Keeps a block for reuse. Any thread may give back any block.
#[inline]
pub(super) fn give(block: Block) {
    let mut block = Some(block);
    // This fails only while the thread is ending, and the shared cache then takes the block.
    let _ = THREAD.try_with(|thread| block = block.take().and_then(|block| thread.keep(block)));
    if let Some(block) = block {
        give_shared(block);
    }
}

#[inline(never)]
fn give_shared(block: Block) {
    shared().keep(block);
}

impl ThreadCache {
    #[inline]
    fn take(&self, class: Class) -> Option<Block> {
        let block = self.idle.pop(class)?;
        let ThreadCounters { cached_bytes, hits } = &*self.counters;
        cached_bytes.store(cached_bytes.load(Relaxed) - class.bytes(), Relaxed);
        hits.store(hits.load(Relaxed).wrapping_add(1), Relaxed);
        Some(block)
    }

    /// Gives the block back if there is no room for it.
    #[inline]
    fn keep(&self, block: Block) -> Option<Block> {
        let cached = self.counters.cached_bytes.load(Relaxed) + block.class().bytes();
        if block.class().index() >= Class::SMALL || cached > THREAD_LIMIT {
            return Some(block);
        }
        self.counters.cached_bytes.store(cached, Relaxed);
        self.idle.push(block);
        None
    }

    fn hand_over(&self, shared: &mut SharedCache) {
        for class in Class::all().take(Class::SMALL) {
            std::iter::from_fn(|| self.idle.pop(class)).for_each(|block| shared.keep(block));
        }
        self.counters.cached_bytes.store(0, Relaxed);
    }
}

impl Drop for ThreadCache {
    fn drop(&mut self) {
        let mut shared = shared();
        self.hand_over(&mut shared);
        shared.stats.hits = shared.stats.hits.wrapping_add(self.counters.hits.load(Relaxed));
        shared.threads.retain(|counters| !Arc::ptr_eq(counters, &self.counters));
    }
}

impl SharedCache {
    fn take(&mut self, class: Class) -> Option<Block> {
        *self.last_wanted.get_mut(class.index())? = self.stats.hits.wrapping_add(self.stats.system_allocations);
        let block = if let Some(block) = self.idle.pop(class) {
            self.stats.cached_bytes -= class.bytes();
            self.stats.hits = self.stats.hits.wrapping_add(1);
            block
        } else {
            // A miss means that shapes are changing. Without this, every size ever seen would stay cached.
            self.trim(self.stats.peak_bytes.saturating_mul(2).max(TRIM_FLOOR));
            let block = Block::allocate(class).or_else(|| {
                self.trim(0);
                Block::allocate(class)
            })?;
            self.stats.system_allocations += 1;
            block
        };
        self.stats.used_bytes += class.bytes();
        self.stats.peak_bytes = self.stats.peak_bytes.max(self.stats.used_bytes);
        Some(block)
    }

    fn keep(&mut self, block: Block) {
        let bytes = block.class().bytes();
        self.stats.used_bytes -= bytes;
        if bytes > self.limit {
            return block.free();
        }
        self.stats.cached_bytes += bytes;
        self.idle.push(block);
        self.trim(self.limit);
    }

    /// Frees idle blocks, those of the least recently wanted classes first, until at most `bytes` are cached.
    fn trim(&mut self, bytes: usize) {
        if self.stats.cached_bytes <= bytes {
            return;
        }
        let mut classes: Vec<Class> = Class::all().collect();
        classes.sort_unstable_by_key(|class| self.last_wanted[class.index()]);
        // Going a little further keeps a run of small blocks from sorting once each.
        let target = bytes - bytes / 16;
        for class in classes {
            while self.stats.cached_bytes > target
                && let Some(block) = self.idle.pop(class)
            {
                self.stats.cached_bytes -= class.bytes();
                block.free();
            }
        }
    }
}

/// Reports what the pool holds and has done.
pub fn stats() -> Stats {
    let shared = shared();
    shared.threads.iter().fold(shared.stats, |stats, thread| {
        let cached = thread.cached_bytes.load(Relaxed);
        Stats {
            used_bytes: stats.used_bytes.saturating_sub(cached),
            cached_bytes: stats.cached_bytes + cached,
            hits: stats.hits.wrapping_add(thread.hits.load(Relaxed)),
            ..stats
        }
    })
}

/// Gives idle memory back to the system: all that is shared, and the calling thread's own. Resets the peak.
pub fn empty_cache() {
    let _ = THREAD.try_with(|thread| thread.hand_over(&mut shared()));
    let mut shared = shared();
    shared.trim(0);
    shared.stats.peak_bytes = shared.stats.used_bytes;
}

/// Sets the most idle memory, in bytes, that the shared cache keeps. The default is 2 GiB.
pub fn set_cache_limit(bytes: usize) {
    let mut shared = shared();
    shared.limit = bytes;
    shared.trim(bytes);
}
