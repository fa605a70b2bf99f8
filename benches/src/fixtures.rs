//! The workspaces and state that rows need. Large ones are kept between runs.

use crate::callers::{Kind, Library};
use crate::program::{self, find};
use crate::site::{Site, init_repository};
use anyhow::{Context, Result, ensure};
use prx_gate::audit::{AuditLog, Record};
use prx_shell::ToolResult;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};

/// A repository with `count` committed files of `content`, a hundred to a folder.
pub fn tree(scratch: &Path, name: &str, count: usize, content: &str) -> Result<PathBuf> {
    kept(scratch, &format!("{name}-{count}"), |root| {
        for number in 0..count {
            let folder = root.join(format!("{}/{}", number / 10_000, number / 100 % 100));
            if number % 100 == 0 {
                fs::create_dir_all(&folder)?;
            }
            fs::write(folder.join(format!("{}.txt", number % 100)), content)?;
        }
        init_repository(root)
    })
}

/// A state folder after `count` lines of audit log, with `count` entries in its ledger.
pub fn history(scratch: &Path, count: usize) -> Result<PathBuf> {
    kept(scratch, &format!("history-{count}"), |state| {
        let mut site = Site::new(scratch, "")?;
        site.dirs.state = state.to_owned();
        Library::cold(&site)?.call(Kind::Keyed)?;
        // Real calls would take hours, so the one real entry is copied, with new keys, ids and identities.
        rusqlite::Connection::open(state.join("ledger.db"))?.execute_batch(&format!(
            "PRAGMA cache_size = -400000; PRAGMA journal_mode = OFF;
             CREATE TEMP TABLE copies AS
                 WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
                 SELECT entries.* FROM numbers, entries;
             UPDATE copies SET seq = rowid + 1, key = hex(randomblob(8)), id = lower(hex(randomblob(8))),
                 identity = lower(hex(randomblob(32))), effect = lower(hex(randomblob(32))), prune_at = NULL;
             INSERT INTO entries SELECT * FROM copies;
             PRAGMA journal_mode = WAL"
        ))?;
        let (log, arguments, result) = (AuditLog::new(state), &json!({"command": "true"}), &ToolResult::ok(""));
        let (call_id, tool, workspace) = (&*prx_gate::random_id()?, "shell", &*site.workspace);
        for _ in 1..count / 2 {
            log.append(&Record::Start { call_id, tool, arguments, workspace, caller: "cli", approval_id: None })?;
            log.append(&Record::End { call_id, tool, result })?;
        }
        Ok(())
    })
}

/// Puts the `bytes` crate in `folder`. It has no dependencies, and building prx has already fetched it.
pub fn rust_project(folder: &Path) -> Result<()> {
    let mut cargo = program::quiet(find("cargo")?, Path::new(env!("CARGO_MANIFEST_DIR")));
    cargo.args(["metadata", "--format-version=1", "--filter-platform=host-tuple"]);
    let listed = cargo.stdout(std::process::Stdio::piped()).output()?;
    ensure!(listed.status.success(), "cargo metadata failed: {}", String::from_utf8_lossy(&listed.stderr));
    let metadata: Value = serde_json::from_slice(&listed.stdout)?;
    let package = metadata["packages"].as_array().into_iter().flatten().find(|package| package["name"] == "bytes");
    let manifest =
        package.and_then(|package| package["manifest_path"].as_str()).context("prx no longer depends on bytes")?;
    program::time(program::quiet("cp", folder).arg("-R").arg(Path::new(manifest).with_file_name("src")).arg("."))?;
    let manifest = "package = { name = 'bytes', edition = '2021' }\nworkspace = {}\n\
                    features = { default = ['std'], std = [] }\n";
    Ok(fs::write(folder.join("Cargo.toml"), manifest)?)
}

/// The folder `name` in `scratch`, which `fill` fills unless an earlier run got to the end of that.
fn kept(scratch: &Path, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let (folder, done) = (scratch.join(name), scratch.join(format!("{name}.done")));
    if !(done.exists() && folder.exists()) {
        eprintln!("        making {}, once", folder.display());
        let _ = (fs::remove_file(&done), fs::remove_dir_all(&folder));
        fs::create_dir(&folder)?;
        fill(&folder)?;
        // Otherwise the disk would still be busy with it while calls are timed.
        nix::unistd::syncfs(fs::File::open(&folder)?)?;
        fs::write(done, "")?;
    }
    Ok(folder)
}
