//! Passes a value from one job to the next, in an order that is fixed before the jobs run.

use tokio::sync::oneshot::{self, Receiver, Sender};

/// Where the value will be after the last leg that has been handed out.
pub(super) struct Relay<T>(Receiver<T>);

/// One job's turn with the value.
pub(super) struct Leg<T>(Receiver<T>, Sender<T>);

impl<T> Relay<T> {
    pub(super) fn new(value: T) -> Self {
        let (sender, receiver) = oneshot::channel();
        let _ = sender.send(value);
        Self(receiver)
    }

    pub(super) fn next_leg(&mut self) -> Leg<T> {
        let (sender, receiver) = oneshot::channel();
        Leg(std::mem::replace(&mut self.0, receiver), sender)
    }

    /// The value, unless a job has failed and dropped it.
    pub(super) async fn finish(self) -> Option<T> {
        self.0.await.ok()
    }
}

impl<T> Leg<T> {
    /// Waits for the value, unless an earlier job has failed, and returns it with a function that passes it on.
    pub(super) async fn start(self) -> Option<(T, impl FnOnce(T))> {
        Some((self.0.await.ok()?, |value| drop(self.1.send(value))))
    }
}
