//! Finds the credentials that package managers keep among the files that a command may read.
//!
//! A settings file stays readable where it is known to hold none: its tool may need it, and each hidden file costs a mount.

use super::error::PlanError;
use super::host::HostReader;
use std::io;
use std::path::{Path, PathBuf};

/// Settings of RubyGems and pip that can hold a registry's login, under an installation's prefix.
const PREFIX_SECRETS: [&str; 2] = ["etc/gemrc", "pip.conf"];
/// What conda and mamba read in a prefix. conda fails on a `condarc.d` that it cannot list, so only its files are hidden.
const CONDA_SETTINGS: [&str; 5] = [".condarc", "condarc", ".mambarc", "mambarc", "condarc.d/*"];
/// A larger file is hidden unread.
const MAX_SETTINGS_BYTES: u64 = 1 << 20;

type Paths = Result<Vec<PathBuf>, PlanError>;

/// The files under `prefix`, the directory above a `bin`, that may hold a credential.
pub(super) fn find_credentials_in_prefix(host: &HostReader, prefix: &Path) -> Paths {
    // Every call pays for these two, and of the three tools only npm is known to keep a login there.
    let is_system = prefix == "/usr" || prefix == "/usr/local";
    let mut files = find_files(host, prefix, &["etc/npmrc"], |text| !is_system || !is_plain_npmrc(text))?;
    if !is_system {
        files.extend(expand_patterns(host, prefix, &PREFIX_SECRETS)?);
    }
    // A version manager names a plain interpreter by its number, and a conda installation by its distribution.
    let is_numbered =
        prefix.file_name().is_some_and(|name| name.as_encoded_bytes().first().is_some_and(u8::is_ascii_digit));
    if !(is_system || is_numbered) || host.exists(&prefix.join("conda-meta")) {
        files.extend(find_files(host, prefix, &CONDA_SETTINGS, |text| !is_plain_condarc(text))?);
    }
    // Maven does not start without this file.
    if prefix.to_string_lossy().contains("maven") {
        files.extend(find_files(host, prefix, &["conf/settings.xml"], has_maven_login)?);
    }
    Ok(files)
}

/// The files under `root` that match one of `patterns` and hold a credential.
pub(super) fn find_settings_with_credentials(host: &HostReader, root: &Path, patterns: &[&str]) -> Paths {
    find_files(host, root, patterns, has_credential)
}

/// The existing paths under `root` that match one of `patterns`, in which a component may be `*` followed by a suffix.
pub(super) fn expand_patterns(host: &HostReader, root: &Path, patterns: &[&str]) -> Paths {
    let mut matches = Vec::new();
    for pattern in patterns {
        let mut paths = vec![root.to_owned()];
        for component in pattern.split('/') {
            let Some(suffix) = component.strip_prefix('*') else {
                for path in &mut paths {
                    path.push(component);
                }
                continue;
            };
            for directory in std::mem::take(&mut paths) {
                let children = host.list_directory(&directory)?.into_iter().map(|entry| entry.path());
                paths.extend(children.filter(|path| path.as_os_str().as_encoded_bytes().ends_with(suffix.as_bytes())));
            }
        }
        matches.extend(paths.into_iter().filter(|path| host.exists(path)));
    }
    Ok(matches)
}

/// The files that match one of `patterns`, and are `is_secret` or cannot be checked.
fn find_files(host: &HostReader, root: &Path, patterns: &[&str], is_secret: impl Fn(&str) -> bool) -> Paths {
    let mut files = expand_patterns(host, root, patterns)?;
    files.retain(|file| read_settings(host, file).map_or(true, |text| is_secret(&text)));
    Ok(files)
}

fn read_settings(host: &HostReader, path: &Path) -> io::Result<String> {
    let content = host.read_file(path, MAX_SETTINGS_BYTES)?;
    if content.len() as u64 == MAX_SETTINGS_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(String::from_utf8_lossy(&content).into_owned())
}

