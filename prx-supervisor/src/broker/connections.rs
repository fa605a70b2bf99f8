//! Makes the command's connections for it: to the proxy, to its own listeners, and to sockets in granted directories.

use super::listeners::{Listener, add_listener, find_listener};
use super::notification::{Notification, Response};
use crate::kernel::constants::{__NR_listen, __NR_shutdown, AF_INET, AF_INET6, AF_UNIX, AT_FDCWD, EACCES};
use crate::kernel::constants::{
    ECONNREFUSED, EINPROGRESS, ENETUNREACH, ENOBUFS, IPV6_V6ONLY, O_PATH, SHUT_RDWR, SOL_IPV6,
};
use crate::kernel::socket::{SocketAddress, accept_connection, is_option_set};
use crate::kernel::syscalls::{Fd, FileStatus, PollFd, numeric_syscall, poll, read_link};
use crate::kernel::{Errno, Result};
use crate::procfs::{Procfs, ShortPath};
use crate::protocol::channel::send_reply;
use crate::protocol::{DescriptorSlot, PathListSlot, Reply};
use crate::shared_state::{get_descriptor, iter_paths};
use core::ffi::CStr;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const V4_LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const PROXY_ACCEPT_TIMEOUT_MICROS: u64 = 2_000_000;

pub struct ConnectionBroker<'a> {
    pub procfs: &'a Procfs,
    pub allows_any_host: bool,
}

