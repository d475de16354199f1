//! A cache with a capacity in bytes, for values that are used over and over in the same order.
//!
//! If those do not all fit, dropping the least recently used would drop each just before it is needed. So a value takes
//! the place only of those that have not been used since its own last use. A fixed share then stays, a single pass
//! over other values disturbs nothing, and what is no longer used makes way.
//!
//! Its values only save time, so it shrinks when the process nears its memory limit.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ldede_core::Result;

use crate::resident::Limit;

/// A clone shares the values.
#[derive(Clone)]
pub struct Cache(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    capacity: u64,
    limit: Option<Limit>,
    taken: u64,
    clock: u64,
    /// By owner, and then by the owner's own key.
    entries: HashMap<u64, HashMap<usize, Entry>>,
}

#[derive(Default)]
struct Entry {
    last_use: u64,
    value: Option<Arc<dyn Any + Send + Sync>>,
    bytes: u64,
}

/// One owner's part of a cache. Its values go when it does.
pub struct Share {
    cache: Cache,
    owner: u64,
}

impl Cache {
    pub fn new(capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(State { capacity, ..State::default() })))
    }

    pub fn within(self, limit: Limit) -> Self {
        self.state().limit = Some(limit);
        self
    }

    pub fn resize(&self, capacity: u64) {
        self.state().resize(capacity);
    }

    pub fn share(&self) -> Share {
        Share { cache: self.clone(), owner: self.state().tick() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn resize(&mut self, capacity: u64) {
        self.capacity = capacity;
        self.make_room(0, u64::MAX);
    }

    fn hold_to_limit(&mut self) {
        if let Some(mut limit) = self.limit.take() {
            limit.hold(|bytes| self.resize(self.taken.saturating_sub(bytes)));
            self.limit = Some(limit);
        }
    }

    fn entry(&mut self, owner: u64, key: usize) -> &mut Entry {
        self.entries.entry(owner).or_default().entry(key).or_default()
    }

    /// Whether `bytes` more fit, once values last used before this `time` are dropped. Drops no more than that takes.
    fn make_room(&mut self, bytes: u64, time: u64) -> bool {
        let most = self.capacity;
        if self.taken + bytes > most {
            let all = self.entries.values_mut().flat_map(HashMap::values_mut);
            let mut stale: Vec<_> = all.filter(|entry| entry.bytes > 0 && entry.last_use < time).collect();
            if self.taken + bytes - stale.iter().map(|entry| entry.bytes).sum::<u64>() <= most {
                stale.sort_by_key(|entry| std::cmp::Reverse(entry.last_use));
                while let Some(entry) = stale.pop_if(|_| self.taken + bytes > most) {
                    entry.value = None;
                    self.taken -= std::mem::take(&mut entry.bytes);
                }
            }
        }
        self.taken + bytes <= most
    }
}

impl Share {
    /// Another owner's part of the same cache.
    pub fn sibling(&self) -> Self {
        self.cache.share()
    }

    /// The value under `key`. If it is not there, `make` gives it, with its size in bytes.
    pub fn get<T: Any + Send + Sync>(
        &self,
        key: usize,
        make: impl FnOnce() -> Result<(T, u64)>,
    ) -> Result<Arc<T>> {
        let mut state = self.cache.state();
        state.hold_to_limit();
        let now = state.tick();
        let entry = state.entry(self.owner, key);
        let last_use = std::mem::replace(&mut entry.last_use, now);
        if let Some(value) = entry.value.clone().and_then(|value| value.downcast().ok()) {
            return Ok(value);
        }
        // `make` may spawn parallel tasks, and a thread that waits for those may run one that wants the lock.
        drop(state);
        let (value, bytes) = make()?;
        let (value, mut state) = (Arc::new(value), self.cache.state());
        if state.entry(self.owner, key).value.is_none() && state.make_room(bytes, last_use) {
            *state.entry(self.owner, key) = Entry { last_use: now, value: Some(value.clone()), bytes };
            state.taken += bytes;
        }
        Ok(value)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = self.cache.state();
        let own = state.entries.remove(&self.owner).unwrap_or_default();
        state.taken -= own.values().map(|entry| entry.bytes).sum::<u64>();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many values of one byte a pass over `count` of them has to make.
    fn misses(share: &Share, count: usize) -> usize {
        let mut made = 0;
        for key in 0..count {
            let value = share.get(key, || Ok((key, 1)).inspect(|_| made += 1));
            assert_eq!(*value.unwrap(), key);
        }
        made
    }

    #[test]
    fn of_values_that_do_not_all_fit_as_many_as_do_stay() {
        let share = Cache::new(6).share();
        assert_eq!([10; 3].map(|count| misses(&share, count)), [10, 4, 4]);
    }

    #[test]
    fn values_make_way_for_those_that_are_used_again_and_not_for_a_single_pass() {
        let old = Cache::new(6).share();
        let new = old.sibling();
        assert_eq!([&old, &new, &old].map(|share| misses(share, 6)), [6, 6, 0]);
        assert_eq!([&new; 3].map(|share| misses(share, 6)), [6, 6, 0]);
    }

    #[test]
    fn values_go_with_their_owner_and_when_the_cache_shrinks() {
        let cache = Cache::new(6);
        misses(&cache.share(), 6);
        let share = cache.share();
        assert_eq!([6; 2].map(|count| misses(&share, count)), [6, 0]);
        cache.resize(2);
        assert_eq!(misses(&share, 6), 4);
    }

    #[test]
    fn values_go_when_the_process_is_over_its_limit_and_not_before() {
        let cache = Cache::new(6).within(Limit::of(1 << 50));
        let share = cache.share();
        assert_eq!([6; 2].map(|count| misses(&share, count)), [6, 0]);
        cache.within(Limit::passed());
        assert_eq!([6; 2].map(|count| misses(&share, count)), [6, 6]);
    }
}