/// Whether `text` has a URL with user information, or assigns to a name that is typical of a credential.
fn has_credential(text: &str) -> bool {
    let has_user_information = text.split("://").skip(1).any(|rest| {
        let authority = rest.split(|character: char| character == '/' || character.is_whitespace()).next();
        authority.is_some_and(|authority| authority.contains('@') && !authority.starts_with("git@"))
    });
    let assigns_credential = |line: &str| {
        let Some((assignments, _)) = line.rsplit_once(['=', ':']) else { return false };
        let assignments = assignments.to_lowercase();
        let names = ["token", "password", "passwd", "secret", "_key", "apikey", "_auth", "authorization"];
        names.iter().any(|name| assignments.contains(name))
    };
    // The NUL is for UTF-16, in which nothing else would be found.
    has_user_information || text.contains('\0') || text.lines().any(assigns_credential)
}

/// Whether conda's settings only name public channels and switches. Tokens in a channel's URL have digits or capitals.
fn is_plain_condarc(text: &str) -> bool {
    let known_keys = "channels default_channels mirrored_channels channel_priority auto_activate auto_activate_base \
        auto_update_conda always_yes changeps1 show_channel_urls solver ssl_verify notify_outdated_conda";
    let is_plain_value = |value: &str| {
        !value.contains("/t/") && value.chars().all(|it| it.is_ascii_lowercase() || " -_.,:/[]'\"".contains(it))
    };
    text.trim_start_matches('\u{feff}').lines().all(|line| match line.trim_end().split_once(':') {
        _ if line.trim().is_empty() => true,
        _ if line.trim_start().starts_with("- ") => !line.contains(": ") && is_plain_value(line.trim()),
        Some((key, "")) if key.starts_with(' ') => is_plain_value(key),
        Some((key, value)) => {
            known_keys.split(' ').any(|known| known == key)
                && is_plain_value(&value.replace("True", "").replace("False", ""))
        }
        None => false,
    })
}

/// Whether npm's settings are all of those known to hold no credential.
fn is_plain_npmrc(text: &str) -> bool {
    let known = ["registry", "prefix", "cache", "cafile", "strict-ssl", "audit", "fund", "update-notifier", "python"];
    let is_plain = |(key, value): (&str, &str)| known.contains(&key.trim()) && !value.contains(['@', '?']);
    text.lines().all(|line| line.trim().is_empty() || line.split_once('=').is_some_and(is_plain))
}

/// Whether Maven's settings hold a credential outside their comments. The stock file has examples in them.
fn has_maven_login(xml: &str) -> bool {
    let mut parts = xml.split("-->").map(|part| part.split("<!--").next().unwrap_or_default().to_lowercase());
    // The NUL is for UTF-16, in which nothing else would be found.
    parts.any(|text| {
        ["password", "passphrase", "httpheaders", "token", "secret", "@", "\0"].iter().any(|sign| text.contains(sign))
    })
}

/// The user's cargo settings less anything that may hold a credential. Offline builds need the mirrors named there.
pub(super) fn sanitize_cargo_config(text: &str) -> Option<String> {
    fn is_harmless(key: &str, value: &mut toml::Value) -> bool {
        if let Some(table) = value.as_table_mut() {
            table.retain(is_harmless);
        }
        let has_login = value.as_str().is_some_and(|text| text.contains("://") && text.contains('@'));
        !has_login && !["token", "secret", "credential", "wrapper"].iter().any(|word| key.contains(word))
    }
    let mut settings: toml::Table = text.parse().ok()?;
    let kept = ["alias", "build", "profile", "registries", "registry", "resolver", "source", "target"];
    settings.retain(|key, value| kept.contains(&key) && is_harmless(key, value));
    // A shared build directory lies outside the sandbox.
    if let Some(build) = settings.get_mut("build").and_then(toml::Value::as_table_mut) {
        build.retain(|key, _| !key.ends_with("-dir"));
    }
    Some(settings.to_string())
}