impl ConnectionBroker<'_> {
    pub fn handle_connect(&self, notification: &Notification) -> Result<Response> {
        let target = notification.copy_socket_address()?;
        let (socket, _) = notification.duplicate_socket(self.procfs)?;
        match (SocketAddress::read_local(socket.0)?.get_family(), target.get_path()) {
            (AF_INET | AF_INET6, _) if self.allows_any_host => target.connect(&socket),
            (family @ (AF_INET | AF_INET6), _) => self.connect_to_loopback(&socket, family, &target),
            (AF_UNIX, Some(path)) => self.connect_to_path(&socket, path, notification.get_task()),
            (AF_UNIX, None) => {
                let (_listener, address) =
                    find_listener(self.procfs, |own| *own == target).ok_or(Errno(ECONNREFUSED))?;
                address.connect(&socket)
            }
            _ => Err(Errno(EACCES)),
        }?;
        Ok(Response::Performed)
    }

    fn connect_to_loopback(&self, socket: &Fd, family: u32, target: &SocketAddress) -> Result {
        let ip = target.get_ip().filter(|ip| ip.is_loopback() || ip.is_unspecified()).ok_or(Errno(ENETUNREACH))?;
        let port = target.get_port();
        if let Some(proxy) = get_descriptor(DescriptorSlot::ProxyListener)
            && (ip == V4_LOOPBACK && SocketAddress::read_local(proxy)?.get_port() == port)
        {
            return connect_to_proxy(socket, family, proxy, port);
        }
        // A listener on every address was moved to one, so it also takes what is meant for the others.
        let has_port = |own: &SocketAddress| own.get_ip().is_some() && own.get_port() == port;
        let exact_match = find_listener(self.procfs, |own| has_port(own) && own.get_ip() == Some(ip));
        let (_listener, own) =
            exact_match.or_else(|| find_listener(self.procfs, has_port)).ok_or(Errno(ECONNREFUSED))?;
        let address = own.get_ip().and_then(|ip| SocketAddress::from_ip(family, ip, port).ok());
        address.ok_or(Errno(ECONNREFUSED))?.connect(socket)
    }

    fn connect_to_path(&self, socket: &Fd, path: &CStr, task: u32) -> Result {
        let working_directory = Fd::open(self.procfs.0.0, ShortPath::in_task(task, "/cwd").as_c_str(), O_PATH)?;
        // The open file is what is checked and what is connected to, so no symlink can be swapped in between.
        let file = Fd::open(working_directory.0, path, O_PATH)?;
        let fd_path = ShortPath::EMPTY.push_str("/proc/self/fd/").push_number(file.0.cast_unsigned().into());
        let mut buffer = [0; 4096];
        let real_path = read_link(AT_FDCWD, fd_path.as_c_str(), &mut buffer)?;
        let contains_socket = |granted: &CStr| {
            real_path.strip_prefix(granted.to_bytes()).is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
        };
        if !iter_paths(PathListSlot::SocketPaths).any(contains_socket) {
            return Err(Errno(EACCES));
        }
        SocketAddress::from_path(fd_path.as_c_str())?.connect(socket)
    }

    /// Turns a bind to every address into one to loopback. Safety does not rest on this, but on `listen`.
    pub fn handle_bind(&self, notification: &Notification) -> Result<Response> {
        let is_wildcard = |address: &SocketAddress| address.get_ip().is_some_and(|ip| ip.is_unspecified());
        let Some(requested) = notification.copy_socket_address().ok().filter(is_wildcard) else {
            return Ok(Response::Continue);
        };
        // The broker may have the right to low ports, which the command has not.
        if (1..1024).contains(&requested.get_port()) {
            return Err(Errno(EACCES));
        }
        bind_to_loopback(&notification.duplicate_socket(self.procfs)?.0, requested.get_family(), requested.get_port())?;
        Ok(Response::Performed)
    }

    pub fn handle_listen(&self, notification: &Notification) -> Result<Response> {
        let (socket, pid) = notification.duplicate_socket(self.procfs)?;
        let [fd, backlog, ..] = notification.get_int_arguments();
        let is_exposed =
            |address: &SocketAddress| !self.allows_any_host && address.get_ip().is_some_and(|ip| !ip.is_loopback());
        let bound = SocketAddress::read_local(socket.0)?;
        if bound.get_ip().is_some() && bound.get_port() == 0 && !self.allows_any_host {
            bind_to_loopback(&socket, bound.get_family(), 0)?;
        } else if is_exposed(&bound) {
            return Err(Errno(EACCES));
        }
        numeric_syscall!(__NR_listen, socket.0, backlog)?;
        // A failed connection resets a socket's address, and can do so between the check and the call.
        let address = SocketAddress::read_local(socket.0)?;
        if is_exposed(&address) {
            return numeric_syscall!(__NR_shutdown, socket.0, SHUT_RDWR).and(Err(Errno(EACCES)));
        }
        if address.get_path().is_some() || (self.allows_any_host && address.get_ip().is_some()) {
            return Ok(Response::Performed);
        }
        let listener =
            Listener { address, inode: FileStatus::read(socket.0, c"", 0)?.inode, pid, fd: fd.cast_unsigned() };
        if add_listener(self.procfs, listener) { Ok(Response::Performed) } else { Err(Errno(ENOBUFS)) }
    }
}

fn bind_to_loopback(socket: &Fd, family: u32, port: u16) -> Result {
    let is_v6_only = family == AF_INET6 && is_option_set(socket, SOL_IPV6, IPV6_V6ONLY);
    SocketAddress::from_ip(family, if is_v6_only { Ipv6Addr::LOCALHOST.into() } else { V4_LOOPBACK }, port)?
        .bind(socket)
}

/// The proxy's port lies on the host's loopback, so only the connection that was made here is passed on to it.
fn connect_to_proxy(socket: &Fd, family: u32, proxy: i32, port: u16) -> Result {
    let outcome = SocketAddress::from_ip(family, V4_LOOPBACK, port)?.connect(socket);
    if outcome.is_ok() || outcome == Err(Errno(EINPROGRESS)) {
        let own = SocketAddress::read_local(socket.0)?;
        let is_own = |peer: SocketAddress| (peer.get_ip(), peer.get_port()) == (own.get_ip(), own.get_port());
        while poll(&mut [PollFd::new(Some(proxy))], Some(PROXY_ACCEPT_TIMEOUT_MICROS)) == Ok(1)
            && let Ok(accepted) = accept_connection(proxy)
        {
            if SocketAddress::read_peer(accepted.0).is_ok_and(is_own) {
                send_reply(Reply::Connection, Some(accepted.0));
                break;
            }
        }
    }
    outcome
}
