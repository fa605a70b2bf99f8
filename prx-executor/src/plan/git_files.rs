//! The files that git finds in the private home: its configuration, and the user's ignore file.
//!
//! A path in git's configuration must not become a way to read any file of the user's. So the ignore file is carried
//! only if no command could have chosen it: see [`Trust`].

use super::error::PlanError;
use super::grant_history::was_write_granted;
use super::host::{HostReader, ResolvedPath};
use super::layout::Layout;
use super::path_map::PathSet;
use super::scratch;
use nix::libc;
use prx_core::plan::{ExcludesScope, ExcludesSetting, Origin, What, is_within};
use prx_workspace::io_errors::is_inaccessible;
use std::path::{Component, Path, PathBuf};

const IGNORE_FILE: &str = ".gitignore-sandbox";
/// A copy travels in the supervisor's set-up message, so a larger ignore file is mounted instead.
const MAX_COPIED_BYTES: u64 = 256 << 10;

/// How far commands could influence the file that a setting leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    /// A command can write a configuration file or a symlink on the way. No file outside the sandbox is carried.
    Writable,
    /// A command could only through a write grant, a race with the check of protected paths, or from another
    /// workspace. Only a file that is named like an ignore file is carried.
    Protected,
    /// No command could.
    Trusted,
}

/// Adds git's files to a layout that has every other entry that is shown or hidden.
pub(super) struct GitFiles<'a> {
    pub layout: &'a mut Layout,
    pub host: &'a HostReader,
    pub real_home: &'a Path,
    pub private_home: &'a Path,
    pub workspace: &'a Path,
    pub writable: &'a PathSet,
    pub protected: &'a [PathBuf],
    /// prx's cache directory, which has a subdirectory for each recent workspace.
    pub cache: &'a Path,
    pub state: &'a Path,
    pub notes: &'a mut Vec<String>,
}

