//! `prx mcp`.

use crate::calling::block_on;
use crate::options::SandboxOptions;
use crate::output;
use crate::process_limits::configure_server_process;
use crate::signals::StopSignals;
use prx_server::mcp;
use prx_shell::{CancellationToken, Config, Dirs};
use std::io::{self, IsTerminal};
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    sandbox: SandboxOptions,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    configure_server_process();
    let (config, dirs) = args.sandbox.load()?;
    report_locations(&config, &dirs);
    let registry =
        args.sandbox.builder_with(mcp::with_defaults(config), dirs).all_tools().prepare_ahead(true).build()?;
    if io::stdin().is_terminal() {
        output::print_error("waiting for an MCP client on standard input; put this command in your agent's settings");
    }
    // One client's calls mostly come one by one, and a single thread hands nothing over between them.
    block_on(async {
        let (mut signals, stop) = (StopSignals::listen()?, CancellationToken::new());
        let serving = mcp::serve_stdio(registry, stop.clone());
        tokio::spawn(async move {
            signals.next().await;
            stop.cancel();
        });
        serving.await?;
        Ok(ExitCode::SUCCESS)
    })
}

/// Prints the configuration file and state directory in use. MCP clients drop the variables that select them, and
/// their log of stderr is where a user can see the effect.
fn report_locations(config: &Config, dirs: &Dirs) {
    let source = match &config.source {
        Some(path) => format!("loaded the configuration from {}", path.display()),
        None => format!(
            "found no configuration at {}, and neither --config nor PRX_CONFIG is set: the defaults apply",
            dirs.default_config.display()
        ),
    };
    output::print_error(format_args!("{source}; the state directory is {}", dirs.state.display()));
}
