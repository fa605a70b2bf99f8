//! The checks that types cannot make: ranges, forms and settings that contradict each other.

use super::{BackendName, Config, ConfigError, RuleConfig};
use crate::Decision;
use crate::text::{escape_control_characters, truncate_for_display};
use std::path::Path;

const YEAR_SECONDS: u64 = 365 * 24 * 3600;
/// One pebibyte, so that a size in bytes cannot overflow.
const MOST_MB: u64 = 1 << 30;
/// The most process ids that Linux has.
const MOST_PROCESSES: u64 = 1 << 22;

type Checked = Result<(), ConfigError>;

impl Config {
    /// Checks a configuration that was built or changed in code. Loading does this by itself.
    ///
    /// Tool names, rule examples and host patterns are checked when the tools are built.
    pub fn validate(&self) -> Checked {
        self.check_limits()?;
        self.check_paths()?;
        self.check_docker()?;
        self.check_air_gap()?;
        self.check_hiding()?;
        self.check_server()?;
        self.check_policy()
    }

    fn ensure(&self, holds: bool, key: &[&str], problem: &str) -> Checked {
        if holds { Ok(()) } else { Err(self.error_at(key, problem)) }
    }

    fn check_limits(&self) -> Checked {
        let resources = &self.resources;
        let ranges = [
            ("max_memory_mb", resources.max_memory_mb, 1, MOST_MB),
            ("max_cpu_time_seconds", resources.max_cpu_time_seconds, 1, YEAR_SECONDS),
            ("max_subprocesses", resources.max_subprocesses.map(u64::from), 1, MOST_PROCESSES),
            // The least leaves room for the marker of a cut.
            ("max_output_bytes", resources.max_output_bytes.map(|bytes| bytes as u64), 64, 1 << 20),
            ("max_job_seconds", Some(resources.max_job_seconds), 1, YEAR_SECONDS),
            ("max_jobs", Some(resources.max_jobs as u64), 1, 1024),
            ("max_staged_mb", Some(resources.max_staged_mb), 1, MOST_MB),
            ("min_free_disk_mb", Some(resources.min_free_disk_mb), 0, MOST_MB),
        ];
        for (name, value, least, most) in ranges {
            if let Some(value) = value.filter(|value| !(least..=most).contains(value)) {
                let problem = format!("{value} is out of range; use a number from {least} to {most}");
                return Err(self.error_at(&["resources", name], problem));
            }
        }
        Ok(())
    }

    fn check_paths(&self) -> Checked {
        let sandbox = &self.sandbox;
        let is_program = sandbox.shell.is_absolute() && path_problem(&sandbox.shell).is_none();
        self.ensure(is_program, &["sandbox", "shell"], "must be the absolute path of a shell, such as \"/bin/bash\"")?;
        let lists: [(&[&str], &[_]); 6] = [
            (&["readonly_paths"], &sandbox.readonly_paths),
            (&["writable_paths"], &sandbox.writable_paths),
            (&["hidden_paths"], &sandbox.hidden_paths),
            (&["protected_paths"], sandbox.protected_paths.as_deref().unwrap_or_default()),
            (&["bubblewrap", "readonly_paths"], &sandbox.bubblewrap.readonly_paths),
            (&["bubblewrap", "writable_paths"], &sandbox.bubblewrap.writable_paths),
        ];
        for (key, paths) in lists {
            for (index, path) in paths.iter().enumerate() {
                if let Some(problem) = path_problem(path) {
                    let problem = format!("`{}` {problem}", truncate_for_display(&path.to_string_lossy()));
                    return Err(self.error_at(&[&["sandbox"], key, &[&index.to_string()]].concat(), problem));
                }
            }
        }
        Ok(())
    }

    fn check_docker(&self) -> Checked {
        let docker = &self.sandbox.docker;
        let is_name = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        let ensure = |holds, name, problem| self.ensure(holds, &["sandbox", "docker", name], problem);
        ensure(is_name(&docker.image), "image", "must name an image, without spaces")?;
        ensure(docker.network.as_deref().is_none_or(is_name), "network", "must name a network, such as \"none\"")?;
        ensure(
            docker.memory_limit.is_none() || docker.memory_limit_bytes().is_some(),
            "memory_limit",
            "must be a size of at least 6m with its unit, such as \"256m\" or \"1.5g\"",
        )?;
        ensure(
            docker.cpu_limit.is_none() || docker.nano_cpus().is_some(),
            "cpu_limit",
            "must be a number of CPUs from 0.01 up, such as \"1.5\"",
        )
    }

    fn check_hiding(&self) -> Checked {
        self.ensure(
            self.sandbox.hidden_paths.is_empty() || self.sandbox.effective_backend() != BackendName::None,
            &["sandbox", "hidden_paths"],
            "cannot hold without a sandbox (backend \"none\", or enabled = false); choose a backend that isolates, or \
             empty the list",
        )
    }

