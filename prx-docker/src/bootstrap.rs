//! The files that prx brings into a container. They are removed once it is up, and its mounts keep them alive.

use crate::caller::Caller;
use prx_core::plan::Plan;
use prx_linux::{SUPERVISOR_EXECUTABLE, SandboxDirectory};
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use tokio::net::UnixListener;

/// Where the bootstrap directory lies in the container.
pub const INSIDE: &str = "/.prx";
pub const SUPERVISOR: &str = "init";
pub const SOCKET: &str = "control";
pub const PASSWD: &str = "passwd";
pub const GROUP: &str = "group";
pub const HOSTS: &str = "hosts";
/// What masks a hidden file, and a hidden directory.
pub const MASKS: [&str; 2] = ["no-file", "no-directory"];
/// The container's own name, which `HOSTS` resolves.
pub const HOSTNAME: &str = "sandbox";

/// A directory that no command can reach, and the socket in it to which the supervisor connects.
pub struct BootstrapDirectory {
    directory: SandboxDirectory,
    pub listener: UnixListener,
}

impl BootstrapDirectory {
    pub fn new(plan: &Plan, caller: &Caller) -> io::Result<Self> {
        let directory = SandboxDirectory::new(plan, "docker")?;
        let write = |name, mode, content: &[u8]| {
            File::options()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(directory.path().join(name))?
                .write_all(content)
        };
        write(SUPERVISOR, 0o700, SUPERVISOR_EXECUTABLE)?;
        write(PASSWD, 0o644, caller.passwd(plan).as_bytes())?;
        write(GROUP, 0o644, caller.groups().as_bytes())?;
        write(HOSTS, 0o644, format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n").as_bytes())?;
        write(MASKS[0], 0, &[])?;
        DirBuilder::new().mode(0o000).create(directory.path().join(MASKS[1]))?;
        // A socket's address has room for about a hundred bytes, which the directory's own path may exceed.
        let open = File::open(directory.path())?;
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", open.as_raw_fd()))?;
        Ok(Self { directory, listener })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}
