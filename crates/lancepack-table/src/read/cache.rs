//! Remembers what has been read, up to a number of bytes.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::Result;

/// What an entry takes besides its value.
const ENTRY_BYTES: u64 = 256;

/// Once the cache is full it takes nothing more. For shuffled batches, no other choice of entries would hit more often.
#[derive(derive_more::Debug)]
#[debug("Cache")]
pub(super) struct Cache<K, V>(Mutex<Entries<K, V>>);

struct Entries<K, V> {
    values: HashMap<K, Arc<V>>,
    free_bytes: u64,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub(super) fn new(free_bytes: u64) -> Self {
        Self(Mutex::new(Entries { values: HashMap::new(), free_bytes }))
    }

    pub(super) fn get(&self, key: &K) -> Option<Arc<V>> {
        self.entries().values.get(key).cloned()
    }

    /// The value for `key`, which is loaded if it is not there. It is kept only if `weigh` gives its bytes.
    pub(super) async fn get_or_load(
        &self,
        key: K,
        load: impl Future<Output = Result<V>>,
        weigh: impl FnOnce(&V) -> Option<u64>,
    ) -> Result<Arc<V>> {
        if let Some(value) = self.get(&key) {
            return Ok(value);
        }
        let value = Arc::new(load.await?);
        let mut entries = self.entries();
        if let Some(free_bytes) = weigh(&value).and_then(|bytes| entries.free_bytes.checked_sub(ENTRY_BYTES + bytes))
            && entries.values.insert(key, value.clone()).is_none()
        {
            entries.free_bytes = free_bytes;
        }
        Ok(value)
    }

    fn entries(&self) -> MutexGuard<'_, Entries<K, V>> {
        self.0.lock().expect("nothing panics under the lock")
    }
}
