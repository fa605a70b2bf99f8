//! What the sandbox adds to real work.

use super::bench::Bench;
use crate::fixtures;
use crate::program::{bare, time};
use crate::race::race;
use crate::report::{Row, Target};
use crate::site::Site;
use anyhow::Result;

pub fn build(bench: &Bench) -> Result<Vec<Row>> {
    let site = bench.create_site("")?;
    fixtures::rust_project(&site.workspace)?;
    // A compiler cache would answer outside the sandbox and not inside.
    let line = "rm -rf target && RUSTC_WRAPPER= RUSTFLAGS=-Awarnings cargo build -qr --offline --target-dir target";
    Ok(vec![
        compare(bench, &site, "`cargo build --release` of the bytes crate", line, 15)?.target(Target::AtMost(1.03)),
    ])
}

pub fn processes(bench: &Bench) -> Result<Vec<Row>> {
    let pipelines = bench.select_size(300, 10);
    let line = format!("for n in $(seq {pipelines}); do /bin/echo $n | cat | grep -q . || exit 1; done");
    Ok(vec![compare(bench, &bench.create_site("")?, &format!("A script of {} processes", pipelines * 3), &line, 11)?])
}

pub fn search(bench: &Bench) -> Result<Vec<Row>> {
    let (files, mut site) = (bench.select_size(30_000, 200), bench.create_site("")?);
    site.workspace = fixtures::tree(&bench.scratch, "texts", files, &("some hay\n".repeat(200) + "a needle\n"))?;
    let line = format!("test $(grep -rl --exclude-dir=.git needle . | wc -l) = {files}");
    Ok(vec![compare(bench, &site, &format!("`grep -r` in {files} files"), &line, 11)?])
}

fn compare(bench: &Bench, site: &Site, what: &str, line: &str, rounds: usize) -> Result<Row> {
    let mut unconfined = bare(line, &site.workspace);
    // Another environment or locale would be other work.
    unconfined.env_clear().envs(site.plan()?.env).env("HOME", &site.dirs.home);
    let mut confined = || bench.create_cli(site).run(&["--limits", "build", line]);
    let [ours, theirs] = race(bench.select_effort(rounds, 1), [&mut confined, &mut || time(&mut unconfined)])?;
    Ok(Row::new(what, &ours).against("no sandbox", &theirs))
}
