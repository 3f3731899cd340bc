//! Asks a busy service again, within a bound.

use std::time::{Duration, SystemTime};

use lancepack_store::{Environment, Run, StoreOptions};

use crate::Failure;

const ATTEMPTS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A service that hangs uses up this much time sooner than the attempts.
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Retries<'a> {
    clock: &'a (dyn Environment + 'static),
    started: SystemTime,
    attempts: u32,
}

impl<'a> Retries<'a> {
    pub(crate) fn new(options: &'a StoreOptions) -> Self {
        Self { clock: &*options.environment, started: options.environment.now(), attempts: 1 }
    }

    /// Waits before the next attempt, or returns false if there is to be none.
    pub(crate) async fn wait(&mut self) -> bool {
        if self.attempts == ATTEMPTS || self.clock.now() > self.started + PATIENCE {
            return false;
        }
        let pause = self.clock.back_off(LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.attempts)));
        self.attempts += 1;
        Run::current().until_cancelled(pause).await.is_some()
    }
}

/// Sends a request that does no harm if it takes effect twice, until its failure is not one that may pass.
pub(crate) async fn patiently<T, F: Future<Output = Result<T, Failure>>>(
    options: &StoreOptions,
    request: impl Fn() -> F,
) -> Result<T, Failure> {
    let mut retries = Retries::new(options);
    loop {
        match request().await {
            Err(failure) if failure.kind.may_pass() && retries.wait().await => tracing::info!(%failure, "asking again"),
            outcome => return outcome,
        }
    }
}
