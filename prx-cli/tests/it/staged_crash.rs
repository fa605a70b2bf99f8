//! Killing prx at random moments of an apply, and at each of its renames.

use crate::support::{PRX, World, finish, scaled};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use std::time::{Duration, Instant};

const SETUP: &str = "rm -rf ./*; mkdir -p gone/deep kept swap; for n in $(seq 80); do echo old $n > f$n; done
    echo old | tee gone/deep/a kept/a swap/a file; ln -s f1 link";
const COMMAND: &str = "sed -i s/old/new/ f[0-9]*; rm -r gone swap file f7; echo new > swap; mkdir -p file/deep; \
    echo new | tee file/deep/a kept/b; ln -sfn f2 link; chmod 700 kept";

#[test]
fn a_killed_apply_is_whole_or_absent_once_prx_has_run_again() {
    let world = World::staging("landlock", SETUP);
    let before = world.tree();
    let id = world.request(&[COMMAND]);
    let began = Instant::now();
    world.approvals(&["approve", &id]);
    let (whole_apply, after) = (began.elapsed(), world.tree());
    assert_ne!(before, after);

    let (mut random, mut interrupted, mut half_applied) = (TestRunner::deterministic(), 0, 0);
    let mut fraction = || (0.0..1.0f64).new_tree(&mut random).unwrap().current();
    // Only the kills that hit an apply count. The bound is for a hang.
    for round in 0..scaled(4, 200) * 150 {
        if interrupted >= scaled(4, 200) && half_applied > 0 {
            return println!("{interrupted} applies were killed, {half_applied} of them half done");
        }
        world.sh(SETUP);
        let id = world.request(&[COMMAND]);
        let mut approver = world.spawn(&["approvals", "approve", &id]);
        if round % 2 == 0 {
            std::thread::sleep(whole_apply.mul_f64(fraction()));
        } else {
            // The renames are a small part of the time, so every other kill waits for one of them.
            let file = world.workspace.join(format!("f{}", 10 + (fraction() * 70.0) as u32));
            while std::fs::read(&file).is_ok_and(|text| text.starts_with(b"old"))
                && approver.try_wait().unwrap().is_none()
            {
                std::thread::sleep(Duration::from_micros(50));
            }
        }
        approver.kill().unwrap();
        finish(approver);
        interrupted += usize::from(world.state.join("staged/applying").exists());
        half_applied += usize::from(![&before, &after].contains(&&world.tree()));

        // The recovery may be killed too.
        let mut next = world.spawn(&["approvals", "list"]);
        std::thread::sleep(whole_apply.mul_f64(fraction() / 2.0));
        next.kill().unwrap();
        finish(next);
        assert_eq!(world.run(if round % 3 == 0 { &["approvals", "list"] } else { &["run", "true"] }).code, Some(0));

        let tree = world.tree();
        if world.open_requests().is_empty() {
            assert_eq!(tree, after, "round {round}");
        } else {
            assert_eq!(tree, before, "round {round}");
            world.approvals(&["approve", &id]);
            assert_eq!(world.tree(), after, "round {round}");
        }
        assert_eq!(world.held(), 0, "round {round}");
    }
    panic!("only {interrupted} kills hit an apply, and {half_applied} its renames");
}

const SMALL_SETUP: &str = "mkdir directory; echo old | tee a b gone directory/file; ln -s a link";
const SMALL_COMMAND: &str = "echo new | tee a b z; ln -sfn b link; rm -r gone directory; echo new > directory";

/// Runs `prx approvals` with `arguments` under strace's `injections`. Returns whether prx was killed.
fn run_with_injections(world: &World, injections: &[&str], arguments: &[&str]) -> bool {
    let mut strace = world.command("strace");
    strace.args(["-f", "-o", "/dev/null", "-e", "trace=renameat,renameat2"]);
    for injection in injections {
        strace.args(["-e", &format!("inject={injection}")]);
    }
    let output = finish(strace.args([PRX, "approvals"]).args(arguments).spawn().expect("strace is installed"));
    assert!(matches!(output.code, None | Some(0)), "{output:?}");
    output.code.is_none()
}

/// Kills an apply and each of its recoveries by `injections`, and requires `names` to exist after each kill. With
/// `has_conflict`, the user creates the apply's last path after the first kill, so that it is undone at its end.
fn assert_paths_survive_kills(injections: &[&str], names: &[&str], has_conflict: bool, min_kill_count: usize) {
    let (world, expected) = (World::staging("landlock", SMALL_SETUP), World::staging("landlock", SMALL_SETUP));
    let user_edit = "echo user > z";
    expected.sh(if has_conflict { user_edit } else { SMALL_COMMAND });
    let id = world.request(&[SMALL_COMMAND]);
    assert!(run_with_injections(&world, injections, &["approve", &id]));
    if has_conflict {
        world.sh(user_edit);
    }
    for kill_count in 1.. {
        for name in names {
            assert!(world.workspace.join(name).symlink_metadata().is_ok(), "{name} is absent after kill {kill_count}");
        }
        if !run_with_injections(&world, injections, &["list"]) {
            assert!(kill_count >= min_kill_count, "only {kill_count} kills");
            break;
        }
        assert!(kill_count < 100, "the recovery makes no progress");
    }
    assert_eq!(world.tree(), expected.tree());
    assert_eq!(world.held(), 0);
}

#[test]
fn a_replaced_path_exists_after_a_kill_at_each_rename() {
    // Each process completes one rename.
    let injections = ["renameat2:signal=KILL:when=2"];
    assert_paths_survive_kills(&injections, &["a", "b", "link", "directory"], false, 9);
    assert_paths_survive_kills(&injections, &["a", "b", "link", "directory"], true, 17);
}

#[test]
fn a_replaced_file_exists_after_each_kill_on_a_file_system_without_rename_flags() {
    let injections = ["renameat2:error=EINVAL", "renameat:signal=KILL:when=2"];
    assert_paths_survive_kills(&injections, &["a", "b", "link"], false, 6);
    assert_paths_survive_kills(&injections, &["a", "b", "link"], true, 11);
}
