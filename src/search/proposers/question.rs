//! Builds one of the edit search's prompts without running a search, so that a model can be trained
//! on it. A question holds the request and the correct answer, and turns a reply into a candidate.

use std::rc::Rc;
use std::sync::Arc;

use super::window::Window;
use crate::error::Result;
use crate::generation::{Completion, Finish, Generator, Prompt, Request};
use crate::patch::Patch;
use crate::problem::{Location, Problem, Rewrite, Verdict};
use crate::search::planner::SearchContext;
use crate::search::prompts::TemplateVariables;
use crate::search::{Method, Prompts, Stage};

pub struct Question<'a> {
    pub problem: Arc<dyn Problem + 'a>,
    /// The request. Its only stop string is the fence that closes the reply.
    pub request: Request,
    /// The correct reply, without that fence.
    pub answer: Option<String>,
    target: ReplyTarget,
}

enum ReplyTarget {
    Passage(Rc<Window>),
    Blank(Box<Location>),
}

impl<'a> Question<'a> {
    /// Builds the prompt with which a search would score the faulty window. Returns `None` unless
    /// the diff `fix` lies within one window of a suspect.
    pub fn of_bug(
        problem: Arc<dyn Problem + 'a>,
        (program, verdict): (&Patch, &Verdict),
        fix: &str,
        (method, prompts): (&'a Method, &'a Prompts),
        tokenizer: &dyn Generator,
    ) -> Result<Option<Self>> {
        let context =
            SearchContext { task: String::new(), problem: problem.clone(), method, prompts };
        let found = Window::of_fix(&context, (program, verdict), fix, tokenizer)?;
        Ok(found.map(|(window, answer)| {
            let stops = vec![window.fence.clone()];
            let max_tokens = 2 * window.tokens + 48;
            let request = Request { stops, max_tokens, ..window.request() };
            let answer = Some(answer.join("\n"));
            Self { problem, request, answer, target: ReplyTarget::Passage(window) }
        }))
    }

    /// Builds the prompt for a new program. `right` is a correct program, if one is known.
    pub fn of_blank(
        problem: Arc<dyn Problem + 'a>,
        right: Option<&str>,
        (method, prompts): (&Method, &Prompts),
    ) -> Result<Option<Self>> {
        let Some(location) = problem.brief().blank.clone() else { return Ok(None) };
        let rendered = prompts.write(
            Stage::Program,
            &TemplateVariables::opening(problem.brief(), method, &location),
        )?;
        let request = Request {
            stops: vec![format!("\n{}", rendered.fence.as_deref().unwrap_or("```"))],
            reply_prefix: rendered.reply_prefix,
            ..Request::new(Prompt::Chat(rendered.turns))
        };
        let answer = right.and_then(|it| it.trim().strip_prefix(&location.head)).map(Into::into);
        Ok(Some(Self { problem, request, answer, target: ReplyTarget::Blank(location.into()) }))
    }

    /// The code that a reply corrects, if there is any.
    pub fn faulty(&self) -> Option<String> {
        match &self.target {
            ReplyTarget::Passage(window) => Some(window.passage.lines().join("\n")),
            ReplyTarget::Blank(_) => None,
        }
    }

    /// Returns the candidate that a reply describes, if the reply is usable.
    pub fn candidate(&self, reply: &Completion) -> Option<Patch> {
        let cut_off = reply.finish == Finish::Length;
        match &self.target {
            ReplyTarget::Passage(window) => {
                if cut_off {
                    return None;
                }
                let code = reply.text.strip_prefix(&self.request.reply_prefix)?;
                let lines = window.passage.lines_of(0, code);
                let code = window.passage.with(0..window.lines.len(), &lines);
                window.syntax.fingerprint(&code).filter(|it| Some(*it) != window.fingerprint)?;
                self.problem.edited(&window.program, &window.location, &code)
            }
            ReplyTarget::Blank(location) => {
                let reply = &(reply.text.clone() + &self.request.stops[0]);
                self.problem.candidate(&Patch::default(), Rewrite { location, reply, cut_off })
            }
        }
    }
}
