//! Turns settings, grants and the state of the host into a plan.

use super::ancestors::HomePaths;
use super::cargo_seed::CargoSeed;
use super::draft::PlanDraft;
use super::error::{CACHE_VARIABLE, PlanError};
use super::git_files::GitFiles;
use super::granted_paths::{GrantedPaths, PathSources};
use super::host::HostReader;
use super::layout::Layout;
use super::own_directories::{OwnDirectories, create_state_and_cache};
use super::path_map::PathSet;
use super::restrictions::add_restrictions;
use super::toolchains::Toolchains;
use super::{grant_history, scratch, system};
use prx_core::backend::BackendProfile;
use prx_core::limits::Limits;
use prx_core::plan::{Environment, ExcludesSetting, Network, Origin, Plan, What};
use prx_core::result::Grants;
use prx_core::tool::Staging;
use prx_core::{Config, Dirs, Enforced, Guarantee};
use std::path::{Path, PathBuf};

/// The inputs of a plan.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    /// The settings.
    pub config: &'a Config,
    /// The real home and prx's own directories.
    pub dirs: &'a Dirs,
    /// prx's own environment.
    pub environment: &'a Environment,
    /// The workspace, absolute and with no symlink in it.
    pub workspace: &'a Path,
    /// What a reviewer has granted to this call.
    pub grants: &'a Grants,
    /// For a staged call, the directories that take its writes.
    pub staging: Option<&'a Staging>,
}

/// What the workspace and the user's git settings contribute to a plan. Paths are absolute, with no symlink in them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Protection<'a> {
    /// The protected paths that exist.
    pub read_only: &'a [PathBuf],
    /// A linked worktree's git directory.
    pub git_dirs: &'a [PathBuf],
    /// The content of the private home's `.gitconfig`.
    pub gitconfig: &'a str,
    /// The effective `core.excludesFile` of the user and, if it sets one, of the workspace's repository.
    pub git_excludes: &'a [ExcludesSetting],
}

