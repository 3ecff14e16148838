//! Computes the frequencies of rotary position embeddings (RoPE). Only scalings that do not depend
//! on the sequence length are supported.

use std::f32::consts::TAU;

use serde::Deserialize;

#[derive(Default, Clone, Deserialize)]
#[serde(default)]
pub struct RopeConfig {
    pub rope_theta: Option<f32>,
    pub partial_rotary_factor: Option<f32>,
    rope_type: Option<String>,
    r#type: Option<String>,
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

impl RopeConfig {
    /// Returns one frequency for each pair of the `rotated` elements.
    pub fn frequencies(&self, theta: f32, rotated: usize) -> Result<Vec<f32>, String> {
        let plain = (0..rotated / 2).map(|i| 1.0 / theta.powf((2 * i) as f32 / rotated as f32));
        plain.map(|frequency| self.scale(frequency)).collect()
    }

    fn scale(&self, frequency: f32) -> Result<f32, String> {
        let slowed = frequency / self.factor;
        let scaled = match self.rope_type.as_ref().or(self.r#type.as_ref()).map(String::as_str) {
            None | Some("default") => frequency,
            Some("linear") => slowed,
            // High frequencies, which complete many turns within the original context, are kept.
            // Low ones are divided by the factor, and those in between are interpolated.
            Some("llama3") => {
                let turns = self.original_max_position_embeddings * frequency / TAU;
                let low = self.low_freq_factor;
                let high = self.high_freq_factor;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                kept * frequency + (1.0 - kept) * slowed
            }
            Some(other) => return Err(format!("its RoPE scaling, `{other}`, is not supported")),
        };
        if scaled.is_finite() { Ok(scaled) } else { Err("its RoPE settings are incomplete".into()) }
    }
}
