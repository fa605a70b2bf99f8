//! The snippets of the library's manual, as one program. Run it in a folder that holds `app/deploy.sh`.

use prx_shell::approvals::{Answer, Approver};
use prx_shell::executor::{LocalExecutor, RemoteExecutor, serve_executor};
use prx_shell::{CallOptions, Config, Decision, Dirs, Registry, SetupError, ToolCall, Wait};
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

#[tokio::main]
async fn main() -> Result<(), prx_shell::SetupError> {
    let tools = prx_shell::default_tools()?;
    let result = tools.run("echo hello").await;
    assert_eq!(result.output, "hello\n");
    let result = tools.run("git status").await;
    println!("git status: {}", result.status);

    with_an_approver().await?;
    with_a_key().await?;
    run_on_remote_executor().await.expect("the remote call failed");
    Ok(())
}

/// The callback is asked if the user's configuration makes `shell` supervised.
async fn with_an_approver() -> Result<(), SetupError> {
    let approver = Approver::new("release bot", |request| async move {
        if request.arguments["command"] == "make docs" { Answer::Approve } else { Answer::Undecided }
    });
    let tools = Registry::builder().approver(approver).build()?;
    println!("make docs: {}", tools.run("make docs").await.status);
    Ok(())
}

/// Waits for `prx approvals approve`. A second run of the program gets the stored result.
async fn with_a_key() -> Result<(), SetupError> {
    let mut config = Config::default();
    config.resources.max_memory_mb = Some(2048);
    config.tool_policy.tools.insert("shell".into(), Decision::Supervised);
    let tools = Registry::builder().config(config).workspace("app").build()?;

    let options = CallOptions::new().key("deploy/42").wait(Wait::For(Duration::from_secs(30)));
    let result = tools.call_with(ToolCall::shell("./deploy.sh"), options).await;
    println!("./deploy.sh: {}, replayed: {}", result.status, result.replayed);
    Ok(())
}

/// A socket pair stands for the connection between two hosts.
async fn run_on_remote_executor() -> Result<(), Box<dyn Error>> {
    let (server_stream, client_stream) = tokio::net::UnixStream::pair()?;
    let (config, dirs, workspace) =
        (Arc::new(Config::default()), Arc::new(Dirs::from_env()?), std::env::current_dir()?);

    // On the workspace's host:
    tokio::spawn(serve_executor(Arc::new(LocalExecutor::new(config, dirs)?), server_stream));

    // In the agent's process:
    let executor = Arc::new(RemoteExecutor::connect(client_stream, "build-1").await?);
    let tools = Registry::builder().executor(executor).workspace(workspace).build()?;
    assert_eq!(tools.run("echo remote").await.output, "remote\n");
    Ok(())
}
