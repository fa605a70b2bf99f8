//! `prx approvals`.

use crate::calling::block_on;
use crate::review::{changes, duration, render, reviewer};
use crate::{exit, output};
use prx_shell::Dirs;
use prx_shell::approvals::{Action, Approvals, Decider, Filter, Request, State};
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print the open requests, oldest first: pending, approved but unused, and unknown
    List {
        /// Print a JSON array of whole requests
        #[arg(long)]
        json: bool,
        /// Print every request and keyed call, newest first
        #[arg(long)]
        all: bool,
    },
    /// Print all that is known about a request, with the diff of a staged call
    Show {
        /// The request's id, or an unambiguous start of it
        id: String,
        /// Print it as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        part: changes::Part,
    },
    /// Let a call run, once, or apply the changes of a staged one
    Approve {
        #[command(flatten)]
        decision: Decision,
        /// Also let identical calls run for this long, such as 15m or 1h
        #[arg(long = "for", value_name = "TIME", value_parser = duration)]
        cover: Option<Duration>,
    },
    /// End a request without running it
    Reject(Decision),
    /// Settle a call whose outcome is unknown
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    Resolve {
        #[command(flatten)]
        decision: Decision,
        /// Its effect took place; a repeat is told so
        #[arg(long, group = "outcome")]
        ran: bool,
        /// Its effect did not take place; a repeat runs it
        #[arg(long, group = "outcome")]
        not_run: bool,
    },
    /// Take back a request that has not started, or an approval given with --for
    Withdraw(Decision),
}

#[derive(Debug, clap::Args)]
pub struct Decision {
    /// The request's id, or an unambiguous start of it
    id: String,
    /// Why; it is logged, and the caller of a rejected call is told
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Decision {
    fn decider(&self) -> Decider {
        Decider { by: reviewer(), reason: self.reason.clone() }
    }
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let approvals = Approvals::new(Dirs::from_env()?);
    block_on(async {
        let decided = match command {
            Command::List { json, all } => return list(&approvals, json, all).await.map(|()| ExitCode::SUCCESS),
            Command::Show { id, json, part } => {
                let request = approvals.show(&id).await?;
                let view = changes::View::of(&approvals, &request, io::stdout().is_terminal()).await?;
                return changes::show(&request, view, &part, json).map(|()| ExitCode::SUCCESS);
            }
            Command::Approve { decision, cover: None } => approvals.approve(&decision.id, decision.decider()).await,
            Command::Approve { decision, cover: Some(time) } => {
                approvals.approve_for(&decision.id, decision.decider(), time).await
            }
            Command::Reject(decision) => approvals.reject(&decision.id, decision.decider()).await,
            Command::Resolve { decision, ran, .. } => approvals.resolve(&decision.id, decision.decider(), ran).await,
            Command::Withdraw(decision) => approvals.withdraw(&decision.id, decision.decider()).await,
        }?;
        if decided.change.is_some() && decided.state == State::Done {
            decided.result.iter().flat_map(|result| &result.notes).for_each(output::print_error);
        }
        if decided.decisions.last().is_some_and(|step| step.action == Action::NotApplied) {
            output::print_error(outcome(&decided).trim_end());
            return Ok(exit::REFUSED.into());
        }
        output::text(&outcome(&decided)).map(|()| ExitCode::SUCCESS)
    })
}

async fn list(approvals: &Approvals, json: bool, all: bool) -> anyhow::Result<()> {
    let mut filter = Filter { limit: 1000, ..if all { Filter::all() } else { Filter::open() } };
    let mut is_empty = true;
    loop {
        let page = approvals.list(filter.clone()).await?;
        let mut text = String::new();
        for request in &page.requests {
            if json {
                text.extend([if is_empty { "[\n" } else { ",\n" }, &output::to_json(request)?]);
            } else {
                text.push_str(&render::line(request));
            }
            is_empty = false;
        }
        output::text(&text)?;
        filter.cursor = page.next;
        if filter.cursor.is_none() {
            break;
        }
    }
    match (json, is_empty) {
        (true, true) => output::text("[]\n")?,
        (true, false) => output::text("\n]\n")?,
        (false, true) => output::print_error(if all { "there are no requests" } else { "there are no open requests" }),
        (false, false) => {}
    }
    Ok(())
}

/// What was decided, and what follows from it.
fn outcome(request: &Request) -> String {
    let decision = request.decisions.last().map_or_else(|| format!("is {}", request.state), |step| step.summary());
    let next = match (request.state, &request.holder) {
        (State::Approved, Some(_)) => "; the server that holds it runs it",
        (State::Approved, None) => "; the waiting caller or the next identical call runs it",
        _ => "",
    };
    format!("request {} {decision}{next}\n", request.id)
}
