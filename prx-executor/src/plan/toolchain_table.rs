//! The known toolchains and package caches: their locations, and the files in them that hold credentials.

use super::cargo_seed::{OWN_GIT, OWN_REGISTRY};

pub(super) struct Toolchain {
    /// Where it lies by default: under the home directory, unless absolute.
    pub root: &'static str,
    /// The variable that moves it.
    pub variable: &'static str,
    /// A program whose presence on `PATH` brings it in. A `PATH` entry under its root always does.
    pub program: &'static str,
    /// What is readable under the root. The empty name is the whole root.
    pub parts: &'static [&'static str],
    /// Credential files under the root. A `*` stands for each name in a directory.
    pub secrets: &'static [&'static str],
    /// Settings under the root, which are hidden only if they hold a credential.
    pub settings: &'static [&'static str],
    /// The directories under the root that hold one installation in each subdirectory, on `PATH` or not.
    pub versions: &'static [&'static str],
}

const fn define_toolchain(root: &'static str, variable: &'static str) -> Toolchain {
    Toolchain { root, variable, program: "", parts: &[""], secrets: &[], settings: &[], versions: &[] }
}

const fn define_manager(root: &'static str, variable: &'static str, versions: &'static [&'static str]) -> Toolchain {
    Toolchain { versions, ..define_toolchain(root, variable) }
}

const fn define_conda(root: &'static str) -> Toolchain {
    define_manager(root, "", &["envs"])
}

/// A version manager that is installed with `git clone`, as are its plugins. A remote's URL can hold a token.
const fn define_cloned_manager(
    root: &'static str,
    variable: &'static str,
    versions: &'static [&'static str],
) -> Toolchain {
    Toolchain {
        secrets: &["vars"],
        settings: &[".git/config", "plugins/*/.git/config"],
        ..define_manager(root, variable, versions)
    }
}

pub(super) const RYE: Toolchain = Toolchain {
    parts: &["shims", "py", "self", "tools", "uv", "pip-tools", "env"],
    secrets: &["credentials"],
    ..define_toolchain(".rye", "RYE_HOME")
};

pub(super) const CARGO: Toolchain = Toolchain {
    program: "cargo",
    parts: &["bin"],
    secrets: &["credentials.toml", "credentials"],
    settings: &["config"],
    ..define_toolchain(".cargo", "CARGO_HOME")
};

pub(super) const TOOLCHAINS: &[Toolchain] = &[
    CARGO,
    Toolchain { program: "cargo", ..define_toolchain(".rustup", "RUSTUP_HOME") },
    define_cloned_manager(".pyenv", "PYENV_ROOT", &["versions"]),
    RYE,
    Toolchain {
        settings: &["postactivate", "*/bin/postactivate"],
        ..define_manager(".virtualenvs", "WORKON_HOME", &[""])
    },
    define_conda("miniconda3"),
    define_conda("anaconda3"),
    define_conda("miniforge3"),
    define_conda("micromamba"),
    Toolchain { parts: &["bin", "envs"], ..define_manager(".pixi", "PIXI_HOME", &["envs"]) },
    define_cloned_manager(".nvm", "NVM_DIR", &["versions/node"]),
    Toolchain { settings: &["hooks.json"], ..define_manager(".volta", "VOLTA_HOME", &["tools/image/node"]) },
    define_cloned_manager(".nodenv", "NODENV_ROOT", &["versions"]),
    Toolchain { parts: &["bin", "lib"], ..define_toolchain(".npm-global", "") },
    Toolchain {
        parts: &["bin", "install/global"],
        secrets: &["install/global/.npmrc"],
        settings: &["install/global/bunfig.toml"],
        ..define_toolchain(".bun", "BUN_INSTALL")
    },
    Toolchain { parts: &["bin"], ..define_toolchain(".deno", "DENO_INSTALL") },
    Toolchain { program: "node", ..define_manager(".local/share/fnm", "FNM_DIR", &["node-versions"]) },
    Toolchain { secrets: &["global/*/.npmrc"], ..define_manager(".local/share/pnpm", "PNPM_HOME", &["nodejs"]) },
    define_cloned_manager(
        ".local/share/mise",
        "MISE_DATA_DIR",
        &["installs/node", "installs/python", "installs/ruby", "installs/maven"],
    ),
    define_cloned_manager(
        ".asdf",
        "ASDF_DATA_DIR",
        &["installs/nodejs", "installs/python", "installs/ruby", "installs/maven"],
    ),
    define_cloned_manager(".rbenv", "RBENV_ROOT", &["versions"]),
    define_manager(".rvm", "", &["rubies"]),
    define_cloned_manager(".goenv", "GOENV_ROOT", &["versions"]),
    Toolchain { settings: &["go.env", "*/go.env"], ..define_toolchain("sdk", "GOROOT") },
    Toolchain {
        settings: &["etc/config", "candidates/gradle/*/gradle.properties"],
        ..define_manager(".sdkman", "SDKMAN_DIR", &["candidates/maven"])
    },
    Toolchain {
        secrets: &["conf/management/jmxremote.password", "*/conf/management/jmxremote.password"],
        ..define_toolchain(".jdks", "JAVA_HOME")
    },
    Toolchain { settings: &["config.yaml"], ..define_toolchain(".ghcup", "") },
    Toolchain {
        secrets: &["plugins/opam-publish/*.token"],
        settings: &["repo/repos-config"],
        ..define_toolchain(".opam", "OPAMROOT")
    },
    define_toolchain(".elan", "ELAN_HOME"),
    define_toolchain(".juliaup", ""),
    Toolchain {
        settings: &["etc/homebrew/brew.env", "Homebrew/Library/Taps/*/*/.git/config"],
        ..define_toolchain("/home/linuxbrew/.linuxbrew", "HOMEBREW_PREFIX")
    },
];

/// What the programs in `~/.local/bin` are made of.
pub(super) const USER_INSTALLS: &[&str] =
    &[".local/lib", ".local/pipx/venvs", ".local/share/pipx/venvs", ".local/share/uv/python", ".local/share/uv/tools"];

/// The files in which pipx and uv record the index that each of those programs came from.
pub(super) const USER_INSTALL_SETTINGS: &[&str] = &["*/pipx_metadata.json", "*/uv-receipt.toml", "*/pip.conf"];

/// conda's locations in the system directories, which are readable whatever `PATH` holds.
pub(super) const SYSTEM_CONDA_PREFIXES: [&str; 2] = ["/etc/conda", "/opt/conda"];

/// Downloaded packages. A command reads the host's until it can download, and from then on keeps its own.
pub(super) struct PackageCache {
    /// The path under the home directory, and under the toolchain's root if a variable moves that.
    pub root: &'static str,
    pub part: &'static str,
    pub variable: &'static str,
    pub program: &'static str,
    /// The name of the workspace's own copy in its cache.
    pub own: &'static str,
}

pub(super) const PACKAGES: &[PackageCache] = &[
    PackageCache { root: ".cargo", part: "registry", variable: "CARGO_HOME", program: "cargo", own: OWN_REGISTRY },
    PackageCache { root: ".cargo", part: "git", variable: "CARGO_HOME", program: "cargo", own: OWN_GIT },
    PackageCache { root: ".m2", part: "repository", variable: "", program: "mvn", own: "maven" },
    PackageCache { root: "go", part: "pkg/mod", variable: "GOPATH", program: "go", own: "go-modules" },
];

/// Caches outside `~/.cache` that their tools must be able to write, so the host's copy is of no use.
pub(super) const OWN_CACHES: &[(&str, &str)] = &[(".npm", "npm"), (".gradle", "gradle")];
