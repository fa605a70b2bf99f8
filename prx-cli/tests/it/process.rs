//! prx as a process: its executable, its diagnostics, its flushes and its failed system calls.

use crate::support::{PRX, World, finish};
use std::fs;

#[test]
fn prx_is_position_independent() {
    const ET_DYN: [u8; 2] = 3_u16.to_le_bytes();
    assert_eq!(fs::read(PRX).unwrap()[16..18], ET_DYN);
}

#[test]
fn prx_log_turns_on_diagnostics_in_which_an_agents_text_is_escaped() {
    let world = World::new("");
    let call = |filter| {
        let mut prx = world.prx(&["run", "--json", "--grant-read", "missing\x1b[2J\nprx: forged", "true"]);
        finish(prx.env("PRX_LOG", filter).spawn().unwrap()).stderr
    };
    assert_eq!(call(""), "");
    assert!(call("debgu").starts_with("prx: PRX_LOG=debgu is ignored"));
    for filter in ["debug", " DEBUG ", "warn, prx=debug"] {
        let stderr = call(filter);
        assert!(stderr.contains("policy evaluated") && stderr.contains("status=sandbox_error"), "{stderr}");
        assert!(!stderr.contains('\x1b') && !stderr.contains("\nprx: forged"), "{stderr}");
    }
}

#[test]
fn a_new_state_directory_is_flushed_in_each_parent_before_a_keyed_call_runs() {
    let world = World::new("");
    let (state, trace) = (world.root.join("new/nested/state"), world.root.join("trace"));
    let mut strace = world.command("strace");
    strace.args(["-f", "-y", "-e", "trace=fsync,execve", "-o"]).arg(&trace).env("PRX_STATE_DIR", &state);
    let output = finish(strace.args([PRX, "run", "--backend", "none", "--key", "k", "true"]).spawn().unwrap());
    assert_eq!(output.code, Some(0), "{output:?}");
    let trace = fs::read_to_string(trace).unwrap();
    let (before_command, _) = trace.split_once("execve(\"/bin/sh\"").unwrap();
    for directory in state.ancestors().take(4) {
        assert!(before_command.contains(&format!("<{}>", directory.display())), "{directory:?}: {trace}");
    }
}

#[test]
fn no_failed_open_exposes_a_credential() {
    let world = World::new("");
    let environment = world.home.join("miniconda3/envs/app");
    fs::create_dir_all(world.home.join("miniconda3/bin")).unwrap();
    fs::create_dir_all(environment.join("condarc.d")).unwrap();
    let credential_path = environment.join("condarc.d/login.yml");
    fs::write(&credential_path, "channels: [https://user:canary@example.com]\n").unwrap();
    let command = format!("echo started; cat '{}'", credential_path.display());
    assert!(finish(world.command("sh").args(["-c", &command]).spawn().unwrap()).stdout.contains("canary"));

    let mut started_count = 0;
    for call_number in 1.. {
        // Only prx's main thread is traced, which is where the plan is made.
        let mut strace = world.command("strace");
        strace.env("PATH", format!("{}/miniconda3/bin:/usr/bin:/bin", world.home.display()));
        strace.args(["-e", "trace=openat", "-e", &format!("inject=openat:error=EMFILE:when={call_number}")]);
        let output = finish(strace.args([PRX, "run", "--backend", "landlock", &command]).spawn().unwrap());
        assert!(!output.stdout.contains("canary") && !output.stderr.contains("panicked"), "{output:?}");
        started_count += usize::from(output.stdout.contains("started"));
        if !output.stderr.contains("(INJECTED)") {
            break;
        }
    }
    assert!(started_count > 0);
}
