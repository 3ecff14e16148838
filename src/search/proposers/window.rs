//! A window is the run of lines that the edit search shows to the model at one time: a whole location,
//! or part of a long one. This module splits locations into windows and renders their prompts. All the
//! proposers for a window share it.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::rc::Rc;

use super::known_names::KnownNames;
use super::reading::Reading;
use crate::error::Result;
use crate::generation::{Generator, Prompt, Request, Turn};
use crate::patch::Patch;
use crate::problem::{Location, Verdict};
use crate::search::planner::SearchContext;
use crate::search::prompts::{RenderedPrompt, TemplateVariables};
use crate::search::{BranchId, Stage};
use crate::source::{Language, Passage, Syntax, carry, clip, code_lines};

/// Code with more lines or bytes than these limits is split into windows of two thirds that size.
const WHOLE_LINES: usize = 60;
const WHOLE_BYTES: usize = 3000;
const MAX_WINDOWS: usize = 12;
/// The number of lines of context that a window shows before its suspect lines.
const CONTEXT_LINES: usize = 3;
/// A docstring or comment in a project is shortened to this many lines.
const PROSE_LINES: usize = 6;
/// This many prompt tokens cost as much as one generated token.
const PROMPT_TOKENS: f64 = 3.0;
/// The most characters of the failure that are shown before a hole.
const FAILURE_CHARS: usize = 700;
/// The placeholder for a line in the hunk prompt. It is a Unicode noncharacter, so source code does
/// not contain it.
const LINE: &str = "\u{fdd2}";

pub struct Window {
    /// The attempt that is being repaired, and its code.
    pub parent: BranchId,
    pub program: Patch,
    pub location: Location,
    pub passage: Passage,
    pub syntax: Syntax,
    /// The fingerprint of the location's unedited code.
    pub fingerprint: Option<u64>,
    /// The chance that the bug is in this window, relative to the other windows.
    pub weight: f64,
    /// How suspect each line of the passage is, from 0 to 1.
    pub lines: Vec<f64>,
    /// The passage's length in tokens.
    pub tokens: usize,
    pub fence: String,
    rendered: RenderedPrompt,
    /// The prompt for a hunk, with `LINE` standing for the line to replace.
    hunk: RenderedPrompt,
    /// The text before the passage in a prompt with a hole. It has the failure as a comment.
    pub infill_head: String,
    pub names: Rc<KnownNames>,
    pub reading: OnceCell<Reading>,
    /// Whether a proposer has already sent the prompt, so that it should be in the KV cache.
    pub is_cached: Cell<bool>,
}

impl Window {
    /// Splits a location into windows, and divides `weight` among them.
    pub fn all(
        context: &SearchContext<'_>,
        (parent, program, verdict): (&BranchId, &Patch, &Verdict),
        location: &Location,
        weight: f64,
        tokenizer: &dyn Generator,
    ) -> Result<Vec<Rc<Self>>> {
        let said = format!("{}\n{}", context.problem.brief().hint, verdict.message);
        let scope = context.problem.scope(program, location);
        let names = KnownNames::new(scope, &location.listing.code, &said);
        let related = Vec::from_iter(
            location.related.iter().cloned().chain(names.listing(&location.listing.code)),
        );
        let notes = related.iter().map(|it| it.code.as_str());
        let failure =
            format!("This test failed before the fix:\n{}", clip(said.trim(), FAILURE_CHARS));
        let notes = Vec::from_iter([failure.as_str()].into_iter().chain(notes)).join("\n");
        let render = |text: &str| {
            let variables = TemplateVariables {
                listing: &location.below_preamble(text),
                listings: &related,
                verdict: Some(verdict),
                ..TemplateVariables::opening(context.problem.brief(), context.method, location)
            };
            let reading = context.prompts.write(Stage::Reading, &variables)?;
            Ok([
                reading,
                context
                    .prompts
                    .write(Stage::Hunk, &TemplateVariables { head: LINE, ..variables })?,
            ])
        };
        Self::of((parent, program), location, weight, (names, &notes), &render, tokenizer)
    }

    /// Finds the window in which the diff `fix` lies, and returns it with its lines as they should be.
    pub fn of_fix(
        context: &SearchContext<'_>,
        (program, verdict): (&Patch, &Verdict),
        fix: &str,
        tokenizer: &dyn Generator,
    ) -> Result<Option<(Rc<Self>, Vec<String>)>> {
        let locations = context.problem.locations(program, verdict);
        for location in locations.iter().filter(|it| fix.contains(&it.listing.file)) {
            let failing = (&BranchId::new(), program, verdict);
            for window in Self::all(context, failing, location, 1.0, tokenizer)? {
                if let Some(lines) = carry(fix, &window.passage.lines()) {
                    return Ok(Some((window, lines)));
                }
            }
        }
        Ok(None)
    }

