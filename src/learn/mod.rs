//! Training, on candle's autograd: adapters for the language model, and small rankers.

mod adam;
mod adapter;
mod attention;
mod custom_backward;
pub mod ranker;
mod rowwise;
mod tracked;

use std::collections::BTreeMap;

#[cfg(feature = "internals")]
pub use adam::Adam;
pub use adapter::*;
use candle_core::Tensor;
pub use tracked::Tracked;

use crate::error::{Blame, Result};

/// By name.
pub type Tensors = BTreeMap<String, Tensor>;

/// Nothing that a user gives can make candle fail but a lack of memory.
fn from_candle<T>(result: candle_core::Result<T>) -> Result<T> {
    result.or_environment(|| "training failed; if memory ran out, lower --max-length")
}

/// Each step allocates and frees the same tensors. glibc would hand their pages back to the kernel
/// every time, and faulting them in again takes as long as much of the arithmetic.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes the allocator's lock, and changes only when memory is returned.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
    }
}
