//! Prints the `tracing` events of prx and its libraries to standard error.
//!
//! The subscriber ignores spans. `tracing_subscriber::fmt` would track them, in a registry whose set-up takes a tenth
//! of a millisecond at every start.

use crate::output;
use prx_core::text::truncate_for_display;
use std::fmt::{Debug, Write};
use std::time::SystemTime;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};

/// Installs the subscriber. `PRX_LOG` is its filter; without that, only prx's own warnings are printed.
pub fn install_subscriber() {
    let requested = parse_filter(&std::env::var_os("PRX_LOG").unwrap_or_default().to_string_lossy());
    let is_verbose = requested.is_some();
    let filter = requested.unwrap_or_else(|| Targets::new().with_target("prx", LevelFilter::WARN));
    // It fails only if a subscriber is already installed.
    let _ = tracing::subscriber::set_global_default(StderrSubscriber { filter, is_verbose });
}

fn parse_filter(setting: &str) -> Option<Targets> {
    let directives: String = setting.split_whitespace().collect();
    if directives.is_empty() {
        return None;
    }
    // `Targets` reads an unknown word as a target's name, so a misspelt level would silently turn everything off.
    let is_valid = |directive: &str| directive.contains('=') || directive.parse::<LevelFilter>().is_ok();
    let filter = directives.parse().ok().filter(|_| directives.split(',').all(is_valid));
    if filter.is_none() {
        output::print_error(format_args!(
            "PRX_LOG={} is ignored; use a level such as `debug`, or pairs such as `prx=debug,rmcp=trace`",
            truncate_for_display(setting)
        ));
    }
    filter
}

struct StderrSubscriber {
    filter: Targets,
    /// Whether a line has the time, the level and the target.
    is_verbose: bool,
}

impl Subscriber for StderrSubscriber {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && self.filter.would_enable(metadata.target(), metadata.level())
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        if self.is_verbose {
            let time = humantime::format_rfc3339_millis(SystemTime::now());
            let _ = write!(line, "{time} {} {}:", event.metadata().level(), event.metadata().target());
        }
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        // This escapes control characters, since an event can hold an agent's text.
        output::print_error(line.trim_start());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
