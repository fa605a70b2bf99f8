//! Reads `/proc` without allocating.

use crate::kernel::Result;
use crate::kernel::constants::{__NR_fsconfig, __NR_fsmount, __NR_fsopen, AT_FDCWD, FSCONFIG_CMD_CREATE};
use crate::kernel::constants::{FSMOUNT_CLOEXEC, FSOPEN_CLOEXEC, O_DIRECTORY, O_RDONLY};
use crate::kernel::constants::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use crate::kernel::syscalls::{Fd, get_own_pid, numeric_syscall, read_link, to_c_str};
use core::ffi::CStr;

/// A short path, such as one under `/proc`. `core::fmt` would link panic paths.
#[derive(Clone, Copy)]
pub struct ShortPath {
    bytes: [u8; 64],
    length: usize,
}

impl ShortPath {
    pub const EMPTY: Self = Self { bytes: [0; _], length: 0 };

    /// The path of `name`, which starts with a slash, in the directory of `task`.
    pub fn in_task(task: u32, name: &str) -> Self {
        Self::EMPTY.push_number(task.into()).push_str(name)
    }

    pub fn push_str(self, text: &str) -> Self {
        text.bytes().fold(self, Self::push_byte)
    }

    pub fn push_number(self, number: u64) -> Self {
        let path = if number >= 10 { self.push_number(number / 10) } else { self };
        path.push_byte(b'0' + u8::try_from(number % 10).unwrap_or(0))
    }

    fn push_byte(mut self, byte: u8) -> Self {
        if let Some(target) = self.bytes.get_mut(self.length) {
            (*target, self.length) = (byte, self.length + 1);
        }
        self
    }

    /// Empty if the path was too long.
    pub fn as_c_str(&self) -> &CStr {
        to_c_str(&self.bytes).unwrap_or_default()
    }
}

/// The lines of a task's `status` file that matter here.
#[derive(Default, Clone, Copy)]
pub struct TaskStatus {
    pub pid: u32,
    pub parent_pid: u32,
    pub is_zombie: bool,
    pub thread_count: u64,
    /// Anonymous memory, resident or swapped. Pages that it shares with a relative are counted in full.
    pub private_bytes: u64,
    pub shared_bytes: u64,
    /// Page tables and huge pages, which no other figure covers.
    pub other_bytes: u64,
}

/// The fields of a process's `stat` file that matter here.
pub struct ProcessStat {
    /// Whether its first thread runs, or waits for a processor or the disk.
    pub is_runnable: bool,
    /// Whether it still runs its parent's program, in its parent's memory.
    pub is_before_exec: bool,
    /// The CPU time of its threads and its reaped children.
    pub cpu_ticks: u64,
}

/// An open `/proc` of the supervisor's own PID namespace.
pub struct Procfs(pub Fd);

impl Procfs {
    pub fn open() -> Result<Self> {
        let mounted = if get_own_pid() == 1 { Self::mount().ok() } else { None };
        mounted.map_or_else(|| Fd::open(AT_FDCWD, c"/proc", O_DIRECTORY), Ok).map(Self)
    }

    /// The command's `/proc` hides some processes, so the supervisor mounts one for itself where it may.
    fn mount() -> Result<Fd> {
        // SAFETY: the name ends in NUL.
        let context = Fd::from_result(unsafe { syscall!(__NR_fsopen, c"proc", FSOPEN_CLOEXEC) })?;
        numeric_syscall!(__NR_fsconfig, context.0, FSCONFIG_CMD_CREATE)?;
        let attributes = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC;
        Fd::from_result(numeric_syscall!(__NR_fsmount, context.0, FSMOUNT_CLOEXEC, attributes))
    }

    pub fn open_file(&self, path: ShortPath) -> Result<Fd> {
        Fd::open(self.0.0, path.as_c_str(), O_RDONLY)
    }

    pub fn read_status(&self, task: u32) -> Result<TaskStatus> {
        let mut status = TaskStatus::default();
        for_each_field(&self.open_file(ShortPath::in_task(task, "/status"))?, |key, value| match key {
            b"Tgid:" => status.pid = parse_id(value),
            b"PPid:" => status.parent_pid = parse_id(value),
            b"State:" => status.is_zombie = matches!(value.first(), Some(b'Z' | b'X')),
            b"Threads:" => status.thread_count = parse_number(value),
            b"RssAnon:" | b"VmSwap:" => status.private_bytes += parse_number(value) << 10,
            b"RssShmem:" => status.shared_bytes = parse_number(value) << 10,
            b"VmPTE:" | b"HugetlbPages:" => status.other_bytes += parse_number(value) << 10,
            _ => {}
        })?;
        Ok(status)
    }

    /// A running thread of `pid`, and its status. A process whose first thread has exited looks like a zombie.
    pub fn find_live_thread(&self, pid: u32) -> Option<(u32, TaskStatus)> {
        let status = self.read_status(pid).ok()?;
        if !status.is_zombie {
            return Some((pid, status));
        }
        let mut found = None;
        if status.thread_count > 1 {
            let check_thread = |thread| Some((thread, self.read_status(thread).ok().filter(|it| !it.is_zombie)?));
            let threads = ShortPath::in_task(pid, "/task");
            let _ = self.for_each_numbered_entry(threads, |thread| found = found.or_else(|| check_thread(thread)));
        }
        found
    }

