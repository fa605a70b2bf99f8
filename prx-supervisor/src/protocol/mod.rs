//! What prx and a supervisor send each other over the control socket. Both sides come from one build, so the protocol
//! has no version.

#[macro_use]
mod codec;
pub mod channel;
mod messages;
mod step;

pub use codec::{Frame, Wire};
pub use messages::{BatchHeader, CommandEnd, CommandSettings, ExceededLimit, LowDisk, Reply, Request};
pub use messages::{MAX_BATCH_BYTES, MAX_MONITORED_DIRECTORIES, MESSAGE_BYTES};
pub use step::{Argument, DescriptorSlot, ErrorPolicy, Operation, PathListSlot, Step};
pub use step::{MAX_MEMORY_DIRECTORIES, STEP_BYTES};
