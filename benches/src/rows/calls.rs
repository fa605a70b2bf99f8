//! What one call of `true` costs through each interface, with the defaults.

use super::bench::{Bench, REFERENCE_LABEL, count_cores};
use crate::callers::{self, Http, Kind::Plain, Library, Mcp, Threads};
use crate::program::{bare, reference, time};
use crate::race::{Effort, race};
use crate::report::{Row, Target, Unit};
use anyhow::Result;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(25);

pub fn back_to_back(bench: &Bench) -> Result<Vec<Row>> {
    let site = bench.create_site("")?;
    let (cli, library) = (bench.create_cli(&site), Library::new(&site, Threads::One)?);
    let (mut mcp, mut http) = (Mcp::start(cli)?, Http::start(cli, 1)?);
    let (mut line, mut shell) = (reference(&site.workspace)?, bare("true", &site.workspace));
    // Its calls are checked at the end, so that it gets no more rest between them than the reference does.
    let (own_site, mut runs) = (bench.create_site("")?, 0);
    let mut run = bench.create_cli(&own_site).command(&["true"]);
    let [line, shell, cli, library, mcp, http] = race(
        bench.select_effort(25, 40),
        [
            &mut || time(&mut line),
            &mut || time(&mut shell),
            &mut || time(&mut run).inspect(|_| runs += 1),
            &mut || library.call(Plain),
            &mut || mcp.call(),
            &mut || http.call(),
        ],
    )?;
    own_site.check_log(runs)?;
    Ok(vec![
        Row::new("`prx run true`", &cli).against(REFERENCE_LABEL, &line).target(Target::AtMost(0.5)),
        Row::new("Library call, back to back", &library).against(REFERENCE_LABEL, &line).target(Target::AtMost(0.2)),
        Row::new("MCP call, back to back", &mcp).against(REFERENCE_LABEL, &line).target(Target::AtMost(0.25)),
        Row::new("HTTP call, back to back", &http).against(REFERENCE_LABEL, &line).target(Target::AtMost(0.25)),
        Row::new("Bare `sh -c true`, for scale", &shell).against(REFERENCE_LABEL, &line),
    ])
}

pub fn from_a_large_host(bench: &Bench) -> Result<Vec<Row>> {
    let megabytes = bench.select_size(2000, 50);
    // Blocks this small come from the heap, as an application's do.
    let held: Vec<_> = (0..megabytes * 20).map(|_| vec![1_u8; 50_000]).collect();
    let site = bench.create_site("")?;
    let (library, mut line) = (Library::new(&site, Threads::Workers(8))?, reference(&site.workspace)?);
    let [line, library] =
        race(bench.select_short_call_effort(), [&mut || time(&mut line), &mut || library.call(Plain)])?;
    std::hint::black_box(held);
    let row = Row::new(format!("Library call, from 8 threads and {megabytes} MB"), &library);
    Ok(vec![row.against(REFERENCE_LABEL, &line).target(Target::AtMost(0.2))])
}

pub fn after_a_pause(bench: &Bench) -> Result<Vec<Row>> {
    let site = bench.create_site("")?;
    let (library, mut shell) = (Library::new(&site, Threads::One)?, bare("true", &site.workspace));
    let mut mcp = Mcp::start(bench.create_cli(&site))?;
    let pause = || std::thread::sleep(PAUSE);
    let [shell, library, mcp] = race(
        Effort { settle: Duration::ZERO, ..bench.select_effort(10, 12) },
        [&mut || (pause(), time(&mut shell)).1, &mut || library.call_after(PAUSE, Plain), &mut || {
            (pause(), mcp.call()).1
        }],
    )?;
    let row =
        |name, ours| Row::new(format!("{name} call, after {PAUSE:?}"), ours).against("bare spawn, likewise", &shell);
    Ok(vec![row("Library", &library).target(Target::AtMost(1.6)), row("MCP", &mcp)])
}

pub fn at_once(bench: &Bench) -> Result<Vec<Row>> {
    let (site, mut rows) = (bench.create_site("")?, Vec::new());
    let (cli, library) = (bench.create_cli(&site), Library::new(&site, Threads::Workers(count_cores()))?);
    for (width, each) in [(1, 100), (8, 24), (64, 4)] {
        let each = bench.select_size(each, 1);
        let (mut mcp, mut http) = (Mcp::start(cli)?, Http::start(cli, width)?);
        let mut lines = (0..width).map(|_| reference(&site.workspace)).collect::<Result<Vec<_>>>()?;
        let [line, ours @ ..] = race(
            Effort { settle: Duration::from_millis(100), ..bench.select_effort(4, 1) },
            [
                &mut || callers::at_once(&mut lines, each, time),
                &mut || cli.calls_at_once(width, each),
                &mut || library.calls_at_once(width, each),
                &mut || mcp.calls_at_once(width, each),
                &mut || http.calls_at_once(each),
            ],
        )?;
        for (name, ours) in ["`prx run`", "Library", "MCP", "HTTP"].into_iter().zip(ours) {
            let row = Row::new(format!("{name} calls, {width} at once"), &ours);
            let row = row.against(REFERENCE_LABEL, &line).unit(Unit::Calls(width * each));
            let has_target = width > 1 && matches!(name, "Library" | "HTTP");
            rows.push(if has_target { row.target(Target::AtLeast(4.0)) } else { row });
        }
    }
    Ok(rows)
}

/// A command that changes its private home costs the next one a new sandbox.
pub fn measure_replaced_sandboxes(bench: &Bench) -> Result<Vec<Row>> {
    let site = bench.create_site("")?;
    let (library, mut line) = (Library::new(&site, Threads::One)?, reference(&site.workspace)?);
    let mut time_call = || {
        let start_time = Instant::now();
        site.check(&library.run(": > ~/.file")).map(|()| start_time.elapsed())
    };
    let [line, library] = race(bench.select_short_call_effort(), [&mut || time(&mut line), &mut time_call])?;
    Ok(vec![Row::new("Library call that writes to `~`, back to back", &library).against(REFERENCE_LABEL, &line)])
}
