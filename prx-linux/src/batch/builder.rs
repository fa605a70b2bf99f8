//! The steps and the data of a batch, and their encoding.

use prx_supervisor::kernel::Errno;
use prx_supervisor::protocol::{
    Argument, DescriptorSlot, ErrorPolicy, Frame, Operation, PathListSlot, STEP_BYTES, Step,
};
use std::ffi::OsStr;
use std::fmt;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

/// System calls to be made in order, up to the first that fails.
#[derive(Default)]
pub struct SyscallBatch<'a> {
    pub(crate) steps: Vec<Step>,
    data: Vec<u8>,
    pub(crate) fds: Vec<BorrowedFd<'a>>,
    /// Each with the index of the first step that it applies to.
    pub(crate) labels: Vec<(usize, StepLabel)>,
    /// A NUL would truncate a name, so such a batch is not sent.
    pub(crate) has_nul: bool,
}

/// What some steps are for, to name in an error.
pub(crate) struct StepLabel {
    operation: &'static str,
    path: Option<PathBuf>,
    /// Whether these steps fail only if the host does not allow them.
    pub is_host_dependent: bool,
}

impl fmt::Display for StepLabel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => write!(formatter, "{} {path:?}", self.operation),
            None => formatter.write_str(self.operation),
        }
    }
}

/// A descriptor in the supervisor. It is valid in the batch that opened it.
#[derive(Debug, Clone, Copy)]
pub struct Handle(pub(super) Argument);

impl Handle {
    /// The working directory, or the root for an absolute path.
    pub const CWD: Self = Self(Argument::Number { value: (libc::AT_FDCWD as i64).cast_unsigned() });
}

/// An integer as an argument. A negative one is sign-extended.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a register holds the low 64 bits")]
pub(super) fn number(value: impl Into<i128>) -> Argument {
    Argument::Number { value: value.into() as u64 }
}

impl<'a> SyscallBatch<'a> {
    /// Names what the next steps do, as in "cannot `operation` `path`".
    pub fn label_steps(&mut self, operation: &'static str, path: &Path) {
        let label = StepLabel { operation, path: Some(path.to_owned()), is_host_dependent: false };
        self.labels.push((self.steps.len(), label));
    }

    /// Names steps that fail only if the host does not allow them.
    pub fn label_host_steps(&mut self, operation: &'static str) {
        self.labels.push((self.steps.len(), StepLabel { operation, path: None, is_host_dependent: true }));
    }

    /// Lets the last step fail with `errno`. Steps that use its result are then skipped.
    pub fn tolerate_error(&mut self, errno: i32) {
        self.set_error_policy(ErrorPolicy::Tolerate { errno: Errno(errno.unsigned_abs()) });
    }

    /// Makes it a failure if the last step succeeds.
    pub fn expect_failure(&mut self) {
        self.set_error_policy(ErrorPolicy::RequireFailure);
    }

    /// Lets every step that `add_steps` adds fail in any way.
    pub fn ignore_errors<R>(&mut self, add_steps: impl FnOnce(&mut Self) -> R) -> R {
        let first_index = self.steps.len();
        let result = add_steps(self);
        for step in self.steps.iter_mut().skip(first_index) {
            step.error_policy = ErrorPolicy::TolerateAny;
        }
        result
    }

    fn set_error_policy(&mut self, policy: ErrorPolicy) {
        if let Some(step) = self.steps.last_mut() {
            step.error_policy = policy;
        }
    }

    /// Passes a descriptor to the supervisor. One batch can take four.
    pub fn pass_descriptor(&mut self, fd: BorrowedFd<'a>) -> Handle {
        self.fds.push(fd);
        Handle(self.add_step(Operation::TakeDescriptor, &[]))
    }

    /// Closes a descriptor. Growing a shared table past 64 of them takes milliseconds, so none is left open for long.
    pub fn close(&mut self, handle: Handle) {
        self.add_syscall(libc::SYS_close, &[handle.0]);
    }

    pub(crate) fn report_ready(&mut self, sends_network: bool) {
        self.add_step(Operation::ReportReady { sends_network }, &[]);
    }

    pub(crate) fn send_descriptor(&mut self, handle: Handle) {
        self.add_step(Operation::SendDescriptor, &[handle.0]);
    }

    /// Leaves `paths` with the supervisor, until the end of the next command.
    pub(crate) fn store_paths(&mut self, slot: PathListSlot, paths: impl IntoIterator<Item = impl AsRef<Path>>) {
        let mut list = Vec::new();
        for path in paths {
            let bytes = path.as_ref().as_os_str().as_encoded_bytes();
            self.has_nul |= bytes.contains(&0);
            list.extend_from_slice(bytes);
            list.push(0);
        }
        let list = self.add_bytes(&list);
        self.add_step(Operation::StorePathList { slot }, &[list]);
    }

    pub(super) fn store_descriptor(&mut self, slot: DescriptorSlot, handle: Handle) {
        self.add_step(Operation::StoreDescriptor { slot }, &[handle.0]);
    }

    pub(super) fn add_syscall(&mut self, number: libc::c_long, arguments: &[Argument]) -> Argument {
        self.add_step(Operation::Syscall { number: u32::try_from(number).unwrap_or(u32::MAX) }, arguments)
    }

    fn add_step(&mut self, operation: Operation, arguments: &[Argument]) -> Argument {
        let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or_default());
        self.steps.push(Step { operation, error_policy: ErrorPolicy::RequireSuccess, arguments });
        Argument::StepResult { index: self.steps.len() as u64 - 1 }
    }

    /// Fills `byte_count` bytes at `byte_offset` in `data` with a value that is known only when the batch runs.
    pub(super) fn write_value(&mut self, data: Argument, byte_offset: usize, byte_count: u8, value: Argument) {
        if let Argument::Data { offset } = data {
            let target = Argument::Data { offset: offset + byte_offset as u64 };
            self.add_step(Operation::WriteValue { byte_count }, &[target, value]);
        }
    }

    /// Adds data, followed by at least one NUL, and returns its address.
    pub(super) fn add_bytes(&mut self, bytes: &[u8]) -> Argument {
        let offset = self.data.len() as u64;
        self.data.extend_from_slice(bytes);
        self.data.resize((self.data.len() + 1).next_multiple_of(8), 0);
        Argument::Data { offset }
    }

    pub(super) fn add_words(&mut self, words: &[u64]) -> Argument {
        let offset = self.data.len() as u64;
        self.data.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
        Argument::Data { offset }
    }

    pub(super) fn add_string(&mut self, text: impl AsRef<OsStr>) -> Argument {
        let bytes = text.as_ref().as_encoded_bytes();
        self.has_nul |= bytes.contains(&0);
        self.add_bytes(bytes)
    }

    pub(crate) fn count_bytes(&self) -> usize {
        self.steps.len() * STEP_BYTES + self.data.len()
    }

    /// The batch behind the frame of its request.
    pub(crate) fn encode(&self, request: &[u8]) -> Vec<u8> {
        let mut message = Vec::with_capacity(request.len() + self.count_bytes());
        message.extend_from_slice(request);
        for step in &self.steps {
            message.extend_from_slice(&Frame::<STEP_BYTES>::encode(step).0);
        }
        message.extend_from_slice(&self.data);
        message
    }
}
