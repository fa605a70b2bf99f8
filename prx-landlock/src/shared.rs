//! The sandbox on a host that refuses namespaces. Landlock guards files; seccomp and the broker guard the rest.

use crate::grants;
use crate::ruleset::Abi;
use prx_core::backend::BackendError;
use prx_core::plan::{Network, Origin, Plan};
use prx_core::{Enforced, Guarantee};
use prx_linux::cgroup::Cgroup;
use prx_linux::confinement::{BrokeredConnections, OVERRIDE_CAPABILITY};
use prx_linux::seccomp::{Processes, Sockets};
use prx_linux::{
    Confinement, Filter, HomeDirectory, Namespaces, ReuseSettings, SandboxProperties, SetupError, SupervisedSandbox,
    Supervisor, SyscallBatch, host, identity,
};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

/// After this, namespaces are tried again, so that a transient refusal does not weaken a whole session.
const MAX_SANDBOX_AGE: Duration = Duration::from_secs(60);
const ONE_BROKER_ONLY: &str = "another sandbox around prx already takes seccomp notifications; run prx outside it";

/// `refusal` is the error with which the host refused namespaces.
pub async fn build_sandbox(plan: &Plan, abi: Abi, refusal: &SetupError) -> Result<SupervisedSandbox, BackendError> {
    let no_namespaces = format!("this host refuses namespaces ({refusal}); {}", suggest_namespace_fix());
    host::check_process_listing().map_err(|why| BackendError::Unavailable(format!("{why}, and {no_namespaces}")))?;
    if plan.staging.is_some() {
        return Err(BackendError::NotStarted(format!("a copy-on-write view needs a mount, and {no_namespaces}")));
    }
    if let Some(restricted) = grants::find_nested_restriction(plan) {
        let what = if restricted.origin == Origin::Own { "prx's own" } else { "the restricted path" };
        return Err(BackendError::NotStarted(format!(
            "Landlock alone cannot guard {what} {:?} inside a granted directory, so move it out or use another backend: \
             {no_namespaces}",
            restricted.path
        )));
    }
    let mut has_broker = true;
    loop {
        let socket_access = if has_broker { host::check_socket_access() } else { Err(ONE_BROKER_ONLY) };
        if let (Network::Proxy(_), Err(cause)) = (&plan.network, socket_access) {
            return Err(BackendError::NotStarted(format!(
                "allow_hosts cannot be enforced, because {cause}; also, {no_namespaces}"
            )));
        }
        let filter = build_filter(plan, abi, has_broker, socket_access.is_ok());
        match start_supervisor(plan, abi, filter, describe_guarantees(plan, &no_namespaces, socket_access)).await {
            Err(error) if has_broker && error.source.kind() == std::io::ErrorKind::ResourceBusy => has_broker = false,
            built => return Ok(built?),
        }
    }
}

fn build_filter(plan: &Plan, abi: Abi, has_broker: bool, can_access_sockets: bool) -> Filter {
    let any_host = plan.network == Network::Open;
    let mut filter = Filter::new(plan);
    filter.processes = Processes::Shared { signals_are_scoped: abi.scopes_signals(), broker: has_broker };
    if !(any_host && abi.guards_unix_sockets()) {
        let datagrams_are_guarded = abi.guards_unix_sockets();
        filter.sockets = Sockets::Shared { any_host, datagrams_are_guarded, broker: can_access_sockets };
    }
    (filter.shares_host_ipc, filter.can_truncate_anything) = (true, !abi.guards_truncation());
    filter
}

fn describe_guarantees(plan: &Plan, no_namespaces: &str, socket_access: Result<(), &str>) -> SandboxProperties {
    let gaps = [Guarantee::Metadata, Guarantee::ProtectedPaths, Guarantee::PrivateTmp];
    let mut gaps: Vec<_> = gaps.into_iter().map(|gap| (gap, no_namespaces.to_owned())).collect();
    gaps.extend(socket_access.err().map(|cause| (Guarantee::Loopback, cause.to_owned())));
    SandboxProperties {
        enforced: Enforced::only(&Guarantee::CORE).with(Guarantee::Loopback, socket_access.is_ok()),
        gaps,
        temp: plan.temp_source().map(Path::to_owned),
        ..SandboxProperties::default()
    }
}

async fn start_supervisor(
    plan: &Plan,
    abi: Abi,
    filter: Filter,
    guarantees: SandboxProperties,
) -> Result<SupervisedSandbox, SetupError> {
    let mut supervisor = Supervisor::spawn(Namespaces::None)?;
    let cgroup = Cgroup::attach(&mut supervisor, &plan.limits);
    let home = HomeDirectory::new(plan).map_err(|source| SetupError {
        operation: format!("make a private home in {:?}", plan.scratch),
        is_host_refusal: false,
        source,
    })?;
    // Landlock bounds the right to read and write any file, but not the right to change any file's mode.
    let works_for_owner = identity::find_foreign_owner(plan).is_some() && host::has_capabilities(OVERRIDE_CAPABILITY);
    let confinement = Confinement {
        filter,
        enforces_ruleset: true,
        retained_capabilities: if works_for_owner { OVERRIDE_CAPABILITY } else { 0 },
        max_tasks: None,
        connections: Some(BrokeredConnections {
            socket_paths: grants::iter_socket_paths(plan).chain([home.path()]).map(Path::to_owned).collect(),
            allows_any_host: plan.network == Network::Open,
        }),
    };
    // The kernel compiles the filter while this thread builds the ruleset.
    let mut filter = SyscallBatch::default();
    if matches!(plan.network, Network::Proxy(_)) {
        filter.listen_for_proxy();
    }
    confinement.add_filter(&mut filter);
    supervisor.delegate_batch(filter);

    let (ruleset, is_ruleset_complete) = grants::build_ruleset(plan, abi, home.path())?;
    let mut restrictions = SyscallBatch::default();
    restrictions.use_ruleset(ruleset.as_fd());
    confinement.add_restrictions(&mut restrictions);
    supervisor.delegate_with_report(restrictions);
    let endpoints = supervisor.wait_until_ready().await?;

    let creation_time = Instant::now();
    let properties = SandboxProperties {
        home: Some(home.path().to_owned()),
        confinement: Some(confinement),
        cgroup,
        reuse: Some(ReuseSettings::without_mounts(plan, home.path().to_owned())),
        freshness_checks: vec![is_ruleset_complete, Box::new(move || creation_time.elapsed() < MAX_SANDBOX_AGE)],
        resources: vec![Box::new(home)],
        ..guarantees
    };
    Ok(SupervisedSandbox::new(supervisor, endpoints, plan, properties))
}

fn suggest_namespace_fix() -> &'static str {
    let setting = |name| std::fs::read(Path::new("/proc/sys").join(name)).ok()?.first().copied();
    if setting("kernel/apparmor_restrict_unprivileged_userns") == Some(b'1') {
        "install prx's AppArmor profile, as `prx doctor` describes"
    } else if setting("kernel/unprivileged_userns_clone") == Some(b'0') {
        "set the sysctl kernel.unprivileged_userns_clone to 1"
    } else if setting("user/max_user_namespaces") == Some(b'0') {
        "raise the sysctl user.max_user_namespaces"
    } else {
        "in a container, allow user namespaces and an unmasked /proc, or run prx outside it"
    }
}
