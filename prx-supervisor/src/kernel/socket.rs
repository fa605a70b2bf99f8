//! Socket addresses, and the system calls that take them.

use super::arch::{Errno, Result};
use super::constants::{__NR_accept4, __NR_bind, __NR_connect, __NR_getpeername, __NR_getsockname, __NR_getsockopt};
use super::constants::{AF_INET, AF_INET6, AF_UNIX, EINVAL, O_CLOEXEC};
use super::syscalls::{Fd, numeric_syscall, to_c_str};
use core::ffi::CStr;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The size of `struct sockaddr_storage`.
const MAX_ADDRESS_BYTES: usize = 128;

/// A socket address of any family. The bytes past `length` are zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SocketAddress {
    pub bytes: [u8; MAX_ADDRESS_BYTES],
    pub length: usize,
}

impl SocketAddress {
    pub const EMPTY: Self = Self { bytes: [0; MAX_ADDRESS_BYTES], length: 0 };

    /// `ip` and `port` for a socket of `family`. `EINVAL` if that family cannot express them.
    pub fn from_ip(family: u32, ip: IpAddr, port: u16) -> Result<Self> {
        let port = port.to_be_bytes();
        let from_v6 = |ip: Ipv6Addr| Self::from_fields(AF_INET6, &[&port, &[0; 4], &ip.octets(), &[0; 4]]);
        match (family, ip) {
            (AF_INET, IpAddr::V4(ip)) => Self::from_fields(AF_INET, &[&port, &ip.octets(), &[0; 8]]),
            (AF_INET6, IpAddr::V4(ip)) => from_v6(ip.to_ipv6_mapped()),
            (AF_INET6, IpAddr::V6(ip)) => from_v6(ip),
            _ => Err(Errno(EINVAL)),
        }
    }

    pub fn from_path(path: &CStr) -> Result<Self> {
        Self::from_fields(AF_UNIX, &[path.to_bytes()])
    }

    fn from_fields(family: u32, fields: &[&[u8]]) -> Result<Self> {
        let family = u16::try_from(family).map_err(|_| Errno(EINVAL))?.to_ne_bytes();
        let mut address = Self::EMPTY;
        for &byte in family.iter().chain(fields.iter().copied().flatten()) {
            *address.bytes.get_mut(address.length).ok_or(Errno(EINVAL))? = byte;
            address.length += 1;
        }
        Ok(address)
    }

    pub fn read_local(socket: i32) -> Result<Self> {
        Self::read(__NR_getsockname, socket)
    }

    pub fn read_peer(socket: i32) -> Result<Self> {
        Self::read(__NR_getpeername, socket)
    }

    fn read(syscall_number: u32, socket: i32) -> Result<Self> {
        let (mut bytes, mut length) = ([0; MAX_ADDRESS_BYTES], u32::try_from(MAX_ADDRESS_BYTES).unwrap_or(0));
        // SAFETY: the kernel writes at most `length` bytes.
        unsafe { syscall!(syscall_number, socket, &mut bytes, &mut length) }?;
        Ok(Self { bytes, length: (length as usize).min(MAX_ADDRESS_BYTES) })
    }

    pub fn get_family(&self) -> u32 {
        u16::from_ne_bytes([self.bytes[0], self.bytes[1]]).into()
    }

    pub fn get_port(&self) -> u16 {
        u16::from_be_bytes([self.bytes[2], self.bytes[3]])
    }

    /// An IPv4-mapped address is returned as IPv4.
    pub fn get_ip(&self) -> Option<IpAddr> {
        match self.get_family() {
            AF_INET => Some(Ipv4Addr::from_octets(*self.bytes.get(4..)?.first_chunk()?).into()),
            AF_INET6 => Some(Ipv6Addr::from_octets(*self.bytes.get(8..)?.first_chunk()?).to_canonical()),
            _ => None,
        }
    }

    /// The path of a Unix socket that is neither abstract nor unnamed.
    pub fn get_path(&self) -> Option<&CStr> {
        to_c_str(self.bytes.get(2..)?).filter(|path| self.get_family() == AF_UNIX && !path.is_empty())
    }

    pub fn bind(&self, socket: &Fd) -> Result {
        // SAFETY: the kernel reads no further than the array.
        unsafe { syscall!(__NR_bind, socket.0, &self.bytes, self.length.min(MAX_ADDRESS_BYTES)) }
    }

    pub fn connect(&self, socket: &Fd) -> Result {
        // SAFETY: the kernel reads no further than the array.
        unsafe { syscall!(__NR_connect, socket.0, &self.bytes, self.length.min(MAX_ADDRESS_BYTES)) }
    }
}

pub fn accept_connection(listener: i32) -> Result<Fd> {
    Fd::from_result(numeric_syscall!(__NR_accept4, listener, 0, 0, O_CLOEXEC))
}

/// Whether a boolean socket option is on.
pub fn is_option_set(socket: &Fd, level: u32, option: u32) -> bool {
    let (mut value, mut length) = (0_i32, 4_u32);
    // SAFETY: the kernel writes at most `length` bytes.
    unsafe { syscall!(__NR_getsockopt, socket.0, level, option, &mut value, &mut length) }.is_ok() && value != 0
}
