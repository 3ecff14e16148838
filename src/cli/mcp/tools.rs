//! The tools that the server offers. An agent reads the comment on each.

use std::sync::Arc;
use std::time::Duration;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use serde_json::Value;

use super::jobs::{JobContext, ToolJobs};
use super::parameters::{ApplyCall, FixCall, TestedCall, VerifyCall};
use super::service::RepairService;
use crate::error::Result;

/// It is below the 60 s after which the official clients give up.
const DEFAULT_WAIT_SECONDS: u32 = 45;

pub struct McpServer {
    pub service: Arc<RepairService>,
    pub jobs: Arc<ToolJobs>,
}

#[tool_router]
impl McpServer {
    /// Runs the tests in a sandbox, and lists the code that is likeliest to hold the bug. It uses no model.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn suspects(
        &self,
        Parameters(call): Parameters<TestedCall>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.run(&call.clone(), &context, move |service, job| service.suspects(&call, job)).await
    }

    /// Has a local model search for a patch that makes the failing tests pass. It changes no file: read the diff, and then call `apply` with its id.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn fix(
        &self,
        Parameters(call): Parameters<FixCall>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.run(&call.tests.clone(), &context, move |service, job| service.fix(&call, job)).await
    }

    /// Runs the tests in a sandbox without and with your patch, and calls it verified, doubtful or rejected, with reasons. It changes no file and uses no model.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn verify(
        &self,
        Parameters(call): Parameters<VerifyCall>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.run(&call.tests.clone(), &context, move |service, job| service.verify(&call, job))
            .await
    }

    /// Writes a patch that `fix` found into the files. It refuses if they have changed since.
    #[tool(annotations(read_only_hint = false, open_world_hint = false))]
    async fn apply(&self, Parameters(call): Parameters<ApplyCall>) -> CallToolResult {
        reply(self.service.apply(&call))
    }
}

#[tool_handler(name = "restitch")]
impl ServerHandler for McpServer {}

impl McpServer {
    /// Starts `work` as a job, unless the call names a job, and then waits for that job.
    async fn run(
        &self,
        call: &TestedCall,
        context: &RequestContext<RoleServer>,
        work: impl FnOnce(&RepairService, &JobContext) -> Result<Value> + Send + 'static,
    ) -> CallToolResult {
        if let Some(refusal) = call.refuse_unknown() {
            return reply(Err(refusal));
        }
        let service = self.service.clone();
        let job = call.job.unwrap_or_else(|| self.jobs.start(move |job| work(&service, job)));
        if call.stop {
            self.jobs.cancel(job);
        }
        let patience = Duration::from_secs(call.wait.unwrap_or(DEFAULT_WAIT_SECONDS).into());
        reply(self.jobs.wait(job, patience, context).await)
    }
}

/// A failure is part of the result, and not an error of the protocol, so that the agent can read it.
fn reply(result: Result<Value>) -> CallToolResult {
    result.map_or_else(
        |error| CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
        CallToolResult::structured,
    )
}
