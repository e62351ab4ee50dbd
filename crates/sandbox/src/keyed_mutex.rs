//! A set of async mutexes, one for each name.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use gatework_core::sync::lock;
use tokio::sync::OwnedMutexGuard;

/// Lets one task at a time make a thing, so that what many want at once is made once.
#[derive(Default)]
pub struct KeyedMutex(Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl KeyedMutex {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub async fn take(&self, name: &str) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = lock(&self.0);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(name).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(name.into(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }
}
