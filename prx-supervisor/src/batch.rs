//! Receives batches of system calls, and runs them.

use crate::kernel::constants::{__NR_madvise, EINVAL, EPERM, MADV_DONTNEED};
use crate::kernel::socket::SocketAddress;
use crate::kernel::syscalls::narrow;
use crate::kernel::{Errno, IntoRegister, Result, make_syscall};
use crate::protocol::channel::{CONTROL_FD, ReceivedDescriptors, receive_bytes, send_reply};
use crate::protocol::{Argument, BatchHeader, DescriptorSlot, ErrorPolicy, Frame, Operation, Reply, Step};
use crate::protocol::{MAX_BATCH_BYTES, STEP_BYTES};
use crate::shared_state::{get_descriptor, store_descriptor, store_path_list};

/// The largest page size of any supported kernel.
const MAX_PAGE_BYTES: usize = 64 << 10;

/// A step's frame. Once the step has run, it holds the step's result instead: an `Option<u64>`.
type StepFrame = Frame<STEP_BYTES>;

/// The memory that batches are received into. Pages that are not touched cost nothing.
#[repr(C, align(8))]
struct InboxMemory([u8; MAX_BATCH_BYTES]);

static mut INBOX_MEMORY: InboxMemory = InboxMemory([0; _]);

/// Allocates batches one after another, since an earlier one may still be running or hold a path list.
pub struct Inbox {
    used_bytes: usize,
}

impl Inbox {
    /// # Safety
    /// There must be no other.
    pub unsafe fn new() -> Self {
        Self { used_bytes: 0 }
    }

    /// Reads the batch that follows a request.
    pub fn receive_batch(&mut self, header: BatchHeader, fds: ReceivedDescriptors) -> Result<Batch> {
        let (byte_count, step_count) = (header.byte_count as usize, header.step_count as usize);
        if byte_count > MAX_BATCH_BYTES - self.used_bytes || byte_count % 8 != 0 || step_count > byte_count / STEP_BYTES
        {
            return Err(Errno(EINVAL));
        }
        let start = (&raw mut INBOX_MEMORY).cast::<u8>().wrapping_add(self.used_bytes);
        // SAFETY: this part of the memory is in bounds, and no batch uses it.
        receive_bytes(CONTROL_FD, unsafe { core::slice::from_raw_parts_mut(start, byte_count) }, 0)?;
        self.used_bytes += byte_count;
        Ok(Batch { steps: start.cast(), step_count, first_step_number: header.first_step_number, fds })
    }

    /// Frees every batch, and the pages of a long command line.
    ///
    /// # Safety
    /// No batch and no stored path list may be used afterwards.
    pub unsafe fn clear(&mut self) {
        let start = (&raw mut INBOX_MEMORY).expose_provenance();
        let first_page = start.next_multiple_of(MAX_PAGE_BYTES) + MAX_PAGE_BYTES;
        let byte_count = (start + self.used_bytes).saturating_sub(first_page) / MAX_PAGE_BYTES * MAX_PAGE_BYTES;
        if byte_count > 0 {
            // SAFETY: these whole pages lie inside the memory.
            let _ = unsafe { syscall!(__NR_madvise, first_page, byte_count, MADV_DONTNEED) };
        }
        self.used_bytes = 0;
    }
}

/// A batch in the inbox, with the descriptors that came with it.
pub struct Batch {
    steps: *mut StepFrame,
    step_count: usize,
    first_step_number: u64,
    fds: ReceivedDescriptors,
}

// SAFETY: a batch is the only user of its part of the inbox.
unsafe impl Send for Batch {}

impl Batch {
    /// Runs the steps in order. It reports the first failure to prx, and returns it.
    pub fn run(self) -> Result<()> {
        let data_address = self.steps.wrapping_add(self.step_count).expose_provenance();
        // SAFETY: the inbox holds `step_count` frames here, which only this batch uses.
        let frames = unsafe { core::slice::from_raw_parts_mut(self.steps, self.step_count) };
        let mut fds = self.fds.into_iter().flatten();
        for (index, step_number) in (0..frames.len()).zip(self.first_step_number..=u64::MAX) {
            let Some((results, [frame, ..])) = frames.split_at_mut_checked(index) else { break };
            match run_step(frame, results, data_address, &mut fds) {
                Ok(result) => *frame = Frame::encode(&result.map(|value| value as u64)),
                Err(errno) => {
                    send_reply(Reply::StepFailed { step_number, errno }, None);
                    return Err(errno);
                }
            }
        }
        Ok(())
    }
}

/// Returns `None` for a step whose failure is tolerated, or that uses the result of one.
fn run_step(
    frame: &StepFrame,
    results: &[StepFrame],
    data_address: usize,
    fds: &mut impl Iterator<Item = i32>,
) -> Result<Option<usize>> {
    let step: Step = frame.decode().ok_or(Errno(EINVAL))?;
    let mut registers = [0; 6];
    for (register, argument) in registers.iter_mut().zip(step.arguments) {
        *register = match argument {
            Argument::Number { value } => value.into_register(),
            Argument::Data { offset } => data_address + offset.into_register(),
            Argument::Stored { slot } => get_descriptor(slot).unwrap_or(-1).into_register(),
            Argument::StepResult { index } => {
                let result = results.get(index.into_register()).and_then(Frame::decode::<Option<u64>>);
                let Some(value) = result.ok_or(Errno(EINVAL))? else { return Ok(None) };
                value.into_register()
            }
        };
    }
    match (perform_operation(step.operation, registers, fds), step.error_policy) {
        (Ok(_), ErrorPolicy::RequireFailure) => Err(Errno(EPERM)),
        (Ok(value), _) => Ok(Some(value)),
        (Err(_), ErrorPolicy::TolerateAny | ErrorPolicy::RequireFailure) => Ok(None),
        (Err(actual), ErrorPolicy::Tolerate { errno }) if actual == errno => Ok(None),
        (Err(errno), _) => Err(errno),
    }
}

fn perform_operation(operation: Operation, registers: [usize; 6], fds: &mut impl Iterator<Item = i32>) -> Result {
    let [first, second, ..] = registers;
    match operation {
        // SAFETY: prx builds each address from the batch's own data.
        Operation::Syscall { number } => return unsafe { make_syscall(number, registers) },
        Operation::TakeDescriptor => return fds.next().map(IntoRegister::into_register).ok_or(Errno(EINVAL)),
        Operation::WriteValue { byte_count } => {
            let bytes = second.to_le_bytes();
            // SAFETY: prx aims the write at space that it has left in the batch's data.
            unsafe { (first as *mut u8).copy_from(bytes.as_ptr(), bytes.len().min(byte_count.into())) };
        }
        Operation::StoreDescriptor { slot } => store_descriptor(slot, narrow(first)?).ok_or(Errno(EINVAL))?,
        // SAFETY: prx passes a list in the batch's data, which lasts until the inbox is cleared.
        Operation::StorePathList { slot } => unsafe { store_path_list(slot, first) }.ok_or(Errno(EINVAL))?,
        Operation::ReportReady { sends_network } => {
            let address = get_descriptor(DescriptorSlot::ProxyListener).map(SocketAddress::read_local).transpose()?;
            let network = get_descriptor(DescriptorSlot::Network).filter(|_| sends_network);
            send_reply(Reply::Ready { proxy_port: address.map(|address| address.get_port()) }, network);
        }
        Operation::SendDescriptor => send_reply(Reply::Descriptor, Some(narrow(first)?)),
    }
    Ok(0)
}
