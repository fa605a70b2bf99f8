//! What a model is told about the `shell` tool.

use prx_core::executor::ExecutorInfo;
use prx_core::limits::{Limits, MAX_OUTPUT_BYTES};
use prx_core::plan::Network;
use prx_core::{Config, text};
use serde_json::{Value, json};
use std::path::PathBuf;

/// The tool's access and limits under these settings.
pub(super) fn describe_tool(config: &Config, executor: &ExecutorInfo) -> String {
    let limits = Limits::resolve(&config.resources);
    let access = if executor.is_confined {
        describe_access(config, &executor.network)
    } else {
        "There is no sandbox: it can reach all of the user's files, and the network.".into()
    };
    format!(
        "Runs a command line with `{} -c` in the workspace, and gives stdout and stderr together. Each call starts a \
         new shell with an empty stdin, no terminal and a minimal environment, so `cd` and `export` do not carry over. \
         {access} Limits: {} s, {} MiB of memory, {} processes at once. Output over {} bytes keeps its head and tail. \
         Whatever the command leaves running is killed when it ends: start a server or a long task with \
         `background: true`, and follow it with `shell_job`.",
        config.sandbox.shell.display(),
        limits.time.as_secs(),
        limits.memory_bytes >> 20,
        limits.processes,
        config.resources.max_output_bytes.unwrap_or(MAX_OUTPUT_BYTES),
    )
}

fn describe_access(config: &Config, network: &Network) -> String {
    let format_paths = |paths: &[PathBuf]| -> String {
        paths.iter().map(|path| format!(", {}", text::escape_control_characters(&path.to_string_lossy()))).collect()
    };
    let network = match network {
        Network::Off => "It has no network, other than servers that it starts on localhost.".into(),
        Network::Proxy(hosts) => format!("It reaches only these hosts, through $HTTPS_PROXY: {}.", hosts.join(", ")),
        Network::Open => "It can use the network.".into(),
    };
    let protected = match &config.sandbox.protected_paths {
        None => " Git's hooks and configuration, and the settings of editors and agents, cannot be changed.".into(),
        Some(paths) if paths.is_empty() => String::new(),
        Some(paths) => format!(" These cannot be changed: {}.", &format_paths(paths)[2..]),
    };
    format!(
        "It runs in a sandbox. It can write to the workspace, $TMPDIR, a private home directory{}. It can also read \
         system directories, installed toolchains{}.{protected} {network} If the result's `blocked` lists something \
         that you need, repeat the call with that entry's `grants` and a `reason`, and a person is asked.",
        format_paths(&config.sandbox.writable_paths),
        format_paths(&config.sandbox.readonly_paths),
    )
}

/// The JSON Schema of the arguments. It offers no grant that the settings would refuse.
pub(super) fn build_schema(config: &Config, executor: &ExecutorInfo) -> Value {
    let build_list_schema =
        |description: &str| json!({ "type": "array", "items": { "type": "string" }, "description": description });
    let mut grants = json!({
        "read": build_list_schema("Existing files and directories to read."),
        "write": build_list_schema("Existing files and directories to read and write."),
    });
    if !config.network.air_gap {
        if executor.supports_host_grants {
            grants["hosts"] = build_list_schema("Hosts to connect to, such as example.com or example.com:8443.");
        }
        if config.sandbox.allow_unsandboxed {
            let description = "Run outside the sandbox, with the user's files, keys and network. A last resort.";
            grants["unsandboxed"] = json!({ "type": "boolean", "description": description });
        }
    }
    json!({
        "type": "object",
        "properties": {
            "command": { "type": "string", "description": "The command line, of at most 1 MB." },
            "timeout_seconds": {
                "type": "number",
                "description": "Stop the command after this many seconds, above 0. It cannot raise the configured limit.",
            },
            "cwd": { "type": "string", "description": "The directory to start in, inside the workspace." },
            "reason": { "type": "string", "description": "Why the call is needed, for the person who reviews it." },
            "grants": {
                "type": "object",
                "description": "More access for this call alone. A person must approve it.",
                "properties": grants,
                "additionalProperties": false,
            },
            "background": {
                "type": "boolean",
                "description": format!(
                    "Return at once with a job_id for shell_job, and keep the command running for up to {} s. \
                     Do not add `&`.",
                    config.resources.max_job_seconds,
                ),
            },
        },
        "required": ["command"],
        "additionalProperties": false,
    })
}
