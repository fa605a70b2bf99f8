//! What each optional step adds to a plain call.

use super::bench::Bench;
use crate::callers::{Kind, Library, Threads};
use crate::race::race;
use crate::report::{Row, Target};
use crate::site::Site;
use anyhow::Result;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

/// Only the last rule lets `true` run, so a call that succeeds was checked.
const RULES: &str = "[security.tool_policy]
tools.shell = 'supervised'
rules = [
    { prefix = ['git', 'status'], decision = 'allow' },
    { prefix = ['git', 'push'], decision = 'deny' },
    { prefix = ['cargo', 'test'], decision = 'allow' },
    { prefix = ['true'], decision = 'allow' },
]";

pub fn rules(bench: &Bench) -> Result<Vec<Row>> {
    let (ruled, plain) = (bench.create_site(RULES)?, bench.create_site("")?);
    Pair::new("rule-checked", (&ruled, Kind::Plain), "plain", (&plain, Kind::Plain)).rows(bench, Target::None)
}

pub fn keyed(bench: &Bench) -> Result<Vec<Row>> {
    let (site, file) = (bench.create_site("")?, tempfile::tempfile_in(&bench.scratch)?);
    let two_fsyncs = || {
        let began = Instant::now();
        (0..2)
            .try_for_each(|_| file.write_all_at(&[1; 4096], file.metadata()?.len()).and_then(|()| file.sync_all()))?;
        Ok(began.elapsed())
    };
    let pair = Pair::new("keyed", (&site, Kind::Keyed), "plain and two fsyncs", (&site, Kind::Plain));
    Pair { handicap: &two_fsyncs, ..pair }.rows(bench, Target::Adds(1.0))
}

pub fn staged(bench: &Bench) -> Result<Vec<Row>> {
    let site = bench.create_site("")?;
    Pair::new("staged, no change", (&site, Kind::Staged), "plain", (&site, Kind::Plain))
        .rows(bench, Target::AtMost(1.5))
}

pub fn proxied(bench: &Bench) -> Result<Vec<Row>> {
    let (proxied, plain) =
        (bench.create_site("security.network.allow_hosts = ['example.com']")?, bench.create_site("")?);
    Pair::new("with `allow_hosts`", (&proxied, Kind::Plain), "plain", (&plain, Kind::Plain))
        .rows(bench, Target::Adds(1.0))
}

/// A site, and the kind of call that is made there.
type Calls<'a> = (&'a Site, Kind);

/// Two kinds of call, to compare through the command line and through the library.
pub struct Pair<'a> {
    what: &'a str,
    ours: Calls<'a>,
    against: &'a str,
    theirs: Calls<'a>,
    /// Work whose time is added to each of `theirs`.
    handicap: &'a dyn Fn() -> Result<Duration>,
}

impl<'a> Pair<'a> {
    pub fn new(what: &'a str, ours: Calls<'a>, against: &'a str, theirs: Calls<'a>) -> Self {
        Self { what, ours, against, theirs, handicap: &|| Ok(Duration::ZERO) }
    }

    pub fn rows(&self, bench: &Bench, target: Target) -> Result<Vec<Row>> {
        let Self { what, ours: (site, kind), against, theirs: (their_site, their_kind), handicap } = *self;
        // The libraries start only afterwards: one that holds the ledger open spares `prx run` some work.
        let [cli, their_cli] = race(
            bench.select_short_call_effort(),
            [&mut || bench.create_cli(site).call(kind), &mut || {
                Ok(bench.create_cli(their_site).call(their_kind)? + handicap()?)
            }],
        )?;
        let (library, their_library) = (Library::new(site, Threads::One)?, Library::new(their_site, Threads::One)?);
        let [library, their_library] = race(
            bench.select_short_call_effort(),
            [&mut || library.call(kind), &mut || Ok(their_library.call(their_kind)? + handicap()?)],
        )?;
        let row =
            |name, ours, theirs| Row::new(format!("{name}, {what}"), ours).against(against, theirs).target(target);
        Ok(vec![row("`prx run true`", &cli, &their_cli), row("Library call", &library, &their_library)])
    }
}
