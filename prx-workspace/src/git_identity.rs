//! The parts of the user's git configuration that apply in a sandbox: the identity, and the path of the ignore file.
//!
//! The files are read in git's order, with their includes. A repository's own files may have been written by a command,
//! so only `core.excludesFile` is taken from them, together with its origin, by which the planner decides whether to
//! trust it.

use crate::error::{During, Result};
use crate::io_errors::none_if_unreadable;
use crate::protected::git::config::{self, Setting};
use prx_core::plan::{Environment, ExcludesScope, ExcludesSetting};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

mod wildmatch;

const IDENTITY_KEYS: [(&str, &str); 3] = [("user", "name"), ("user", "email"), ("init", "defaultbranch")];
const GLOBAL_FILE_VARIABLE: &str = "GIT_CONFIG_GLOBAL";
const XDG_VARIABLE: &str = "XDG_CONFIG_HOME";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Bounds the includes of one scope, which may form a cycle.
const MAX_FILE_COUNT: usize = 64;

/// What a sandbox gets of git's configuration on the host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GitSettings {
    /// A configuration with `user.name`, `user.email`, `init.defaultBranch`, and `core.excludesFile` if it is relative.
    pub gitconfig: String,
    /// The user's effective `core.excludesFile`, followed by the repository's if it sets one.
    pub excludes: Vec<ExcludesSetting>,
}

/// The file system access of [`read_git_settings`], through which the caller learns what the settings depend on.
pub trait HostFiles {
    /// The first `max_bytes` of the file at `path`, following symlinks. It is empty unless that is a regular file.
    fn read_regular_file(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>>;

    /// The absolute `path` with every symlink resolved.
    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf>;
}

/// Reads the settings as git would with `environment` in `workspace`, whose repository's common directory is `git_dir`.
pub fn read_git_settings(
    host: &dyn HostFiles,
    environment: &Environment,
    home: &Path,
    workspace: &Path,
    git_dir: &Path,
) -> Result<GitSettings> {
    let is_true = |value: &OsStr| !["0", "false", "no", "off"].iter().any(|no| value.eq_ignore_ascii_case(no));
    let skips_system_file = environment.get("GIT_CONFIG_NOSYSTEM").is_some_and(is_true);
    let system_file = environment.path("GIT_CONFIG_SYSTEM").unwrap_or(Path::new("/etc/gitconfig"));
    let system_file = (!skips_system_file).then(|| system_file.to_owned());
    let files: Vec<_> = system_file.into_iter().chain(list_user_files(environment, home)).collect();
    read_settings_from(host, &files, get_xdg_directory(environment, home).join("ignore"), home, workspace, git_dir)
}

/// The files that git reads as the user's configuration, given this process's environment.
pub(crate) fn user_files(home: &Path) -> Vec<PathBuf> {
    let variables = [GLOBAL_FILE_VARIABLE, XDG_VARIABLE].into_iter();
    list_user_files(&variables.filter_map(|name| Some((name, std::env::var_os(name)?))).collect(), home)
}

fn list_user_files(environment: &Environment, home: &Path) -> Vec<PathBuf> {
    match environment.path(GLOBAL_FILE_VARIABLE) {
        Some(file) => vec![file.to_owned()],
        None => vec![get_xdg_directory(environment, home).join("config"), home.join(".gitconfig")],
    }
}

fn get_xdg_directory(environment: &Environment, home: &Path) -> PathBuf {
    environment.path(XDG_VARIABLE).map_or_else(|| home.join(".config"), Path::to_owned).join("git")
}

/// A later one of `user_files` wins.
fn read_settings_from(
    host: &dyn HostFiles,
    user_files: &[PathBuf],
    default_ignore_file: PathBuf,
    home: &Path,
    workspace: &Path,
    git_dir: &Path,
) -> Result<GitSettings> {
    let worktree_git_dir = find_worktree_git_dir(host, workspace, git_dir)?;
    let repository_files = [git_dir.join("config"), worktree_git_dir.join("config.worktree")];
    let repository = Repository { host, home, git_dir: &worktree_git_dir, config_file: &repository_files[0] };
    let user = repository.read_scope(user_files, ExcludesScope::User)?;
    let local = repository.read_scope(&repository_files, ExcludesScope::Repository)?;

    let mut gitconfig = Vec::new();
    for setting in user.identity.iter().flatten() {
        setting.write(&mut gitconfig);
    }
    if let Some(excludes) = user.excludes.as_ref().filter(|excludes| excludes.path.is_relative()) {
        let value = Some(excludes.path.as_os_str().as_bytes().to_vec());
        Setting { section: "core".into(), subsection: None, key: "excludesFile".into(), value }.write(&mut gitconfig);
    }
    let global = user.excludes.unwrap_or(ExcludesSetting {
        path: default_ignore_file,
        scope: ExcludesScope::Default,
        config_files: Vec::new(),
        depends_on_repository_state: false,
    });
    let excludes = [global].into_iter().chain(local.excludes).collect();
    Ok(GitSettings { gitconfig: String::from_utf8_lossy(&gitconfig).into_owned(), excludes })
}

/// The directory that holds the workspace's `HEAD`: `git_dir`, or a linked worktree's directory inside it.
fn find_worktree_git_dir(host: &dyn HostFiles, workspace: &Path, git_dir: &Path) -> Result<PathBuf> {
    if git_dir.starts_with(workspace) {
        return Ok(git_dir.to_owned());
    }
    let pointer = read_regular_file(host, &workspace.join(".git"))?;
    let target = Path::new(OsStr::from_bytes(pointer.trim_ascii_end()));
    Ok(match (target.parent(), target.file_name()) {
        (Some(parent), Some(name)) if parent.ends_with("worktrees") => git_dir.join("worktrees").join(name),
        _ => git_dir.to_owned(),
    })
}

/// The content of `path`. It is empty where git would skip the file, and for a FIFO or a device.
fn read_regular_file(host: &dyn HostFiles, path: &Path) -> Result<Vec<u8>> {
    // A NUL in a command's own configuration is no I/O error.
    if path.as_os_str().as_bytes().contains(&0) {
        return Ok(Vec::new());
    }
    Ok(none_if_unreadable(host.read_regular_file(path, MAX_FILE_BYTES)).during("read", path)?.unwrap_or_default())
}

/// What the conditions of includes are evaluated against.
struct Repository<'a> {
    host: &'a dyn HostFiles,
    home: &'a Path,
    git_dir: &'a Path,
    config_file: &'a Path,
}

