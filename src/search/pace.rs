//! The speed of the machine that a search plans for.

use std::fmt;
use std::num::{NonZeroU16, NonZeroU32};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The tokens a second of the reference pace. A model of 3B on two cores is about this fast.
const REFERENCE_RATE: u32 = 50;
/// A measured rate is rounded to the reference rate times a power of this number, so that noise in a
/// timing seldom changes a search.
const RATE_FACTOR: f64 = 2.0;
/// The most by which a fast machine widens a batch of requests.
const MOST_WIDTH: f64 = 4.0;

/// How fast the model writes, and how many tests run at once.
/// It is written as `RATExTESTERS`, such as `400x16`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Pace {
    /// The tokens that the model generates in a second, over all the replies of a usual step.
    rate: u32,
    /// How many candidates are tested at once.
    testers: usize,
}

impl Default for Pace {
    fn default() -> Self {
        Self { rate: REFERENCE_RATE, testers: 1 }
    }
}

impl Pace {
    /// Rounds a measured rate. A model that cannot be timed counts as having the reference rate.
    pub fn measured(tokens_per_second: Option<f64>, testers: usize) -> Self {
        let reference = f64::from(REFERENCE_RATE);
        let power = tokens_per_second.map_or(0.0, |it| (it / reference).log(RATE_FACTOR).round());
        let rate = (reference * RATE_FACTOR.powf(power)) as u32;
        Self { rate: rate.max(1), testers: testers.max(1) }
    }

    pub(super) fn token_seconds(self) -> f64 {
        1.0 / f64::from(self.rate)
    }

    pub(super) fn testers(self) -> usize {
        self.testers
    }

    /// How many times larger a batch of requests is than at the reference pace. A wider batch helps
    /// only if the model is faster and there are testers for its edits.
    pub(super) fn width(self) -> f64 {
        let speed = f64::from(self.rate) / f64::from(REFERENCE_RATE);
        speed.min(self.testers as f64 / 2.0).clamp(1.0, MOST_WIDTH)
    }
}

impl fmt::Display for Pace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}x{}", self.rate, self.testers)
    }
}

impl FromStr for Pace {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pace = text.split_once('x').and_then(|(rate, testers)| {
            let rate: NonZeroU32 = rate.parse().ok()?;
            let testers: NonZeroU16 = testers.parse().ok()?;
            Some(Self { rate: rate.get(), testers: testers.get().into() })
        });
        pace.ok_or("give the tokens a second and the tests at once, both above 0, as in 400x16")
    }
}

impl From<Pace> for String {
    fn from(pace: Pace) -> Self {
        pace.to_string()
    }
}

impl TryFrom<String> for Pace {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_rounded_to_the_reference_times_a_power_of_two() {
        let pace = |rate| Pace::measured(rate, 2).to_string();
        assert_eq!([36.0, 70.0].map(Some).map(pace), ["50x2"; 2]);
        assert_eq!([71.0, 420.0, 10.0, 0.0].map(Some).map(pace), ["100x2", "400x2", "12x2", "1x2"]);
        assert_eq!(pace(None), "50x2");
    }

    #[test]
    fn a_printed_pace_is_read_back_and_a_wrong_one_is_refused() {
        let pace = Pace::measured(Some(800.0), 16);
        assert_eq!(pace.to_string().parse(), Ok(pace));
        for wrong in ["", "200", "0x2", "200x0", "2.5x1", "x"] {
            assert!(wrong.parse::<Pace>().is_err(), "{wrong}");
        }
    }
}
