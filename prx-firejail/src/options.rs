//! Sorts `firejail_args` into those that prx passes on, those that hold anyway, and those that it refuses.
//!
//! Firejail has well over a hundred options, and many widen the sandbox. Only those known not to are taken.

use prx_core::backend::BackendError;

/// Firejail refuses a longer argument.
const MAX_BYTES: usize = 4127;
/// It takes fewer than 128 in all, and prx needs the rest.
const MAX_COUNT: usize = 100;

/// Options that only take something away. One that ends in `=` takes any value.
const NARROWING: &str = "--apparmor --blacklist= --cpu= --dbus-system=none --dbus-user=none --disable-mnt --hostname= \
    --machine-id --memory-deny-write-execute --name= --nice= --nodbus --noexec= --nogroups --noprinters --noroot \
    --private-bin= --private-etc --private-etc= --private-lib --private-lib= --private-opt= --protocol= --read-only= \
    --rlimit-as= --rlimit-cpu= --rlimit-fsize= --rlimit-nofile= --rlimit-nproc= --rlimit-sigpending= --seccomp \
    --seccomp= --seccomp-error-action= --seccomp.drop= --x11=none";

/// Options whose effect every sandbox has already. Passing some of them again would get in the supervisor's way.
const IMPLIED: &str = "--caps --caps.drop= --deterministic-shutdown --ipc-namespace --net=none --no3d --nodvd \
    --noinput --nonewprivs --noprofile --nosound --notv --nou2f --novideo --private --private-cache --private-dev \
    --private-tmp --quiet --restrict-namespaces --seccomp.block-secondary --shell=none";

/// Options that connect the sandbox to a network, or shape that connection.
const NETWORKING: &str = "--defaultgw= --ip= --ip6= --iprange= --mac= --mtu= --net= --netfilter --netfilter= \
    --netfilter6= --netmask= --netns= --veth-name=";

/// What the supervisor calls to make root's mounts. The command has no capabilities, so they fail for it all the same.
const MOUNT_CALLS: &str = "!chroot,!fsconfig,!fsmount,!fsopen,!mount,!move_mount,!open_tree";

/// What the rest of the settings say, as far as an argument can contradict it.
#[derive(Debug, Clone, Copy)]
pub struct OptionContext {
    pub is_root: bool,
    pub has_open_network: bool,
    pub has_host_tmp: bool,
}

/// `firejail_args`, checked.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// What is added to prx's own arguments.
    pub passed: Vec<String>,
    /// The argument that takes loopback or Unix sockets away, if one does.
    pub against_loopback: Option<String>,
    /// Root is to keep no capability, not even for a workspace that another user owns.
    pub drops_capabilities: bool,
}

impl Options {
    pub fn check(arguments: &[String], context: OptionContext) -> Result<Self, BackendError> {
        let refuse = |why: String| Err(BackendError::NotStarted(format!("security.sandbox.firejail_args {why}")));
        if arguments.len() > MAX_COUNT {
            return refuse(format!("has more than the {MAX_COUNT} arguments that Firejail has room for; remove some"));
        }
        let mut options = Self::default();
        for argument in arguments.iter().map(|argument| argument.trim()) {
            if let Some(why) = find_conflict(argument, context) {
                return refuse(format!("has `{}`, which {why}", prx_core::text::truncate_for_display(argument)));
            }
            options.drops_capabilities |= argument.starts_with("--caps.drop=");
            let lacks = |list: &str| ["unix", "inet"].iter().any(|needed| !list.split(',').any(|has| has == *needed));
            if argument.strip_prefix("--protocol=").is_some_and(lacks) {
                options.against_loopback = Some(argument.to_owned());
            }
            match (argument.split_once('=').unwrap_or((argument, "")), context.is_root) {
                _ if is_among(IMPLIED, argument) => {}
                (("--seccomp", ""), true) => options.passed.push(format!("--seccomp={MOUNT_CALLS}")),
                ((name @ ("--seccomp" | "--seccomp.drop"), system_calls), true) => {
                    options.passed.push(format!("{name}={MOUNT_CALLS},{system_calls}"));
                }
                _ => options.passed.push(argument.to_owned()),
            }
        }
        Ok(options)
    }

