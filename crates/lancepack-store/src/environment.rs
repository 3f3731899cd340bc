//! The clock and the randomness. They are passed in, so that one seed can replay a whole simulation.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use uuid::Uuid;

/// The source of time and randomness behind timestamps, file names and retries. A simulation supplies its own.
pub trait Environment: Send + Sync {
    /// The current time.
    fn now(&self) -> SystemTime;
    /// 128 random bits.
    fn random(&self) -> u128;
    /// Waits before something is tried again.
    fn pause(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }
}

/// The machine's own clock and randomness.
pub(crate) struct System;

impl Environment for System {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn random(&self) -> u128 {
        rand::random()
    }
}

/// The time of an [`Environment`].
#[derive(Clone, Copy)]
pub struct Clock<'a>(pub(crate) &'a Arc<dyn Environment>);

impl Clock<'_> {
    /// The current time.
    pub fn now(self) -> SystemTime {
        self.0.now()
    }

    /// Waits for `duration`.
    pub async fn sleep(self, duration: Duration) {
        self.0.pause(duration).await;
    }
}

/// The random values of an [`Environment`].
#[derive(Clone, Copy)]
pub struct Randomness<'a>(pub(crate) &'a Arc<dyn Environment>);

impl Randomness<'_> {
    /// A new random UUID.
    pub fn uuid(self) -> Uuid {
        uuid::Builder::from_random_bytes(self.0.random().to_le_bytes()).into_uuid()
    }

    /// A random duration below `longest`. Rival writers that wait this long do not retry at the same moment.
    pub fn jitter(self, longest: Duration) -> Duration {
        longest.mul_f64(f64::from(self.0.random() as u16) / 65536.0)
    }
}
