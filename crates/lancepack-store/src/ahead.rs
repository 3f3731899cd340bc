//! Starts reads from an object store before they are needed, as far as there is memory for their answers.

use std::collections::VecDeque;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use crate::allowance::Allowance;
use crate::{Error, Reserved, Workers, spawn};

/// Even without spare memory, this much may be read ahead. That is enough for the indices of many pages.
const OWN_BYTES: u64 = 256 << 10;
const MOST_READS_AHEAD: usize = 64;

/// A queue of reads whose answers are wanted in order. Dropping it stops them.
///
/// The caller must have room for one answer. Further reads start only if there is spare memory for theirs.
pub struct ReadAhead<T, E> {
    waiting: VecDeque<(u64, BoxFuture<'static, Result<T, E>>)>,
    started: VecDeque<(AbortOnDropHandle<Result<T, E>>, Reserved)>,
    memory: Allowance,
}

impl<T: Send + 'static, E: From<Error> + Send + 'static> ReadAhead<T, E> {
    /// An empty queue.
    pub fn new(workers: &Workers) -> Self {
        let memory = Allowance::new(OWN_BYTES, &workers.spare().reading);
        Self { waiting: VecDeque::new(), started: VecDeque::new(), memory }
    }

    /// Adds a read whose answer takes `bytes` of memory, and starts it if it can.
    pub fn push(&mut self, bytes: u64, read: impl Future<Output = Result<T, E>> + Send + 'static) {
        self.waiting.push_back((bytes, read.boxed()));
        self.start_more();
    }

    /// Whether every answer has been taken.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.started.is_empty()
    }

    /// The answer to the next read, if there is one.
    pub async fn next(&mut self) -> Result<Option<T>, E> {
        let read = match (self.started.pop_front(), self.waiting.front()) {
            (Some((started, _)), _) => started
                .map(|joined| joined.map_err(|error| Error::WorkerFailed { message: error.to_string() })?)
                .boxed(),
            (None, Some(_)) => self.waiting.pop_front().expect("there is one").1,
            (None, None) => return Ok(None),
        };
        self.start_more();
        read.await.map(Some)
    }

    fn start_more(&mut self) {
        while self.started.len() < MOST_READS_AHEAD
            && let Some(memory) = self.waiting.front().and_then(|(bytes, _)| self.memory.try_take(*bytes))
        {
            let (_, read) = self.waiting.pop_front().expect("there is one");
            self.started.push_back((AbortOnDropHandle::new(spawn(read)), memory));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[tokio::test]
    async fn reads_start_early_only_as_far_as_the_memory_goes() {
        let (mut ahead, started) = (ReadAhead::<_, Error>::new(&Workers::default()), Arc::new(AtomicU64::new(0)));
        for (position, bytes) in [OWN_BYTES / 2, OWN_BYTES / 2, 1, 1 << 40, 1].into_iter().enumerate() {
            let started = started.clone();
            ahead.push(bytes, async move { Ok((position, started.fetch_add(1, Relaxed)).0) });
        }
        for (position, expected) in [2, 3, 3, 3, 5].into_iter().enumerate() {
            tokio::task::yield_now().await;
            assert_eq!((started.load(Relaxed), ahead.next().await.unwrap()), (expected, Some(position)));
        }
        assert!(ahead.is_empty());
    }
}