    /// `None` if the process is gone.
    pub fn read_stat(&self, pid: u32) -> Option<ProcessStat> {
        const PF_FORKNOEXEC: u64 = 0x40;
        let mut line = [0; 512];
        self.open_file(ShortPath::in_task(pid, "/stat")).and_then(|file| file.read(&mut line)).ok()?;
        // The name can hold any character, so fields are counted from its closing parenthesis.
        let after_name = line.get(line.iter().rposition(|&byte| byte == b')')?..)?;
        let mut fields = after_name.split(|&byte| byte == b' ');
        let is_runnable = matches!(fields.nth(1)?, b"R" | b"D");
        let is_before_exec = parse_number(fields.nth(5)?) & PF_FORKNOEXEC != 0;
        let cpu_ticks = fields.skip(4).take(4).map(parse_number).fold(0, u64::wrapping_add);
        Some(ProcessStat { is_runnable, is_before_exec, cpu_ticks })
    }

    /// Visits each entry of `directory` whose name is a number.
    pub fn for_each_numbered_entry(&self, directory: ShortPath, mut visit: impl FnMut(u32)) -> Result<()> {
        self.open_file(directory)?.for_each_entry(|name| {
            if name.to_bytes().first().is_some_and(u8::is_ascii_digit) {
                visit(parse_id(name.to_bytes()));
            }
            Ok(())
        })
    }

    pub fn for_each_child(&self, pid: u32, mut visit: impl FnMut(u32)) -> Result<()> {
        self.for_each_numbered_entry(ShortPath::in_task(pid, "/task"), |thread| {
            let path = ShortPath::in_task(pid, "/task/").push_number(thread.into()).push_str("/children");
            let visit_child = |text: &[u8]| {
                // As a signal's target, neither 0 nor 1 would name one child.
                if let child @ 2.. = parse_id(text) {
                    visit(child);
                }
            };
            let _ = self.open_file(path).and_then(|children| for_each_record(&children, b' ', visit_child));
        })
    }

    /// Visits each descriptor of `pid` with its path here, and the start of its target.
    pub fn for_each_descriptor(&self, pid: u32, mut visit: impl FnMut(u32, &CStr, &[u8])) {
        let _ = self.for_each_numbered_entry(ShortPath::in_task(pid, "/fd"), |fd| {
            let path = ShortPath::in_task(pid, "/fd/").push_number(fd.into());
            if let Ok(target) = read_link(self.0.0, path.as_c_str(), &mut [0; 40]) {
                visit(fd, path.as_c_str(), target);
            }
        });
    }
}

/// Visits the records of a file between separators. A record longer than the buffer is truncated.
fn for_each_record(file: &Fd, separator: u8, mut visit: impl FnMut(&[u8])) -> Result<()> {
    let mut buffer = [0_u8; 4096];
    let (mut buffered_count, mut is_skipping) = (0, false);
    loop {
        let length = file.read(buffer.get_mut(buffered_count..).unwrap_or_default())?;
        let end = buffered_count + length;
        let mut rest = buffer.get(..end).unwrap_or_default();
        while let Some((record, after)) = split_once(rest, |byte| byte == separator) {
            if !core::mem::take(&mut is_skipping) {
                visit(record);
            }
            rest = after;
        }
        let is_full = rest.len() == buffer.len();
        if (length == 0 || is_full) && !rest.is_empty() && !is_skipping {
            visit(rest);
        }
        if length == 0 {
            return Ok(());
        }
        is_skipping |= is_full;
        buffered_count = if is_full { 0 } else { rest.len() };
        for index in 0..buffered_count {
            if let (Some(byte), Some(target)) =
                (buffer.get(end - buffered_count + index).copied(), buffer.get_mut(index))
            {
                *target = byte;
            }
        }
    }
}

/// Visits the first word of each line, and the rest of that line.
pub fn for_each_field(file: &Fd, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
    for_each_record(file, b'\n', |line| {
        let (key, value) = split_once(line, |byte| byte.is_ascii_whitespace()).unwrap_or((line, &[]));
        visit(key, value.trim_ascii_start());
    })
}

fn split_once(bytes: &[u8], is_separator: impl Fn(u8) -> bool) -> Option<(&[u8], &[u8])> {
    let index = bytes.iter().position(|&byte| is_separator(byte))?;
    Some((bytes.get(..index)?, bytes.get(index + 1..)?))
}

/// The number that `text` starts with.
pub fn parse_number(text: &[u8]) -> u64 {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |value: u64, digit| value.wrapping_mul(10).wrapping_add((digit - b'0').into()))
}

fn parse_id(text: &[u8]) -> u32 {
    u32::try_from(parse_number(text)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::os::fd::IntoRawFd;
    use std::{format, string::String, vec::Vec};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_line_is_visited_once_however_long(lengths in proptest::collection::vec(1..9000_usize, 0..8)) {
            let file = tempfile::NamedTempFile::new().unwrap();
            let lines: Vec<String> =
                lengths.iter().map(|&length| ('a'..='z').cycle().take(length).collect()).collect();
            std::fs::write(&file, lines.join("\n")).unwrap();
            let mut visited = Vec::new();
            let fd = Fd(file.reopen().unwrap().into_raw_fd());
            for_each_record(&fd, b'\n', |line| visited.push(line.to_vec())).unwrap();
            let expected: Vec<_> = lines.iter().map(|line| &line.as_bytes()[..line.len().min(4096)]).collect();
            prop_assert_eq!(visited, expected);
        }

        #[test]
        fn short_path_formats_numbers(task: u32, inode: u64) {
            let path = ShortPath::in_task(task, "/fd/").push_number(inode);
            prop_assert_eq!(path.as_c_str().to_str().unwrap(), format!("{task}/fd/{inode}"));
        }
    }
}
