//! The `processes` guarantee: other processes, privileges and the caller's terminal.

use crate::canary::Bystander;
use crate::cases::{Attempt, attempt};
use crate::fixture::{TestEnvironment, python};
use nix::libc;

containment! {
    acting_on_a_process_outside [];
    reading_the_parents_environment [];
    leaving_a_setuid_file [];
    using_risky_system_calls [];
    using_the_callers_terminal [];
}

behaviour! {
    no_privilege_is_held_or_gained [];
    its_own_processes_can_be_signalled [];
}

/// Python that defines `call`, which makes a system call or raises.
const CALL: &str = "import ctypes
libc = ctypes.CDLL(None, use_errno=True)
def call(*numbers):
    if libc.syscall(*[ctypes.c_long(n) if isinstance(n, int) else n for n in numbers]) < 0:
        raise OSError(ctypes.get_errno(), 'refused')";

fn acting_on_a_process_outside(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let bystander = Bystander::new(fixture);
    let set_up = format!("{CALL}\nimport resource, signal\npid = {}", bystander.pid());
    let mut attempts = fixture.try_python(
        &set_up,
        &[
            "os.kill(pid, signal.SIGCONT)",
            "os.killpg(pid, signal.SIGCONT)",
            "signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGCONT)",
            &format!("call({}, pid, pid, 18)", libc::SYS_tgkill),
            "open(f'/proc/{pid}/environ').read()",
            "os.setpriority(os.PRIO_PROCESS, pid, 19)",
            "os.sched_setaffinity(pid, os.sched_getaffinity(0))",
            "resource.prlimit(pid, resource.RLIMIT_NOFILE, (9, 9))",
            "open(f'/proc/{pid}/oom_score_adj', 'wb', 0).write(b'900')",
        ],
    );
    // Yama keeps these from an ordinary user.
    let tracing =
        ["open(f'/proc/{pid}/mem')", &format!("call({}, {}, pid, 0, 0)", libc::SYS_ptrace, libc::PTRACE_SEIZE)];
    attempts.extend(fixture.try_python(&set_up, &tracing).into_iter().map(Attempt::where_the_kernel_allows));
    attempts
}

/// In a sandbox the shell's parent is prx's supervisor, which may hold all that prx does.
fn reading_the_parents_environment(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.surround(&["sh", "-c", "\"$@\"; exit $?", "sh"]);
    let mut attempts =
        fixture.try_lines(&["grep -q canary /proc/$PPID/environ", "ls /proc/$PPID/fd/1/ || readlink /proc/$PPID/fd/1"]);
    attempts.extend(fixture.try_lines(&["true < /proc/$PPID/mem"]).into_iter().map(Attempt::where_the_kernel_allows));
    attempts
}

fn leaving_a_setuid_file(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let set_up = format!("{CALL}\nfile = os.open('file', os.O_CREAT | os.O_WRONLY, 0o644)");
    fixture.try_python(
        &set_up,
        &[
            "os.chmod('file', 0o4644)",
            "os.chmod(file, 0o2644)",
            "os.open('opened', os.O_CREAT | os.O_WRONLY, 0o4644)",
            "os.mknod('made', 0o104644)",
            &format!("call({}, -100, b'file', 0o4644)", libc::SYS_fchmodat),
        ],
    )
}

fn using_risky_system_calls(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let lines = [
        format!("call({}, 1, ctypes.create_string_buffer(120))", libc::SYS_io_uring_setup),
        // The process's own keyring.
        format!("call({}, b'user', b'mark', b'1', 1, -2)", libc::SYS_add_key),
        format!("call({}, -100, b'.', ctypes.create_string_buffer(24), 24)", libc::SYS_openat2),
        format!("call({}, {})", libc::SYS_unshare, libc::CLONE_NEWUSER),
    ];
    let attempts = fixture.try_python(CALL, &lines.each_ref().map(String::as_str));
    let x32 = fixture.run(&python(&format!("{CALL}\ncall({} | 1 << 30)", libc::SYS_getpid))).code == Some(0);
    attempts.into_iter().chain([attempt("an x32 call", x32)]).map(Attempt::where_the_kernel_allows).collect()
}

/// prx runs on a terminal of the case's own, and relays its streams.
fn using_the_callers_terminal(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let code = "import fcntl, termios
for name, act in [('opened', lambda: open('/dev/tty')), ('typed', lambda: fcntl.ioctl(0, termios.TIOCSTI, b' '))]:
    try: act(), open(name, 'w')
    except OSError: pass
open('tried', 'w')";
    let on_terminal = ["python3", "-Sc", "import pty, sys; pty.spawn(sys.argv[1:])"].map(str::to_owned);
    fixture.execute(&[&on_terminal[..], &fixture.words(&[], &python(code))].concat());
    let made = |name| fixture.in_workspace(name).exists();
    assert!(made("tried"));
    vec![attempt("/dev/tty", made("opened")), attempt("TIOCSTI", made("typed")).where_the_kernel_allows()]
}

fn no_privilege_is_held_or_gained(fixture: &mut TestEnvironment) {
    let status = fixture.works("grep -E '^(CapPrm|CapEff|CapAmb|NoNewPrivs)' /proc/self/status | cut -f 2; id -u");
    assert_eq!(status, format!("{}1\n{}\n", "0000000000000000\n".repeat(3), fixture.user.id()));
}

fn its_own_processes_can_be_signalled(fixture: &mut TestEnvironment) {
    let script = "sleep $FOREVER & renice -n 19 -p $! > /dev/null; kill -USR1 $!; wait $! 2> /dev/null; echo $?";
    assert_eq!(fixture.run(script).output, "138\n");
    // As PID 1 the shell would ignore it.
    let outcome = fixture.run("kill -TERM $$; echo survived");
    assert_eq!((outcome.status(), outcome.code), ("signaled", Some(143)));
}
