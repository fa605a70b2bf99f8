//! Whether a call's cost grows with the workspace, or with what has gone before.

use super::bench::Bench;
use super::features::Pair;
use crate::callers::Kind::{Keyed, Plain, Staged};
use crate::fixtures;
use crate::report::{Row, Target};
use anyhow::Result;

pub fn workspace(bench: &Bench) -> Result<Vec<Row>> {
    let (files, mut large, empty) = (bench.select_size(500_000, 500), bench.create_site("")?, bench.create_site("")?);
    large.workspace = fixtures::tree(&bench.scratch, "files", files, "")?;
    let (plain, staged) = (format!("among {files} files"), format!("staged, among {files} files"));
    let plain = Pair::new(&plain, (&large, Plain), "an empty workspace", (&empty, Plain));
    let staged = Pair::new(&staged, (&large, Staged), "plain, there", (&large, Plain));
    Ok([plain.rows(bench, Target::AtMost(1.1))?, staged.rows(bench, Target::AtMost(1.5))?].concat())
}

pub fn history(bench: &Bench) -> Result<Vec<Row>> {
    let (entries, mut long, empty) =
        (bench.select_size(1_000_000, 1000), bench.create_site("")?, bench.create_site("")?);
    long.dirs.state = fixtures::history(&bench.scratch, entries)?;
    let rows = |what: String, kind| {
        Pair::new(&what, (&long, kind), "a new log and ledger", (&empty, kind)).rows(bench, Target::AtMost(1.1))
    };
    Ok([rows(format!("after {entries} entries"), Plain)?, rows(format!("keyed, after {entries} entries"), Keyed)?]
        .concat())
}
