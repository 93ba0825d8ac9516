//! A bounded cache that evicts what was used least recently.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::Duration;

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
}

pub(super) struct Lru<K, V> {
    capacity: usize,
    entries: HashMap<K, (V, usize)>,
    /// The keys by the number of requests at their last use.
    by_age: BTreeMap<usize, K>,
    stats: CacheStats,
}

impl<K: Clone + Hash + Eq, V: Clone> Lru<K, V> {
    pub(super) fn new(capacity: usize) -> Self {
        Lru { capacity, entries: HashMap::new(), by_age: BTreeMap::new(), stats: CacheStats::default() }
    }

    fn now(&self) -> usize {
        self.stats.hits + self.stats.misses
    }

    pub(super) fn get(&mut self, key: &K) -> Option<V> {
        let now = self.now() + 1;
        let (value, used) = self.entries.get_mut(key)?;
        let key = self.by_age.remove(&std::mem::replace(used, now)).expect("every entry has an age");
        self.by_age.insert(now, key);
        self.stats.hits += 1;
        Some(value.clone())
    }

    /// The entries, the most recently used first.
    pub(super) fn recent(&self) -> impl Iterator<Item = (&K, &V)> {
        self.by_age.values().rev().map(|key| (key, &self.entries[key].0))
    }

    /// Adds an entry, in place of any that another thread has added for the key meanwhile.
    pub(super) fn insert(&mut self, key: K, value: V, compile_time: Duration) {
        self.stats.misses += 1;
        self.stats.compile_time += compile_time;
        self.by_age.insert(self.now(), key.clone());
        if let Some((_, used)) = self.entries.insert(key, (value, self.now())) {
            self.by_age.remove(&used);
        }
        if self.entries.len() > self.capacity
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.entries.remove(&oldest);
            self.stats.evictions += 1;
        }
    }

    pub(super) fn stats(&self) -> CacheStats {
        CacheStats { entries: self.entries.len(), ..self.stats }
    }
}