    /// Names `firejail_args` in an `error` of starting Firejail. Which options it takes depends on its version and on
    /// its system configuration, and asking would cost every call a process.
    pub fn explain_start_error(&self, error: BackendError) -> BackendError {
        let message = error.to_string();
        let explanation = if message.contains("invalid --private-etc command line option") {
            "has `--private-etc`, which this version of Firejail takes only with a list; write it as in \
             `--private-etc=passwd,group`, or remove it"
                .to_owned()
        } else if message.contains("(Error") && !self.passed.is_empty() {
            format!("may hold an argument that this Firejail rejects; correct or remove it: {message}")
        } else {
            return error;
        };
        BackendError::NotStarted(format!("security.sandbox.firejail_args {explanation}"))
    }
}

fn find_conflict(argument: &str, context: OptionContext) -> Option<&'static str> {
    if argument.len() > MAX_BYTES || argument.contains('\0') {
        Some("Firejail cannot take: it is over 4,127 bytes long or holds a NUL; shorten it")
    } else if argument == "--private-tmp" && context.has_host_tmp {
        Some("contradicts the grant of /tmp; remove one of the two")
    } else if argument.starts_with("--private-etc") && context.is_root {
        Some("cannot be had for root; remove it, and name what to hide in hidden_paths")
    } else if argument.starts_with("--dns=") || argument == "--ip=dhcp" || argument == "--ip6=dhcp" {
        Some("makes Firejail replace /etc with a writable copy; remove it, and the host's resolver settings apply")
    } else if argument.starts_with("--seccomp.keep=") {
        Some("would also deny the system calls of prx's supervisor; use --seccomp.drop= instead")
    } else if is_among(IMPLIED, argument) || is_among(NARROWING, argument) {
        None
    } else if is_among(NETWORKING, argument) {
        let why = "gives up the `network` guarantee; remove it, or set allow_network = true and drop --net=none";
        (!context.has_open_network).then_some(why)
    } else {
        Some(
            "prx does not know to leave the sandbox as tight as it reports; remove it, and grant paths with \
             readonly_paths or writable_paths",
        )
    }
}

fn is_among(options: &str, argument: &str) -> bool {
    let fits = |option: &str| if option.ends_with('=') { argument.starts_with(option) } else { argument == option };
    options.split_whitespace().any(fits)
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER: OptionContext = OptionContext { is_root: false, has_open_network: false, has_host_tmp: false };

    fn check(arguments: &[&str], context: OptionContext) -> Result<Options, String> {
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.to_owned()).collect();
        Options::check(&arguments, context).map_err(|error| error.to_string())
    }

    #[test]
    fn typical_arguments_are_passed_or_hold_anyway() {
        let options = check(&["--net=none", " --noroot ", "--nosound", "--no3d", "--nice=5"], USER).unwrap();
        assert_eq!(options.passed, ["--noroot", "--nice=5"]);
    }

    #[test]
    fn what_could_widen_the_sandbox_is_refused_by_name() {
        for argument in [
            "--whitelist=/srv",
            "--read-write=/usr",
            "--noblacklist=/srv",
            "--ignore=blacklist",
            "--profile=other",
            "--env=A=b",
            "--join=1",
            "--private=/srv",
            "--caps.keep=sys_admin",
            "--dbus-user=filter",
            "--x11=nonesuch",
            "--net=nonesuch",
            "--",
            "sh",
        ] {
            assert!(check(&[argument], USER).unwrap_err().contains(&format!("`{argument}`")), "{argument}");
        }
    }

    #[test]
    fn a_network_is_joined_only_where_it_is_granted() {
        assert!(check(&["--net=br0"], USER).unwrap_err().contains("allow_network"));
        let open = OptionContext { has_open_network: true, ..USER };
        assert_eq!(check(&["--net=br0"], open).unwrap().passed, ["--net=br0"]);
    }

    #[test]
    fn firejails_own_limits_are_named() {
        assert!(check(&["--noroot"; MAX_COUNT + 1], USER).unwrap_err().contains("100 arguments"));
        assert!(check(&[&format!("--blacklist=/{}", "a".repeat(5000))], USER).unwrap_err().contains("4,127"));
    }

    #[test]
    fn fewer_protocols_cost_the_loopback_guarantee() {
        assert!(check(&["--protocol=unix,inet6"], USER).unwrap().against_loopback.is_some());
        assert!(check(&["--protocol=unix,inet"], USER).unwrap().against_loopback.is_none());
    }
}
