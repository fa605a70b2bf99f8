//! The Firejail backend. Firejail is setuid, so it works where an ordinary user is refused namespaces.
//!
//! Root gets every guarantee, and an ordinary user all but `private_tmp`. Inside what it takes for another sandbox,
//! Firejail runs its program unconfined. That program is only prx's supervisor, and no command starts before prx has
//! seen the namespaces and mounts for itself.
#![forbid(unsafe_code)]

mod as_root;
mod as_user;
mod layout;
mod options;
mod profile;
mod verification;

use options::{OptionContext, Options};
use prx_core::backend::{Backend, BackendError, BackendProfile, Sandbox, SharedNetwork};
use prx_core::config::SandboxConfig;
use prx_core::plan::{Network, Plan};
use prx_core::{Guarantee, async_trait};
use prx_linux::batch::Handle;
use prx_linux::confinement::FILE_CAPABILITIES;
pub use prx_linux::hosted::Invocation;
use prx_linux::hosted::{HostedSupervisor, find_tool};
use prx_linux::seccomp::Processes;
use prx_linux::{
    Confinement, Filter, NetworkOwnership, ReuseSettings, SandboxProperties, Supervisor, SyscallBatch, host, identity,
};
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

const ARGUMENTS: [&str; 15] = [
    "--quiet",
    "--ipc-namespace",
    // Firejail's own process is PID 1. Without this it would wait for whatever a killed supervisor left.
    "--deterministic-shutdown",
    // What Firejail hides or locks unasked may be the workspace. The plan decides instead.
    "--allusers",
    "--writable-var",
    "--writable-var-log",
    "--keep-var-tmp",
    "--writable-run-user",
    // Without the first, Firejail writes a sound configuration into the real home.
    "--nosound",
    "--no3d",
    "--novideo",
    "--nodvd",
    "--notv",
    "--nou2f",
    "--noinput",
];

/// What Firejail says when a mount of the host's has come between one of its own and the check of it.
const MOUNT_RACE_MESSAGE: &str = "last mount name";
const ATTEMPTS: usize = 5;

/// The backend.
#[derive(Debug, Default)]
pub struct Firejail {
    arguments: Vec<String>,
}

/// All that is settled before Firejail runs.
struct PreparedInvocation {
    invocation: Invocation,
    options: Options,
    /// The private home of an ordinary user.
    home: Option<PathBuf>,
}

impl Firejail {
    /// The backend, with the `firejail_args` setting. It looks for `firejail` on `PATH` for each sandbox.
    pub fn new(arguments: Vec<String>) -> Self {
        Self { arguments }
    }

    /// The command line that makes the sandbox of `plan`. With a program added to it, it can be run by hand for as
    /// long as the value is kept.
    pub fn invocation(&self, plan: &Plan) -> Result<Invocation, BackendError> {
        Ok(self.prepare_invocation(plan, false)?.invocation)
    }

    fn prepare_invocation(&self, plan: &Plan, joins_network: bool) -> Result<PreparedInvocation, BackendError> {
        let (is_root, has_open_network) = (is_root(), plan.network == Network::Open);
        let has_host_tmp = !plan.attainable.has(Guarantee::PrivateTmp);
        let options = Options::check(&self.arguments, OptionContext { is_root, has_open_network, has_host_tmp })?;
        let program = find_tool("firejail", "firejail", plan)?;
        let mut invocation = Invocation { program, arguments: ARGUMENTS.map(Into::into).into(), resources: Vec::new() };
        if !has_open_network && !joins_network {
            invocation.arguments.push("--net=none".into());
        }
        let home = if is_root {
            invocation.arguments.extend(as_root::ARGUMENTS.map(OsString::from));
            None
        } else {
            Some(as_user::describe_mounts(&mut invocation, plan)?)
        };
        invocation.arguments.extend(options.passed.iter().map(OsString::from));
        Ok(PreparedInvocation { invocation, options, home })
    }

