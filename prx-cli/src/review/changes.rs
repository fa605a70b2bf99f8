//! The changes of a staged call, as text.

use crate::output;
use anyhow::{Context, bail};
use prx_core::text::truncate_for_display;
use prx_shell::approvals::{Approvals, Body, Changes, FileDiff, Request};
use std::fmt::Display;

/// A request's changes, and how to show them.
pub struct View {
    id: String,
    changes: Changes,
    has_colour: bool,
}

impl View {
    /// `None` unless the request waits with changes.
    pub async fn of(approvals: &Approvals, request: &Request, is_terminal: bool) -> anyhow::Result<Option<Self>> {
        let has_colour = is_terminal
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && std::env::var_os("TERM").is_some_and(|terminal| terminal != "dumb");
        Ok(approvals.changes(request).await?.map(|changes| Self { id: request.id.clone(), changes, has_colour }))
    }

    /// The summary and the paths from the number `from` on, with the way to whatever that leaves out.
    pub fn page(&self, from: usize) -> String {
        let (diff, id) = (self.changes.diff(from), &self.id);
        let mut text = format!("changes: {}", self.paint(&diff));
        if diff.files.iter().any(|file| matches!(file.body, Body::Folded | Body::Binary { .. })) {
            text += &format!("\nto open a file: prx approvals show {id} --file NUMBER\n");
        }
        if let Some(next) = diff.next {
            text += &format!("\nfor the next paths: prx approvals show {id} --from {next}\n");
        }
        text
    }

    /// The whole change to the file with this number or path.
    pub fn file(&self, name: &str) -> anyhow::Result<FileDiff> {
        let path = name.strip_prefix("./").unwrap_or(name);
        let index = name.parse().ok().or_else(|| self.changes.list().position(|change| change.path == path));
        index.and_then(|index| self.changes.file(index)).with_context(|| {
            format!(
                "the changes hold no file `{}`; give a number or a path from their list",
                truncate_for_display(name)
            )
        })
    }

    /// A diff or a part of one, in colour if the terminal takes it.
    pub fn paint(&self, diff: &impl Display) -> String {
        if self.has_colour { format!("{diff:#}") } else { diff.to_string() }
    }
}

// Which part of a staged call's changes to print.
#[derive(Debug, clap::Args)]
pub struct Part {
    /// Print only the whole change to one file of a staged call, by its number or path
    #[arg(long, value_name = "FILE", conflicts_with = "from")]
    file: Option<String>,
    /// List a staged call's paths from this number on
    #[arg(long, value_name = "NUMBER")]
    from: Option<usize>,
}

/// What `prx approvals show` prints.
pub fn show(request: &Request, view: Option<View>, part: &Part, json: bool) -> anyhow::Result<()> {
    let from = part.from.unwrap_or(0);
    match (view, &part.file) {
        (None, _) if part.file.is_some() || part.from.is_some() => {
            bail!("request {} has no staged changes that wait; leave out --file and --from", request.id)
        }
        (None, _) if json => output::json(request),
        (None, _) => output::text(&super::render::full(request)),
        (Some(view), Some(name)) if json => output::json(&view.file(name)?),
        (Some(view), Some(name)) => output::text(&view.paint(&view.file(name)?)),
        (Some(view), None) if json => {
            let mut whole = serde_json::to_value(request)?;
            whole["diff"] = serde_json::to_value(view.changes.diff(from))?;
            output::json(&whole)
        }
        (Some(view), None) => output::text(&(super::render::full(request) + &view.page(from))),
    }
}