impl GitFiles<'_> {
    pub fn add_files(mut self, gitconfig: &str, excludes: &[ExcludesSetting]) -> Result<(), PlanError> {
        let mut global = None;
        for setting in excludes.iter().filter(|setting| setting.scope != ExcludesScope::Repository) {
            global = Some((setting, self.resolve_ignore_file(setting, None)?));
        }
        for setting in excludes.iter().filter(|setting| setting.scope == ExcludesScope::Repository) {
            let global_file = global.as_ref().and_then(|(_, file)| file.as_ref());
            let file = self.resolve_ignore_file(setting, global_file)?;
            if setting.config_files.last().is_some_and(|config_file| self.is_shown(config_file)) {
                if let Some(file) = file {
                    self.bind_ignore_file(file);
                }
            } else {
                // git inside cannot read the include that sets it, and falls back to the global value.
                global = Some((setting, file));
            }
        }
        // `git add -A` fails on the mount that masks a hidden path.
        let hidden_paths = self.layout.iter_hidden_paths().filter_map(|path| path.strip_prefix(self.workspace).ok());
        let hidden_patterns: String = hidden_paths.map(format_ignore_pattern).collect();

        let mut gitconfig = gitconfig.to_owned();
        if let Some(ignore_file) = self.build_ignore_file(global, hidden_patterns)? {
            gitconfig += &format!("[core]\n\texcludesFile = ~/{IGNORE_FILE}\n");
            self.layout.add(self.private_home.join(IGNORE_FILE), ignore_file, Origin::Private);
        }
        self.layout.add(self.private_home.join(".gitconfig"), What::File(gitconfig), Origin::Private);
        Ok(())
    }

    /// The private home's ignore file, unless git needs none.
    fn build_ignore_file(
        &mut self,
        global: Option<(&ExcludesSetting, Option<ResolvedPath>)>,
        hidden_patterns: String,
    ) -> Result<Option<What>, PlanError> {
        let Some((setting, file)) = global else {
            return Ok((!hidden_patterns.is_empty()).then_some(What::File(hidden_patterns)));
        };
        // `gitconfig` passes such a value on, so that it applies to each repository in the workspace.
        let is_per_repository = setting.scope == ExcludesScope::User
            && setting.path.components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir));
        let is_unset = setting.scope == ExcludesScope::Default && file.is_none();
        if hidden_patterns.is_empty() && (is_per_repository || is_unset) {
            return Ok(None);
        }
        let Some(file) = file else { return Ok(Some(What::File(hidden_patterns))) };
        // A command may have just replaced a component with a symlink.
        let content = match self.host.read_file_without_symlinks(&file.path, MAX_COPIED_BYTES + 1) {
            // git goes on without a file that it may not read.
            Err(error) if is_inaccessible(&error) => Vec::new(),
            content => content.map_err(|source| PlanError::IgnoreFile { path: file.path.clone(), source })?,
        };
        let is_oversized = content.len() as u64 > MAX_COPIED_BYTES;
        let target = file.path.clone();
        // A granted `~/.gitconfig` replaces the generated one, and names the original.
        if is_oversized || self.layout.has_entry_within(&self.real_home.join(".gitconfig")) {
            self.bind_ignore_file(file);
        }
        if is_oversized {
            return Ok(Some(What::Symlink(target)));
        }
        Ok(Some(What::File(format!("{}\n{hidden_patterns}", convert_patterns_to_utf8(&content)))))
    }

    /// The regular file that `setting` names, if it exists and may be carried. `global_file` always may.
    fn resolve_ignore_file(
        &mut self,
        setting: &ExcludesSetting,
        global_file: Option<&ResolvedPath>,
    ) -> Result<Option<ResolvedPath>, PlanError> {
        let path = self.workspace.join(&setting.path);
        let file = match self.host.resolve(&path) {
            Ok(file) if file.node.mode & libc::S_IFMT == libc::S_IFREG => file,
            Err(source) if !is_inaccessible(&source) => return Err(PlanError::IgnoreFile { path, source }),
            _ => return Ok(None),
        };
        if self.layout.hides(&file.path) {
            self.notes.push(format!("git's ignore file {path:?} is hidden, so its patterns do not apply"));
            return Ok(None);
        }
        let is_exposed = self.is_writable(&file.path) || global_file.is_some_and(|global| global.path == file.path);
        if is_exposed || self.is_safe_to_expose(setting, &file) {
            return Ok(Some(file));
        }
        if setting.scope != ExcludesScope::Repository || !self.layout.shows(&file.path) {
            self.notes.push(format!(
                "git's ignore file {path:?} was not carried into the sandbox, because a command could have chosen \
                 that path; add it to security.sandbox.readonly_paths, or `git add -A` and `git clean` will not skip \
                 the files that it lists"
            ));
        }
        Ok(None)
    }

    fn is_safe_to_expose(&self, setting: &ExcludesSetting, file: &ResolvedPath) -> bool {
        if self.layout.is_granted(&file.path) {
            return true;
        }
        let name = file.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let has_ignore_file_name = name.contains("ignore") || name.contains("exclude");
        let required = if has_ignore_file_name { Trust::Protected } else { Trust::Trusted };
        let mut deciding_paths: Vec<PathBuf> = file.links.iter().map(|(link, _)| link.clone()).collect();
        for config_file in &setting.config_files {
            let Ok(resolved) = self.host.resolve(config_file) else { return false };
            deciding_paths.extend(resolved.links.into_iter().map(|(link, _)| link).chain([resolved.path]));
        }
        let best = if setting.depends_on_repository_state { Trust::Protected } else { Trust::Trusted };
        best >= required && deciding_paths.iter().all(|path| self.has_trust(path, required))
    }

    fn has_trust(&self, path: &Path, required: Trust) -> bool {
        let was_workspace = |directory: &Path| self.host.exists(&scratch::get_directory(self.cache, directory));
        let trust = if self.protected.iter().any(|protected| is_within(path, protected)) {
            Trust::Protected
        } else if self.is_writable(path) || is_within(path, self.cache) {
            Trust::Writable
        } else if required == Trust::Trusted
            && (path.ancestors().skip(1).any(was_workspace) || was_write_granted(self.state, path, self.host))
        {
            Trust::Protected
        } else {
            Trust::Trusted
        };
        trust >= required
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.covers(path)
    }

    fn is_shown(&self, path: &Path) -> bool {
        self.host.resolve(path).is_ok_and(|resolved| self.layout.shows(&resolved.path))
    }

    /// Shows `file` at the path by which the user's configuration names it.
    fn bind_ignore_file(&mut self, file: ResolvedPath) {
        if self.is_writable(&file.path) {
            self.layout.add_links(&file, Origin::Granted);
        } else {
            self.layout.add_bind(file, false, Origin::Granted);
        }
    }
}

/// Replaces each byte that is not UTF-8 with `?`, which matches that byte in a file name.
fn convert_patterns_to_utf8(content: &[u8]) -> String {
    content.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), "?".repeat(chunk.invalid().len()))).collect()
}

/// The line of an ignore file that matches `path` at the top of a repository.
fn format_ignore_pattern(path: &Path) -> String {
    let mut line = String::from("/");
    for character in path.to_string_lossy().chars() {
        match character {
            '\\' | '*' | '?' | '[' | ' ' => line.extend(['\\', character]),
            // A line cannot hold these.
            '\n' | '\r' => line.push('?'),
            char::REPLACEMENT_CHARACTER => line.push_str("?*"),
            _ => line.push(character),
        }
    }
    line + "\n"
}
