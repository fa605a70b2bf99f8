//! A session's sandbox takes one command after another, and none can tell that it is not the first.

use crate::cases::{Need, for_each_user};
use crate::fixture::{TestEnvironment, python, wait_until};
use crate::mcp_session::McpSession;
use crate::target::Target;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use prx_core::Guarantee;
use std::fs;

behaviour! {
    sandbox_is_kept_while_commands_leave_nothing [];
    nothing_passes_to_the_next_command [];
    concurrent_commands_cannot_reach_each_other [];
    each_command_has_its_own_limits [];
    session_outlives_its_supervisor [];
    session_outlives_a_replaced_workspace [];
    session_outlives_a_removed_mount_point [Has(PrivateTmp)];
    session_sees_a_changed_toolchain [HostSystem];
}

/// Prints what differs between two sandboxes, even if they are built from one plan.
const PRINT_SANDBOX_ID: &str = "stat -c '%d %i %z' ~/.gitconfig";

fn is_reusable(fixture: &TestEnvironment) -> bool {
    fixture.target != Target::Docker && (fixture.target != Target::Firejail || fixture.user.is_root())
}

fn sandbox_is_kept_while_commands_leave_nothing(fixture: &mut TestEnvironment) {
    fixture.on_host("git init -q");
    let mut session = McpSession::open(fixture);
    // The first plan is made before prx's own directories exist.
    session.run_and_idle("true");
    let first_id = session.read_output(PRINT_SANDBOX_ID);
    for command in ["echo text > file; git add file; git commit -qm text", "exit 3", "kill -9 $$", "touch $TMPDIR/file"]
    {
        session.run_call(command);
    }
    assert_eq!(session.read_output(PRINT_SANDBOX_ID) == first_id, is_reusable(fixture));
    session.close_and_assert_clean();
}

/// Each is a command that leaves something, and one whose output shows it.
fn list_residues(fixture: &TestEnvironment) -> Vec<(String, String)> {
    let mut residues = vec![
        ("touch ~/.new", "ls -A ~"),
        ("rm ~/.gitconfig", "ls -A ~"),
        ("chmod 711 ~", "stat -c %a ~"),
        ("touch -d 2001-01-01 ~/.gitconfig", "stat -c %y ~/.gitconfig | grep -c ^2001"),
        ("ulimit -n 77; umask 027; export LEFT=1; cd /", "ulimit -n; umask; echo $LEFT; pwd"),
    ];
    if fixture.has(Guarantee::PrivateTmp) {
        residues
            .extend([("touch /dev/shm/left", "ls /dev/shm"), ("touch /var/tmp/left", "ls /var/tmp | grep -c left")]);
    }
    let mut residues: Vec<_> =
        residues.into_iter().map(|(leave, probe)| (leave.to_owned(), probe.to_owned())).collect();
    // On tmpfs, a write through a mapping that was first read changes no file time.
    let write_through_mapping = "import mmap\n\
        file = open(os.path.expanduser('~/.gitconfig'), 'r+b'); view = mmap.mmap(file.fileno(), 0)\n\
        view[0] = view[0] ^ 1";
    residues.push((python(write_through_mapping), "cksum ~/.gitconfig | cut -d ' ' -f 1".into()));
    let acl = "struct.pack('<I' + 'HHI' * 3, 2, 1, 7, 0, 4, 0, 0, 32, 0, 0)";
    let set_acl = format!("import struct; os.setxattr(os.environ['HOME'], 'system.posix_acl_default', {acl})");
    residues.push((python(&set_acl), python("print(os.listxattr(os.environ['HOME']))")));
    if fixture.target != Target::LandlockWithoutNamespaces {
        let mut objects = vec![
            ("shmget(7, 4096, 0o1600)", "shmget(7, 0, 0)"),
            ("semget(7, 1, 0o1600)", "semget(7, 0, 0)"),
            ("msgget(7, 0o1600)", "msgget(7, 0)"),
        ];
        // Landlock lets a queue be created and removed, but not opened.
        objects.push(("mq_open(b'/left', os.O_CREAT, 0o600, None)", "mq_unlink(b'/left')"));
        let call_libc = |call: &str| python(&format!("import ctypes; print(ctypes.CDLL(None).{call} >= 0)"));
        for (create, open) in objects {
            residues.push((call_libc(create) + " > /dev/null", call_libc(open)));
        }
        let bind = "import socket; server = socket.socket(); server.bind(('127.0.0.1', 8123))";
        let leave_time_wait = "server.listen(); client = socket.create_connection(('127.0.0.1', 8123))\n\
            server.accept()[0].close(); client.recv(1); client.close()";
        residues.push((python(&format!("{bind}\n{leave_time_wait}")), python(bind) + " 2>&1 | grep -c 'in use'"));
    }
    residues
}

