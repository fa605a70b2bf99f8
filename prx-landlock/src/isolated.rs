//! The sandbox in namespaces of its own, which gives every guarantee.
//!
//! Two processes build it at once. The supervisor makes the mounts, while the process that will become the command
//! makes the network and compiles the seccomp filter. `run_batch` goes to the first and `delegate_batch` to the second.
//! Neither waits: `delegate_with_report` asks for a reply, which `wait_until_ready` receives.
//!
//! Next layer: `prx-linux/src/sandbox.rs`.

use crate::ruleset::{self, Abi};
use prx_core::backend::SharedNetwork;
use prx_core::plan::{Network, Plan};
use prx_linux::cgroup::Cgroup;
use prx_linux::confinement::FILE_CAPABILITIES;
use prx_linux::{
    Confinement, Filter, HostMounts, Namespaces, NetworkOwnership, ReuseSettings, SandboxProperties, SetupError,
    SupervisedSandbox, Supervisor, SyscallBatch, identity, root,
};
use std::os::fd::AsFd;

/// The part of a plan that the first and slowest half of a sandbox depends on. The default fits most plans.
#[derive(Default, PartialEq)]
struct BaseSettings {
    shares_host_network: bool,
    filter: Filter,
    foreign_owner: Option<(u32, u32)>,
}

/// A supervisor that is building that half. All that a host can refuse lies in it.
pub struct PartialSandbox {
    supervisor: Supervisor,
    settings: BaseSettings,
    cgroup: Option<Cgroup>,
    /// `None` for the one sandbox of a short-lived program.
    host_mounts: Option<HostMounts>,
}

impl PartialSandbox {
    pub fn start_without_plan() -> Option<Self> {
        let mut supervisor = Supervisor::spawn(Namespaces::New).ok()?;
        supervisor.pin_to_other_processor();
        // A cgroup needs the plan's limits.
        if Cgroup::is_available() {
            return None;
        }
        let sandbox = Self { supervisor, settings: BaseSettings::default(), cgroup: None, host_mounts: None };
        sandbox.send_base_batches(Abi::detect().ok()?, false).ok()
    }

    fn start(
        plan: &Plan,
        abi: Abi,
        settings: BaseSettings,
        beside: Option<&SharedNetwork>,
    ) -> Result<Self, SetupError> {
        let host_mounts = Some(HostMounts::capture(plan));
        let mut supervisor = Supervisor::spawn(beside.map_or(Namespaces::New, Namespaces::Beside))?;
        let cgroup = Cgroup::attach(&mut supervisor, &plan.limits);
        Self { supervisor, settings, cgroup, host_mounts }.send_base_batches(abi, beside.is_some())
    }

    /// `is_beside` is true in another sandbox's user and network namespaces.
    fn send_base_batches(mut self, abi: Abi, is_beside: bool) -> Result<Self, SetupError> {
        let Self { supervisor, settings, .. } = &mut self;
        let [mut namespaces, mut network, mut filter, mut mounts] = [(); 4].map(|()| SyscallBatch::default());
        namespaces.unshare_mounts_and_ipc();
        supervisor.run_batch(namespaces);
        if !settings.shares_host_network {
            if !is_beside {
                network.unshare_network();
            }
            network.store_network();
        }
        supervisor.delegate_batch(network);

        let ruleset = ruleset::into_descriptor(abi.create_ruleset(!settings.shares_host_network)?)?;
        mounts.use_ruleset(ruleset.as_fd());
        match settings.foreign_owner.zip(supervisor.get_pid()) {
            _ if is_beside => {}
            Some((owner, pid)) => identity::map_with_owner(pid, owner)?,
            None => identity::map_caller(&mut mounts),
        }
        root::add_base_mounts(&mut mounts, Some(&|right, is_dir| abi.get_bits(right, is_dir)));
        supervisor.run_batch(mounts);
        Confinement { filter: settings.filter, ..Confinement::default() }.add_filter(&mut filter);
        supervisor.delegate_with_report(filter);
        Ok(self)
    }
}

pub async fn build_sandbox(
    plan: &Plan,
    abi: Abi,
    prewarmed: Option<PartialSandbox>,
    beside: Option<&SharedNetwork>,
) -> Result<SupervisedSandbox, SetupError> {
    let settings = BaseSettings {
        shares_host_network: plan.network == Network::Open,
        filter: Filter::new(plan),
        foreign_owner: identity::find_foreign_owner(plan),
    };
    let PartialSandbox { mut supervisor, settings, cgroup, host_mounts } =
        match prewarmed.filter(|prewarmed| prewarmed.settings == settings && beside.is_none()) {
            Some(prewarmed) => prewarmed,
            None => PartialSandbox::start(plan, abi, settings, beside)?,
        };
    let mut mounts = SyscallBatch::default();
    let private_trees = root::add_plan_mounts(&mut mounts, plan, Some(&|right, is_dir| abi.get_bits(right, is_dir)))?;
    supervisor.run_and_unpin(mounts);

    let confinement = Confinement {
        filter: settings.filter,
        enforces_ruleset: true,
        // In the namespace these reach only the files of the two users that are mapped.
        retained_capabilities: if settings.foreign_owner.is_some() { FILE_CAPABILITIES } else { 0 },
        max_tasks: abi.counts_tasks_by_namespace().then(|| plan.limits.tasks()),
        connections: None,
    };
    let mut restrictions = SyscallBatch::default();
    let has_proxy = matches!(plan.network, Network::Proxy(_));
    if has_proxy {
        restrictions.listen_for_proxy();
    }
    confinement.add_restrictions(&mut restrictions);
    // The second half is waited for only if it has something to report: the proxy's port, or that another backend
    // should try the overlay. Otherwise the command is sent right behind it, and does not start if it fails.
    let waits_for_second_half = has_proxy || plan.staging.is_some();
    if waits_for_second_half {
        supervisor.delegate_with_report(restrictions);
    } else {
        supervisor.delegate_batch(restrictions);
    }
    let mut endpoints = supervisor.wait_until_ready().await?;
    if waits_for_second_half {
        endpoints = supervisor.wait_until_ready().await?;
    }

    let has_own_network = !settings.shares_host_network && beside.is_none();
    let network = if has_own_network { NetworkOwnership::OwnStored } else { NetworkOwnership::Shared };
    let properties = SandboxProperties {
        cgroup,
        // Without the host's mounts, it could not tell when it has become stale.
        reuse: host_mounts.is_some().then(|| ReuseSettings::with_mounts(plan, private_trees, network)),
        freshness_checks: host_mounts.into_iter().map(HostMounts::into_check).collect(),
        ..SandboxProperties::with_full_isolation(plan, confinement)
    };
    Ok(SupervisedSandbox::new(supervisor, endpoints, plan, properties))
}
