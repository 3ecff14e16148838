//! Training, built on candle's autograd. The `adapter` module trains LoRA adapters for the language
//! model, and `ranker` trains small networks that locate a wrong token. The other modules hold the
//! optimiser and the differentiable operations that both use.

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

/// A set of tensors, by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// Converts an error from candle. The message mentions memory, because running out of it is the
/// only way in which a user's input can make candle fail.
fn from_candle<T>(result: candle_core::Result<T>) -> Result<T> {
    result.or_environment(|| "training failed; if memory ran out, lower --max-length")
}

/// Tells glibc to keep freed memory. Each training step allocates and frees the same tensors, and
/// by default glibc returns their pages to the kernel every time. Faulting the pages in again takes
/// as long as much of the arithmetic.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointers and holds the allocator's lock. These options change only
    // how memory is obtained from the kernel and when it is returned.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
    }
}
