//! Carries out tool calls within the server's folders, and shortens their results for an agent.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::jobs::JobContext;
use super::parameters::{ApplyCall, FixCall, TestedCall, VerifyCall};
use crate::cli::provider::ProviderArgs;
use crate::cli::{apply, loader, test_command};
use crate::error::{Error, Result};
use crate::patch::SavedPatches;
use crate::project::PatchSource;
use crate::run::Event;
use crate::search::Method;
use crate::session::{
    FixEvent, FixReport, FixRequest, KeptModel, ModelSupply, Reject, Session, VerifyRequest,
};
use crate::sync::lock;
use crate::workspace::discovery::{folder, is_too_wide, top_of};
use crate::workspace::store::Store;

/// The most suspects, and the most entries of any list of tests or lines, that a result has.
const MOST_LISTED: usize = 8;
/// The fields of `fix --json` that an agent is given.
const FIX_FIELDS: [&str; 7] =
    ["status", "diff", "explanation", "review", "lead", "tests", "warnings"];

pub struct RepairService {
    pub session: Session,
    /// There is at least one, and none has a link in its path.
    pub folders: Vec<PathBuf>,
    pub method: Method,
    pub is_budget_default: bool,
    pub check: Option<String>,
    pub provider: ProviderArgs,
    /// It is loaded by the first `fix` that needs it. One `fix` runs at a time.
    pub model: Mutex<Option<KeptModel>>,
}

/// Some clients start their servers in the home folder or in `/`, which nobody means to serve.
pub fn served_folders(folders: impl Iterator<Item = Result<PathBuf>>) -> Result<Vec<PathBuf>> {
    let check = |folder: PathBuf| match is_too_wide(&folder) {
        true => Err(Error::Input(format!(
            "{} holds your home or temporary folder; name the projects: restitch mcp FOLDER...",
            folder.display()
        ))),
        false => Ok(folder),
    };
    folders.map(|it| check(it?)).collect()
}

impl RepairService {
    pub fn suspects(&self, call: &TestedCall, job: &JobContext) -> Result<Value> {
        let report = self.session.suspects(&self.request(call)?, &job.cancel)?;
        let suspects = Vec::from_iter(report.suspects.iter().take(MOST_LISTED).map(|it| {
            let weight = (it.weight * 100.0).round() / 100.0;
            json!({ "file": it.file, "function": it.function, "lines": it.lines, "weight": weight, "reasons": it.reasons })
        }));
        Ok(shortened(json!({
            "status": if report.baseline.verdict.passed() { "already_passing" } else { "failing" },
            "failed": report.baseline.verdict.trace.failed,
            "error": report.baseline.first_error,
            "suspects": suspects,
        })))
    }

    pub fn fix(&self, call: &FixCall, job: &JobContext) -> Result<Value> {
        let reject = |id: &String| Reject { id: Some(id.clone()), reason: call.hint.clone() };
        let request = FixRequest {
            places: call.places.clone(),
            hint: call.hint.clone(),
            reject: call.reject.as_ref().map(reject),
            ..self.request(&call.tests)?
        };
        job.report("waiting for another fix to end");
        let kept = &mut *lock(&self.model);
        job.report("running the tests");
        let choose = &|| loader::choose(&self.provider, &Default::default());
        let (mut budget, mut tested) = (0, 0);
        let model = ModelSupply::OnDemand { choose, kept };
        let report = self.session.fix(&request, model, &job.cancel, &mut |event| {
            match event {
                FixEvent::BaselineProgress(run) => job.report(format!(
                    "running the tests: {} passed, {} failed",
                    run.passed, run.failed
                )),
                FixEvent::Baseline(_) => job.report("loading the model"),
                FixEvent::Search(_, Event::Testing { .. }) => tested += 1,
                FixEvent::SearchStarted(project) => budget = request.budget(project),
                FixEvent::Search(_, Event::Tick { model, .. }) => job.report(format!(
                    "searching: {} of {budget} tokens spent, {tested} edits tested",
                    model.generated_tokens
                )),
                _ => {}
            }
            Ok(())
        })?;
        Ok(shortened(summary(&report)))
    }

