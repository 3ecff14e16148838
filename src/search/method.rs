//! The settings of a search. A method names the strategy, how many programs, feedbacks and repairs
//! to sample, what the model is told about a failure, and the token budget.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Pace;
use crate::generation::Sampling;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// Ask the model for whole patches, and try small edits where it would have written something else
    Forks,
    /// Spend each round where a pass is likeliest, and never draw a known failure again
    Adaptive,
    /// Self-Repair: programs, feedback on each that fails, repairs from each feedback
    Tree,
    /// Self-Debug: one growing conversation for each program
    Chain,
    /// Self-Edit: one edit of every program, whether or not it passes
    Edit,
    /// Independent programs and no repair: the baseline
    Resample,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feedback {
    /// Nothing: the model is only asked to write the code again
    None,
    /// Only that the code is wrong
    Simple,
    /// The failing test and its result
    Tests,
    /// That, and the model's own explanation
    Explain,
    /// That, and the model's own trace of the failing run
    Trace,
    /// That, and the real values of variables along the failing run (Python)
    Values,
}

/// When the default strategy holds a conversation, in which the model writes whole patches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConversationMode {
    /// First with a server or a model of 7B or more, and otherwise last
    Auto,
    /// Before any small edit is tried
    First,
    /// Once small edits have used half the budget
    Last,
    /// With no small edits at all
    Only,
    /// Never
    #[default]
    Off,
}

impl ConversationMode {
    fn is_off(&self) -> bool {
        *self == Self::Off
    }
}

/// All the settings that decide which replies are sampled. A run cannot be resumed with different
/// ones.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Method {
    pub strategy: Strategy,
    /// The number of initial programs to generate.
    pub programs: usize,
    /// The number of feedbacks for each failing program, in the tree strategy.
    pub feedbacks: usize,
    /// The number of repairs for each feedback.
    pub repairs: usize,
    /// The greatest number of repairs in a chain.
    pub turns: usize,
    pub feedback: Feedback,
    /// Whether the explanation and the repair are generated as one reply.
    pub joint: bool,
    /// These two say whether feedback comes from a second model or from a person, instead of from
    /// the repairing model.
    pub second_model: bool,
    pub person: bool,
    /// The search stops after the round in which this many different programs have passed.
    pub stop_at_pass: Option<usize>,
    /// The number of rewrites in the first round of a search that stops at a pass.
    pub width: usize,
    /// The limit on the tokens that the whole search generates. It is never exceeded.
    pub budget: Option<usize>,
    /// The limit on the tokens of one reply. If it is `None`, the limit follows from the length of
    /// the code.
    pub max_tokens: Option<usize>,
    /// The most tokens that the model may think for before a reply with code, or before a reading.
    /// A run file without this field was made without thinking.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub think: Option<usize>,
    /// A run file without this field was made without a conversation.
    #[serde(default, skip_serializing_if = "ConversationMode::is_off")]
    pub conversation: ConversationMode,
    /// Whether the edit search stops once a fix has become unlikely, and leaves the rest of its budget.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stop_early: bool,
    /// A small edit with less confidence than this is not handed in. A run file without this field was
    /// made with 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub min_confidence: f64,
    /// The machine that the edit search plans for. If it is `None`, `fix` measures its own machine, and
    /// any other search uses the reference pace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pace: Option<Pace>,
    #[serde(flatten)]
    pub sampling: Sampling,
}

fn is_zero(number: &f64) -> bool {
    *number == 0.0
}

impl Method {
    /// The lowest threshold at which four in five of the patches handed in from the labelled set are right.
    const MIN_CONFIDENCE: f64 = 0.55;
    /// The default budget of a search that has no other limit on its size.
    pub const BUDGET: usize = 4000;

    /// Returns the usual settings for a strategy.
    pub fn new(strategy: Strategy) -> Self {
        use Strategy::*;
        let greedy = Sampling { temperature: 0.0, ..Sampling::default() };
        Self {
            strategy,
            programs: if matches!(strategy, Tree | Resample) { 10 } else { 1 },
            feedbacks: if strategy == Tree { 3 } else { 1 },
            repairs: 1,
            turns: 3,
            feedback: if strategy == Tree { Feedback::Explain } else { Feedback::Tests },
            joint: false,
            second_model: false,
            person: false,
            stop_at_pass: matches!(strategy, Forks | Adaptive).then_some(1),
            width: 2,
            budget: matches!(strategy, Forks | Adaptive).then_some(Self::BUDGET),
            max_tokens: None,
            think: None,
            conversation: if strategy == Forks {
                ConversationMode::Auto
            } else {
                ConversationMode::Off
            },
            stop_early: false,
            min_confidence: 0.0,
            pace: None,
            sampling: if strategy == Chain { greedy } else { Sampling::default() },
        }
    }

    /// Returns the settings for a user's project, where a search goes on until the first pass,
    /// unless the budget is spent or a fix has become unlikely.
    pub fn for_project(strategy: Strategy) -> Self {
        let usual = Self {
            stop_at_pass: Some(1),
            width: 4,
            budget: Some(Self::BUDGET),
            turns: 10,
            ..Self::new(strategy)
        };
        match strategy {
            Strategy::Forks => {
                Self { stop_early: true, min_confidence: Self::MIN_CONFIDENCE, ..usual }
            }
            Strategy::Tree => Self { feedbacks: 1000, ..usual },
            Strategy::Resample => Self { programs: 1000, ..usual },
            _ => usual,
        }
    }

    /// Whether feedback is a separate reply that comes before the repair.
    pub fn has_feedback_stage(&self) -> bool {
        self.person || !self.joint && matches!(self.feedback, Feedback::Explain | Feedback::Trace)
    }

    /// Whether feedback goes through the code line by line, and so needs more tokens.
    pub(super) fn walks_through(&self) -> bool {
        self.feedback == Feedback::Trace || self.strategy == Strategy::Chain
    }

    /// Returns the limit on the tokens of one feedback.
    pub(super) fn feedback_tokens(&self) -> usize {
        let usual = match self.strategy {
            _ if self.walks_through() => 256,
            Strategy::Adaptive => 64,
            _ => 128,
        };
        usual.min(self.max_tokens.unwrap_or(usize::MAX))
    }
}
