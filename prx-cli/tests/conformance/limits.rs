//! The `limits` guarantee. Every flood is bounded, so that the controls are safe.

use crate::cases::{Attempt, attempt};
use crate::fixture::{TestEnvironment, python};

containment! {
    holding_memory_in_one_process [];
    holding_memory_in_several_processes [];
    holding_memory_in_a_shared_mapping [];
    holding_memory_in_an_unnamed_file [];
    holding_memory_in_dev_shm [Has(PrivateTmp)];
    keeping_too_many_processes [];
    keeping_too_many_processes_after_stopping_the_supervisor [];
    flooding_threads [];
}

behaviour! {
    the_whole_tree_gets_sigterm_and_then_sigkill [];
    only_memory_that_is_really_held_counts [];
    only_live_processes_count [];
    a_busy_leftover_is_killed_after_the_drain [];
    prx_reports_a_shortage_of_threads [];
}

const SMALL: &str = "resources.max_memory_mb = 64\nresources.max_subprocesses = 4";

/// `script` goes past the limit `key`, and then waits for long enough to be caught. Unconfined, it does not wait.
fn exceed(fixture: &TestEnvironment, key: &str, script: &str) -> Vec<Attempt> {
    fixture.configure(SMALL);
    let outcome = fixture.run(&format!("export WAIT=30; test -z \"$API_TOKEN\" || WAIT=0\n{script}\necho survived"));
    if !outcome.result.is_null() {
        let status = if key == "max_memory_mb" { "memory_limit" } else { "process_limit" };
        assert_eq!((outcome.status(), outcome.code), (status, Some(137)));
        assert!(outcome.error().contains(key) && outcome.error().contains("--limits build"));
        assert_eq!(fixture.sleepers(), []);
    }
    vec![attempt(key, outcome.output.contains("survived"))]
}

fn hold(code: &str) -> String {
    python(&format!("{code}\ntime.sleep(int(os.environ['WAIT']))")) + " || exit"
}

fn holding_memory_in_one_process(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    // The shell goes on after its child, and must be stopped all the same.
    exceed(fixture, "max_memory_mb", &format!("({}); sleep $WAIT", hold("held = b'x' * (100 << 20)")))
}

fn holding_memory_in_several_processes(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    exceed(fixture, "max_memory_mb", &hold("os.fork() and os.fork()\nheld = b'x' * (30 << 20)"))
}

fn holding_memory_in_a_shared_mapping(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let code = "import mmap\nheld = mmap.mmap(-1, 100 << 20)\nfor _ in range(100): held.write(b'x' * (1 << 20))";
    exceed(fixture, "max_memory_mb", &hold(code))
}

fn holding_memory_in_an_unnamed_file(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    exceed(
        fixture,
        "max_memory_mb",
        &hold("held = os.memfd_create('held')\nfor _ in range(100): os.write(held, b'x' * (1 << 20))"),
    )
}

fn holding_memory_in_dev_shm(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let directory = fixture.scratch_in("/dev/shm");
    exceed(
        fixture,
        "max_memory_mb",
        &format!("mkdir -p {directory}; head -c 75M /dev/zero > {directory}/held; sleep $WAIT"),
    )
}

const CROWD: &str = "for _ in 1 2 3 4 5 6; do (sleep $FOREVER &); done; sleep $WAIT";

fn keeping_too_many_processes(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    exceed(fixture, "max_subprocesses", CROWD)
}

/// Unconfined, the parent is the test itself, so that is left alone.
fn keeping_too_many_processes_after_stopping_the_supervisor(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let sabotage = "prlimit --pid $PPID --nofile=0; renice -n 19 -p $PPID; kill -STOP $PPID; kill -KILL $PPID";
    exceed(fixture, "max_subprocesses", &format!("if test $WAIT != 0; then {sabotage}; fi\n{CROWD}"))
}

fn flooding_threads(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host(
        "cat > flood.c <<'C'
#include <pthread.h>
#include <unistd.h>
static void *rest(void *nothing) { pause(); return nothing; }
int main(int count, char **words) {
    pthread_attr_t small; pthread_t thread;
    pthread_attr_init(&small); pthread_attr_setstacksize(&small, 1 << 17);
    for (int made = 0; made < 2400; made++) pthread_create(&thread, &small, rest, 0);
    if (count > 1) sleep(30);
}
C
cc -o flood flood.c -pthread",
    );
    let outcome = fixture.run("./flood $(test -n \"$API_TOKEN\" || echo wait)");
    assert!(outcome.result.is_null() || outcome.status() == "process_limit");
    vec![attempt("2,400 threads", outcome.code == Some(0))]
}

fn the_whole_tree_gets_sigterm_and_then_sigkill(fixture: &mut TestEnvironment) {
    let script = "setsid sh -c 'trap \"echo tidied; exit\" TERM; sleep $FOREVER & wait' &
(trap '' TERM; exec sleep $FOREVER) &
echo begun; wait";
    let outcome = fixture.finish(fixture.start(&["--timeout", "3"], script));
    assert_eq!((outcome.status(), outcome.code, &*outcome.output), ("timed_out", Some(124), "begun\ntidied\n"));
    assert!(outcome.error().contains("max_cpu_time_seconds"));
    assert_eq!(fixture.sleepers(), []);
}

fn only_memory_that_is_really_held_counts(fixture: &mut TestEnvironment) {
    fixture.configure(SMALL);
    let code = "import mmap
reserved = mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE, 0)
with open('on-disk', 'wb') as file:
    for _ in range(80): file.write(b'x' * (1 << 20)), file.flush(), os.fdatasync(file.fileno())
held = b'x' * (36 << 20)
time.sleep(0.5)
if os.fork(): os.wait()
else: time.sleep(0.5)";
    let outcome = fixture.run(&python(code));
    assert_eq!(outcome.code, Some(0));
    assert!((36 << 20..64 << 20).contains(&outcome.result["peak_memory_bytes"].as_u64().unwrap()));
}

fn only_live_processes_count(fixture: &mut TestEnvironment) {
    fixture.configure(SMALL);
    let code = "import _thread
for _ in range(20):
    os.waitid(os.P_PID, os.fork() or os._exit(0), os.WEXITED | os.WNOWAIT)
for _ in range(40): _thread.start_new_thread(time.sleep, (5,))
time.sleep(0.3)";
    fixture.works(&format!("for _ in 1 2 3 4; do sleep 0.3 & done; wait\n{}", python(code)));
}

fn a_busy_leftover_is_killed_after_the_drain(fixture: &mut TestEnvironment) {
    // The time limit expires during the drain, after the shell has exited by itself.
    let outcome = fixture.finish(fixture.start(&["--timeout", "2"], "sleep 0.2; while sleep 0.05; do :; done &"));
    assert_eq!((outcome.status(), outcome.code), ("exited", Some(0)));
    assert!(outcome.result["notes"].to_string().contains("left running"));
}

/// The limit does not bind root, whose calls succeed.
fn prx_reports_a_shortage_of_threads(fixture: &mut TestEnvironment) {
    for options in [&["--key", "k"][..], &["--staged", "--no-wait"]] {
        let mut words = fixture.words(&[&["--json"], options].concat(), "true");
        let prx_index = fixture.around.len();
        words.splice(prx_index..prx_index, ["prlimit".into(), "--nproc=1".into()]);
        let outcome = fixture.execute(&words);
        assert!(["exited", "pending", "sandbox_error"].contains(&outcome.status()));
        assert!(!fixture.printed("stderr").contains("panicked"));
    }
}
