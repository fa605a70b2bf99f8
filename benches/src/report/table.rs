//! The table, as Markdown that also reads well in a terminal.

use super::row::{Line, Row, Target, Unit};
use crate::race::Samples;
use crate::rows::count_cores;
use std::fs;

const HEADINGS: [&str; 9] = ["what", "median", "p99", "against", "median", "p99", "ratio", "target", "samples"];

/// The table, and below it the groups that have no figures.
pub fn table(lines: &[Line]) -> String {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(lines.iter().filter_map(|line| line.row.as_ref().ok()).map(cells));
    let widths: [usize; 9] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    let mut text = String::new();
    for row in rows {
        text.extend(row.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} ")));
        text += "|\n";
    }
    for line in lines {
        if let Err(error) = &line.row {
            let verdict = if line.has_failed() { "FAILED" } else { "not measured" };
            let cause = format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" ");
            text += &format!("\n- {}: {verdict}: {cause}\n", line.group);
        }
    }
    text
}

/// The host, and whatever makes the figures worthless.
pub fn conditions(is_quick: bool) -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
    let (model, core_count) = (model.unwrap_or(std::env::consts::ARCH), count_cores());
    let (major, minor) = prx_linux::host::get_kernel_version();
    let user = if nix::unistd::geteuid().is_root() { "root" } else { "an ordinary user" };
    let warning =
        if is_quick || cfg!(debug_assertions) { " A quick or debug run: the figures mean nothing." } else { "" };
    format!(
        "Measured on {core_count} cores of {model}, with Linux {major}.{minor}, as {user}. Ratios are of medians. With \
         fewer than 100 samples, p99 is the worst one.{warning}\n"
    )
}

fn cells(row: &Row) -> [String; 9] {
    let figures = |samples: &Samples| [samples.median(), samples.p99()].map(|value| figure(value, row.unit));
    let [median, p99] = figures(&row.samples);
    let against = row.baseline.as_ref().map(|(name, theirs)| (name.clone(), figures(theirs)));
    let (name, [their_median, their_p99]) = against.unwrap_or_default();
    let mut ratio = row.compute_ratio().map(|ratio| format!("{ratio:.2} ×")).unwrap_or_default();
    if let (Target::Adds(_), Some(added)) = (row.target, row.compute_overhead_milliseconds()) {
        ratio += &format!(", {added:+.2} ms");
    }
    let target = match row.target {
        Target::None => String::new(),
        Target::AtMost(ratio) => format!("≤ {ratio} ×"),
        Target::AtLeast(ratio) => format!("≥ {ratio} ×"),
        Target::Adds(milliseconds) => format!("≤ +{milliseconds} ms"),
        Target::Under(megabytes) => format!("< {megabytes} MB"),
    } + row.is_met().map_or("", |is_met| if is_met { ": met" } else { ": **missed**" });
    [row.label.clone(), median, p99, name, their_median, their_p99, ratio, target, row.samples.count().to_string()]
}

fn figure(value: f64, unit: Unit) -> String {
    let (number, name) = match unit {
        Unit::Time => (value * 1e3, " ms"),
        Unit::Calls(calls) => (calls as f64 / value, "/s"),
        Unit::Bytes(bytes) => (bytes as f64 / value / 1e6, " MB/s"),
        Unit::Memory => (value / 1e6, " MB"),
    };
    let decimals = usize::from(number < 10.0) + usize::from(number < 100.0);
    format!("{number:.decimals$}{name}")
}
