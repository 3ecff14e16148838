//! Divides the memory of the KV cache into three pools: slots for attention layers, and traces and
//! states for recurrent layers. The engine's `recurrent` module explains traces and states.

use bytesize::ByteSize;

use super::Config;
use crate::error::{Error, Result};
use crate::ops::CacheType;

/// The smallest KV cache, in tokens, that is enough for a repair.
pub const LEAST_TOKENS: usize = 4096;

/// The user's choices for the KV cache. A field that is `None` is chosen to suit the device.
#[derive(Debug, Clone, Copy, Default)]
pub struct CacheOptions {
    pub bytes: Option<u64>,
    pub held_as: Option<CacheType>,
}

/// A number for each pool. It is either the pool's capacity or, for the result of [`Pools::unit`],
/// the bytes that one entry takes over all layers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pools {
    pub slots: usize,
    /// Both 0 for a model with no recurrent layers.
    pub traces: usize,
    pub states: usize,
}

impl Pools {
    /// The minimum capacities. With these, and with at most one state for every sixteen traces, the
    /// oldest branch can always make progress.
    pub const FEWEST: Self = Self { slots: 16, traces: 256, states: 2 };
    /// The maximum capacities. Larger pools would only add bookkeeping.
    const MOST: Self = Self { slots: 1 << 22, traces: 4096, states: 64 };

    /// Returns the bytes of one entry in each pool, on a device whose floats take `float_bytes`.
    pub fn unit(config: &Config, held_as: CacheType, float_bytes: usize) -> Self {
        let values = config.attentions().map(|layer| 2 * layer.heads.kv * layer.heads.dim).sum();
        Self {
            slots: held_as.bytes(values, float_bytes),
            traces: config
                .recurrences()
                .map(|it| it.trace_width() * float_bytes + 4 * it.value_heads)
                .sum(),
            states: config.recurrences().map(|it| 4 * it.output_width() * it.dim).sum(),
        }
    }

    /// Returns the capacities that fit in `bytes`, where `self` is a [`unit`](Self::unit). Traces
    /// get up to half of the memory, and states up to a quarter.
    pub fn within(self, bytes: u64) -> Option<Self> {
        let bytes = bytes as usize;
        let fewest = Self::FEWEST;
        let most = Self::MOST;
        let traces = (bytes / 2)
            .checked_div(self.traces)
            .map_or(0, |it| it.clamp(fewest.traces, most.traces));
        let states = (bytes / 4)
            .checked_div(self.states)
            .map_or(0, |it| it.clamp(fewest.states, most.states));
        let states = states.min(traces / 16);
        let slots = bytes.checked_sub(traces * self.traces + states * self.states)? / self.slots;
        (slots >= fewest.slots).then_some(Self { slots: slots.min(most.slots), traces, states })
    }

    /// Returns the bytes that hold `tokens` slots, and traces for an eighth of them, where `self`
    /// is a [`unit`](Self::unit).
    pub fn bytes_for(self, tokens: usize) -> u64 {
        let slots = tokens * self.slots;
        (if self.traces == 0 { slots } else { (4 * slots).max(tokens / 4 * self.traces) }) as u64
    }
}

impl CacheOptions {
    /// Chooses the capacities and the element type of the cache. `spare` is the device's free
    /// memory. Unless the user asks for it, the 8-bit type is used only if a repair would not fit
    /// otherwise.
    pub fn divide(
        self,
        config: &Config,
        float_bytes: usize,
        spare: u64,
    ) -> Result<(Pools, CacheType)> {
        let bytes = self.bytes.unwrap_or(spare);
        let within = |held_as| Pools::unit(config, held_as, float_bytes).within(bytes);
        let is_roomy = within(CacheType::Floats)
            .is_some_and(|it| it.slots >= LEAST_TOKENS.min(config.context));
        let fitting =
            if is_roomy || self.bytes.is_some() { CacheType::Floats } else { CacheType::Bytes };
        let held_as = self.held_as.unwrap_or(fitting);
        within(held_as).map(|pools| (pools, held_as)).ok_or_else(|| {
            let unit = Pools::unit(config, held_as, float_bytes);
let fewest = Pools::FEWEST;
            let least = fewest.slots * unit.slots + fewest.traces * unit.traces + fewest.states * unit.states;
            let [bytes, token, least] = [bytes, unit.slots as u64, least as u64].map(ByteSize);
            match self.bytes {
                Some(_) => Error::Input(format!(
                    "--kv-memory {bytes} is too small: this model needs over {least}, and each token takes {token}"
                )),
                None => Error::Environment(format!(
                    "the weights leave only {bytes} for the KV cache; choose a smaller --quant or --model"
                )),
            }
        })
    }
}
