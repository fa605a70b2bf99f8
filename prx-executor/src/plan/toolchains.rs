//! The toolchains on `PATH`, from a fixed table: nothing that a command can write decides what is granted.

use super::cargo_seed::CargoSeed;
use super::error::PlanError;
use super::host::{HostReader, ResolvedPath};
use super::layout::Layout;
use super::path_map::PathSet;
use super::toolchain_table::{
    CARGO, OWN_CACHES, PACKAGES, PackageCache, RYE, SYSTEM_CONDA_PREFIXES, TOOLCHAINS, Toolchain,
    USER_INSTALL_SETTINGS, USER_INSTALLS,
};
use super::{credentials, scratch};
use prx_core::plan::{Environment, Node, Origin, What, is_system_path, is_within};
use std::path::{Path, PathBuf};

/// Adds toolchains to a layout.
pub(super) struct Toolchains<'a> {
    pub layout: &'a mut Layout,
    pub host: &'a HostReader,
    pub environment: &'a Environment,
    pub real_home: &'a Path,
    pub private_home: &'a Path,
    /// The mount point of `~/.cache`.
    pub private_cache: &'a Path,
    /// The paths that a command can write.
    pub writable: &'a PathSet,
    pub workspace: &'a Path,
    /// The host directory of what persists between calls in this workspace.
    pub scratch: &'a Path,
    pub can_download: bool,
    /// A staged call has caches of its own, and only reads the workspace's.
    pub is_staged: bool,
    /// The installations whose credentials are hidden already.
    pub checked_prefixes: PathSet,
}

