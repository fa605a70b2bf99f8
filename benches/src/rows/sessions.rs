//! What many idle sessions cost.

use super::bench::{Bench, count_cores};
use crate::callers::{Library, Threads};
use crate::race::Samples;
use crate::report::{Row, Target, Unit};
use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

/// The lines of `/proc/meminfo` that hold processes' own pages, files in memory, and the kernel's structures.
const MEMORY_FIELDS: [&str; 6] = ["AnonPages", "Shmem", "Slab", "KernelStack", "PageTables", "Percpu"];

pub fn measure_idle_sessions(bench: &Bench) -> Result<Vec<Row>> {
    let session_count = bench.select_size(500, 4);
    prx_linux::host::raise_descriptor_limit(8 * session_count as u64)?;
    let site = bench.create_site("")?;
    let library = Library::new(&site, Threads::Workers(count_cores()))?;
    let idle_time = Duration::from_millis(bench.select_size(2000, 200) as u64);
    // The kernel frees earlier groups' namespaces in the background.
    std::thread::sleep(idle_time);

    let bytes_before = read_host_memory_bytes()?;
    let mut durations = Vec::new();
    for _ in 0..2 {
        durations.push(library.call_in_sessions(session_count)?.as_secs_f64());
    }
    std::thread::sleep(idle_time);
    let bytes_per_session = (read_host_memory_bytes()? - bytes_before) / session_count as f64;
    let cpu_seconds_before = read_cpu_seconds()?;
    std::thread::sleep(idle_time);
    let cpu_seconds = read_cpu_seconds()? - cpu_seconds_before;

    let build_row = |name: String, value| Row::new(name, &Samples::new(vec![value]));
    Ok(vec![
        build_row(format!("First calls of {session_count} sessions at once"), durations[0])
            .unit(Unit::Calls(session_count)),
        build_row("Their second calls".into(), durations[1]).unit(Unit::Calls(session_count)),
        build_row("The host's memory for one idle session".into(), bytes_per_session)
            .unit(Unit::Memory)
            .target(Target::Under(2.0)),
        build_row(format!("CPU time of all of them in {idle_time:?} of idling"), cpu_seconds),
    ])
}

fn read_host_memory_bytes() -> Result<f64> {
    let information = fs::read_to_string("/proc/meminfo")?;
    let fields =
        information.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| MEMORY_FIELDS.contains(name));
    fields.map(|(_, value)| Ok(value.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)).sum()
}

/// The CPU time of this process's other threads and of all its descendants. The calling thread only measures.
fn read_cpu_seconds() -> Result<f64> {
    let own_thread = fs::canonicalize("/proc/thread-self")?;
    let (mut processes, mut nanoseconds) = (vec![PathBuf::from(format!("/proc/{}", std::process::id()))], 0.0);
    while let Some(process) = processes.pop() {
        for thread in fs::read_dir(process.join("task"))? {
            let thread = thread?.path();
            let children = fs::read_to_string(thread.join("children"))?;
            processes.extend(children.split_whitespace().map(|pid| PathBuf::from("/proc").join(pid)));
            if thread != own_thread {
                let statistics = fs::read_to_string(thread.join("schedstat"))?;
                nanoseconds += statistics.split(' ').next().context("schedstat is empty")?.parse::<f64>()?;
            }
        }
    }
    Ok(nanoseconds / 1e9)
}
