//! What the model made of a subject's tokens, and the places where it would rather have others.

use std::collections::{BTreeSet, HashMap};

use super::subject::Subject;
use crate::generation::{Choice, Completion, Prompt, Token};
use crate::repair::Path;
use crate::source::Syntax;

/// What a turning loses in score for each likelier one at its token, and for each on its line.
const SAME_TOKEN: f64 = 0.7;
const SAME_LINE: f64 = 0.3;
/// How much it counts that the model dislikes the given token, beside its liking the other.
const SURPRISE: f64 = 0.5;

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
    pub odds: f64,
    pub promise: f64,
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

    /// What stands before a token on its line.
    pub fn line_before(&self, at: usize) -> &str {
        self.text[..self.starts[at]].rsplit('\n').next().unwrap_or_default()
    }

    /// The conversation up to a token, and then `other` in its place. Its KV is in the tree already.
    pub fn fork(&self, at: usize, other: u32) -> Prompt {
        Prompt::Fork(self.ids[..self.ids.len() - self.choices.len() + at].into(), vec![other])
    }

    /// The ids that it came across for a text, with or without blanks before it.
    pub fn ids_of(&self, text: &str) -> BTreeSet<u32> {
        let tokens = self.choices.iter().flat_map(|it| it.others.iter().chain([&it.given]));
        tokens.filter(|it| it.text.trim_start() == text).map(|it| it.id).collect()
    }

    /// Likeliest first.
    pub fn turnings(&self, subject: &Subject) -> Vec<Turning> {
        let weight =
            |line: usize| subject.lines.get(line).or(subject.lines.last()).map_or(0.0, |it| *it);
        let (mut turnings, mut line) = (Vec::new(), 0);
        let code = self.text.strip_suffix(&subject.fence).unwrap_or(&self.text);
        let (prose, strings) = (subject.syntax.prose(code), subject.syntax.strings(code));
        for (at, Choice { given, others }) in self.choices.iter().enumerate() {
            let (start, breaks) = (self.starts[at], given.text.matches('\n').count());
            let is_prose = prose.iter().any(|it| it.start < start && start <= it.end);
            // What stands before its parameters is how the function is called.
            let is_name = subject.site.function.is_some()
                && line + breaks == 0
                && !self.text[..start + given.text.len()].contains('(');
            let weight =
                if is_prose || is_name { 0.0 } else { weight(line).max(weight(line + breaks)) };
            let end = start + given.text.len();
            let is_data = strings.iter().any(|it| it.start < start && end < it.end);
            let others = others.iter().filter(|other| {
                weight > 0.0
                    && line <= subject.lines.len()
                    && is_whole(&other.text)
                    && (is_data || is_change(&subject.syntax, &given.text, &other.text))
            });
            let is_inside = !self.line_before(at).trim().is_empty();
            for (rank, token) in others.enumerate() {
                let odds = f64::from(token.logprob) - SURPRISE * f64::from(given.logprob);
                let clue = if is_inside { subject.clue(&token.text) } else { 0.0 };
                let (odds, token) = (odds + clue + weight.ln(), token.clone());
                let turning = Turning { at, token, line, odds, promise: 0.0 };
                turnings.push((odds - SAME_TOKEN * rank as f64, turning));
            }
            line += breaks;
        }
        let sort = |all: &mut Vec<(f64, Turning)>| all.sort_by(|a, b| b.0.total_cmp(&a.0));
        sort(&mut turnings);
        let mut counts = HashMap::<usize, f64>::new();
        for (score, turning) in &mut turnings {
            let count = counts.entry(turning.line).or_default();
            *score -= SAME_LINE * std::mem::replace(count, *count + 1.0);
        }
        sort(&mut turnings);
        // The fix is often among the first few turnings, and has a long tail after them. The odds
        // themselves say little, since a model that copies is sure of every token.
        let weigh = |(rank, (score, turning)): (usize, (f64, Turning))| {
            let share = 0.25 / (rank + 3) as f64 * (0.1 * (score + 4.0)).exp().clamp(0.4, 1.5);
            Turning { promise: subject.weight * share, ..turning }
        };
        turnings.into_iter().enumerate().map(weigh).collect()
    }
}

/// Whether a token is text that could be written into the code by itself.
fn is_whole(token: &str) -> bool {
    !token.is_empty() && !token.contains([char::REPLACEMENT_CHARACTER, '\r'])
}

/// Whether one token in place of another, outside a string, could change what code does. Comments,
/// blanks and the kind of quotes could not, but indentation could.
fn is_change(syntax: &Syntax, given: &str, other: &str) -> bool {
    let gist = |text: &str| text.split_whitespace().collect::<String>().replace('\'', "\"");
    let indentation =
        |text: &str| text.rsplit('\n').next().map(str::len).filter(|&width| width > 1);
    let mut openers = ["/*", "``", "\"\"\""].into_iter().chain(syntax.comment());
    let is_prose = openers.any(|it| other.trim_start().starts_with(it));
    let moves = gist(given).is_empty()
        && indentation(given)
            .zip(indentation(other))
            .is_some_and(|(a, b)| a != b && a.abs_diff(b) % 2 == 0);
    !is_prose && (moves || gist(given) != gist(other) && !gist(other).is_empty())
}