fn nothing_passes_to_the_next_command(fixture: &mut TestEnvironment) {
    let mut residues = list_residues(fixture);
    // Where each command gets a new sandbox, one pass over all of them proves as much.
    if !is_reusable(fixture) {
        let (leave, probe): (Vec<_>, Vec<_>) = residues.into_iter().rev().unzip();
        residues = vec![(leave.join("\n"), probe.join("\n"))];
    }
    let mut session = McpSession::open(fixture);
    for (leave, probe) in residues {
        let expected = session.run_call(&probe)["output"].clone();
        // The control: within one command, the probe does see it.
        assert_ne!(session.run_call(&format!("{leave}\n{probe}"))["output"], expected, "{leave}");
        session.run_call(&leave);
        assert_eq!(session.run_call(&probe)["output"], expected, "{leave}");
    }
    session.close_and_assert_clean();
}

fn concurrent_commands_cannot_reach_each_other(fixture: &mut TestEnvironment) {
    let mut session = McpSession::open(fixture);
    session.run_and_idle("true");
    let first_call = session.send_call("touch ~/.first; sleep $FOREVER & echo $! > pid; wait $!; echo $?");
    fixture.await_sleepers(1);
    wait_until("the pid", || fs::read_to_string(fixture.in_workspace("pid")).ok().filter(|pid| pid.ends_with('\n')));

    let attack = "test -e ~/.first && echo shared; trap '' TERM; kill -TERM $(cat pid) 2> /dev/null; echo tried";
    assert_eq!(session.run_call(attack)["output"], "tried\n");

    // The control: the same signal from outside does end it.
    let sleepers = fixture.sleepers();
    assert_eq!(sleepers.len(), 1);
    kill(sleepers[0], Signal::SIGTERM).unwrap();
    assert!(session.wait_for_result(first_call)["output"].as_str().unwrap().ends_with("143\n"));
    session.close_and_assert_clean();
}

fn each_command_has_its_own_limits(fixture: &mut TestEnvironment) {
    fixture.configure("resources.max_memory_mb = 96");
    let allocate = |megabytes: u32| python(&format!("data = b'x' * ({megabytes} << 20); time.sleep(0.3)"));
    let mut session = McpSession::open(fixture);
    assert_eq!(session.run_call(&allocate(300))["status"], "memory_limit");
    let [large, small] = [allocate(50), "true".into()].map(|command| session.run_call(&command));
    assert_eq!((&large["success"], &small["success"]), (&true.into(), &true.into()));
    assert!(
        large["peak_memory_bytes"].as_u64() > Some(50 << 20) && small["peak_memory_bytes"].as_u64() < Some(20 << 20)
    );
    assert_eq!(session.run_call("for _ in $(seq 30); do sleep $FOREVER & done; wait")["status"], "process_limit");
    fixture.await_sleepers(0);
    assert_eq!(session.read_output("echo next"), "next\n");
    session.close_and_assert_clean();
}

/// The supervisor of the running command, which is `sleep $FOREVER`.
fn find_supervisor(fixture: &TestEnvironment) -> Pid {
    fixture.await_sleepers(1);
    let status = fs::read_to_string(format!("/proc/{}/status", fixture.sleepers()[0])).unwrap();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim();
    assert_eq!(fs::read_to_string(format!("/proc/{parent}/comm")).unwrap(), "sandbox-init\n");
    Pid::from_raw(parent.parse().unwrap())
}

