//! The Landlock ruleset, and what each version of Landlock can police.

use landlock::{ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, Scope};
use prx_core::backend::BackendError;
use prx_linux::SetupError;
use prx_linux::root::Right;
use std::os::fd::OwnedFd;

/// The kernel's version of Landlock.
#[derive(Debug, Clone, Copy)]
pub struct Abi(ABI);

impl Abi {
    pub fn detect() -> Result<Self, BackendError> {
        prx_linux::host::get_landlock_abi().map(|abi| Self(abi.into())).map_err(|error| {
            BackendError::Unavailable(format!(
                "the kernel offers no Landlock ({error}); it takes Linux 5.13 or later, with landlock in the lsm= boot option"
            ))
        })
    }

    pub fn guards_truncation(self) -> bool {
        self.0 >= ABI::V3
    }

    pub fn scopes_signals(self) -> bool {
        self.0 >= ABI::V6
    }

    pub fn guards_unix_sockets(self) -> bool {
        self.0 >= ABI::V9
    }

    /// Whether the kernel counts a user's tasks for each user namespace apart, which came soon after Landlock did.
    pub fn counts_tasks_by_namespace(self) -> bool {
        self.0 >= ABI::V2
    }

    /// A ruleset that forbids all that this version can. `has_own_network` leaves abstract sockets to the network
    /// namespace, which other sandboxes of the session may have joined.
    pub fn create_ruleset(self, has_own_network: bool) -> Result<RulesetCreated, SetupError> {
        let create = || {
            let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
            ruleset = ruleset.handle_access(AccessFs::from_all(self.0))?;
            if self.scopes_signals() {
                ruleset =
                    ruleset.scope(if has_own_network { Scope::Signal.into() } else { Scope::from_all(ABI::V6) })?;
            }
            ruleset.create()
        };
        create().map_err(to_setup_error)
    }

    /// What `right` comes to, on a directory or on another kind of file.
    pub fn get_access(self, right: Right, is_dir: bool) -> BitFlags<AccessFs> {
        let read = AccessFs::from_read(ABI::V1);
        let requested = match right {
            Right::List => AccessFs::ReadDir.into(),
            Right::Read => read,
            Right::ReadAndConnect => read | AccessFs::ResolveUnix,
            Right::Device => AccessFs::ReadFile | AccessFs::ReadDir | AccessFs::WriteFile | AccessFs::IoctlDev,
            Right::Write => AccessFs::from_all(self.0) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
        };
        requested & if is_dir { AccessFs::from_all(self.0) } else { AccessFs::from_file(self.0) }
    }

    /// The same as the kernel's bits.
    pub fn get_bits(self, right: Right, is_dir: bool) -> u64 {
        self.get_access(right, is_dir).bits()
    }
}

pub fn into_descriptor(ruleset: RulesetCreated) -> Result<OwnedFd, SetupError> {
    Option::from(ruleset).ok_or_else(|| to_setup_error("the kernel took none of it"))
}

fn to_setup_error(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> SetupError {
    SetupError {
        operation: "make a Landlock ruleset".into(),
        is_host_refusal: false,
        source: std::io::Error::other(cause),
    }
}
