//! What a call costs on each backend but the default one.

use super::bench::{Bench, REFERENCE_LABEL};
use crate::callers::{Kind::Plain, Library, Threads};
use crate::program::{Owned, bare, find, quiet, reference, time, works_here};
use crate::race::{Effort, race};
use crate::report::{Row, Target};
use crate::site::Site;
use anyhow::{Context, Result};
use prx_bwrap::{Bubblewrap, Invocation};
use prx_core::config::BackendName;
use prx_core::plan::What;
use prx_firejail::Firejail;
use prx_shell::{Enforced, Guarantee};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

const TRUE: [&str; 3] = ["/bin/sh", "-c", "true"];
const WITHOUT_NAMESPACES: [&str; 5] = ["--dev-bind", "/", "/", "--unshare-user", "--disable-userns"];

pub fn none(bench: &Bench) -> Result<Vec<Row>> {
    let site = Site::on(&bench.scratch, BackendName::None)?;
    against_tool(
        bench,
        &site,
        bench.select_short_call_effort(),
        ("bare spawn", bare("true", &site.workspace)),
        Target::None,
    )
}

/// A stopwatch runs prx inside a user namespace that refuses further ones, so that entering it is not timed.
pub fn without_namespaces(bench: &Bench) -> Result<Vec<Row>> {
    let mut site = bench.create_site("security.sandbox.backend = 'landlock'")?;
    site.expected =
        Enforced { loopback: prx_linux::host::check_socket_access().is_ok(), ..Enforced::only(&Guarantee::CORE) };
    let (bwrap, mut line) = (find("bwrap")?, reference(&site.workspace)?);
    works_here(site.command(&bwrap).args(WITHOUT_NAMESPACES).args(TRUE))?;
    let mut command = site.command(&bwrap);
    command.args(WITHOUT_NAMESPACES).arg(std::env::current_exe()?).arg("stopwatch").arg(&bench.prx);
    let mut stopwatch = Owned(command.args(["run", "true"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let (mut start, times) = stopwatch.0.stdin.take().zip(stopwatch.0.stdout.take()).context("no pipes")?;
    let mut times = BufReader::new(times).lines();
    let mut call = || {
        start.write_all(b"\n")?;
        let took = Duration::from_nanos(times.next().context("prx failed without namespaces")??.parse()?);
        site.check_log(1).map(|()| took)
    };
    let [line, cli] = race(bench.select_short_call_effort(), [&mut || time(&mut line), &mut call])?;
    Ok(vec![Row::new("`prx run true`, landlock without namespaces", &cli).against(REFERENCE_LABEL, &line)])
}

pub fn bubblewrap(bench: &Bench) -> Result<Vec<Row>> {
    let site = Site::on(&bench.scratch, BackendName::Bubblewrap)?;
    reference(&site.workspace)?;
    by_hand(bench, &site, bench.select_short_call_effort(), &Bubblewrap::new().invocation(&site.plan()?)?)
}

pub fn firejail(bench: &Bench) -> Result<Vec<Row>> {
    let site = Site::on(&bench.scratch, BackendName::Firejail)?;
    works_here(quiet(find("firejail")?, &site.workspace).args(["--quiet", "--noprofile"]).args(TRUE))?;
    by_hand(bench, &site, bench.select_effort(20, 1), &Firejail::default().invocation(&site.plan()?)?)
}

fn by_hand(bench: &Bench, site: &Site, effort: Effort, invocation: &Invocation) -> Result<Vec<Row>> {
    let mut tool = quiet(&invocation.program, &site.workspace);
    tool.env_clear().args(&invocation.arguments).args(TRUE);
    against_tool(bench, site, effort, ("the same by hand", tool), Target::AtMost(1.25))
}

fn against_tool(bench: &Bench, site: &Site, effort: Effort, tool: (&str, Command), target: Target) -> Result<Vec<Row>> {
    let ((name, mut tool), cli, library) = (tool, bench.create_cli(site), Library::cold(site)?);
    let [tool, cli, library] =
        race(effort, [&mut || time(&mut tool), &mut || cli.call(Plain), &mut || library.call(Plain)])?;
    let backend = site.config()?.sandbox.backend;
    let row = |what, ours| Row::new(format!("{what}, {backend}"), ours).against(name, &tool).target(target);
    Ok(vec![row("`prx run true`", &cli), row("Library call", &library)])
}

pub fn docker(bench: &Bench) -> Result<Vec<Row>> {
    let site = Site::on(&bench.scratch, BackendName::Docker)?;
    let (cli, library, mut run) = (bench.create_cli(&site), Library::new(&site, Threads::One)?, docker_run(&site)?);
    // The daemon removes prx's container after the call has returned.
    let effort = Effort { settle: Duration::from_millis(200), ..bench.select_effort(10, 1) };
    let mut prepared = || library.call_after(Duration::from_secs(1), Plain);
    let [run, cold, prepared] = race(effort, [&mut || time(&mut run), &mut || cli.call(Plain), &mut prepared])?;
    let row = |what, ours, most| Row::new(what, ours).against("`docker run --rm`", &run).target(Target::AtMost(most));
    Ok(vec![row("`prx run true`, docker", &cold, 1.0), row("Library call, docker, prepared", &prepared, 0.25)])
}

/// `docker run` with the image, limits, restrictions and mounts of prx's container, less those of its supervisor.
fn docker_run(site: &Site) -> Result<Command> {
    let (docker, image) = (find("docker")?, site.config()?.sandbox.docker.image);
    works_here(quiet(&docker, &site.workspace).args(["image", "inspect", &image]))?;
    let (plan, mut run) = (site.plan()?, quiet(docker, &site.workspace));
    run.args(["run", "--rm", "--network=none", "--log-driver=none", "--read-only", "--cap-drop=ALL"]);
    run.args(["--security-opt=no-new-privileges", "--workdir"]).arg(&plan.workspace);
    run.arg(format!("--user={}:{}", nix::unistd::geteuid(), nix::unistd::getegid()));
    run.args(["memory", "memory-swap"].map(|limit| format!("--{limit}={}", plan.limits.memory_bytes)));
    run.arg(format!("--pids-limit={}", plan.limits.tasks()));
    for entry in &plan.entries {
        let path = entry.path.display();
        run.arg(match &entry.what {
            What::Bind { source, writable: true, .. } => format!("--volume={}:{path}", source.display()),
            What::Bind { source, .. } => format!("--volume={}:{path}:ro", source.display()),
            What::Pin(_) => format!("--volume={path}:{path}"),
            What::Memory => format!("--tmpfs={path}"),
            _ => continue,
        });
    }
    run.arg(image).args(TRUE);
    Ok(run)
}