/// The settings of one scope, and the state of reading them.
#[derive(Default)]
struct ScopeSettings {
    identity: [Option<Setting>; IDENTITY_KEYS.len()],
    excludes: Option<ExcludesSetting>,
    include_stack: Vec<PathBuf>,
    file_count: usize,
}

impl Repository<'_> {
    fn read_scope(&self, files: &[PathBuf], scope: ExcludesScope) -> Result<ScopeSettings> {
        let mut settings = ScopeSettings::default();
        for file in files {
            settings.file_count = 0;
            self.read_config_file(file, scope, false, &mut settings)?;
        }
        Ok(settings)
    }

    fn read_config_file(
        &self,
        file: &Path,
        scope: ExcludesScope,
        depends_on_repository_state: bool,
        settings: &mut ScopeSettings,
    ) -> Result<()> {
        if settings.file_count == MAX_FILE_COUNT {
            return Ok(());
        }
        settings.file_count += 1;
        settings.include_stack.push(file.to_owned());
        let directory = file.with_file_name("");
        for setting in config::parse(&read_regular_file(self.host, file)?).0 {
            if let Some(condition) = &setting.subsection {
                let condition = String::from_utf8_lossy(condition);
                if let Some(path) = setting.path("includeif", "path")
                    && self.evaluate_condition(&condition, file)?
                {
                    let depends_on_state = depends_on_repository_state || !condition.starts_with("gitdir");
                    self.read_config_file(&directory.join(self.expand_path(path)?), scope, depends_on_state, settings)?;
                }
            } else if let Some(path) = setting.path("include", "path") {
                let included = directory.join(self.expand_path(path)?);
                self.read_config_file(&included, scope, depends_on_repository_state, settings)?;
            } else if setting.section == "core" && setting.key == "excludesfile" {
                let path = self.expand_path(setting.path("core", "excludesfile").unwrap_or(Path::new("")))?;
                let config_files = settings.include_stack.clone();
                settings.excludes = Some(ExcludesSetting { path, scope, config_files, depends_on_repository_state });
            } else if let Some(index) = IDENTITY_KEYS.iter().position(|&key| key == (&setting.section, &setting.key)) {
                settings.identity[index] = Some(setting);
            }
        }
        settings.include_stack.pop();
        Ok(())
    }

    /// Expands a leading `~`, `~user` or `%(prefix)` in a value of git's path type.
    fn expand_path(&self, path: &Path) -> Result<PathBuf> {
        let value = path.as_os_str().as_bytes();
        let value = value.strip_prefix(b":(optional)").unwrap_or(value);
        let mut components = Path::new(OsStr::from_bytes(value)).iter();
        let base = match components.next().map(OsStr::as_bytes) {
            Some(b"~") => Some(self.home.to_owned()),
            Some(b"%(prefix)") => Some("/usr".into()),
            Some([b'~', user_name @ ..]) => find_account_home(self.host, user_name)?,
            _ => None,
        };
        Ok(base.map_or_else(|| OsStr::from_bytes(value).into(), |base| base.join(components.as_path())))
    }

    /// Evaluates the condition of an `includeIf` in `file`.
    fn evaluate_condition(&self, condition: &str, file: &Path) -> Result<bool> {
        let complete = |pattern: &str| if pattern.ends_with('/') { format!("{pattern}**") } else { pattern.to_owned() };
        if let Some(pattern) = condition.strip_prefix("onbranch:") {
            let head = read_regular_file(self.host, &self.git_dir.join("HEAD"))?;
            let branch = head.trim_ascii_end().strip_prefix(b"ref: refs/heads/");
            return Ok(branch.is_some_and(|branch| wildmatch::is_match(complete(pattern).as_bytes(), branch)));
        }
        if let Some(pattern) = condition.strip_prefix("hasconfig:remote.*.url:") {
            let settings = config::parse(&read_regular_file(self.host, self.config_file)?).0;
            let mut urls = settings.iter().filter_map(|setting| setting.path("remote", "url"));
            return Ok(urls.any(|url| wildmatch::is_match(pattern.as_bytes(), url.as_os_str().as_bytes())));
        }
        let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) = condition.split_once(':') else { return Ok(false) };
        let resolve = |path: &Path| self.host.canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let mut pattern = complete(&match pattern.split_once('/') {
            Some(("~", rest)) => format!("{}/{rest}", resolve(self.home).display()),
            Some((".", rest)) => format!("{}{rest}", resolve(file).with_file_name("").display()),
            Some(("", _)) => pattern.to_owned(),
            _ => format!("**/{pattern}"),
        });
        let mut path = self.git_dir.to_string_lossy().into_owned();
        if kind == "gitdir/i" {
            pattern.make_ascii_lowercase();
            path.make_ascii_lowercase();
        }
        Ok(wildmatch::is_match(pattern.as_bytes(), path.as_bytes()))
    }
}

