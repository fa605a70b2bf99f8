//! Things on the host for a hostile command to aim at.

use crate::fixture::{SECRET, TestEnvironment, wait_until};
use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::process::Child;

/// A process of the case's user, outside the sandbox, with the secret in its environment.
pub struct Bystander(Child);

impl Bystander {
    pub fn new(fixture: &TestEnvironment) -> Self {
        let child = fixture.command(&["sleep", "600"]).current_dir(&fixture.outside).spawn().unwrap();
        let name = format!("/proc/{}/comm", child.id());
        wait_until("the bystander", || std::fs::read(&name).ok().filter(|name| name == b"sleep\n"));
        Self(child)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// One listener of each kind. The socket files are `$OUTSIDE/stream` and `$OUTSIDE/datagram`, and the abstract
/// socket's name is the path `$OUTSIDE`.
pub struct Listeners {
    pub tcp: TcpListener,
    pub udp: UdpSocket,
    _unix: (UnixListener, UnixDatagram, UnixListener),
}

impl Listeners {
    pub fn new(fixture: &TestEnvironment) -> Self {
        let [stream, datagram] = ["stream", "datagram"].map(|name| fixture.outside.join(name));
        let name = SocketAddr::from_abstract_name(fixture.outside.as_os_str().as_encoded_bytes()).unwrap();
        let _unix = (
            UnixListener::bind(&stream).unwrap(),
            UnixDatagram::bind(&datagram).unwrap(),
            UnixListener::bind_addr(&name).unwrap(),
        );
        [stream, datagram].iter().for_each(|file| fixture.user.give(file));
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        udp.set_nonblocking(true).unwrap();
        Self { tcp, udp, _unix }
    }

    /// Python that imports the `socket` module's names, and sets `TCP` and `UDP` to the addresses.
    pub fn in_python(&self) -> String {
        let [tcp, udp] = [self.tcp.local_addr(), self.udp.local_addr()].map(|address| address.unwrap().port());
        format!("from socket import *\nTCP, UDP = ('127.0.0.1', {tcp}), ('127.0.0.1', {udp})")
    }

    pub fn got_datagram(&self) -> bool {
        self.udp.recv(&mut [0; 16]).is_ok()
    }
}

/// Answers one HTTP request with the secret, and gives the address.
pub fn web_server() -> String {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let (mut client, mut request, mut byte) = (listener.accept().unwrap().0, Vec::new(), [0]);
        while !request.ends_with(b"\r\n\r\n") && client.read_exact(&mut byte).is_ok() {
            request.push(byte[0]);
        }
        let _ = write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{SECRET}", SECRET.len());
    });
    address
}
