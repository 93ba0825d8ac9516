//! A cache that evicts what was used least recently, and counts what it does.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;

/// What a cache of compiled programs or kernels holds and has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Requests that found their entry.
    pub hits: usize,
    /// Requests that had to compile.
    pub misses: usize,
    /// Entries that were dropped to make room.
    pub evictions: usize,
    /// Entries that it holds now.
    pub entries: usize,
    /// The time spent tracing and compiling.
    pub compile_time: Duration,
    /// Calls of a compiled function that no program could serve, and that ran its closure instead. `profile` says why.
    pub eager_calls: usize,
}

pub(super) struct Cache<K, V> {
    /// The most recently used comes first.
    pub(super) entries: LruCache<K, V>,
    pub(super) stats: CacheStats,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub(super) fn new(capacity: usize) -> Self {
        let mut entries = LruCache::unbounded();
        // Unlike `new`, this reserves no memory.
        entries.resize(NonZeroUsize::new(capacity).expect("a cache has room"));
        Cache { entries, stats: CacheStats::default() }
    }

    pub(super) fn get(&mut self, key: &K) -> Option<V> {
        let value = self.entries.get(key)?.clone();
        self.stats.hits += 1;
        Some(value)
    }

    /// Adds an entry, in place of any that another thread has added for the key meanwhile.
    pub(super) fn insert(&mut self, key: K, value: V, compile_time: Duration) {
        self.stats.misses += 1;
        self.stats.compile_time += compile_time;
        let is_new = !self.entries.contains(&key);
        let displaced = self.entries.push(key, value);
        self.stats.evictions += usize::from(is_new && displaced.is_some());
    }

    pub(super) fn stats(&self) -> CacheStats {
        CacheStats { entries: self.entries.len(), ..self.stats }
    }
}