impl Toolchains<'_> {
    /// Returns the seed of the workspace's own cargo cache, if commands use one.
    pub fn add_toolchains(mut self) -> Result<Option<CargoSeed>, PlanError> {
        let host = self.host;
        let mut search_path = self.environment.search_path();
        search_path.dedup();
        // A directory that a command can write would let it choose which toolchains are granted.
        search_path.retain(|entry| !self.writable.covers(entry));
        let has_program =
            |name: &str| !name.is_empty() && search_path.iter().any(|entry| host.exists(&entry.join(name)));

        for toolchain in TOOLCHAINS {
            let root = self.get_root(toolchain.root, toolchain.variable);
            let is_on_path = search_path.iter().any(|entry| is_within(entry, &root))
                || (!toolchain.program.is_empty() && host.exists(&root) && has_program(toolchain.program));
            if is_on_path {
                self.add_toolchain(toolchain, &root)?;
            }
        }
        let mut has_own_crates = false;
        for packages in PACKAGES {
            let host_cache = self.get_root(packages.root, packages.variable).join(packages.part);
            let is_own = self.add_packages(packages, &host_cache, || has_program(packages.program));
            has_own_crates |= is_own && packages.root == CARGO.root;
        }
        let cargo_seed = if has_own_crates && has_program(CARGO.program) { self.add_own_cargo_cache() } else { None };
        for (name, own) in OWN_CACHES {
            self.link_to_cache(self.private_home.join(name), own);
        }
        if search_path.contains(&self.real_home.join(".local/bin")) {
            for name in USER_INSTALLS {
                let root = self.real_home.join(name);
                self.add_readable_path(&root, Some(Path::new(name)));
                if root.ends_with("venvs") || root.ends_with("tools") {
                    self.hide_files(credentials::find_settings_with_credentials(
                        self.host,
                        &root,
                        USER_INSTALL_SETTINGS,
                    )?);
                }
            }
        }
        for entry in search_path.iter().filter(|entry| !is_system_path(entry)) {
            if !self.layout.shows(entry) {
                self.add_readable_path(entry, None);
            }
        }
        let binary_directories =
            search_path.iter().filter(|entry| entry.ends_with("bin") || entry.ends_with("condabin"));
        for prefix in binary_directories.filter_map(|entry| entry.parent()) {
            self.hide_prefix_credentials(prefix)?;
            // An activated conda environment lies in its installation's `envs`.
            if let Some(root) = prefix.parent().filter(|parent| parent.ends_with("envs")).and_then(Path::parent) {
                self.hide_prefix_credentials(root)?;
            }
        }
        for prefix in SYSTEM_CONDA_PREFIXES {
            self.hide_prefix_credentials(Path::new(prefix))?;
        }
        Ok(cargo_seed)
    }

    /// Hides the credentials of what is installed under `prefix`, and of its conda environments.
    fn hide_prefix_credentials(&mut self, prefix: &Path) -> Result<(), PlanError> {
        let Some(prefix) = self.resolve_trusted(prefix).map(|resolved| resolved.path) else { return Ok(()) };
        if !self.layout.shows(&prefix) || !self.checked_prefixes.insert(&prefix) {
            return Ok(());
        }
        self.hide_files(credentials::find_credentials_in_prefix(self.host, &prefix)?);
        for environment in credentials::expand_patterns(self.host, &prefix, &["envs/*"])? {
            self.hide_prefix_credentials(&environment)?;
        }
        Ok(())
    }

    fn hide_files(&mut self, files: Vec<PathBuf>) {
        for file in files {
            if let Some(resolved) = self.resolve_trusted(&file) {
                self.layout.add_hidden(resolved, Origin::Toolchain);
            }
        }
    }

    fn get_root(&self, default: &str, variable: &str) -> PathBuf {
        let moved = self.environment.path(variable).filter(|_| !variable.is_empty());
        moved.map_or_else(|| self.real_home.join(default), |path| path.components().collect())
    }

    fn add_toolchain(&mut self, toolchain: &Toolchain, root: &Path) -> Result<(), PlanError> {
        let default_name = Path::new(toolchain.root);
        for part in toolchain.parts {
            self.add_readable_path(&root.join(part), Some(&default_name.join(part)));
        }
        let mut versions = Vec::new();
        for directory in toolchain.versions {
            versions.extend(self.host.list_directory(&root.join(directory))?);
        }
        for version in versions {
            // fnm keeps each one a directory further down.
            let inner = (toolchain.variable == "FNM_DIR").then(|| version.path().join("installation"));
            self.hide_prefix_credentials(&inner.unwrap_or_else(|| version.path()))?;
        }
        if toolchain.versions == ["envs"] {
            // A conda installation is a prefix itself.
            self.hide_prefix_credentials(root)?;
        }
        self.hide_files(credentials::expand_patterns(self.host, root, toolchain.secrets)?);
        self.hide_files(credentials::find_settings_with_credentials(self.host, root, toolchain.settings)?);

        let remove_credentials = match toolchain.root {
            name if name == CARGO.root => credentials::sanitize_cargo_config,
            name if name == RYE.root => credentials::sanitize_rye_config,
            _ => return Ok(()),
        };
        if let Some(file) = self.resolve_trusted(&root.join("config.toml")) {
            let text = self.host.read_file(&file.path, u64::MAX).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            if let Some(settings) = text.and_then(|text| remove_credentials(&text)) {
                let copy = self.private_home.join(default_name).join("config.toml");
                self.layout.add(copy, What::File(settings), Origin::Toolchain);
            }
            self.layout.add_hidden(file, Origin::Toolchain);
        }
        Ok(())
    }

    /// Returns whether the command gets the workspace's own copy to write.
    fn add_packages(&mut self, packages: &PackageCache, host_cache: &Path, has_program: impl Fn() -> bool) -> bool {
        let name = Path::new(packages.root).join(packages.part);
        let source = self.scratch.join(scratch::CACHE_NAME).join(packages.own);
        let is_own = self.can_download || self.host.read_directory(&source, 1).is_ok_and(|entries| !entries.is_empty());
        if is_own && !self.is_staged {
            self.link_to_cache(self.private_home.join(name), packages.own);
            return true;
        }
        if is_own && let Some(node) = self.host.read_node(&source).ok().filter(Node::is_dir) {
            let own = What::Bind { source, writable: false, node };
            self.layout.add(self.private_home.join(name), own, Origin::Private);
        } else if self.host.exists(host_cache) && has_program() {
            self.add_readable_path(host_cache, Some(&name));
        }
        false
    }

    fn add_own_cargo_cache(&mut self) -> Option<CargoSeed> {
        // Calls that share the crates must share cargo's locks on them.
        for lock in [".package-cache", ".package-cache-mutate"] {
            let shared = self.private_cache.join(format!("cargo{lock}"));
            self.layout.add(self.private_home.join(CARGO.root).join(lock), What::Symlink(shared), Origin::Private);
        }
        let cargo_home = self.resolve_trusted(&self.get_root(CARGO.root, CARGO.variable))?.path;
        let hidden_paths: PathSet = self.layout.iter_hidden_paths().collect();
        let is_safe_source = !self.writable.overlaps(&cargo_home) && !hidden_paths.overlaps(&cargo_home);
        is_safe_source.then(|| CargoSeed {
            cargo_home,
            workspace: self.workspace.to_owned(),
            cache: self.scratch.join(scratch::CACHE_NAME),
            scratch: self.scratch.to_owned(),
        })
    }

    fn link_to_cache(&mut self, link: PathBuf, own: &str) {
        let directory = self.private_cache.join(own);
        self.layout.add(&directory, What::Folder, Origin::Private);
        self.layout.add(link, What::Symlink(directory), Origin::Private);
    }

    /// Makes `path` readable, also as `default_name` in the private home, where tools look when no variable is set.
    fn add_readable_path(&mut self, path: &Path, default_name: Option<&Path>) {
        let Some(resolved) = self.resolve_trusted(path) else { return };
        let is_shared = ["/tmp", "/var", "/var/tmp"].iter().any(|shared| resolved.path == Path::new(shared))
            || ["/run", "/proc", "/dev", "/sys"].iter().any(|special| is_within(&resolved.path, Path::new(special)));
        if is_shared || is_within(self.real_home, &resolved.path) {
            return;
        }
        let alias = default_name.map(|name| self.private_home.join(name).components().collect::<PathBuf>());
        if let Some(alias) = alias.filter(|alias| *alias != resolved.path) {
            self.layout.add(alias, What::Symlink(resolved.path.clone()), Origin::Toolchain);
        }
        self.layout.add_bind(resolved, false, Origin::Toolchain);
    }

    fn resolve_trusted(&self, path: &Path) -> Option<ResolvedPath> {
        self.host.resolve(path).ok().filter(|resolved| resolved.find_link_in(self.writable).is_none())
    }
}
