//! `prx serve`.

use crate::options::SandboxOptions;
use crate::output;
use crate::process_limits::{check_thread_capacity, configure_server_process};
use crate::signals::StopSignals;
use anyhow::Context;
use prx_core::text::escape_multiline_text;
use prx_server::http::{DRAIN_TIME, Role, Server};
use prx_shell::CancellationToken;
use std::fmt::Write;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;

/// The threads that the server needs besides the runtime's workers: the ledger's listener and blocking tasks.
const AUXILIARY_THREAD_COUNT: usize = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Agents send the token in PRX_AGENT_TOKEN, and reviewers the one in PRX_ADMIN_TOKEN.
A token that is not set is generated into the state folder.")]
pub struct Args {
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// The address and port, or a port alone for loopback; port 0 takes any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7779", value_parser = address)]
    listen: SocketAddr,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.trim().parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    let named = || text.trim().to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    on_loopback.or_else(named).ok_or("use an address with its port, such as 127.0.0.1:7779 or [::1]:7779")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    configure_server_process();
    let registry = args.sandbox.builder()?.all_tools().prepare_ahead(true).build()?;
    let worker_count = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    check_thread_capacity(worker_count + AUXILIARY_THREAD_COUNT)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().context("cannot start")?;
    runtime.block_on(async {
        let mut signals = StopSignals::listen()?;
        let server = Server::bind(registry.clone(), args.listen)?;
        if !server.address().ip().to_canonical().is_loopback() {
            output::print_error(
                "other hosts can reach this address, and tokens cross plain HTTP; put a TLS proxy in front",
            );
        }
        output::text(&escape_multiline_text(&greeting(&server, registry.workspace())))?;

        let (stop, hurry) = (CancellationToken::new(), CancellationToken::new());
        let serving = tokio::spawn(server.run(stop.clone(), hurry.clone()));
        tokio::spawn(async move {
            signals.next().await;
            stop.cancel();
            let seconds = DRAIN_TIME.as_secs();
            let _ =
                output::text(&format!("Stopping. Calls that run have {seconds} s; a second signal cancels them.\n"));
            signals.next().await;
            hurry.cancel();
        });
        serving.await?;
        Ok(ExitCode::SUCCESS)
    })
}

fn greeting(server: &Server, workspace: &Path) -> String {
    let url = server.url();
    let mut text = format!("Listening on {url} for {}\n", workspace.display());
    for holder in server.holders() {
        let role = if holder.role == Role::Agent { "Agent token" } else { "Reviewer token" };
        let _ = writeln!(text, "  {role:15} {} ({})", holder.source, holder.name);
    }
    // As under `nohup`. An agent that read the link could approve its own calls.
    let page = if fs::read_link("/proc/self/fd/1").is_ok_and(|file| file.starts_with(workspace)) {
        format!("{url}/ (paste a reviewer token: this output is in the workspace, so it gets no link that signs in)")
    } else {
        server.sign_in_link()
    };
    text + &format!("  API reference   {url}/docs/\n  Review page     {page}\n")
}
