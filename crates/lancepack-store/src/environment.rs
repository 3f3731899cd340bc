//! The clock and the randomness. They are passed in, so that one seed can replay a whole simulation.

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

impl dyn Environment {
    /// A new random UUID.
    pub fn uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random().to_le_bytes()).into_uuid()
    }

    /// Waits for a random time below `longest`, so that rival writers do not try again at the same moment.
    pub async fn back_off(&self, longest: Duration) {
        self.pause(longest.mul_f64(f64::from(self.random() as u16) / 65536.0)).await;
    }
}
