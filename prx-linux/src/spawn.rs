//! Starts a supervisor.
//!
//! The child shares this process's memory until its `exec`, as with `posix_spawn`, so the cost does not grow with the
//! size of the host application. Unlike there, the parent is not suspended meanwhile. So the child's code makes only
//! raw system calls: it must not allocate, lock or touch `errno`.

use crate::children::ChildHandle;
use crate::host::CAPABILITY_VERSION_3;
use nix::sys::signal::{SigSet, SigmaskHow};
use prx_core::backend::SharedNetwork;
use prx_supervisor::kernel::{Errno, TaskEntry, make_syscall, start_task};
use prx_supervisor::protocol::Reply;
use prx_supervisor::protocol::channel::send_reply_on;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::ptr::from_ref;
use std::sync::{Arc, OnceLock};

/// The namespaces that a supervisor starts in.
#[derive(Debug, Clone, Copy)]
pub enum Namespaces<'a> {
    /// The host's own.
    None,
    /// New user and PID namespaces.
    New,
    /// A new PID namespace, in another sandbox's user and network namespaces.
    Beside(&'a SharedNetwork),
}

/// The stack of a child, which runs a few fixed functions on it before its `exec` or exit.
#[repr(C, align(16))]
struct ChildStack([u8; 32 << 10]);

/// The memory that the child uses.
struct ChildContext {
    stack: Box<MaybeUninit<ChildStack>>,
    control_fd: i32,
    executable_fd: i32,
    has_user_namespace: bool,
}

/// Starts a supervisor on `supervisor_end`. It exits when `host_end`, the other end of that socket, closes.
pub(crate) fn spawn_supervisor(
    executable: BorrowedFd<'_>,
    supervisor_end: BorrowedFd<'_>,
    host_end: &Arc<UnixStream>,
    namespaces: Namespaces<'_>,
) -> io::Result<ChildHandle> {
    let context = Box::new(ChildContext {
        stack: Box::new_uninit(),
        control_fd: supervisor_end.as_raw_fd(),
        executable_fd: executable.as_raw_fd(),
        has_user_namespace: !matches!(namespaces, Namespaces::None),
    });
    // None of the host's signal handlers may run in the child.
    let previous_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let outcome = match namespaces {
        Namespaces::None => clone_supervisor(&context, 0),
        Namespaces::New => clone_supervisor(&context, libc::CLONE_NEWUSER | libc::CLONE_NEWPID),
        Namespaces::Beside(network) => clone_supervisor_beside(&context, network),
    };
    // It cannot fail, as the swap has not.
    let _ = previous_mask.thread_set_mask();
    let pid = outcome.map_err(|Errno(errno)| io::Error::from_raw_os_error(errno.cast_signed()))?;
    Ok(ChildHandle::new(pid, Arc::downgrade(host_end), Some(context)))
}

/// # Safety
/// No other task may use `stack`, and it and `argument` must last until the child has called `exec` or has exited.
unsafe fn clone_child<T>(
    flags: i32,
    stack: &MaybeUninit<ChildStack>,
    entry: TaskEntry,
    argument: &T,
) -> Result<i32, Errno> {
    let arguments = [to_register(libc::CLONE_VM | flags), stack.as_ptr().wrapping_add(1).expose_provenance(), 0, 0];
    // SAFETY: the caller guarantees the stack, and no entry here uses thread-local storage.
    let pid = unsafe { start_task(to_syscall_number(libc::SYS_clone), arguments, entry, to_address(argument)) }?;
    Ok(i32::try_from(pid).unwrap_or(i32::MAX))
}

fn clone_supervisor(context: &ChildContext, flags: i32) -> Result<i32, Errno> {
    // SAFETY: the context is kept until the child is reaped.
    unsafe { clone_child(flags, &context.stack, execute_supervisor, context) }
}

