//! Limits the requests that are under way to one store, and lowers the limit while the store asks us to slow down.

use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::Budget;

/// A request spends most of its time waiting, so this follows the store's latency and not the number of cores.
const MOST_REQUESTS: u64 = 128;
const FEWEST_REQUESTS: usize = 4;
/// After this many good answers, one more request may be under way again.
const ANSWERS_PER_STEP: usize = 8;

/// A connection's buffers grow to a fifth of this.
const FREE_BYTES_PER_REQUEST: u64 = 2 << 20;

/// How many requests may be under way to a store that keeps up. Each takes a file descriptor and some memory.
pub(crate) fn most_requests(budget: Budget) -> usize {
    let affordable = (crate::system::descriptor_limit() / 4).min(budget.free_bytes() / FREE_BYTES_PER_REQUEST);
    affordable.clamp(FEWEST_REQUESTS as u64, MOST_REQUESTS) as usize
}

#[derive(Debug)]
pub(crate) struct Throttle {
    turns: Arc<Semaphore>,
    most: usize,
    /// How many turns are withheld, and how many good answers have come since the last was given back.
    state: Mutex<(usize, usize)>,
}

impl Throttle {
    pub(crate) fn new(most: usize) -> Self {
        Self { turns: Arc::new(Semaphore::new(most)), most, state: Mutex::default() }
    }

    pub(crate) async fn turn(&self) -> OwnedSemaphorePermit {
        self.turns.clone().acquire_owned().await.expect("it is never closed")
    }

    /// Notes the answer to the request that has `turn`, and returns the turn unless it is withheld from now on.
    pub(crate) fn note(&self, turn: OwnedSemaphorePermit, is_slow_down: bool) -> Option<OwnedSemaphorePermit> {
        let (withheld, good_answers) = &mut *self.state.lock().expect("nothing panics under the lock");
        if is_slow_down && *withheld + FEWEST_REQUESTS < self.most {
            *withheld += 1;
            turn.forget();
            return None;
        }
        if !is_slow_down && *withheld > 0 {
            *good_answers = (*good_answers + 1) % ANSWERS_PER_STEP;
            let returned = usize::from(*good_answers == 0);
            *withheld -= returned;
            self.turns.add_permits(returned);
        }
        Some(turn)
    }
}

/// A smaller read takes a round trip and little else, so it never waits for larger reads.
const SMALL_KIB: u32 = 256;
const LARGE_KIB: u32 = 8 << 10;
/// This much that has been asked for and has not arrived, for each core, fills a machine's link. With more, all reads
/// would end late and together, and nothing could be done with their bytes before then.
const KIB_PER_THREAD: usize = 24 << 10;

/// Lets the large reads from one store start in their order, a few at a time.
#[derive(Default)]
pub(crate) struct Downloads(OnceLock<Semaphore>);

impl Downloads {
    pub(crate) async fn turn(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        let kib = Some((bytes / 1024).min(LARGE_KIB.into()) as u32).filter(|kib| *kib > SMALL_KIB)?;
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let turns = self.0.get_or_init(|| Semaphore::new(KIB_PER_THREAD * cores().max(2)));
        Some(turns.acquire_many(kib).await.expect("it is never closed"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_limit_falls_with_each_slow_down_and_comes_back_with_good_answers() {
        let throttle = Throttle::new(20);
        for (answers, is_slow_down, limit) in [(5, true, 15), (50, true, 4), (16, false, 6), (500, false, 20)] {
            for _ in 0..answers {
                throttle.note(throttle.turn().await, is_slow_down);
            }
            assert_eq!(throttle.turns.available_permits(), limit);
        }
    }
}
