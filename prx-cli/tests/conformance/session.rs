//! A prx that lasts from call to call, and may have prepared the next sandbox before its command is known.

use crate::docker;
use crate::fixture::{TestEnvironment, wait_until};
use crate::mcp_session::McpSession;
use crate::target::Target;
use nix::sys::signal::Signal;

behaviour! {
    each_call_sees_the_workspace_as_it_is_then [];
    a_job_runs_beside_calls_and_ends_with_a_killed_prx [];
}

fn each_call_sees_the_workspace_as_it_is_then(fixture: &mut TestEnvironment) {
    fixture.on_host("git init -q; mkdir -p ~/.config/git");
    let mut session = McpSession::open(fixture);
    assert_eq!(session.run_and_idle("touch ~/.marker")["success"], true);
    fixture.write("home/project/new", "new\n");
    assert_eq!(session.run_and_idle("test ! -e ~/.marker && cat new")["output"], "new\n");

    // A protected file appears, and is then replaced as an editor would.
    for content in ["first\n", "second\n"] {
        fixture.write("draft", content);
        std::fs::rename(fixture.root.join("draft"), fixture.in_workspace(".envrc")).unwrap();
        let result = session.run_and_idle("cat .envrc; echo planted >> .envrc");
        assert!(result["output"].as_str().unwrap().starts_with(content));
        assert_eq!(result["success"], !fixture.has(prx_core::Guarantee::ProtectedPaths));
        assert_eq!(fixture.printed("home/project/.envrc"), content);
    }

    for (ignored, untracked) in [("new", ".envrc\n"), (".envrc", "new\n")] {
        fixture.write("home/.config/git/ignore", ignored);
        assert_eq!(session.run_and_idle("git ls-files --others --exclude-standard")["output"], untracked);
    }
    session.close_and_assert_clean();
}

#[test]
fn docker_uses_the_container_that_it_prepared() {
    crate::cases::for_each_user(Target::Docker, &[], |fixture| {
        let mut session = McpSession::open(fixture);
        // The daemon's file for the host name lies in a directory that is named after the container.
        let identify = "grep -oE '/[0-9a-f]{64}/hostname' /proc/self/mountinfo | cut -c 2-13";
        let first = session.run_and_idle(identify)["output"].as_str().unwrap().trim().to_owned();
        let prewarmed = wait_until("a prewarmed", || {
            docker::containers(fixture).lines().find(|id| *id != first).map(str::to_owned)
        });
        assert_eq!(session.run_and_idle(identify)["output"], prewarmed + "\n");
        session.close_and_assert_clean();
    });
}

fn a_job_runs_beside_calls_and_ends_with_a_killed_prx(fixture: &mut TestEnvironment) {
    let mut session = McpSession::open(fixture);
    assert_eq!(session.start_job("sleep $FOREVER")["status"], "running");
    fixture.await_sleepers(1);
    assert_eq!(session.run_and_idle("echo beside")["output"], "beside\n");
    assert_eq!(fixture.sleepers().len(), 1);
    fixture.signal_prx(Signal::SIGKILL);
    if fixture.target == Target::Docker {
        docker::remove_stopped_containers(fixture);
    }
    session.close_and_assert_clean();
}
