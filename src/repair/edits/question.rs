//! What an edit search asks of a model, taken out of the search so that it can be practised.

use std::rc::Rc;
use std::sync::Arc;

use super::subject::Subject;
use crate::error::Result;
use crate::generation::{Completion, Finish, Generator, Prompt, Request};
use crate::problem::{Candidate, Problem, Rewrite, Site, Verdict};
use crate::repair::prompts::Scene;
use crate::repair::search::Case;
use crate::repair::{Method, Path, Prompts, Stage};
use crate::source::carry;

pub struct Question<'a> {
    pub problem: Arc<dyn Problem + 'a>,
    /// Its one stop string is the fence that closes the reply.
    pub request: Request,
    /// The right reply, without that fence.
    pub answer: Option<String>,
    about: About,
}

enum About {
    Passage(Rc<Subject>),
    Blank(Box<Site>),
}

impl<'a> Question<'a> {
    /// The prompt that a search reads the faulty passage under. `None` unless `fix`, which is a
    /// diff, lies within one passage of a suspect.
    pub fn of_bug(
        problem: Arc<dyn Problem + 'a>,
        (program, verdict): (&Candidate, &Verdict),
        fix: &str,
        (method, prompts): (&'a Method, &'a Prompts),
        ruler: &dyn Generator,
    ) -> Result<Option<Self>> {
        let case = Case { task: String::new(), problem: problem.clone(), method, prompts };
        for site in
            problem.sites(program, verdict).iter().filter(|it| fix.contains(&it.listing.file))
        {
            for subject in Subject::all(&case, (&Path::new(), program, verdict), site, 1.0, ruler)?
            {
                let Some(answer) = carry(fix, &subject.passage.lines()) else { continue };
                let (stops, max_tokens) = (vec![subject.fence.clone()], 2 * subject.tokens + 48);
                let request = Request { stops, max_tokens, ..subject.request() };
                let (answer, about) = (Some(answer.join("\n")), About::Passage(subject));
                return Ok(Some(Self { problem, request, answer, about }));
            }
        }
        Ok(None)
    }

    /// The prompt for a first program, of which `right` is one.
    pub fn of_blank(
        problem: Arc<dyn Problem + 'a>,
        right: Option<&str>,
        (method, prompts): (&Method, &Prompts),
    ) -> Result<Option<Self>> {
        let Some(site) = problem.brief().blank.clone() else { return Ok(None) };
        let script =
            prompts.write(Stage::Program, &Scene::opening(problem.brief(), method, &site))?;
        let request = Request {
            stops: vec![format!("\n{}", script.fence.as_deref().unwrap_or("```"))],
            reply_prefix: script.reply_prefix,
            ..Request::new(Prompt::Chat(script.turns))
        };
        let answer = right.and_then(|it| it.trim().strip_prefix(&site.head)).map(Into::into);
        Ok(Some(Self { problem, request, answer, about: About::Blank(site.into()) }))
    }

    /// The program that a reply comes to.
    pub fn candidate(&self, reply: &Completion) -> Option<Candidate> {
        let cut_off = reply.finish == Finish::Length;
        match &self.about {
            About::Passage(subject) => {
                let code =
                    reply.text.strip_prefix(&self.request.reply_prefix).filter(|_| !cut_off)?;
                let lines = subject.passage.lines_of(0, code);
                let code = subject.passage.with(0..subject.lines.len(), &lines);
                subject.syntax.fingerprint(&code).filter(|it| Some(*it) != subject.fingerprint)?;
                self.problem.edited(&subject.program, &subject.site, &code)
            }
            About::Blank(site) => {
                let reply = &(reply.text.clone() + &self.request.stops[0]);
                self.problem.candidate(&Candidate::default(), Rewrite { site, reply, cut_off })
            }
        }
    }
}