    pub fn verify(&self, call: &VerifyCall, job: &JobContext) -> Result<Value> {
        let FixRequest { dir, may_be_subfolder, command, only, check, .. } =
            self.request(&call.tests)?;
        let patch =
            call.patch.clone().map_or(PatchSource::Uncommitted, |it| PatchSource::Diff(it.into()));
        let request = VerifyRequest { patch, dir, may_be_subfolder, command, only, check };
        Ok(shortened(json!(self.session.verify(request, &job.cancel)?)))
    }

    pub fn apply(&self, call: &ApplyCall) -> Result<Value> {
        let saved = SavedPatches::read(&apply::home(), &self.project(call.dir.as_deref())?)?;
        let (root, patch) = saved.with_id(&call.id, call.lead)?;
        Store::open(&apply::home(), &self.project(Some(root))?)?.apply(patch, root)?;
        let files = Vec::from_iter(patch.changes().map(|(path, _)| path.to_string_lossy()));
        Ok(json!({ "status": "applied", "files": files }))
    }

    fn request(&self, call: &TestedCall) -> Result<FixRequest> {
        let dir = self.project(call.dir.as_deref())?;
        // The sandbox lets a job read a program that is named by its whole path, and what lies beside it.
        let program = call.command.first().map(Path::new).filter(|it| it.is_absolute());
        if let Some(program) = program.filter(|it| !self.serves(it)) {
            return Err(Error::Input(format!(
                "{} is outside the server's folders; give only the program's name, to find it on PATH",
                program.display()
            )));
        }
        let given = Vec::from_iter(call.command.iter().map(Into::into));
        let found = test_command::find("fix", &given, Some(&dir))?;
        Ok(FixRequest {
            only: call.only.clone(),
            check: self.check.clone(),
            method: self.method.clone(),
            is_budget_default: self.is_budget_default,
            ..FixRequest::new(dir, found.command)
        })
    }

    /// Resolves the folder that a call names. Tests see the whole repository around it, so all of that
    /// must be served.
    fn project(&self, dir: Option<&Path>) -> Result<PathBuf> {
        let named = self.folders[0].join(dir.unwrap_or("".as_ref()));
        let refuse = |what: String| {
            Error::Input(format!(
                "{what} is outside the server's folders; only the user can add it, with `restitch mcp FOLDER...`"
            ))
        };
        let dir = match folder(&named) {
            Ok(dir) if self.serves(&dir) => dir,
            Err(error) if self.serves(&named) => return Err(error),
            _ => return Err(refuse(named.display().to_string())),
        };
        match top_of(&dir) {
            top if self.serves(&top) => Ok(dir),
            top => Err(refuse(format!("the tests would see all of {}, which", top.display()))),
        }
    }

    fn serves(&self, path: &Path) -> bool {
        self.folders.iter().any(|it| path.starts_with(it)) && path.iter().all(|part| part != "..")
    }
}

fn summary(report: &FixReport) -> Value {
    let mut whole = json!(report);
    let mut summary = Value::from_iter(FIX_FIELDS.map(|key| (key, whole[key].take())));
    let patch = report.patches.first().map(|it| &it.patch);
    summary["id"] = json!(patch.or(report.lead.as_ref().map(|it| &it.patch)).map(|it| it.id()));
    summary["generated_tokens"] = report.cost.generated_tokens.into();
    summary
}

/// Drops the fields that are null, and cuts long lists. The field `NAME_left_out` counts what was cut
/// from the list `NAME`.
fn shortened(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let mut short = serde_json::Map::new();
    for (name, mut value) in fields.into_iter().filter(|(_, it)| !it.is_null()) {
        if let Some(list) = value.as_array_mut().filter(|it| it.len() > MOST_LISTED) {
            short.insert(format!("{name}_left_out"), list.split_off(MOST_LISTED).len().into());
        }
        short.insert(name, shortened(value));
    }
    short.into()
}
