//! Turns panics into errors. The libraries that parse files for us may panic on bad bytes, and we must not.

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::FutureExt;

/// The message that a panic was started with.
pub fn panic_message(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    text.unwrap_or("no message").to_owned()
}

/// Runs `work`, and returns the message of its error or of its panic.
pub fn catch_panics<T, E: Display>(work: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(panic_message)?.map_err(|error| error.to_string())
}

/// Awaits `work`, and returns the message of its panic.
pub async fn catch_panics_async<T>(work: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(panic_message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_and_panics_both_become_their_messages() {
        assert_eq!(catch_panics(|| "7".parse::<u8>()), Ok(7));
        assert_eq!(catch_panics(|| Err::<(), _>("refused")), Err("refused".into()));
        assert_eq!(catch_panics(|| -> Result<(), String> { panic!("byte {}", 3) }), Err("byte 3".into()));
    }
}