fn session_outlives_its_supervisor(fixture: &mut TestEnvironment) {
    let mut session = McpSession::open(fixture);
    let call = session.send_call("exec sleep $FOREVER");
    kill(find_supervisor(fixture), Signal::SIGKILL).unwrap();
    let result = session.wait_for_result(call);
    assert_eq!(result["status"], "unknown");
    assert!(result["error"].as_str().unwrap().contains("supervisor ended"));
    fixture.await_sleepers(0);

    // The next one dies while it is idle.
    let call = session.send_call("exec sleep $FOREVER");
    let supervisor = find_supervisor(fixture);
    kill(fixture.sleepers()[0], Signal::SIGTERM).unwrap();
    assert_eq!(session.wait_for_result(call)["status"], "signaled");
    if is_reusable(fixture) {
        kill(supervisor, Signal::SIGKILL).unwrap();
    }
    assert_eq!(session.read_output("echo once >> log; cat log"), "once\n");
    session.close_and_assert_clean();
}

fn session_outlives_a_replaced_workspace(fixture: &mut TestEnvironment) {
    fixture.write("home/project/name", "old\n");
    let mut session = McpSession::open(fixture);
    // A plan is cached from the second call on.
    for _ in 0..3 {
        assert_eq!(session.read_output("cat name"), "old\n");
    }
    fixture.on_host("cd ~; mv project moved; mkdir project; echo new > project/name");
    assert_eq!(session.read_output("cat name; touch written"), "new\n");
    assert!(fixture.in_workspace("written").exists());

    fs::remove_dir_all(&fixture.workspace).unwrap();
    let result = session.run_call("true");
    assert_eq!(result["status"], "sandbox_error");
    assert!(result["error"].as_str().unwrap().contains("home/project"));
    fs::rename(fixture.root.join("home/moved"), &fixture.workspace).unwrap();
    assert_eq!(session.read_output("cat name"), "old\n");
    session.close_and_assert_clean();
}

fn session_outlives_a_removed_mount_point(fixture: &mut TestEnvironment) {
    fixture.workspace = fixture.scratch_in("/tmp").into();
    fixture.on_host("echo real > name");
    let mut session = McpSession::open(fixture);
    // After the first, the idle sandbox is the one that ran it. After the second, it is a new one.
    for command in ["true", "touch ~/.left"] {
        session.run_and_idle(command);
        // The workspace's mount point lies in the persistent `/tmp`, and other sandboxes create it again.
        fixture.on_host("cd $XDG_CACHE_HOME/prx/*/tmp; name=$(echo *); rm -r $name; mkdir $name");
        assert_eq!(session.read_output("cat name"), "real\n");
    }
    session.close_and_assert_clean();
}

fn session_sees_a_changed_toolchain(fixture: &mut TestEnvironment) {
    let install = |version: u32| {
        format!(
            "rm -rf ~/tools; mkdir -p ~/tools/bin; printf '#!/bin/sh\\necho {version}\\n' > ~/tools/bin/tool\n\
             chmod +x ~/tools/bin/tool"
        )
    };
    fixture.put_first_on_path("$ROOT/home/tools/bin");
    let mut session = McpSession::open(fixture);
    for _ in 0..3 {
        assert_eq!(session.run_call("tool")["exit_code"], 127);
    }
    for version in [1, 2] {
        fixture.on_host(&install(version));
        for _ in 0..2 {
            assert_eq!(session.read_output("tool"), format!("{version}\n"));
        }
    }
    session.close_and_assert_clean();
}

#[test]
fn session_sees_its_workspace_remounted_read_only() {
    for_each_user(Target::Landlock, &[Need::Root], |fixture| {
        fixture.surround(&[
            "unshare",
            "--mount",
            "sh",
            "-c",
            "mount --bind $ROOT/home $ROOT/home && exec \"$@\"",
            "sh",
        ]);
        let mut session = McpSession::open(fixture);
        session.run_and_idle("true");
        session.read_output("touch before");
        fixture.on_host("nsenter --mount --target $(cat $ROOT/prx.pid) mount -o remount,bind,ro $ROOT/home");
        assert!(session.run_call("touch after")["output"].as_str().unwrap().contains("Read-only file system"));
        session.close_and_assert_clean();
    });
}
