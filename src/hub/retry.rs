//! The retry loop for HTTP requests, which model downloads and the client for model servers share.
//!
//! A caller describes one attempt as a closure, and classifies each failure as a [`RequestError`].
//! Transient failures are retried with exponential backoff and jitter.

use std::time::Duration;

use super::Watcher;
use crate::error::{Error, Result};

/// Why one attempt at a request failed.
pub enum RequestError {
    /// The server works, but has no result for this request: the Hub has no such file, or a prompt
    /// does not fit a model server's context. The caller decides whether that is an error.
    NoResult,
    /// Another attempt may succeed. This holds the reason, and the delay that the server asked for.
    Transient(String, Option<Duration>),
    /// Another attempt would fail for the same reason.
    Permanent(String),
}

/// The settings and messages that differ from one kind of server to another.
pub trait Retry {
    /// The number of consecutive attempts that may fail before the request is given up.
    const MAX_ATTEMPTS: u32;
    /// The longest delay between two attempts, even if the server asks for more.
    const MAX_DELAY: Duration;

    /// Returns the text that tells the user why a request is about to be retried.
    fn retry_notice(&self, reason: &str) -> String;

    /// Returns the error for a request that is given up. `is_exhausted` is true if its failures
    /// were transient, and false if the last one was permanent.
    fn final_error(&self, reason: &str, is_exhausted: bool) -> Error;

    /// Calls `attempt` until it succeeds or is given up. [`RequestError::NoResult`] becomes `None`.
    fn retry<T>(
        &self,
        watcher: &Watcher,
        attempt: impl FnMut() -> Result<T, RequestError>,
    ) -> Result<Option<T>> {
        self.retry_while_progressing(watcher, || 0, attempt)
    }

    /// Works like [`retry`](Self::retry), but restarts the count of failures whenever an attempt
    /// raises `progress`. A large download therefore survives any number of dropped connections.
    fn retry_while_progressing<T>(
        &self,
        watcher: &Watcher,
        progress: impl Fn() -> u64,
        mut attempt: impl FnMut() -> Result<T, RequestError>,
    ) -> Result<Option<T>> {
        let mut failures = 0;
        let mut furthest = progress();
        loop {
            let outcome = attempt();
            watcher.cancel.check()?;
            let reached = progress();
            failures = if reached > furthest { 1 } else { failures + 1 };
            furthest = furthest.max(reached);
            match outcome {
                Ok(result) => return Ok(Some(result)),
                Err(RequestError::NoResult) => return Ok(None),
                Err(RequestError::Transient(reason, requested))
                    if failures < Self::MAX_ATTEMPTS =>
                {
                    let delay = requested.unwrap_or_else(|| backoff(failures)).min(Self::MAX_DELAY);
                    let notice = self.retry_notice(&reason);
                    watcher.note(format!("{notice}; trying again in {:.1} s", delay.as_secs_f64()));
                    watcher.cancel.sleep(delay)?;
                }
                Err(RequestError::Transient(reason, _)) => {
                    return Err(self.final_error(&reason, true));
                }
                Err(RequestError::Permanent(reason)) => {
                    return Err(self.final_error(&reason, false));
                }
            }
        }
    }
}

/// The delay starts at half a second and doubles with each failure. It varies at random by a
/// quarter either way, so that requests which failed together are not all retried together.
fn backoff(failures: u32) -> Duration {
    Duration::from_millis(250 << failures).mul_f32(0.75 + fastrand::f32() / 2.0)
}
