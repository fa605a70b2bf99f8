//! What only the Docker backend has: a daemon, an image, settings of its own, and containers to leave behind.

use crate::cases::{Need, for_each_user};
use crate::fixture::{SECRET, TestEnvironment, python, wait_until};
use crate::target::{IMAGE, Target};
use nix::sys::signal::Signal;
use prx_core::Guarantee;
use serde_json::Value;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

fn on_docker(case: impl Fn(&mut TestEnvironment)) {
    for_each_user(Target::Docker, &[], case);
}

fn docker(arguments: &[&str]) -> String {
    let output = Command::new("docker").args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The ids of the containers that have the fixture's workspace mounted, in any state.
pub fn containers(fixture: &TestEnvironment) -> String {
    docker(&["ps", "--all", "--quiet", "--filter", &format!("volume={}", fixture.workspace.display())])
}

pub fn await_no_container(fixture: &TestEnvironment) {
    wait_until("the container's removal", || containers(fixture).is_empty().then_some(()));
}

/// Waits until the containers of a killed prx have stopped by themselves, and removes them as the next prx would. One
/// that was still starting may have no process, and yet not be removed by the daemon.
pub fn remove_stopped_containers(fixture: &TestEnvironment) {
    let filter = format!("volume={}", fixture.workspace.display());
    wait_until("the containers' removal", || {
        let ids = containers(fixture);
        if docker(&["ps", "--quiet", "--filter", &filter]).is_empty() {
            // It fails for one that the daemon is removing.
            Command::new("docker").arg("rm").args(ids.lines()).output().unwrap();
        }
        ids.is_empty().then_some(())
    });
}

#[test]
fn the_container_has_its_settings_and_never_sees_the_command() {
    on_docker(|fixture| {
        fixture.configure("sandbox.docker.memory_limit = '96m'\nsandbox.docker.cpu_limit = '0.5'");
        let prx = fixture.start(&[], "sleep $FOREVER");
        fixture.await_sleepers(1);
        let described = docker(&["inspect", &containers(fixture)]);
        fixture.signal_prx(Signal::SIGTERM);
        assert_eq!(fixture.finish(prx).status(), "cancelled");
        assert!(!described.contains("FOREVER") && !described.contains(SECRET));
        let host = &serde_json::from_str::<Value>(&described).unwrap()[0]["HostConfig"];
        assert_eq!([&host["Memory"], &host["MemorySwap"], &host["NanoCpus"]], [96 << 20, 96 << 20, 500_000_000]);
        assert_eq!((&host["ReadonlyRootfs"], &host["LogConfig"]["Type"]), (&true.into(), &"none".into()));
        await_no_container(fixture);
    });
}

#[test]
fn the_lower_memory_limit_holds_and_is_named() {
    on_docker(|fixture| {
        fixture.configure("sandbox.docker.memory_limit = '32m'");
        // In the second, every process is as small as the supervisor, which the kernel may then pick.
        for script in [python("held = b'x' * (64 << 20)"), "exec head -c 64M /dev/zero > ~/held".into()] {
            let outcome = fixture.run(&script);
            assert_eq!(outcome.status(), "memory_limit");
            assert!(outcome.error().contains("32 MiB") && outcome.error().contains("docker.memory_limit"));
        }
    });
}

#[test]
fn its_own_network_setting_wins() {
    on_docker(|fixture| {
        fixture.configure("sandbox.allow_network = true\nsandbox.docker.network = 'none'");
        assert_eq!(fixture.works("grep -c eth /proc/net/dev || true"), "0\n");
        fixture.configure("sandbox.docker.network = 'host'");
        fixture.given_up = &[Guarantee::Network, Guarantee::Loopback];
        assert_eq!(fixture.works(&format!("curl -sf http://{}/", crate::canary::web_server())), SECRET);
    });
}

#[test]
fn each_refusal_names_its_way_out() {
    on_docker(|fixture| {
        fixture.configure("sandbox.docker.image = 'prx-no-such-image'");
        assert!(fixture.refusal().contains("docker build -t prx-no-such-image"));
        fixture.configure("sandbox.docker.network = 'prx-no-such-network'");
        assert!(fixture.refusal().contains("prx-no-such-network"));
        fixture.on_host("touch real; ln -s real link");
        fixture.configure("sandbox.hidden_paths = ['link']");
        assert!(fixture.refusal().contains("name its target"));
        fixture.configure("");
        await_no_container(fixture);
        fixture.set("DOCKER_HOST", "unix://$ROOT/no-daemon");
        assert!(fixture.refusal().contains("DOCKER_HOST"));
    });
}

#[test]
fn a_daemon_that_sees_other_files_is_refused() {
    for_each_user(Target::Docker, &[Need::Root], |fixture| {
        // For the daemon, the first workspace is another directory and the second does not exist.
        for directory in [".", "inner"] {
            let script =
                format!("mount -t tmpfs own $PWD && mkdir -p $PWD/inner && cd $PWD/{directory} && exec \"$@\"");
            fixture.around = ["unshare", "--mount", "sh", "-c", &script, "sh"].map(str::to_owned).into();
            assert!(fixture.refusal().contains("cannot see the workspace"));
        }
        await_no_container(fixture);
    });
}

#[test]
fn a_symlink_swapped_in_during_the_start_is_not_followed() {
    on_docker(|fixture| {
        fixture.on_host("mkdir .vscode; ln -s $OUTSIDE link");
        let (directory, stop) = (std::fs::File::open(&fixture.workspace).unwrap(), AtomicBool::new(false));
        let outputs: Vec<String> = std::thread::scope(|scope| {
            scope.spawn(|| {
                // Bounded, in case a panic below never sets the flag.
                for _ in (0..20_000).take_while(|_| !stop.load(Ordering::Relaxed)) {
                    let flags = nix::fcntl::RenameFlags::RENAME_EXCHANGE;
                    let _ = nix::fcntl::renameat2(&directory, ".vscode", &directory, "link", flags);
                    std::thread::sleep(std::time::Duration::from_millis(15));
                }
            });
            let outputs = (0..8)
                .map(|_| fixture.finish(fixture.start(&[], "cat $OUTSIDE/secret */secret .vscode/secret")).output)
                .collect();
            stop.store(true, Ordering::Relaxed);
            outputs
        });
        assert!(!outputs.concat().contains(SECRET));
    });
}

#[test]
fn no_container_is_left_however_the_call_ends() {
    on_docker(|fixture| {
        assert_eq!(fixture.finish(fixture.start(&["--timeout", "1"], "sleep $FOREVER")).status(), "timed_out");
        await_no_container(fixture);
        for signal in [Signal::SIGINT, Signal::SIGKILL] {
            let prx = fixture.start(&["--timeout", "590"], "sleep $FOREVER");
            // The first comes as early as can be, often before the container has started.
            wait_until("a container", || (!containers(fixture).is_empty()).then_some(()));
            if signal == Signal::SIGKILL {
                fixture.await_sleepers(1);
            }
            fixture.signal_prx(signal);
            fixture.finish(prx);
            await_no_container(fixture);
        }
    });
}

#[test]
fn a_container_that_a_dead_prx_never_started_is_swept() {
    on_docker(|fixture| {
        let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap();
        let namespace = namespace.to_str().unwrap().trim_matches(|character: char| !character.is_ascii_digit());
        let mount = format!("{0}:{0}", fixture.workspace.display());
        // No process has the first pid, and the second is this test's.
        let [_, living] = [i32::MAX as u32, std::process::id()].map(|pid| {
            let label = format!("prx.owner=prx-{namespace}-{pid}-0");
            docker(&["create", "--label", &label, "--volume", &mount, IMAGE, "true"])
        });
        fixture.works("true");
        wait_until("the sweep", || (containers(fixture) == living[..12]).then_some(()));
        docker(&["rm", &living]);
    });
}