/// Rye's settings less its proxies and the logins of its sources. Its shims need the rest to choose an interpreter.
pub(super) fn sanitize_rye_config(text: &str) -> Option<String> {
    let mut settings: toml::Table = text.parse().ok()?;
    settings
        .retain(|key, value| matches!((key, value), ("default" | "behavior", _) | ("sources", toml::Value::Array(_))));
    for source in settings.get_mut("sources").and_then(toml::Value::as_array_mut).into_iter().flatten() {
        let mut fields = source.as_table().cloned().unwrap_or_default();
        fields.retain(|key, _| matches!(key, "name" | "url" | "type" | "verify-ssl" | "verify_ssl"));
        // Without its URL, a private source's packages would be looked for on the public index.
        if let Some(toml::Value::String(url)) = fields.get_mut("url") {
            *url = remove_url_credentials(url);
        }
        *source = fields.into();
    }
    Some(settings.to_string())
}

/// `url` without its user information and its query.
fn remove_url_credentials(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |index| index + "://".len()));
    let location = rest.rsplit_once('@').map_or(rest, |(_, location)| location);
    format!("{scheme}{}", location.split_once('?').map_or(location, |(path, _)| path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_condarc_is_plain_only_with_known_keys_and_public_channels() {
        let stock = "\u{feff}channels:\r\n  - community\r\nmirrored_channels:\n  community:\n    - https://example.com/community\n\
                     \nauto_activate_base: False\n";
        assert!(is_plain_condarc(stock));
        for text in [
            "channels:\n  - https://example.com/t/abc/private",
            "channels: [https://user:abc@example.com/private]",
            "channels:\n  - https://example.com/k3y/private",
            "proxy_servers:\n  https: http://example.com",
            "channel_settings:\n  - password: abc",
            "# abc",
        ] {
            assert!(!is_plain_condarc(text), "{text}");
        }
    }

    #[test]
    fn a_credential_is_a_url_login_or_a_typical_assignment() {
        for text in ["url = https://abc@example.com/a", "export API_TOKEN=abc", r#"{"a": 1, "password": "abc"}"#] {
            assert!(has_credential(text), "{text}");
        }
        for text in ["url = ssh://git@example.com/a\nurl = git@example.com:a", "url = https://example.com/@scope", ""] {
            assert!(!has_credential(text), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn rye_keeps_its_sources_and_loses_their_logins(password in "SECRET[a-z@:/?#%]{0,8}SECRET") {
            let text = format!(
                "\u{feff}[behavior]\r\nglobal-python = true\n[proxy]\nhttp = 'http://a:{password}@example.com'\n\
                 [[sources]]\nname = 'default'\nurl = 'https://a:{password}@example.com/simple/'\npassword = '{password}'\n"
            );
            let expected = "[behavior]\nglobal-python = true\n[[sources]]\nname = 'default'\nurl = 'https://example.com/simple/'";
            let sanitized = sanitize_rye_config(&text).unwrap();
            prop_assert_eq!(sanitized.parse::<toml::Table>().unwrap(), expected.parse::<toml::Table>().unwrap());
        }
    }

    #[test]
    fn an_npmrc_is_plain_only_with_known_keys_and_no_login() {
        assert!(is_plain_npmrc("registry = https://example.com/\r\n\nfund=false"));
        for text in ["//example.com/:_authToken=a", "registry=https://a:b@example.com/", "fund=false\n; _auth=a"] {
            assert!(!is_plain_npmrc(text), "{text}");
        }
    }

    #[test]
    fn cargo_keeps_its_mirrors_and_loses_its_credentials() {
        let text = "[registry]\ntoken = 'one'\n[env]\nKEY = 'two'\n[source.mirror]\nregistry = 'https://example.com/'\n\
                    [registries.private]\nindex = 'https://user:three@example.com/'\n";
        let settings = sanitize_cargo_config(text).unwrap();
        assert!(settings.contains("https://example.com/"));
        assert!(!["one", "two", "three"].iter().any(|secret| settings.contains(secret)), "{settings}");
    }
}
