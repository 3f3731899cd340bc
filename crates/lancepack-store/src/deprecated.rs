//! Released methods that have moved to other types or been renamed.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use uuid::Uuid;

use crate::{Result, Store, Workers};

impl Store {
    /// The current time.
    #[deprecated(note = "use `options().clock().now()`")]
    pub fn now(&self) -> SystemTime {
        self.options().clock().now()
    }

    /// A new random UUID.
    #[deprecated(note = "use `options().randomness().uuid()`")]
    pub fn new_uuid(&self) -> Uuid {
        self.options().randomness().uuid()
    }

    /// Waits for a random time of up to `longest`.
    #[deprecated(note = "use `Clock::sleep` with `Randomness::jitter`")]
    pub async fn pause(&self, longest: Duration) {
        self.options().clock().sleep(self.options().randomness().jitter(longest)).await;
    }

    /// A handle that remembers every file written through it.
    #[deprecated(note = "use `UndoLog::new`")]
    pub fn tracked(&self) -> Self {
        self.recording_new_files()
    }

    /// Removes what was written through a handle that remembers its files.
    #[deprecated(note = "use `UndoLog::roll_back`")]
    pub async fn discard_written(&self) {
        let _ = self.delete_resolved(self.take_new_files()).await;
    }
}

impl Workers {
    /// The resources that remain once `held_bytes` of memory are taken.
    #[deprecated(note = "renamed to `remaining_after`")]
    pub fn beside(&self, held_bytes: u64, remote: bool, job: impl Display) -> Result<Self> {
        self.remaining_after(held_bytes, remote, job)
    }
}