    /// Splits a location into windows whose prompts do not show the code, so that the model scores it
    /// as if writing it for the first time.
    pub fn unseen(location: &Location, tokenizer: &dyn Generator) -> Result<Vec<Rc<Self>>> {
        let rendered = || RenderedPrompt {
            turns: vec![Turn::User(format!(
                "Write {} for {}.",
                location.name, location.listing.file
            ))],
            reply_prefix: format!("```{}\n", location.listing.tag),
            ..RenderedPrompt::default()
        };
        let given = (&BranchId::new(), &Patch::default());
        Self::of(
            given,
            location,
            1.0,
            (KnownNames::new(Default::default(), &location.listing.code, ""), ""),
            &|_| Ok([rendered(), rendered()]),
            tokenizer,
        )
    }

    /// Splits a location into windows, which are the ranges of lines that are edited separately.
    /// `render` builds two prompts from a window's text: one to score the existing code, and one to
    /// ask for lines that replace a suspect line. `notes` are what a prompt with a hole starts with.
    fn of(
        (parent, program): (&BranchId, &Patch),
        location: &Location,
        weight: f64,
        (names, notes): (KnownNames, &str),
        render: &dyn Fn(&str) -> Result<[RenderedPrompt; 2]>,
        tokenizer: &dyn Generator,
    ) -> Result<Vec<Rc<Self>>> {
        let code = &location.listing.code;
        let language = Language::from_tag(&location.listing.tag);
        let syntax = Syntax::of(language, code);
        let texts = Vec::from_iter(code.lines());
        let mut weights = location.lines.clone();
        weights.resize(texts.len(), 1.0);
        let mut is_shown =
            Vec::from_iter(code_lines(language, code).iter().map(|it| !it.is_layout));
        for prose in prose_lines(&syntax, code) {
            weights[prose.clone()].fill(0.0);
            // A benchmark task's docstring is its statement, so it is not shortened. The last line
            // is kept because it closes the comment.
            if prose.len() > PROSE_LINES && !location.listing.file.is_empty() {
                is_shown[prose.start + PROSE_LINES - 1..prose.end - 1].fill(false);
            }
        }
        let shown = Vec::from_iter((0..texts.len()).filter(|&at| is_shown[at]));
        let windows =
            windows(&Vec::from_iter(shown.iter().map(|&at| (texts[at].len(), weights[at]))));
        let names = Rc::new(names);
        let mark = syntax.comment().unwrap_or("#");
        let infill_head =
            String::from_iter(notes.lines().flat_map(|it| [mark, " ", it, "\n"])) + "\n";

        let window = |(range, share): (Range<usize>, f64)| {
            let first = shown[range.start];
            let last = shown[range.end - 1];
            let is_signature = |at| at == 0 && location.function.is_some();
            let passage = Passage::new(language, code, |at| {
                is_shown[at] && ((first..=last).contains(&at) || is_signature(at))
            });
            let text = passage.lines().join("\n");
            let [rendered, hunk] = render(&text)?;
            Ok(Rc::new(Self {
                parent: parent.clone(),
                program: program.clone(),
                location: location.clone(),
                syntax: Syntax::of(language, code),
                fingerprint: syntax.fingerprint(code),
                weight: weight * share,
                lines: passage
                    .origins()
                    .iter()
                    .map(|&at| if at < first { 0.0 } else { weights[at] })
                    .collect(),
                tokens: tokenizer.count_tokens(&text)?,
                fence: format!("\n{}", rendered.fence.as_deref().unwrap_or("```")),
                passage,
                rendered,
                hunk,
                infill_head: infill_head.clone(),
                names: names.clone(),
                reading: OnceCell::new(),
                is_cached: Cell::new(false),
            }))
        };
        windows.into_iter().map(window).collect()
    }

    /// Returns the cost, in generated tokens, of processing the prompt and then scoring `tokens`
    /// more.
    pub fn reading_cost(&self, tokens: usize) -> f64 {
        Self::prompt_cost(tokens + if self.is_cached.get() { 0 } else { self.tokens })
    }

