//! The plan as bubblewrap's arguments.

use nix::unistd::{getegid, geteuid};
use prx_core::plan::{Entry, Network, Plan, What};
use prx_linux::plan_files::is_private_file;
use prx_linux::root::{SHARED_MEMORY, get_tmpfs_bytes};
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Where an ordinary user's sandbox has its POSIX message queues. The supervisor may not mount them itself.
pub const MESSAGE_QUEUES: &str = "/dev/mqueue";

/// What decides the arguments, besides the plan.
#[derive(Debug, Clone, Copy)]
pub struct LaunchMode {
    /// The caller is root.
    pub is_root: bool,
    /// The supervisor makes the mounts, and bubblewrap only the namespaces.
    pub mounts_inside: bool,
    /// bubblewrap starts in a user namespace that prx has joined for it.
    pub joins_user: bool,
    /// And in a network namespace.
    pub joins_network: bool,
    /// It knows `--size`, which came with version 0.7.
    pub supports_size: bool,
}

impl LaunchMode {
    /// That of a call that joins nothing.
    pub fn from_plan(plan: &Plan) -> Self {
        // Few versions can mount an overlay, and none can mount on a symlink.
        let hides_symlink = |entry: &Entry| matches!(entry.what, What::Hidden(node) if node.is_symlink());
        Self {
            is_root: geteuid().is_root(),
            mounts_inside: plan.staging.is_some() || plan.entries.iter().any(hides_symlink),
            joins_user: false,
            joins_network: false,
            supports_size: true,
        }
    }

    /// Whether bubblewrap mounts [`MESSAGE_QUEUES`]. It fails on a kernel that has none.
    pub fn mounts_message_queues(self) -> bool {
        !self.is_root && !self.mounts_inside && Path::new("/proc/sys/fs/mqueue").exists()
    }
}

struct Arguments<'a> {
    list: Vec<OsString>,
    plan: &'a Plan,
    mode: LaunchMode,
}

pub fn build_arguments(plan: &Plan, mode: LaunchMode) -> Vec<OsString> {
    let mut arguments = Arguments { list: Vec::new(), plan, mode };
    arguments.add_namespaces();
    arguments.add_capabilities();
    if mode.mounts_inside {
        // No `--dev`: for that bubblewrap nests a second user namespace, from which /proc cannot be mounted.
        arguments.add(["--dev-bind", "/", "/"]);
    } else {
        arguments.add_mounts();
    }
    arguments.add(["--chdir", "/", "--"]);
    arguments.list
}

/// Whether `entry` lies in one of the sandbox's file systems in memory.
fn is_in_memory(plan: &Plan, entry: &Entry) -> bool {
    plan.mount_above(entry).is_none_or(|above| above.what == What::Memory)
}

impl Arguments<'_> {
    fn add(&mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        self.list.extend(words.into_iter().map(|word| word.as_ref().to_owned()));
    }

    fn add_with(&mut self, option: &str, paths: &[&Path]) {
        self.add([option]);
        self.add(paths);
    }

    fn add_namespaces(&mut self) {
        match (self.mode.joins_user, self.mode.is_root) {
            (false, _) => self.add(["--unshare-user-try"]),
            // A nested namespace would lose the mapping of the workspace's owner.
            (true, true) => {}
            // In the namespace that owns the network, bubblewrap has mapped the caller to root.
            (true, false) => {
                self.add(["--unshare-user", "--uid", &geteuid().to_string(), "--gid", &getegid().to_string()]);
            }
        }
        self.add(["--unshare-pid", "--as-pid-1", "--unshare-ipc"]);
        if self.plan.network != Network::Open && !self.mode.joins_network {
            self.add(["--unshare-net"]);
        }
    }

    /// These are the supervisor's. The command's are dropped before it starts.
    fn add_capabilities(&mut self) {
        if self.mode.mounts_inside {
            self.add(["--cap-add", "ALL"]);
        } else if self.mode.is_root {
            self.add(["--cap-drop", "ALL"]);
            for capability in ["CAP_SYS_ADMIN", "CAP_DAC_OVERRIDE", "CAP_FOWNER"] {
                self.add(["--cap-add", capability]);
            }
        }
    }

    fn add_mounts(&mut self) {
        self.add(["--proc", "/proc", "--dev", "/dev"]);
        if self.mode.mounts_message_queues() {
            self.add(["--mqueue", MESSAGE_QUEUES]);
        }
        self.add_memory(Path::new(SHARED_MEMORY));
        for entry in &self.plan.entries {
            self.add_entry(entry);
        }
        let plan = self.plan;
        for ancestor in plan.entries.iter().filter(|entry| plan.is_read_only_ancestor(entry)) {
            self.add_with("--remount-ro", &[&ancestor.path]);
        }
        for own in ["/proc", "/dev", "/"] {
            self.add(["--remount-ro", own]);
        }
    }

    fn add_entry(&mut self, entry: &Entry) {
        let path = &*entry.path;
        match &entry.what {
            What::Bind { source, writable: true, .. } => self.add_writable(entry, source),
            What::Bind { source, .. } => self.add_with("--ro-bind", &[source, path]),
            What::Hidden(node) if node.is_dir() => {
                self.add(["--perms", "0000"]);
                self.add_with("--tmpfs", &[path]);
                self.add_with("--remount-ro", &[path]);
            }
            // Such a bind allows no devices, so the mask cannot be opened.
            What::Hidden(_) => self.add_with("--ro-bind", &[Path::new("/dev/null"), path]),
            What::Memory => self.add_memory(path),
            // The supervisor creates these.
            _ if is_private_file(self.plan, entry) => {}
            What::Folder if is_in_memory(self.plan, entry) => self.add_with("--dir", &[path]),
            What::Symlink(target) if is_in_memory(self.plan, entry) => self.add_with("--symlink", &[target, path]),
            What::Pin(_) | What::Folder | What::Symlink(_) | What::File(_) => {}
        }
    }

    /// A directory on which anything is mounted, anywhere in the namespace, cannot be renamed. So the pins are mounted in a
    /// first bind that the real one covers, and make no border that files cannot be renamed across.
    fn add_writable(&mut self, bind: &Entry, source: &Path) {
        let plan = self.plan;
        let is_its_pin = |entry: &&Entry| {
            matches!(entry.what, What::Pin(_)) && plan.mount_above(entry).is_some_and(|above| above.path == bind.path)
        };
        let mut deepest_first = plan.entries.iter().rev().filter(is_its_pin).peekable();
        if deepest_first.peek().is_some() {
            self.add_with("--bind", &[source, &bind.path]);
            for pin in deepest_first {
                self.add_with("--tmpfs", &[&pin.path]);
            }
        }
        self.add_with("--bind", &[source, &bind.path]);
    }

    fn add_memory(&mut self, path: &Path) {
        if self.mode.supports_size {
            self.add(["--size", &get_tmpfs_bytes(self.plan).to_string()]);
        }
        self.add_with("--tmpfs", &[path]);
    }
}
