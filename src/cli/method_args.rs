//! The options that describe a repair method.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::builder::FalseyValueParser;
use clap::value_parser;

use super::model_args::ModelArgs;
use super::progress::ProgressDisplay;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::learn::ranker::Ranker;
use crate::problem::Rank;
use crate::search::{ConversationMode, Feedback, Method, Pace, Prompts, Strategy};
use crate::session::Session;

/// The most replies in one task's tree.
const MOST_REPLIES: usize = 100_000;

#[derive(clap::Args)]
#[command(next_help_heading = "Method")]
pub struct MethodArgs {
    /// The shape of the search [default: forks for a project, else tree]
    #[arg(long, env = "RESTITCH_STRATEGY")]
    strategy: Option<Strategy>,
    /// When the model is asked for whole patches [default: auto]
    #[arg(long, env = "RESTITCH_CONVERSATION", value_name = "WHEN")]
    conversation: Option<ConversationMode>,
    /// First programs for each task [default: 10 for tree and resample, else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub programs: Option<u16>,
    /// A tree's feedbacks for each failing program [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    feedbacks: Option<u16>,
    /// Repairs for each feedback [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    repairs: Option<u16>,
    /// The most repairs in a chain [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    turns: Option<u16>,
    /// What the model hears of a failure [default: explain for tree, else tests]
    #[arg(long)]
    feedback: Option<Feedback>,
    /// Explanation and repair in one reply
    #[arg(long)]
    joint: bool,
    /// The most tokens to generate for a task [default: 4000 for a project, forks and adaptive, else no limit; `fix` adds 300 for each further cause of errors]
    #[arg(long, env = "RESTITCH_BUDGET", value_name = "TOKENS")]
    pub budget: Option<usize>,
    /// A small edit that passes with less confidence than this, from 0 to 1, is only a lead [default: 0.55 for a project, else 0]
    #[arg(long, env = "RESTITCH_MIN_CONFIDENCE", value_name = "CHANCE", value_parser = chance)]
    min_confidence: Option<f64>,
    /// Stop the edit search once a fix has become unlikely [default for `fix`]
    #[arg(long, overrides_with = "whole_budget")]
    pub stop_early: bool,
    /// Go on until the budget is spent, however unlikely a fix has become [default for `eval`]
    #[arg(long, env = "RESTITCH_WHOLE_BUDGET", value_parser = FalseyValueParser::new())]
    whole_budget: bool,
    /// Plan for this many tokens a second and tests at once, as in 400x16, to repeat a search [default: measured for `fix`, else 50x1]
    #[arg(long, env = "RESTITCH_PACE", value_name = "RATExTESTERS")]
    pace: Option<Pace>,
    /// Let a model that thinks do so for this many tokens before it writes or reads code; they come out of the budget
    #[arg(long, env = "RESTITCH_THINK", value_name = "TOKENS")]
    think: Option<u32>,
    /// A file from `restitch train ranker`, which then weighs a project's suspects and proposes edits
    #[arg(long, env = "RESTITCH_RANKER", value_name = "FILE")]
    ranker: Option<PathBuf>,
    /// `default`, `paper`, or a folder of templates
    #[arg(long, env = "RESTITCH_PROMPTS", value_name = "NAME|DIR", default_value = "default")]
    pub prompts: String,
}

impl MethodArgs {
    pub fn ranker_file(&self) -> Option<&Path> {
        self.ranker.as_deref().filter(|it| !it.as_os_str().is_empty())
    }

    pub fn ranker(&self, model: &ModelArgs, cancel: &Cancel) -> Result<Option<Arc<dyn Rank>>> {
        let options = model.options_for(String::new());
        let watcher = ProgressDisplay::default().watcher(cancel);
        let open = |path| Ok(Arc::new(Ranker::open(path, &options, &watcher)?) as _);
        self.ranker_file().map(open).transpose()
    }

    pub fn for_project(&self, model: &ModelArgs) -> Result<Method> {
        let method = self.method(Strategy::Forks, Method::for_project, model)?;
        if method.feedback == Feedback::Values {
            return Err(Error::Input("--feedback values needs a benchmark task; for a project, `pytest --showlocals` gives much the same".into()));
        }
        Ok(method)
    }

    /// Returns `session` with the prompts and the ranker that these flags name.
    pub fn configure(
        &self,
        session: Session,
        model: &ModelArgs,
        cancel: &Cancel,
    ) -> Result<Session> {
        Ok(Session {
            prompts: Prompts::load(&self.prompts)?,
            ranker: self.ranker(model, cancel)?,
            ..session
        })
    }

    /// Builds the method, with defaults from `usual`. A flag that the strategy would ignore is an error.
    pub fn method(
        &self,
        strategy: Strategy,
        usual: fn(Strategy) -> Method,
        model: &ModelArgs,
    ) -> Result<Method> {
        use Strategy::*;
        // These flags apply only to whole rewrites, so without --strategy they select one that rewrites.
        let rewrites = self.repairs.is_some() || self.feedback.is_some() || self.joint;
        let strategy = self.strategy.unwrap_or(if strategy == Forks && rewrites {
            Adaptive
        } else {
            strategy
        });
        for (flag, given, strategies) in [
            ("conversation", self.conversation.is_some(), &[Forks][..]),
            ("stop-early", self.stop_early, &[Forks]),
            ("pace", self.pace.is_some(), &[Forks]),
            ("min-confidence", self.min_confidence.is_some_and(|it| it > 0.0), &[Forks]),
            ("programs", self.programs.is_some(), &[Tree, Chain, Edit, Resample]),
            ("feedbacks", self.feedbacks.is_some(), &[Tree]),
            ("repairs", self.repairs.is_some(), &[Tree, Adaptive]),
            ("turns", self.turns.is_some(), &[Chain]),
            ("feedback", self.feedback.is_some(), &[Tree, Chain, Edit, Adaptive]),
            ("joint", self.joint, &[Tree, Chain, Edit, Adaptive]),
        ] {
            if given && !strategies.contains(&strategy) {
                let strategy = crate::record::to_text(&strategy);
                return Err(Error::Input(format!(
                    "--{flag} has no meaning for --strategy {strategy}; drop one of them"
                )));
            }
        }
        let usual = usual(strategy);
        let method = Method {
            programs: self.programs.map_or(usual.programs, Into::into),
            feedbacks: self.feedbacks.map_or(usual.feedbacks, Into::into),
            repairs: self.repairs.map_or(usual.repairs, Into::into),
            turns: self.turns.map_or(usual.turns, Into::into),
            feedback: self.feedback.unwrap_or(usual.feedback),
            joint: self.joint,
            conversation: self.conversation.unwrap_or(usual.conversation),
            stop_early: self.stop_early || usual.stop_early && !self.whole_budget,
            min_confidence: self.min_confidence.unwrap_or(usual.min_confidence),
            pace: self.pace,
            budget: self.budget.or(usual.budget),
            max_tokens: model.max_tokens.map(Into::into),
            think: self.think.filter(|&tokens| tokens > 0).map(|tokens| tokens as usize),
            sampling: model.sampling(usual.sampling.clone())?,
            ..usual
        };
        if method.programs * method.feedbacks * method.repairs > MOST_REPLIES {
            return Err(Error::Input(format!(
                "that shape has over {MOST_REPLIES} repairs for a task; lower --programs, --feedbacks or --repairs"
            )));
        }
        Ok(method)
    }
}

fn chance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it| (0.0..=1.0).contains(it)).ok_or("give a number from 0 to 1")
}