impl Planner<'_> {
    /// The grants with each path as it really resolves. Those that can never be given are an error.
    /// It creates prx's state and cache directories if they are missing.
    pub fn resolve_grants(&self, profile: &BackendProfile) -> Result<Grants, PlanError> {
        let mut grants = Grants { read: Vec::new(), write: Vec::new(), ..self.grants.clone() };
        if self.grants.is_empty() {
            return Ok(grants);
        }
        if self.config.network.air_gap && (grants.unsandboxed || !grants.hosts.is_empty()) {
            return Err(PlanError::AirGap(if grants.unsandboxed { "an unsandboxed call" } else { "a host" }));
        }
        if grants.unsandboxed && !self.config.sandbox.allow_unsandboxed {
            return Err(PlanError::UnsandboxedOff);
        }
        let host = HostReader::default();
        let granted = GrantedPaths::resolve(self.get_path_sources(profile, &[]), &host)?;
        create_state_and_cache(&granted, &host)?;
        add_restrictions(&mut Layout::default(), &granted, &host)?;
        for grant in granted.paths.iter().filter(|path| path.is_from_call()) {
            let list = if grant.is_writable { &mut grants.write } else { &mut grants.read };
            list.push(grant.resolved.path.to_string_lossy().into_owned());
        }
        Ok(grants)
    }

    /// The plan for the backend with `profile`, whose own settings are added to the general ones. It creates and
    /// populates prx's own directories as the plan needs, and changes nothing else.
    pub fn prepare_plan(&self, profile: &BackendProfile, protection: Protection<'_>) -> Result<Plan, PlanError> {
        let host = HostReader::default();
        let (plan, cargo_seed) = self.prepare_unseeded_plan(profile, protection, &host)?;
        if let Some(seed) = cargo_seed {
            seed.copy_locked_packages(&host);
        }
        Ok(plan)
    }

    /// As [`Self::prepare_plan`], but the caller applies the cargo seed.
    pub(super) fn prepare_unseeded_plan(
        &self,
        profile: &BackendProfile,
        protection: Protection<'_>,
        host: &HostReader,
    ) -> Result<(Plan, Option<CargoSeed>), PlanError> {
        let granted = GrantedPaths::resolve(self.get_path_sources(profile, protection.git_dirs), host)?;
        let directories = OwnDirectories::create(&granted, self.staging, host)?;
        let draft = self.plan(profile, protection, host)?;
        directories.run_maintenance()?;
        draft.apply_writes()
    }

    /// Computes the plan without side effects. prx's own directories must exist.
    pub(super) fn plan(
        &self,
        profile: &BackendProfile,
        protection: Protection<'_>,
        host: &HostReader,
    ) -> Result<PlanDraft, PlanError> {
        let mut layout = Layout::default();
        let (network, is_staged) = (self.get_network(profile), self.staging.is_some());
        let granted = GrantedPaths::resolve(self.get_path_sources(profile, protection.git_dirs), host)?;
        let mut writes = grant_history::list_missing_markers(&granted, host);

        let cache = add_restrictions(&mut layout, &granted, host)?;
        system::add_system_directories(&mut layout, network == Network::Open, host);
        system::hide_system_secrets(&mut layout, &self.dirs.state, host, &mut writes)?;
        self.add_workspace(&mut layout, protection, host)?;
        granted.add_binds(&mut layout, is_staged, host)?;
        let has_host_tmp = layout.has_mount_at(Path::new("/tmp"));

        let scratch = scratch::get_directory(&cache, self.workspace);
        let home = self.add_private_directories(&mut layout, &granted, &scratch, host)?;
        let cargo_seed = Toolchains {
            layout: &mut layout,
            host,
            environment: self.environment,
            real_home: &self.dirs.home,
            private_home: &home.private,
            private_cache: &home.cache,
            writable: &granted.writable,
            workspace: self.workspace,
            scratch: &scratch,
            can_download: network != Network::Off,
            is_staged,
            checked_prefixes: PathSet::default(),
        }
        .add_toolchains()?;
        let mut git_notes = Vec::new();
        GitFiles {
            layout: &mut layout,
            host,
            real_home: &home.real,
            private_home: &home.private,
            workspace: self.workspace,
            writable: &granted.writable,
            protected: protection.read_only,
            cache: &cache,
            state: &self.dirs.state,
            notes: &mut git_notes,
        }
        .add_files(protection.gitconfig, protection.git_excludes)?;

        home.add_mirror_links(&mut layout);
        // A container has its image's toolchains.
        let home_locators = if profile.uses_image { Vec::new() } else { home.add_toolchain_locators(&mut layout) };
        let passwd_copy = home.add_passwd_copy(&mut layout, &scratch, host);
        writes.extend(passwd_copy.map_err(PlanError::for_own_path(&scratch, CACHE_VARIABLE))?);
        let roots: Vec<_> = protection.git_dirs.iter().map(PathBuf::as_path).chain([self.workspace]).collect();
        let read_only_ancestors = home.add_read_only_ancestors(&mut layout, &roots);

        let unusable = |source| PlanError::Unusable { setting: "the workspace", path: self.workspace.into(), source };
        let protects_nothing = self.config.sandbox.protected_paths.as_ref().is_some_and(Vec::is_empty);
        let mut plan = Plan::new(self.workspace.to_owned(), home.private, scratch, self.get_limits(profile));
        plan.entries = layout.into_entries(profile.uses_image, host).map_err(unusable)?;
        plan.home_locators = home_locators;
        plan.read_only_ancestors = read_only_ancestors;
        plan.git_notes = git_notes;
        plan.env = self.environment.get_passed_variables();
        plan.staging = self.staging.cloned();
        plan.attainable = Enforced::all()
            .with(Guarantee::Network, network != Network::Open)
            .with(Guarantee::Loopback, network != Network::Open)
            .with(Guarantee::PrivateTmp, !has_host_tmp)
            .with(Guarantee::ProtectedPaths, !protects_nothing);
        plan.network = network;
        Ok(PlanDraft { plan, writes, cargo_seed })
    }

    /// What a command under `profile` can connect to.
    pub fn get_network(&self, profile: &BackendProfile) -> Network {
        let sandbox = &self.config.sandbox;
        let hosts = [&self.config.network.allow_hosts[..], &self.grants.hosts[..]].concat();
        if self.config.network.air_gap || self.staging.is_some() {
            Network::Off
        } else if profile.allow_network.unwrap_or(sandbox.allow_network) {
            Network::Open
        } else if hosts.is_empty() {
            Network::Off
        } else {
            Network::Proxy(hosts)
        }
    }

    fn get_limits(&self, profile: &BackendProfile) -> Limits {
        let mut limits = Limits::resolve(&self.config.resources);
        if let Some(cap) = profile.memory_cap {
            limits.memory_bytes = limits.memory_bytes.min(cap.bytes);
        }
        limits
    }

    fn get_path_sources<'a>(&'a self, profile: &'a BackendProfile, git_dirs: &'a [PathBuf]) -> PathSources<'a> {
        let Self { config, dirs, workspace, grants, .. } = *self;
        PathSources { config, dirs, workspace, grants, profile, git_dirs }
    }

    /// Adds the workspace, its git directories and its protected paths.
    fn add_workspace(
        &self,
        layout: &mut Layout,
        protection: Protection<'_>,
        host: &HostReader,
    ) -> Result<(), PlanError> {
        layout.add_bind(host.resolve_exactly("the workspace", self.workspace)?, true, Origin::Workspace);
        for directory in protection.git_dirs {
            let resolved = host.resolve_exactly("the worktree's git directory", directory)?;
            layout.add_bind(resolved, self.staging.is_none(), Origin::Workspace);
        }
        for path in protection.read_only {
            layout.add_bind(host.resolve_exactly("protected_paths", path)?, false, Origin::Protected);
        }
        Ok(())
    }

    /// Adds the private home, `~/.cache`, `/tmp` and `/var/tmp`.
    fn add_private_directories(
        &self,
        layout: &mut Layout,
        granted: &GrantedPaths<'_>,
        scratch: &Path,
        host: &HostReader,
    ) -> Result<HomePaths, PlanError> {
        let real_home = match host.resolve(&self.dirs.home) {
            Ok(resolved) => {
                layout.add_links(&resolved, Origin::Private);
                resolved.path
            }
            Err(_) => self.dirs.home.clone(),
        };
        let home = HomePaths::new(real_home, self.workspace, |path| granted.covers(path));
        let source_parent = self.staging.map_or(scratch, |staging| &staging.scratch);
        for (path, name) in [(Path::new("/tmp"), scratch::TEMP_NAME), (&home.cache, scratch::CACHE_NAME)] {
            let source = source_parent.join(name);
            let node = host.read_node(&source).map_err(PlanError::for_own_path(&source, CACHE_VARIABLE))?;
            layout.add(path, What::Bind { source, writable: true, node }, Origin::Private);
        }
        layout.add(&home.private, What::Memory, Origin::Private);
        layout.add("/var/tmp", What::Memory, Origin::Private);
        Ok(home)
    }
}
