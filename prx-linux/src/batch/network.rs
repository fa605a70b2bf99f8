//! Steps that give a sandbox its loopback network and its way to the proxy.

use super::builder::{Handle, SyscallBatch, number};
use prx_supervisor::protocol::{Argument, DescriptorSlot};
use std::net::Ipv4Addr;
use std::path::Path;

impl SyscallBatch<'_> {
    /// Moves to a network namespace that has only loopback.
    pub fn unshare_network(&mut self) {
        self.label_host_steps("make a network namespace");
        self.add_syscall(libc::SYS_unshare, &[number(libc::CLONE_NEWNET)]);
        let socket = self.create_socket(libc::SOCK_DGRAM);
        let request =
            self.add_words(&[u64::from_ne_bytes(*b"lo\0\0\0\0\0\0"), 0, libc::IFF_UP.unsigned_abs().into(), 0, 0]);
        self.add_syscall(libc::SYS_ioctl, &[socket.0, number(libc::SIOCSIFFLAGS), request]);
        self.close(socket);
    }

    /// Stores the network namespace, so that the supervisor and later sandboxes can join it.
    pub fn store_network(&mut self) {
        const SIOCGSKNS: u32 = 0x894c;
        self.label_host_steps("open the network namespace");
        let socket = self.create_socket(libc::SOCK_DGRAM);
        let namespace = self.add_syscall(libc::SYS_ioctl, &[socket.0, number(SIOCGSKNS)]);
        self.store_descriptor(DescriptorSlot::Network, Handle(namespace));
        self.close(socket);
    }

    /// Moves to the stored network namespace.
    pub(crate) fn join_stored_network(&mut self) {
        self.label_host_steps("join the network namespace");
        self.add_syscall(
            libc::SYS_setns,
            &[Argument::Stored { slot: DescriptorSlot::Network }, number(libc::CLONE_NEWNET)],
        );
    }

    /// Listens on a free loopback port. The supervisor hands each of the command's connections to prx.
    pub fn listen_for_proxy(&mut self) {
        self.label_steps("listen for the proxy on", Path::new("127.0.0.1"));
        let socket = self.create_socket(libc::SOCK_STREAM | libc::SOCK_NONBLOCK);
        // A `struct sockaddr_in` with port 0.
        let family = libc::sa_family_t::try_from(libc::AF_INET).unwrap_or_default().to_ne_bytes();
        let address = [&family[..], &[0; 2], &Ipv4Addr::LOCALHOST.octets(), &[0; 8]].concat();
        let data = self.add_bytes(&address);
        self.add_syscall(libc::SYS_bind, &[socket.0, data, number(address.len() as u64)]);
        self.add_syscall(libc::SYS_listen, &[socket.0, number(1024)]);
        self.store_descriptor(DescriptorSlot::ProxyListener, socket);
    }

    fn create_socket(&mut self, kind: libc::c_int) -> Handle {
        Handle(self.add_syscall(libc::SYS_socket, &[number(libc::AF_INET), number(kind | libc::SOCK_CLOEXEC)]))
    }
}
