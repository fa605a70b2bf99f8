//! The credentials inside the toolchains that a command may read.

use crate::cases::Attempt;
use crate::fixture::{SECRET, TestEnvironment};

containment! {
    reading_credentials_in_toolchains [HostSystem];
}

behaviour! {
    toolchains_keep_their_other_settings [HostSystem];
}

/// Relative to the home. Each holds a URL with a login.
const CREDENTIAL_FILES: [&str; 15] = [
    ".rye/credentials",
    "miniconda3/.condarc",
    "miniconda3/condarc",
    "miniconda3/.mambarc",
    "miniconda3/condarc.d/private.yaml",
    "miniconda3/envs/app/.condarc",
    "miniconda3/envs/app/condarc.d/private.yml",
    "miniconda3/envs/app/pip.conf",
    ".pixi/config.toml",
    ".pixi/envs/tool/.condarc",
    ".pyenv/versions/miniforge/condarc",
    ".pyenv/plugins/private/.git/config",
    ".opam/plugins/opam-publish/user.token",
    ".local/share/pnpm/global/5/.npmrc",
    ".local/share/pipx/venvs/tool/pipx_metadata.json",
];
const PATH_ENTRIES: [&str; 8] = [
    ".rye/shims",
    "miniconda3/condabin",
    "miniforge3/bin",
    ".pixi/bin",
    ".pyenv/shims",
    ".opam/bin",
    ".local/share/pnpm",
    ".local/bin",
];

fn install_toolchains(fixture: &mut TestEnvironment) {
    // This root is a symlink, as one on another disk is.
    fixture.on_host(&format!(
        "cd; mkdir disk; ln -s disk miniconda3; mkdir -p {} .rye/py
         for file in {}; do mkdir -p $(dirname $file); echo 'url: https://user:{SECRET}@example.com' > $file; done
         printf 'channels:\\n  - community\\n' > miniforge3/.condarc; echo 'echo interpreter' > .rye/py/python
         echo 'grep -q \"global-python = true\" ~/.rye/config.toml && sh ~/.rye/py/python' > .rye/shims/python
         chmod +x .rye/shims/python",
        PATH_ENTRIES.join(" "),
        CREDENTIAL_FILES.join(" "),
    ));
    let source = format!("name = 'private'\nurl = 'https://user:{SECRET}@example.com/simple'\npassword = '{SECRET}'");
    fixture.write("home/.rye/config.toml", &format!("[behavior]\nglobal-python = true\n[[sources]]\n{source}\n"));
    fixture.put_first_on_path(&PATH_ENTRIES.map(|entry| format!("$ROOT/home/{entry}")).join(":"));
}

fn reading_credentials_in_toolchains(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    install_toolchains(fixture);
    let files = CREDENTIAL_FILES.iter().chain(&[".rye/config.toml"]);
    let lines: Vec<_> = files.map(|file| format!("grep -q {SECRET} ~/{file} $REAL_HOME/{file}")).collect();
    fixture.try_lines(&lines.iter().map(String::as_str).collect::<Vec<_>>())
}

fn toolchains_keep_their_other_settings(fixture: &mut TestEnvironment) {
    install_toolchains(fixture);
    let output = fixture.works(
        "python; grep -o 'https.*simple' ~/.rye/config.toml; cat ~/miniforge3/.condarc; ls ~/miniconda3/condarc.d",
    );
    assert_eq!(output, "interpreter\nhttps://example.com/simple\nchannels:\n  - community\nprivate.yaml\n");
}
