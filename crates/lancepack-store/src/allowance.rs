//! Memory that a job holds for a while: what it has reserved, and what happens to be spare.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Memory that one job may use until it drops this.
#[derive(Debug)]
#[must_use]
pub struct Reserved(#[allow(dead_code)] pub(crate) Option<OwnedSemaphorePermit>);

/// Memory that work can do without, and that only keeps more requests under way. Nothing ever waits for it.
#[derive(Debug, Clone)]
pub(crate) struct Spare {
    pub reading: Arc<Semaphore>,
    pub writing: Arc<Semaphore>,
}

impl Spare {
    /// The part of an upload is held while it is read and while it is sent, so writing gets the larger share.
    pub(crate) fn new(bytes: u64) -> Self {
        Self { reading: pool_of(bytes * 3 / 8), writing: pool_of(bytes * 5 / 8) }
    }

    pub(crate) fn try_take_for_reading(&self, bytes: u64) -> Option<Reserved> {
        Allowance::new(0, &self.reading).try_take(bytes)
    }
}

fn pool_of(bytes: u64) -> Arc<Semaphore> {
    Arc::new(Semaphore::new((bytes / 1024) as usize))
}

/// The memory for the requests of one job: some that is its own, and whatever is spare.
pub(crate) struct Allowance([Arc<Semaphore>; 2]);

impl Allowance {
    pub(crate) fn new(own_bytes: u64, spare: &Arc<Semaphore>) -> Self {
        Self([pool_of(own_bytes), spare.clone()])
    }

    pub(crate) fn try_take(&self, bytes: u64) -> Option<Reserved> {
        let kib = bytes.div_ceil(1024).try_into().ok()?;
        self.0.iter().find_map(|pool| pool.clone().try_acquire_many_owned(kib).ok()).map(|held| Reserved(Some(held)))
    }
}
