//! A set of async mutexes, one for each key.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use gatework_core::sync::lock;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// Lets one task at a time make a thing, so that what many want at once is made once.
#[derive(Default)]
pub struct KeyedMutex {
    mutexes: Mutex<BTreeMap<String, Weak<AsyncMutex<()>>>>,
}

impl KeyedMutex {
    pub const fn new() -> Self {
        Self {
            mutexes: Mutex::new(BTreeMap::new()),
        }
    }

    /// Waits until no other task holds the mutex of this key.
    pub async fn take(&self, key: &str) -> OwnedMutexGuard<()> {
        self.mutex_for(key).lock_owned().await
    }

    fn mutex_for(&self, key: &str) -> Arc<AsyncMutex<()>> {
        let mut mutexes = lock(&self.mutexes);
        mutexes.retain(|_, mutex| mutex.strong_count() > 0);
        let mutex = mutexes.get(key).and_then(Weak::upgrade).unwrap_or_default();
        mutexes.insert(key.into(), Arc::downgrade(&mutex));
        mutex
    }
}
