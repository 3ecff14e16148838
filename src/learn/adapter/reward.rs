//! Turns a training task into a prompt, and gives each reply to that prompt a reward by running the
//! task's tests on it.

use std::collections::HashMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::training_task::{TrainingTask, WorkedAnswer, between, is_formula};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::eval::{ProjectSetup, grade_patch};
use crate::generation::{Completion, Generator, Request};
use crate::judge::{Exercise, Judge, Program, Setup};
use crate::patch::Patch;
use crate::problem::{Outcome, Problem, Verdict};
use crate::run::{RunContext, repair_one};
use crate::search::{Method, Prompts, Question, choose};
use crate::task::Answer;

/// The reinforcement-learning environment, which builds the prompt for a task and the function that
/// rewards its replies.
#[derive(Clone)]
pub struct RewardEnvironment<'a> {
    pub judge: &'a Judge<'a>,
    pub project_setup: ProjectSetup,
    pub method: &'a Method,
    pub prompts: &'a Prompts,
    pub cancel: &'a Cancel,
}

/// Runs all of a task's tests, visible and hidden, on a candidate.
type VerdictFn<'a> = Box<dyn Fn(&Patch) -> Result<Verdict> + Sync + 'a>;

/// A task with its prompt built, ready to have replies sampled and rewarded.
pub struct PreparedTask<'a> {
    pub question: Question<'a>,
    grade: VerdictFn<'a>,
    /// The reward for a reply with no answer in it.
    no_answer_reward: f32,
}

impl<'a> RewardEnvironment<'a> {
    /// Builds the prompt and the verdict function of a task. An [`Error::Input`] means that only
    /// this task is unusable, and says why.
    pub fn prepare(
        &self,
        training_task: &TrainingTask,
        tokenizer: &dyn Generator,
    ) -> Result<PreparedTask<'a>> {
        let cancel = self.cancel;
        let rules = (self.method, self.prompts);
        let (question, grade, no_answer_reward): (_, VerdictFn<'a>, _) = match training_task {
            TrainingTask::Recorded(..) => {
                return Err(Error::Input("a run file holds no tests".into()));
            }
            TrainingTask::Project(bug) => {
                let opened = self.project_setup.open(bug, cancel).and_then(|evaluation| {
                    Ok((evaluation.reference_fix(), evaluation.into_project(cancel)?))
                });
                let (reference_fix, project) = opened.map_err(|error| {
                    if error == Error::Interrupted {
                        error
                    } else {
                        Error::Input(error.to_string())
                    }
                })?;
                let project = Arc::new(project);
                let fix = bug.fix.as_ref().unwrap_or(&reference_fix);
                let question = Question::of_bug(
                    project.clone(),
                    (&Patch::default(), project.failure()),
                    fix,
                    rules,
                    tokenizer,
                )?;
                let grade = move |it: &Patch| match project.test(it, cancel)? {
                    verdict if verdict.passed() => grade_patch(&project, it, cancel),
                    verdict => Ok(verdict),
                };
                (question, Box::new(grade), 0.0)
            }
            TrainingTask::Program(task) => {
                let given = task.buggy.iter().map(|it| (it.clone(), Vec::new())).collect();
                let exercise =
                    Arc::new(Exercise::new(self.judge, task, Setup { given, ..Setup::default() })?);
                let code = |it: &Answer| Program::assemble(task, it).map(|it| it.standalone(task));
                let right = task.reference.as_ref().and_then(code).unwrap_or_default();
                let question = match exercise.brief().given.first() {
                    None => Question::of_blank(exercise.clone(), Some(&right), rules)?,
                    Some(given) => {
                        let verdict = exercise.test(&given.candidate, cancel)?;
                        let wrong = exercise.show(&given.candidate);
                        if verdict.passed() {
                            return Err(Error::Input(
                                "its buggy program passes the visible tests".into(),
                            ));
                        }
                        Question::of_bug(
                            exercise.clone(),
                            (&given.candidate, &verdict),
                            &between(&wrong, &right),
                            rules,
                            tokenizer,
                        )?
                    }
                };
                let grade = move |it: &Patch| exercise.grade(it, &exercise.test(it, cancel)?);
                (question, Box::new(grade), if is_formula(task) { -1.0 } else { 0.0 })
            }
        };
        let lost = || Error::Input("its fix is not within one function or definition".into());
        let mut question = question.ok_or_else(lost)?;
        if let (true, Some(answer)) = (no_answer_reward < 0.0, &question.answer) {
            // The answer to a SAT task needs at most one token for each digit, and a few more to
            // close the code block.
            question.request.max_tokens = answer.len() + 6;
        }
        question.request.task = training_task.id().into();
        Ok(PreparedTask { question, grade, no_answer_reward })
    }
}

impl PreparedTask<'_> {
    /// Returns the reward of each reply, which is 1 if it passes every test. Identical programs are
    /// tested once.
    pub fn rewards(&self, replies: &[Completion]) -> Result<Vec<f32>> {
        let programs = Vec::from_iter(replies.iter().map(|reply| self.question.candidate(reply)));
        let distinct = std::collections::HashSet::<_>::from_iter(programs.iter().flatten());
        let grade = &self.grade;
        let graded = distinct.into_par_iter().map(|it| Ok((it, grade(it)?.outcome)));
        let outcomes: HashMap<_, _> = graded.collect::<Result<_>>()?;
        let reward = |program: &Option<Patch>| match program.as_ref().map(|it| outcomes[it]) {
            Some(Outcome::Passed) => 1.0,
            Some(Outcome::NoCode) | None => self.no_answer_reward,
            Some(_) => 0.0,
        };
        Ok(programs.iter().map(reward).collect())
    }

    /// Returns the known correct answer, if the task has one.
    pub fn worked_answer(&self) -> Result<WorkedAnswer> {
        let Question { request, answer, .. } = &self.question;
        let closed = |code: &String| format!("{code}{}", request.stops[0]);
        let answer = answer.as_ref().ok_or_else(|| Error::Input("it has no known fix".into()))?;
        Ok(WorkedAnswer {
            request: Request { read: Some(closed(answer)), ..request.clone() },
            faulty: self.question.faulty().as_ref().map(closed),
        })
    }

    /// Runs the search of `fix`, and returns whether it ends with a patch that passes every test.
    pub fn is_fixed_by(&self, context: RunContext<'_>, cancel: &Cancel) -> Result<bool> {
        let Question { problem, request, .. } = &self.question;
        let method = context.method;
        let findings =
            repair_one(context, &request.task, problem.clone(), cancel, &mut |_| Ok(()))?;
        cancel.check()?;
        let patch = choose(method, &findings.attempts).and_then(|it| it.candidate.as_ref());
        patch.map_or(Ok(false), |it| Ok((self.grade)(it)?.passed()))
    }
}