    /// Converts a number of prompt tokens to the number of generated ones that costs as much.
    pub fn prompt_cost(tokens: usize) -> f64 {
        tokens as f64 / PROMPT_TOKENS
    }

    /// Returns the biases that suppress the tokens which start a comment, as far as the reading has them.
    pub fn without_comments(&self) -> Vec<(u32, f32)> {
        let ids = self.reading.get().zip(self.syntax.comment()).map(|(it, mark)| it.ids_of(mark));
        ids.into_iter().flatten().map(|id| (id, -100.0)).collect()
    }

    /// Builds a request whose reply starts with the passage's first `lines`, and then `head`.
    pub fn request_from(&self, lines: usize, head: &str) -> Request {
        let mut request = self.request();
        request.reply_prefix += &self.passage.text(0..lines);
        request.reply_prefix += head;
        request
    }

    /// Builds a request whose reply is the repaired passage.
    pub fn request(&self) -> Request {
        request(&self.rendered, self.rendered.reply_prefix.clone())
    }

    /// Builds a request whose reply replaces `line`.
    pub fn hunk_request(&self, line: &str) -> Request {
        request(&self.hunk, self.hunk.reply_prefix.replace(LINE, line))
    }

    /// Builds a request that scores `line` as the model's choice of the faulty line.
    pub fn line_request(&self, line: &str) -> Request {
        let before = self.hunk.reply_prefix.split(LINE).next().unwrap_or_default();
        Request { read: Some(format!("{line}\n")), ..request(&self.hunk, before.into()) }
    }
}

fn request(rendered: &RenderedPrompt, reply_prefix: String) -> Request {
    Request { reply_prefix, ..Request::new(Prompt::Chat(rendered.turns.clone())) }
}

/// Returns the ranges of lines that hold only a comment or a docstring.
fn prose_lines(syntax: &Syntax, code: &str) -> Vec<Range<usize>> {
    let line_at = |offset: usize| code[..offset].matches('\n').count();
    let is_alone = |prose: &Range<usize>| {
        code[..prose.start].rsplit('\n').next().is_some_and(|margin| margin.trim().is_empty())
    };
    let whole = syntax.prose(code).into_iter().filter(is_alone).filter(|it| !it.is_empty());
    whole.map(|it| line_at(it.start)..line_at(it.start + code[it].trim_end().len()) + 1).collect()
}

/// Covers `lines`, each a length and a weight, with ranges. Returns each range with its share of
/// the total weight, the most suspect first.
fn windows(lines: &[(usize, f64)]) -> Vec<(Range<usize>, f64)> {
    let bytes =
        |range: &Range<usize>| lines[range.clone()].iter().map(|line| line.0).sum::<usize>();
    let all = 0..lines.len();
    if lines.len() <= WHOLE_LINES && bytes(&all) <= WHOLE_BYTES {
        return Vec::from_iter((!lines.is_empty()).then_some((all, 1.0)));
    }
    let mut left = Vec::from_iter(lines.iter().map(|line| line.1));
    let total = left.iter().sum::<f64>();
    let mut windows = Vec::new();
    let from = |first: usize| {
        let start = first.saturating_sub(CONTEXT_LINES);
        let ends = first + 1..=lines.len().min(start + WHOLE_LINES * 2 / 3);
        first
            ..ends
                .take_while(|&end| bytes(&(start..end)) <= WHOLE_BYTES * 2 / 3)
                .last()
                .unwrap_or(first + 1)
    };
    while windows.len() < MAX_WINDOWS {
        let weighed =
            all.clone().map(from).map(|range| (left[range.clone()].iter().sum::<f64>(), range));
        let Some((weight, range)) =
            weighed.rev().max_by(|a, b| a.0.total_cmp(&b.0)).filter(|it| it.0 > 0.0)
        else {
            break;
        };
        left[range.clone()].fill(0.0);
        windows.push((range.start.saturating_sub(CONTEXT_LINES)..range.end, weight / total));
    }
    windows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_of_long_code_start_with_its_most_suspect_lines_and_leave_none_out() {
        let mut lines = vec![(30, 0.02); 300];
        lines[250].1 = 1.0;
        let windows = windows(&lines);
        assert!(windows[0].0.contains(&250) && windows.iter().all(|(range, _)| range.len() <= 40));
        assert!((0..300).all(|line| windows.iter().any(|(range, _)| range.contains(&line))));
        assert!((windows.iter().map(|(_, share)| share).sum::<f64>() - 1.0).abs() < 1e-9);
    }
}
