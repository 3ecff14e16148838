//! `restitch mcp`: a Model Context Protocol server on stdin and stdout, for coding agents.
//!
//! `tools` declares the tools, `jobs` runs each call on a thread, and `service` turns a call into a
//! request to a [`Session`](crate::session::Session).

mod jobs;
mod parameters;
mod service;
mod tools;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::ServiceExt;

use self::jobs::ToolJobs;
use self::service::RepairService;
use self::tools::McpServer;
use super::method_args::MethodArgs;
use super::provider::ProviderArgs;
use super::sandbox_args::SandboxArgs;
use crate::cancel::Cancel;
use crate::error::{Blame, Error, Result};
use crate::workspace::discovery::folder;

/// Offer `fix`, `verify`, `suspects` and `apply` to a coding agent, over stdin and stdout
#[derive(clap::Args)]
#[command(after_help = "Example:\n  restitch mcp --model smollm3-3b")]
pub struct McpArgs {
    /// The folders that a caller may work in
    #[arg(value_name = "FOLDER", default_value = ".")]
    folders: Vec<PathBuf>,
    /// A shell command that every patch must pass too; the caller never sees its output
    #[arg(long, env = "RESTITCH_CHECK", value_name = "COMMAND")]
    check: Option<String>,
    #[command(flatten)]
    method: MethodArgs,
    #[command(flatten)]
    provider: ProviderArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

pub fn run(args: McpArgs, cancel: &Cancel) -> Result<ExitCode> {
    let service = RepairService {
        session: args.method.configure(args.sandbox.session()?, &args.provider.model, cancel)?,
        folders: service::served_folders(args.folders.iter().map(|it| folder(it)))?,
        method: args.method.for_project(&args.provider.model)?,
        is_budget_default: args.method.budget.is_none(),
        check: args.check,
        provider: args.provider,
        model: Mutex::default(),
    };
    let jobs = Arc::new(ToolJobs::default());
    let server = McpServer { service: Arc::new(service), jobs: jobs.clone() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let runtime = runtime.or_environment(|| "cannot start the server")?;
    let served = runtime.block_on(async {
        tokio::select! {
            served = serve(server) => served,
            () = interruption(cancel) => Err(Error::Interrupted),
        }
    });
    jobs.cancel_and_join();
    // A read of stdin cannot be cancelled, so it is not waited for.
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

async fn serve(server: McpServer) -> Result<()> {
    let running = server.serve((tokio::io::stdin(), tokio::io::stdout())).await;
    let running =
        running.or_input(|| "no MCP client spoke on stdin; have your client start this command")?;
    running.waiting().await.map(drop).or_environment(|| "the server stopped")
}

async fn interruption(cancel: &Cancel) {
    while cancel.check().is_ok() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
