//! Lets a Python function run an engine's tasks. It is called on the thread that called us, where Ctrl-C arrives.

use std::sync::mpsc;

use lancepack::{Executor, ExecutorReply};
use tokio::sync::oneshot;

use crate::request::{CallError, Reply};

/// What the operation tells the calling thread.
pub(crate) enum Message {
    /// It needs these tasks run. Dropping the sender says that they failed.
    Run(Vec<String>, oneshot::Sender<Vec<String>>),
    Done(Result<Reply, CallError>),
}

#[derive(Debug)]
pub(crate) struct CallingThread {
    pub messages: mpsc::Sender<Message>,
    pub parallelism: usize,
}

impl Executor for CallingThread {
    fn run(&self, tasks: Vec<String>) -> ExecutorReply {
        let (sender, results) = oneshot::channel();
        // If the calling thread is gone, the message is dropped with its sender, and that is reported below.
        let _ = self.messages.send(Message::Run(tasks, sender));
        Box::pin(async { results.await.map_err(|_| "the function that runs them raised an exception".to_owned()) })
    }

    fn parallelism(&self) -> usize {
        self.parallelism
    }
}
