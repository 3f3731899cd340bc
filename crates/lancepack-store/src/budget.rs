//! The memory limit of the process, against which anything is checked whose size the input decides.

use std::fmt::Display;

use crate::{Error, Result};

pub(crate) const MIB: u64 = 1 << 20;
/// What the process takes before it does any work: code, stacks and the allocator's own share.
const BASE_BYTES: u64 = 48 * MIB;
/// The share of `BASE_BYTES` that is free for a small manifest or row map.
const SPARE_BYTES: u64 = 2 * MIB;

/// A memory limit, and the part of it that is taken for good. The default has no limit.
///
/// A [`Store`](crate::Store) checks whole files and listings against it, and [`Workers`](crate::Workers) share it out.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    limit_bytes: u64,
    taken_bytes: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(u64::MAX)
    }
}

impl Budget {
    /// The budget of a process whose resident size must stay within `limit_bytes`.
    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes, taken_bytes: BASE_BYTES }
    }

    /// How much is not taken.
    pub fn free_bytes(self) -> u64 {
        self.limit_bytes.saturating_sub(self.taken_bytes)
    }

    /// Fails with [`Error::MemoryLimit`], which names `job` and the limit that it needs, unless `bytes` are free.
    pub fn check(self, bytes: u64, job: impl Display) -> Result<()> {
        if bytes <= self.free_bytes() { Ok(()) } else { Err(self.refusal(bytes, job)) }
    }

    pub(crate) fn refusal(self, bytes: u64, job: impl Display) -> Error {
        let needed_bytes = self.taken_bytes.saturating_add(bytes);
        Error::MemoryLimit { job: job.to_string(), needed_bytes, limit_bytes: self.limit_bytes }
    }

    pub(crate) fn without(self, held_bytes: u64) -> Self {
        Self { taken_bytes: self.taken_bytes.saturating_add(held_bytes.saturating_sub(SPARE_BYTES)), ..self }
    }
}