    /// Firejail checks each mount by the last line of the mount table, so it gives up if the host mounts anything
    /// at that moment, as Docker does for each container.
    async fn build_sandbox(
        &self,
        plan: &Plan,
        beside: Option<&SharedNetwork>,
    ) -> Result<Box<dyn Sandbox>, BackendError> {
        for _ in 1..ATTEMPTS {
            match self.try_build_sandbox(plan, beside).await {
                Err(error) if error.to_string().contains(MOUNT_RACE_MESSAGE) => {}
                built => return built,
            }
        }
        self.try_build_sandbox(plan, beside).await
    }

    async fn try_build_sandbox(
        &self,
        plan: &Plan,
        beside: Option<&SharedNetwork>,
    ) -> Result<Box<dyn Sandbox>, BackendError> {
        host::check_process_listing().map_err(|why| BackendError::Unavailable(why.into()))?;
        let PreparedInvocation { invocation, options, home } = self.prepare_invocation(plan, beside.is_some())?;
        let joined = beside.map(|network| network.net.as_fd());
        let works_for_owner = identity::find_foreign_owner(plan).is_some() && !options.drops_capabilities;
        let confinement = build_confinement(plan, works_for_owner);
        let confine = |supervisor: &mut Supervisor| supervisor.delegate_batch(confinement.build_batch());
        let started = HostedSupervisor::start(invocation, joined.as_slice(), plan, confine).await;
        let mut hosted = started.map_err(|error| options.explain_start_error(error))?;
        let mut properties = match home {
            Some(home) => as_user::finish(&mut hosted, plan, home, confinement)?,
            None => {
                let private_trees = as_root::add_mounts(&mut hosted, plan)?;
                let has_own_network = plan.network != Network::Open && beside.is_none();
                let network = if has_own_network { NetworkOwnership::Own } else { NetworkOwnership::Shared };
                // The user's own options may be meant for one command.
                let reuse = options.passed.is_empty().then(|| ReuseSettings::with_mounts(plan, private_trees, network));
                SandboxProperties { reuse, ..SandboxProperties::with_full_isolation(plan, confinement) }
            }
        };
        if let Some(argument) = options.against_loopback {
            properties.enforced = properties.enforced.with(Guarantee::Loopback, false);
            let why = format!("firejail_args has `{argument}`; add unix and inet to it");
            properties.gaps.push((Guarantee::Loopback, why));
        }

        let mut last = SyscallBatch::default();
        // PID 1 has no filter, and holds the control socket.
        last.label_host_steps("keep the command from tracing Firejail, which needs fs.suid_dumpable not to be 1");
        last.open((Handle::CWD, Path::new("/proc/1/environ")));
        last.expect_failure();
        Ok(Box::new(hosted.finish(last, plan, properties).await?))
    }
}

#[async_trait]
impl Backend for Firejail {
    fn name(&self) -> &str {
        "firejail"
    }

    fn get_profile(&self, _config: &SandboxConfig) -> BackendProfile {
        let mut profile = BackendProfile::default();
        profile.allow_network = self.arguments.iter().any(|argument| argument.trim() == "--net=none").then_some(false);
        profile
    }

    async fn prepare(&self, plan: &Plan) -> Result<Box<dyn Sandbox>, BackendError> {
        self.build_sandbox(plan, None).await
    }

    async fn prepare_beside(&self, plan: &Plan, network: &SharedNetwork) -> Result<Box<dyn Sandbox>, BackendError> {
        self.build_sandbox(plan, (is_root() && plan.network != Network::Open).then_some(network)).await
    }

    /// An ordinary user's sandbox has the host's own top level, which may gain a directory while it waits.
    fn prepares_ahead(&self) -> bool {
        is_root()
    }
}

/// What takes the command's rights away.
fn build_confinement(plan: &Plan, works_for_owner: bool) -> Confinement {
    let mut filter = Filter::new(plan);
    // The supervisor and Firejail's PID 1 have the command's user, so the broker keeps signals from them.
    filter.processes = Processes::Shared { signals_are_scoped: false, broker: true };
    let retained_capabilities = if works_for_owner { FILE_CAPABILITIES } else { 0 };
    Confinement { filter, retained_capabilities, ..Confinement::default() }
}

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
