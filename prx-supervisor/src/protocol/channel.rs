//! Bytes and descriptors over the control socket, for both sides.

use super::codec::Frame;
use super::messages::{MESSAGE_BYTES, Reply};
use crate::kernel::constants::{__NR_recvmsg, __NR_sendmsg, EINTR, EPIPE, MSG_CMSG_CLOEXEC, MSG_DONTWAIT};
use crate::kernel::constants::{MSG_NOSIGNAL, SCM_RIGHTS, SOL_SOCKET};
use crate::kernel::syscalls::assert_kernel_layout;
use crate::kernel::{Errno, IntoRegister, Result};

/// The most descriptors that one message carries.
pub const MAX_DESCRIPTORS: usize = 4;

/// The descriptors that came with a message. The receiver owns them.
pub type ReceivedDescriptors = [Option<i32>; MAX_DESCRIPTORS];

/// The descriptor at which the supervisor keeps its end.
pub(crate) const CONTROL_FD: i32 = 3;

/// `struct msghdr`.
#[derive(Default)]
#[repr(C)]
struct MessageHeader {
    name: [usize; 2],
    vector_address: usize,
    vector_count: usize,
    control_address: usize,
    control_length: usize,
    flags: usize,
}
assert_kernel_layout!(MessageHeader, net::msghdr);

/// A `struct cmsghdr` that passes descriptors.
#[repr(C)]
struct ControlMessage {
    length: usize,
    level_and_type: [u32; 2],
    fds: [i32; MAX_DESCRIPTORS],
}

/// Sends all of `bytes`, with at most [`MAX_DESCRIPTORS`] `fds` attached to the first.
pub fn send_bytes(socket: i32, mut bytes: &[u8], mut fds: &[i32]) -> Result<()> {
    while !bytes.is_empty() {
        let control = ControlMessage {
            length: core::mem::offset_of!(ControlMessage, fds) + size_of::<i32>() * fds.len().min(MAX_DESCRIPTORS),
            level_and_type: [SOL_SOCKET, SCM_RIGHTS],
            fds: core::array::from_fn(|index| fds.get(index).copied().unwrap_or(-1)),
        };
        let vector = [bytes.into_register(), bytes.len()];
        let header = MessageHeader {
            vector_address: (&vector).into_register(),
            vector_count: 1,
            control_address: (&control).into_register(),
            control_length: if fds.is_empty() { 0 } else { control.length },
            ..MessageHeader::default()
        };
        // SAFETY: the addresses in `header` are of live values.
        match unsafe { syscall!(__NR_sendmsg, socket, &header, MSG_NOSIGNAL) } {
            Ok(sent_count) => (bytes, fds) = (bytes.get(sent_count..).unwrap_or_default(), &[]),
            Err(Errno(EINTR)) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

/// Fills `buffer`. A closed socket is `EPIPE`.
pub(crate) fn receive_bytes(socket: i32, mut buffer: &mut [u8], flags: u32) -> Result<ReceivedDescriptors> {
    let mut fds = [None; MAX_DESCRIPTORS];
    while !buffer.is_empty() {
        let mut control = ControlMessage { length: 0, level_and_type: [0; 2], fds: [-1; MAX_DESCRIPTORS] };
        let vector = [(&mut *buffer).into_register(), buffer.len()];
        let mut header = MessageHeader {
            vector_address: (&vector).into_register(),
            vector_count: 1,
            control_address: (&mut control).into_register(),
            control_length: size_of::<ControlMessage>(),
            ..MessageHeader::default()
        };
        // SAFETY: the addresses in `header` are of live values of the stated sizes.
        match unsafe { syscall!(__NR_recvmsg, socket, &mut header, flags | MSG_CMSG_CLOEXEC) } {
            Ok(0) => return Err(Errno(EPIPE)),
            Ok(length) => buffer = buffer.get_mut(length..).unwrap_or_default(),
            Err(Errno(EINTR)) => {}
            Err(errno) => return Err(errno),
        }
        if control.level_and_type == [SOL_SOCKET, SCM_RIGHTS] {
            fds = control.fds.map(|fd| (fd >= 0).then_some(fd));
        }
    }
    Ok(fds)
}

/// Receives a reply without blocking. One is written in one piece, so it is never read in part. `None` is a frame
/// that does not decode.
pub fn try_receive_reply(socket: i32) -> Result<(Option<Reply>, ReceivedDescriptors)> {
    let mut frame = Frame([0; MESSAGE_BYTES]);
    let fds = receive_bytes(socket, &mut frame.0, MSG_DONTWAIT)?;
    Ok((frame.decode(), fds))
}

/// Sends a reply on `socket`. If prx is gone, the supervisor learns that from its next read.
pub fn send_reply_on(socket: i32, reply: Reply, fd: Option<i32>) {
    let _ = send_bytes(socket, &Frame::<MESSAGE_BYTES>::encode(&reply).0, fd.as_slice());
}

pub(crate) fn send_reply(reply: Reply, fd: Option<i32>) {
    send_reply_on(CONTROL_FD, reply, fd);
}
