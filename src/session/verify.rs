//! One `verify`, which judges a patch that was written elsewhere. It needs no model.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::Serialize;

use super::{Review, Session};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::project::{self, PatchSource, ProjectRequest, VerifyStatus};

/// The fields but `patch` mean what those of a [`FixRequest`](super::FixRequest) do.
pub struct VerifyRequest {
    pub patch: PatchSource,
    pub dir: PathBuf,
    pub may_be_subfolder: bool,
    pub command: Vec<OsString>,
    pub only: Vec<String>,
    pub check: Option<String>,
}

/// Serialising it gives the object that `verify --json` prints. docs/reviewing.md is the contract for
/// its keys.
#[derive(Serialize)]
pub struct VerifyResult {
    pub status: VerifyStatus,
    pub reasons: Vec<String>,
    pub tests: TestChanges,
    pub warnings: Vec<String>,
    pub review: Review,
}

#[derive(Serialize)]
pub struct TestChanges {
    pub fixed: BTreeSet<String>,
    pub still_failing: BTreeSet<String>,
    pub broken: BTreeSet<String>,
}

impl Session {
    pub fn verify(&self, request: VerifyRequest, cancel: &Cancel) -> Result<VerifyResult> {
        let VerifyRequest { patch, dir, may_be_subfolder, command, only, check } = request;
        let home = self.workspaces.clone();
        let request = ProjectRequest {
            dir,
            may_be_subfolder,
            command,
            only,
            check,
            home,
            ..ProjectRequest::default()
        };
        let report = project::verify(request, &patch, &self.sandbox, cancel)?;
        let tests = report.tests;
        Ok(VerifyResult {
            status: report.status,
            reasons: report.reasons,
            tests: TestChanges {
                fixed: tests.fixed,
                still_failing: tests.still_failing,
                broken: tests.broken,
            },
            warnings: report.warnings,
            review: Review::new(report.coverage, &report.subfolder),
        })
    }
}
