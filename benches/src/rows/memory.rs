//! How far past its limit a command gets where only the supervisor's samples hold it.

use super::bench::{Bench, count_cores};
use crate::callers::Library;
use crate::program::Lacking;
use crate::race::Samples;
use crate::report::{Row, Unit};
use anyhow::{Result, ensure};
use prx_shell::Status;

const MEBIBYTE: f64 = (1 << 20) as f64;

pub fn overshoot(bench: &Bench) -> Result<Vec<Row>> {
    ensure!(!prx_linux::cgroup::Cgroup::is_available(), Lacking("a cgroup holds the limit on this host".into()));
    let limit = bench.select_size(512, 64);
    let site = bench.create_site(&format!("security.resources.max_memory_mb = {limit}"))?;
    std::fs::copy(std::env::current_exe()?, site.workspace.join("allocator"))?;
    let (library, most) = (Library::cold(&site)?, limit + 1024);
    let held = |threads| {
        let result = library.run(&format!("./allocator allocate {most} {threads}"));
        ensure!(result.status == Status::MemoryLimit, "the allocator was not stopped by {most} MiB: {}", result.status);
        let counted = result.output.matches('.').count() as f64 * MEBIBYTE;
        Ok(counted.max(result.peak_memory_bytes.unwrap_or(0) as f64))
    };
    let row = |name: String, threads| {
        let samples = (0..bench.select_size(10, 1)).map(|_| held(threads)).collect::<Result<_>>()?;
        let row = Row::new(format!("Held when stopped, allocating on {name}"), &Samples::new(samples));
        Ok(row.against("the limit", &Samples::new(vec![limit as f64 * MEBIBYTE])).unit(Unit::Memory))
    };
    [row("one thread".into(), 1), row(format!("all {} cores", count_cores()), count_cores())].into_iter().collect()
}