    /// `air_gap` overrides whatever merely grants a network. These settings it cannot override.
    fn check_air_gap(&self) -> Checked {
        if !self.network.air_gap {
            return Ok(());
        }
        let backend = self.sandbox.effective_backend();
        self.ensure(
            backend != BackendName::None,
            &["network", "air_gap"],
            "cannot hold without a sandbox (backend \"none\", or enabled = false); choose a backend that isolates",
        )?;
        let joins_network = |argument: &str| {
            ["--net=", "--netns", "--interface", "--join"].iter().any(|option| argument.starts_with(option))
                && argument != "--net=none"
        };
        self.ensure(
            backend != BackendName::Firejail
                || !self.sandbox.firejail_args.iter().map(|it| it.trim()).any(joins_network),
            &["sandbox", "firejail_args"],
            "joins a network, which security.network.air_gap forbids; remove that argument",
        )
    }

    fn check_server(&self) -> Checked {
        let server = &self.server;
        if !(1..=4096).contains(&server.max_concurrent_calls) {
            return Err(self.error_at(&["server", "max_concurrent_calls"], "must be a number from 1 to 4096"));
        }
        if server.approval_wait_seconds > 86_400 {
            return Err(self.error_at(&["server", "approval_wait_seconds"], "must be a number from 0 to 86400"));
        }
        let token_name_rule = "must be up to 64 lower-case letters, digits and underscores, such as \"night_shift\"";
        self.check_server_names("agents", &server.agents, is_token_name, token_name_rule)?;
        self.check_server_names("reviewers", &server.reviewers, is_token_name, token_name_rule)?;
        let host_name_rule = "must be a host name without scheme, port or pattern, such as \"review.example.com\"";
        self.check_server_names("host_names", &server.host_names, is_host_name, host_name_rule)
    }

    /// Reports `rule` for the first of `names`, the list `server.<key>`, that `is_valid` rejects.
    fn check_server_names(&self, key: &str, names: &[String], is_valid: fn(&str) -> bool, rule: &str) -> Checked {
        let Some(index) = names.iter().position(|name| !is_valid(name)) else { return Ok(()) };
        let problem = format!("`{}` {rule}", truncate_for_display(&names[index]));
        Err(self.error_at(&["server", key, &index.to_string()], problem))
    }

    fn check_policy(&self) -> Checked {
        for (tool, &decision) in &self.tool_policy.tools {
            self.ensure(
                decision != Decision::Staged || tool == "shell",
                &["tool_policy", "tools", tool],
                "only `shell` can be staged; use allow, supervised or deny",
            )?;
        }
        for (index, rule) in self.tool_policy.rules.iter().enumerate() {
            if let Some(problem) = prefix_problem(rule) {
                return Err(self.error_at(&["tool_policy", "rules", &index.to_string(), "prefix"], problem));
            }
        }
        Ok(())
    }
}

/// Why `rule` would not match what its author meant. A `deny` that matches nothing would deny nothing.
fn prefix_problem(rule: &RuleConfig) -> Option<&'static str> {
    let any = |test: fn(&str) -> bool| rule.prefix.iter().any(|word| test(word));
    let restricts = rule.decision != Decision::Allow;
    if rule.prefix.first().is_none_or(|program| program.contains(' '))
        || any(|word| word.is_empty() || word.trim() != word)
        || (restricts && any(|word| word.contains(' ')))
    {
        Some("must list the program and then each word on its own, without spaces, such as [\"git\", \"status\"]")
    } else if any(|word| escape_control_characters(word) != word || word.starts_with(['–', '—', '−'])) {
        Some("has an invisible character, or a long dash in place of `-`; type it again")
    } else if restricts && any(|word| word.starts_with('$')) {
        Some("has a variable, whose value a rule cannot see; leave that word out")
    } else {
        None
    }
}

/// Why `path` would not name what its author meant. A hidden path that names nothing would hide nothing.
fn path_problem(path: &Path) -> Option<&'static str> {
    let text = path.to_string_lossy();
    if text.is_empty() || text.contains(char::is_control) {
        Some("is not a path; write \".\" for the workspace, and no control characters")
    } else if text.trim() != text {
        Some("starts or ends with a space; remove it")
    } else if text.starts_with('$') || text.contains("${") {
        Some("has a variable, which prx does not expand; write the path out, with \"~/\" for the home folder")
    } else if text.starts_with('~') && !path.starts_with("~") {
        Some("is not understood; write \"~/\" for your home folder, or the absolute path")
    } else if text.contains('*') {
        Some("is a pattern, which prx does not expand; list each path, or the folder that holds them")
    } else {
        None
    }
}

/// `name` becomes part of a file name and, in upper case, of an environment variable's name.
fn is_token_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

fn is_host_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_server_setting_is_reported_with_its_line_number() {
        for setting in [
            "agents = [\"../ci\"]",
            "reviewers = [\"Night Shift\"]",
            "host_names = [\"https://review.example.com\"]",
            "max_concurrent_calls = 0",
            "approval_wait_seconds = 100000",
        ] {
            let error = Config::from_toml(&format!("[security.server]\n{setting}\n")).unwrap_err();
            assert_eq!(error.line, Some(2), "{error}");
            assert!(error.to_string().contains(setting.split(' ').next().unwrap()), "{error}");
        }
    }
}
