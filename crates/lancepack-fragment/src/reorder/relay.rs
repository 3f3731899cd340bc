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
        let pass_on = |value| {
            drop(self.1.send(value));
            // Tokio reserves the last woken task for the waking thread, which is about to be busy for long. Spawning an
            // empty task takes that slot, so that an idle thread can steal the next job.
            tokio::spawn(async {});
        };
        Some((self.0.await.ok()?, pass_on))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn the_next_job_runs_while_the_one_before_keeps_its_thread_busy() {
        let mut relay = Relay::new(7);
        let (first, second) = (relay.next_leg(), relay.next_leg());
        let (report, reports) = std::sync::mpsc::channel();
        let (say_waiting, is_waiting) = oneshot::channel();
        tokio::spawn(async move {
            let mut start = Box::pin(second.start());
            assert!(futures::FutureExt::now_or_never(&mut start).is_none());
            say_waiting.send(()).unwrap();
            report.send(start.await.unwrap().0).unwrap();
        });
        is_waiting.await.unwrap();
        let busy = tokio::spawn(async move {
            let (value, pass_on) = first.start().await.unwrap();
            pass_on(value + 1);
            reports.recv_timeout(Duration::from_secs(60))
        });
        assert_eq!(busy.await.unwrap(), Ok(8));
    }
}
