//! The proposer that cuts a hole in the code, and has the model fill it.
//!
//! A model that sees the old code tends to copy it, and here it sees none of what it replaces. The
//! prompt starts with the failure as a comment, and then has the code up to the hole, so the holes
//! of one window share most of their KV cache.

use std::ops::Range;
use std::rc::Rc;

use super::window::Window;
use super::{Estimate, Proposal, Proposer, ProposerRequest};
use crate::generation::{Completion, Finish, Prompt, Request, Sampling};
use crate::search::{BranchId, ProposerKind, Stage};
use crate::source::{HoleKind, holes, indentation};

/// The chance that filling the holes fixes the bug, if the bug is in this window.
const PRIOR: f64 = 0.6;
/// Lines with a lower weight than this get no holes.
const MIN_LINE_WEIGHT: f64 = 0.05;
/// The number of replies for each hole. They share the work of reading its suffix.
const SAMPLES: usize = 3;
const SUFFIX_LINES: usize = 6;
/// How many tokens longer than the old text a reply usually is, and may be at most.
const USUAL_TOKENS: usize = 6;
const MAX_TOKENS: usize = 32;

pub struct Hole {
    /// The lines of the passage that it touches, and the text that stays on the first and the last.
    pub lines: Range<usize>,
    pub before: String,
    pub after: String,
    old: String,
    weight: f64,
}

impl Hole {
    /// A hole in place of whole lines.
    pub fn of_lines(lines: Range<usize>, margin: &str) -> Self {
        // Tokenizers join the last space of the indentation to the next word, so the model writes it.
        let before = margin.strip_suffix(' ').unwrap_or(margin).into();
        Self { lines, before, after: String::new(), old: String::new(), weight: 0.0 }
    }

    fn cut(window: &Window, kind: HoleKind, span: Range<usize>) -> Option<Self> {
        let (first, start) = window.passage.position(span.start)?;
        let (last, end) = window.passage.position(span.end)?;
        let lines = window.passage.lines();
        let margin = &lines[first][..indentation(lines[first])];
        let weights = window.lines[first..=last].iter().copied();
        let (share, hole) = match kind {
            HoleKind::GapBefore => (0.5, Self::of_lines(first..first, margin)),
            HoleKind::GapAfter => (0.5, Self::of_lines(last + 1..last + 1, margin)),
            HoleKind::Statement | HoleKind::Expression => {
                let hole = Self::of_lines(first..last + 1, &lines[first][..start]);
                let after = &lines[last][end..];
                let text = lines[first..=last].join("\n");
                let old = text[hole.before.len()..text.len() - after.len()].into();
                (1.0, Self { after: after.into(), old, ..hole })
            }
        };
        let weight = weights.fold(0.0, f64::max);
        (weight >= MIN_LINE_WEIGHT).then_some(Self { weight: share * weight, ..hole })
    }

    pub fn request(&self, window: &Window) -> Request {
        let Range { start, end } = self.lines;
        let above = window.passage.text(0..start);
        let below = window.passage.text(end..window.lines.len().min(end + SUFFIX_LINES));
        Request::new(Prompt::Infill {
            prefix: format!("{}{above}{}", window.infill_head, self.before),
            suffix: format!("{}\n{below}", self.after),
        })
    }

    fn tokens(&self) -> usize {
        self.old.len() / 3 + USUAL_TOKENS
    }
}

pub struct InfillProposer {
    window: Rc<Window>,
    sampling: Sampling,
    /// Likeliest first. Their weights add up to 1.
    pub holes: Vec<Hole>,
    taken: usize,
}

impl InfillProposer {
    pub fn new(window: Rc<Window>, sampling: Sampling) -> Self {
        let code = &window.location.listing.code;
        let all = holes(&window.syntax.ast(code)).into_iter();
        let mut holes =
            Vec::from_iter(all.filter_map(|(kind, span)| Hole::cut(&window, kind, span)));
        let total: f64 = holes.iter().map(|it| it.weight).sum();
        holes.iter_mut().for_each(|it| it.weight /= total);
        holes.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        Self { window, sampling, holes, taken: 0 }
    }
}

impl Proposer for InfillProposer {
    fn location(&self) -> &str {
        &self.window.location.name
    }

    fn window(&self) -> Option<&Window> {
        Some(&self.window)
    }

    fn estimate(&self) -> Option<Estimate> {
        let hole = self.holes.get(self.taken)?;
        let suffix = self.window.tokens * SUFFIX_LINES / self.window.lines.len().max(SUFFIX_LINES);
        Some(Estimate {
            prior: PRIOR * self.window.weight * hole.weight,
            cost: (SAMPLES * hole.tokens()) as f64 + Window::prompt_cost(suffix),
            min_tokens: SAMPLES * (hole.tokens() + USUAL_TOKENS),
            max_tokens: hole.tokens() + MAX_TOKENS,
            is_exclusive: false,
        })
    }

    fn requests(&mut self) -> Vec<ProposerRequest> {
        let (key, window) = (self.taken, &self.window);
        let hole = &self.holes[key];
        self.taken += 1;
        // A model that may not repeat the old text would otherwise repeat it with a comment.
        let sampling = Sampling { biases: window.without_comments(), ..self.sampling.clone() };
        let request =
            Request { avoid: Some(vec![hole.old.clone()]), sampling, ..hole.request(window) };
        let sample = |request| ProposerRequest {
            request,
            stage: Stage::Hunk,
            below: window.parent.clone(),
            continues: false,
            key,
        };
        vec![request; SAMPLES].into_iter().map(sample).collect()
    }

    fn proposals(&mut self, key: usize, _: &BranchId, reply: &Completion) -> Vec<Proposal> {
        let hole = &self.holes[key];
        let whole = (reply.finish != Finish::Length).then_some(reply.text.trim_end());
        // A reply often goes on past the hole, so its first line alone is tried too.
        let first = reply.text.trim_end().split_once('\n').map(|it| it.0);
        let proposal = |(text, share): (Option<&str>, f64)| {
            let text = format!("{}{}{}", hole.before, text?, hole.after);
            let lines = self.window.passage.lines_of(hole.lines.start, &text);
            let prior = share * PRIOR * self.window.weight * hole.weight / SAMPLES as f64;
            let source = (ProposerKind::Infill, prior);
            Some(Proposal::of_lines(&self.window, source, hole.lines.clone(), &lines))
        };
        [(whole, 1.0), (first, 0.5)].into_iter().filter_map(proposal).collect()
    }
}
