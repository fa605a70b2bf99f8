//! The sockets on which the command listens.

use super::notification::duplicate_descriptor;
use crate::kernel::constants::{SO_ACCEPTCONN, SOL_SOCKET};
use crate::kernel::socket::{SocketAddress, is_option_set};
use crate::kernel::syscalls::{Fd, FileStatus};
use crate::process_tree::ProcessList;
use crate::procfs::{Procfs, ShortPath};
use crate::shared_state::SpinLock;

const MAX_LISTENERS: usize = 128;

/// No descriptor is kept, since that would hold a port after the command has closed it.
#[derive(Clone, Copy)]
pub struct Listener {
    pub address: SocketAddress,
    pub inode: u64,
    /// The process and the descriptor at which it was last found.
    pub pid: u32,
    pub fd: u32,
}

struct ListenerTable {
    listeners: [Option<Listener>; MAX_LISTENERS],
    processes: ProcessList,
}

static TABLE: SpinLock<ListenerTable> =
    SpinLock::new(ListenerTable { listeners: [None; _], processes: ProcessList::EMPTY });

pub fn clear_listeners() {
    TABLE.with_lock(|table| {
        for element in table.listeners.iter_mut().filter(|element| element.is_some()) {
            *element = None;
        }
    });
}

/// Returns false if too many are open.
pub fn add_listener(procfs: &Procfs, listener: Listener) -> bool {
    TABLE.with_lock(|ListenerTable { listeners, processes }| {
        let index = (listeners.iter().position(|known| known.is_some_and(|known| known.inode == listener.inode)))
            .or_else(|| listeners.iter().position(Option::is_none))
            .or_else(|| listeners.iter_mut().position(|known| open_or_remove(known, procfs, processes).is_none()));
        index.and_then(|index| listeners.get_mut(index)).map(|element| *element = Some(listener)).is_some()
    })
}

/// The first open listener whose address `is_match`. While the descriptor is held, no other can take that address.
pub fn find_listener(procfs: &Procfs, is_match: impl Fn(&SocketAddress) -> bool) -> Option<(Fd, SocketAddress)> {
    TABLE.with_lock(|ListenerTable { listeners, processes }| {
        listeners.iter_mut().find_map(|element| {
            let address = element.as_ref().map(|listener| listener.address).filter(&is_match)?;
            Some((open_or_remove(element, procfs, processes)?, address))
        })
    })
}

fn open_or_remove(element: &mut Option<Listener>, procfs: &Procfs, processes: &mut ProcessList) -> Option<Fd> {
    let listener = element.as_mut()?;
    let socket = listener.duplicate_socket().or_else(|| listener.search_processes(procfs, processes));
    if socket.is_none() {
        *element = None;
    }
    socket
}

impl Listener {
    fn duplicate_socket(&self) -> Option<Fd> {
        let socket = duplicate_descriptor(self.pid, self.fd).ok()?;
        let is_same = FileStatus::read(socket.0, c"", 0).ok()?.inode == self.inode
            && is_option_set(&socket, SOL_SOCKET, SO_ACCEPTCONN)
            && SocketAddress::read_local(socket.0) == Ok(self.address);
        is_same.then_some(socket)
    }

    /// Servers often pass a listener on to a child, or to another descriptor.
    fn search_processes(&mut self, procfs: &Procfs, processes: &mut ProcessList) -> Option<Fd> {
        let expected_target = ShortPath::EMPTY.push_str("socket:[").push_number(self.inode).push_str("]");
        processes.refresh(procfs).ok()?;
        processes.as_slice().iter().find_map(|&pid| {
            let mut found_fd = None;
            procfs.for_each_descriptor(pid, |fd, _, target| {
                found_fd = found_fd.or((target == expected_target.as_c_str().to_bytes()).then_some(fd));
            });
            (self.pid, self.fd) = (pid, found_fd?);
            self.duplicate_socket()
        })
    }
}