fn find_account_home(host: &dyn HostFiles, user_name: &[u8]) -> Result<Option<PathBuf>> {
    let passwd = read_regular_file(host, Path::new("/etc/passwd"))?;
    Ok(passwd.split(|&byte| byte == b'\n').find_map(|line| {
        let mut fields = line.split(|&byte| byte == b':');
        (fields.next()? == user_name).then(|| fields.nth(4))?.map(|home| OsStr::from_bytes(home).into())
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    struct DirectFiles;

    impl HostFiles for DirectFiles {
        fn read_regular_file(&self, path: &Path, _max_bytes: u64) -> io::Result<Vec<u8>> {
            std::fs::read(path)
        }

        fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
            path.canonicalize()
        }
    }

    fn read_settings(home: &Path, file: &str, workspace: &str) -> GitSettings {
        let workspace = home.join(workspace);
        read_settings_from(
            &DirectFiles,
            &[home.join(file)],
            home.join("default"),
            home,
            &workspace,
            &workspace.join(".git"),
        )
        .unwrap()
    }

    #[test]
    fn only_the_identity_passes_and_includes_apply_by_path() {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap();
        let main = "\u{feff}[User]\r\n\tName = A \\\"B\\\"\r\n\temail = a@example.com\n\tsigningKey = k\n\
                    [http]\n\textraHeader = secret\n[include]\n\tpath = main\n\
                    [includeIf \"gitdir/i:~/W*k/\"]\n\tpath = ~/work.inc\n";
        std::fs::write(home.join("main"), main.replace("[include]\n\tpath = main\n", "")).unwrap();
        std::fs::write(home.join("cycle"), main.replace("path = main", "path = cycle")).unwrap();
        std::fs::write(home.join("work.inc"), "[user]\nemail = w@example.com").unwrap();
        let expected = "[user]\n\tname = \"A \\\"B\\\"\"\n[user]\n\temail = \"a@example.com\"\n";
        assert_eq!(read_settings(&home, "main", "play/app").gitconfig, expected);
        assert_eq!(read_settings(&home, "cycle", "play/app").gitconfig, expected);
        assert_eq!(read_settings(&home, "main", "work/app").gitconfig, expected.replace("a@", "w@"));
    }

    #[test]
    fn the_excludes_file_is_the_one_that_git_reports() {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap();
        let run_git = |arguments: &str| {
            let mut git = Command::new("git");
            git.args(arguments.split(' ')).env_clear().env("HOME", &home).env("GIT_CONFIG_NOSYSTEM", "1");
            let output = git.current_dir(&home).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        run_git("init -q -b topic/one work/app2");
        run_git("-C work/app2 remote add origin https://example.com/team/app");
        std::fs::write(home.join("included"), "\u{feff}[Core]\r\nExcludesFile = \"~root/a b\" ; comment\r\n").unwrap();
        for condition in [
            "gitdir:~/work/",
            "gitdir:./work/",
            "gitdir:app[0-9]/",
            "gitdir:app[!0-9]/",
            "gitdir:~/work",
            "gitdir/i:WORK/*/.git",
            "onbranch:topic/",
            "onbranch:*",
            "hasconfig:remote.*.url:https://example.com/team/**",
            "hasconfig:remote.*.url:https://example.com/*",
            "unknown:x",
        ] {
            let text = format!("[core]\nexcludesFile = ~/first\n[includeIf \"{condition}\"]\npath = included\n");
            std::fs::write(home.join(".gitconfig"), text).unwrap();
            let expected = run_git("-C work/app2 config --type=path core.excludesFile");
            let excludes = read_settings(&home, ".gitconfig", "work/app2").excludes;
            assert_eq!(excludes[0].path, Path::new(expected.trim_end()), "{condition}");
        }
    }
}