unsafe extern "C" fn execute_supervisor(context: usize) -> ! {
    // SAFETY: `clone_supervisor` passes this address.
    let context = unsafe { &*(context as *const ChildContext) };
    if context.has_user_namespace {
        make_capabilities_ambient();
    }
    let (argv, environment) = ([c"sandbox-init".as_ptr().expose_provenance(), 0], [0_usize]);
    let (executable, empty_path) = (to_register(context.executable_fd), c"".as_ptr().expose_provenance());
    // SAFETY: each address is of a live value that ends in NUL or in a null pointer.
    let outcome = unsafe {
        // The first fails if the socket is descriptor 0 already, and the second then keeps it open.
        let _ = invoke_syscall(libc::SYS_dup3, [to_register(context.control_fd), 0]);
        let _ = invoke_syscall(libc::SYS_fcntl, [0, to_register(libc::F_SETFD), 0]);
        let flags = to_register(libc::AT_EMPTY_PATH);
        invoke_syscall(libc::SYS_execveat, [executable, empty_path, to_address(&argv), to_address(&environment), flags])
    };
    if let Err(errno) = outcome {
        send_reply_on(context.control_fd, Reply::ExecFailed { errno }, None);
    }
    exit_child()
}

/// `exec` drops the capabilities that a new user namespace gives, unless they are ambient. If the host refuses this,
/// the step that needs one fails.
fn make_capabilities_ambient() {
    // Two words each of the effective, permitted and inheritable sets.
    let (header, mut sets) = ([CAPABILITY_VERSION_3, 0], [[0_u32; 3]; 2]);
    // SAFETY: both arrays have the sizes that this version of the calls takes.
    unsafe {
        let _ = invoke_syscall(libc::SYS_capget, [to_address(&header), (&raw mut sets).expose_provenance()]);
        let sets = sets.map(|[effective, permitted, _]| [effective, permitted, permitted]);
        let _ = invoke_syscall(libc::SYS_capset, [to_address(&header), to_address(&sets)]);
        for capability in 0..64 {
            let arguments = [libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_RAISE, capability].map(to_register);
            if invoke_syscall(libc::SYS_prctl, arguments).is_err() {
                break;
            }
        }
    }
}

/// A PID namespace belongs to its creator's user namespace, so a short-lived process joins that first.
fn clone_supervisor_beside(context: &ChildContext, network: &SharedNetwork) -> Result<i32, Errno> {
    struct JoinContext<'a> {
        child: &'a ChildContext,
        namespace_fds: [i32; 2],
        outcome: OnceLock<Result<i32, Errno>>,
    }
    unsafe extern "C" fn join_and_clone(context: usize) -> ! {
        // SAFETY: the parent is suspended until this process exits, so its stack stays as it is.
        let context = unsafe { &*(context as *const JoinContext<'_>) };
        // SAFETY: no argument is an address.
        let join_namespace = |&fd: &i32| unsafe { invoke_syscall(libc::SYS_setns, [to_register(fd)]) }.map(drop);
        let joined = context.namespace_fds.iter().try_for_each(join_namespace);
        let _ = context
            .outcome
            .set(joined.and_then(|()| clone_supervisor(context.child, libc::CLONE_NEWPID | libc::CLONE_PARENT)));
        exit_child()
    }
    let namespace_fds = [network.user.as_raw_fd(), network.net.as_raw_fd()];
    let (context, stack) = (JoinContext { child: context, namespace_fds, outcome: OnceLock::new() }, Box::new_uninit());
    // SAFETY: with `CLONE_VFORK` this returns after the child's exit. The status is not asked for.
    unsafe {
        let pid = clone_child(libc::CLONE_VFORK, &stack, join_and_clone, &context)?;
        libc::waitpid(pid, std::ptr::null_mut(), libc::__WALL);
    }
    context.outcome.into_inner().unwrap_or(Err(Errno(libc::ESRCH.unsigned_abs())))
}

/// # Safety
/// As for [`make_syscall`].
unsafe fn invoke_syscall<const N: usize>(number: libc::c_long, arguments: [usize; N]) -> Result<usize, Errno> {
    // SAFETY: passed on from the caller.
    unsafe { make_syscall(to_syscall_number(number), arguments) }
}

fn exit_child() -> ! {
    loop {
        // SAFETY: no argument is an address.
        let _ = unsafe { invoke_syscall(libc::SYS_exit, [127]) };
    }
}

fn to_syscall_number(number: libc::c_long) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}

fn to_register(value: i32) -> usize {
    value.cast_unsigned() as usize
}

fn to_address<T>(value: &T) -> usize {
    from_ref(value).expose_provenance()
}
