//! What the model made of a subject's tokens, and the places where it would rather have others.

use std::collections::HashMap;

use super::subject::Subject;
use crate::generation::{Choice, Completion, Prompt, Token};
use crate::repair::Path;

/// What a turning loses in score for each likelier one at its token, and for each on its line.
const SAME_TOKEN: f64 = 0.7;
const SAME_LINE: f64 = 0.3;
/// How much it counts that the model dislikes the given token, beside its liking the other.
const SURPRISE: f64 = 0.5;

#[derive(Clone)]
pub struct Reading {
    pub path: Path,
    /// The passage and the fence that closes it.
    pub text: String,
    /// The prompt's, which end with the text's.
    ids: Vec<u32>,
    choices: Vec<Choice>,
    /// Where in the text each token starts.
    starts: Vec<usize>,
}

/// Another token in place of one of the text's.
#[derive(Debug, Clone)]
pub struct Turning {
    /// The index of the given token.
    pub at: usize,
    pub token: Token,
    /// The passage's line in which the given token starts.
    pub line: usize,
    /// A log-probability, of a kind.
    pub score: f64,
}

impl Reading {
    /// `None` from a generator that cannot read.
    pub fn new(path: &Path, reply: &Completion) -> Option<Self> {
        let (mut text, mut starts) = (String::new(), Vec::new());
        for choice in &reply.reading {
            starts.push(text.len());
            text += &choice.given.text;
        }
        let (path, ids, choices) = (path.clone(), reply.prompt_ids.clone(), reply.reading.clone());
        (!text.is_empty() && ids.len() > choices.len()).then_some(Self {
            path,
            text,
            ids,
            choices,
            starts,
        })
    }

    pub fn given(&self, at: usize) -> &str {
        self.choices.get(at).map_or("", |choice| &choice.given.text)
    }

    pub fn start(&self, at: usize) -> usize {
        self.starts[at]
    }

    /// The index of the token that holds a byte of the text.
    pub fn token_at(&self, offset: usize) -> usize {
        self.starts.partition_point(|&start| start <= offset) - 1
    }

    /// What stands before a token on its line.
    pub fn line_before(&self, at: usize) -> &str {
        self.text[..self.starts[at]].rsplit('\n').next().unwrap_or_default()
    }

    /// The conversation up to a token, and then `opening`. Its KV is in the tree already.
    pub fn fork(&self, at: usize, opening: Vec<u32>) -> Prompt {
        Prompt::Fork(self.ids[..self.ids.len() - self.choices.len() + at].into(), opening)
    }

    /// Likeliest first.
    pub fn turnings(&self, subject: &Subject) -> Vec<Turning> {
        let weight =
            |line: usize| subject.lines.get(line).or(subject.lines.last()).map_or(0.0, |it| *it);
        let (mut turnings, mut line) = (Vec::new(), 0);
        let prose =
            subject.syntax.prose(self.text.strip_suffix(&subject.fence).unwrap_or(&self.text));
        for (at, Choice { given, others }) in self.choices.iter().enumerate() {
            let (start, breaks) = (self.starts[at], given.text.matches('\n').count());
            let is_prose = prose.iter().any(|it| it.start < start && start < it.end);
            let weight = if is_prose { 0.0 } else { weight(line).max(weight(line + breaks)) };
            let others = others.iter().filter(|other| {
                weight > 0.0 && line <= subject.lines.len() && is_change(&given.text, &other.text)
            });
            for (rank, token) in others.enumerate() {
                let odds = f64::from(token.logprob) - super::knob("SURPRISE", SURPRISE) * f64::from(given.logprob);
                let score = odds - SAME_TOKEN * rank as f64 + weight.ln();
                turnings.push(Turning { at, token: token.clone(), line, score });
            }
            line += breaks;
        }
        let sort =
            |turnings: &mut Vec<Turning>| turnings.sort_by(|a, b| b.score.total_cmp(&a.score));
        sort(&mut turnings);
        let mut counts = HashMap::<usize, f64>::new();
        for turning in &mut turnings {
            let count = counts.entry(turning.line).or_default();
            turning.score -= super::knob("LINE", SAME_LINE) * std::mem::replace(count, *count + 1.0);
        }
        sort(&mut turnings);
        turnings
    }
}

/// Whether one token in place of another could change what code does. Comments, blanks and the
/// kind of quotes could not, but indentation could.
fn is_change(given: &str, other: &str) -> bool {
    let gist = |text: &str| text.split_whitespace().collect::<String>().replace('\'', "\"");
    let indentation =
        |text: &str| text.rsplit('\n').next().map(str::len).filter(|&width| width > 1);
    let is_prose =
        ["#", "//", "/*", "``", "\"\"\""].iter().any(|it| other.trim_start().starts_with(it));
    let is_whole =
        !other.is_empty() && !other.contains(char::REPLACEMENT_CHARACTER) && !other.contains('\r');
    let moves = gist(given).is_empty()
        && indentation(given)
            .zip(indentation(other))
            .is_some_and(|(a, b)| a != b && a.abs_diff(b) % 2 == 0);
    is_whole && !is_prose && (moves || gist(given) != gist(other) && !gist(other).is_empty())
}
