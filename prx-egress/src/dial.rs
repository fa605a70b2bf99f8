//! From a host to addresses, and from addresses to a TCP connection. No rule is applied here.

use crate::{Destination, Host};
use prx_core::blocking::run_on_thread;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// Looks up the addresses of `destination`, without checking them against any rule.
pub async fn resolve(destination: &Destination) -> io::Result<Vec<SocketAddr>> {
    match &destination.host {
        Host::Address(address) => Ok(vec![SocketAddr::new(*address, destination.port)]),
        Host::Name(name) => {
            let query = (name.clone(), destination.port);
            run_on_thread("look up the name", move || query.to_socket_addrs().map(Vec::from_iter)).await?
        }
    }
}

/// Connects to the first of `addresses` that answers, so that a broken IPv6 route does not stall every call.
pub(crate) async fn connect(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut waiting = addresses.into_iter();
    let mut attempts = JoinSet::new();
    let mut last_error = io::Error::other("the name has no address");
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect(address));
        }
        tokio::select! {
            attempt = attempts.join_next() => match attempt.transpose()? {
                Some(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
                Some(Err(error)) => last_error = error,
                None => return Err(last_error),
            },
            () = tokio::time::sleep(HEAD_START), if waiting.len() > 0 => {}
        }
    }
}
