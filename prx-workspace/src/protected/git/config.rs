//! Git's configuration files: reading them as git does, and telling harmless keys from the rest.

use crate::error::Result;
use crate::files::normalize;
use std::ffi::OsStr;
use std::iter::Peekable;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// One setting. The section and the key are in lower case.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Setting {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub key: String,
    /// `None` for a key without `=`, which means true.
    pub value: Option<Vec<u8>>,
}

impl Setting {
    /// The value of `section.key` as a path.
    pub fn path(&self, section: &str, key: &str) -> Option<&Path> {
        let value = self.value.as_deref().filter(|value| !value.is_empty());
        value.filter(|_| self.section == section && self.key == key).map(|value| Path::new(OsStr::from_bytes(value)))
    }

    pub fn write(&self, text: &mut Vec<u8>) {
        let quote = |text: &mut Vec<u8>, bytes: &[u8]| {
            text.push(b'"');
            for &byte in bytes {
                match byte {
                    b'"' | b'\\' => text.extend([b'\\', byte]),
                    b'\n' => text.extend(b"\\n"),
                    _ => text.push(byte),
                }
            }
            text.push(b'"');
        };
        text.extend(format!("[{}", self.section).bytes());
        if let Some(subsection) = &self.subsection {
            text.push(b' ');
            quote(text, subsection);
        }
        text.extend(format!("]\n\t{}", self.key).bytes());
        if let Some(value) = &self.value {
            text.extend(b" = ");
            quote(text, value);
        }
        text.push(b'\n');
    }
}

/// The settings up to the first error, and whether that is all of the text.
pub(crate) fn parse(text: &[u8]) -> (Vec<Setting>, bool) {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let outside_crlf = |(at, &byte): (usize, &u8)| (byte != b'\r' || text.get(at + 1) != Some(&b'\n')).then_some(byte);
    let mut parser = Parser(text.iter().enumerate().filter_map(outside_crlf).peekable());
    let mut settings = Vec::new();
    let whole = parser.settings(&mut settings).is_some();
    // Git's strings end at a NUL, so it would read other names than these.
    (settings, whole && !text.contains(&0))
}

struct Parser<I: Iterator<Item = u8>>(Peekable<I>);

/// No real section name comes near this, and each setting holds a copy of it.
const MAX_HEADER: usize = 1024;

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

impl<I: Iterator<Item = u8>> Parser<I> {
    fn settings(&mut self, settings: &mut Vec<Setting>) -> Option<()> {
        let mut header = (String::new(), None);
        while let Some(&byte) = self.0.peek() {
            match byte {
                b' ' | b'\t' | b'\r' | b'\n' => drop(self.0.next()),
                b'#' | b';' => self.skip_line(),
                b'[' => header = self.header()?,
                _ if byte.is_ascii_alphabetic() => {
                    let key = self.word(b"-");
                    while self.0.next_if(|byte| matches!(byte, b' ' | b'\t')).is_some() {}
                    let value = match self.0.next() {
                        None | Some(b'\n') => None,
                        Some(b'=') => Some(self.value()?),
                        Some(_) => return None,
                    };
                    settings.push(Setting { section: header.0.clone(), subsection: header.1.clone(), key, value });
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn skip_line(&mut self) {
        self.0.find(|&byte| byte == b'\n');
    }

    fn word(&mut self, also: &[u8]) -> String {
        std::iter::from_fn(|| self.0.next_if(|byte| byte.is_ascii_alphanumeric() || also.contains(byte)))
            .map(|byte| char::from(byte.to_ascii_lowercase()))
            .collect()
    }

    fn header(&mut self) -> Option<(String, Option<Vec<u8>>)> {
        self.0.next();
        let name = self.word(b"-.");
        // `[a.b]` is the old spelling of `[a "b"]`.
        let (section, mut subsection) = match name.split_once('.') {
            Some((section, rest)) => (section.to_owned(), Some(rest.as_bytes().to_vec())),
            None => (name, None),
        };
        if self.0.next_if(is_blank).is_some() {
            while self.0.next_if(is_blank).is_some() {}
            self.0.next_if_eq(&b'"')?;
            subsection.iter_mut().for_each(|start| start.push(b'.'));
            let subsection = subsection.get_or_insert_default();
            while self.0.next_if_eq(&b'"').is_none() {
                self.0.next_if_eq(&b'\\');
                subsection.push(self.0.next().filter(|&byte| byte != b'\n')?);
            }
        }
        self.0.next_if_eq(&b']')?;
        (section.len() + subsection.as_ref().map_or(0, Vec::len) <= MAX_HEADER).then_some((section, subsection))
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut length, mut quoted) = (Vec::new(), 0, false);
        loop {
            match self.0.next().unwrap_or(b'\n') {
                b'\n' if quoted => return None,
                b'\n' => break,
                b'#' | b';' if !quoted => {
                    self.skip_line();
                    break;
                }
                byte if is_blank(&byte) && !quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.0.next().unwrap_or(b'\n') {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    byte @ (b'"' | b'\\') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            length = value.len();
        }
        value.truncate(length);
        Some(value)
    }
}

/// Judges changes to one configuration file.
pub(crate) struct Judge<'a> {
    pub file: &'a Path,
    pub workspace: &'a Path,
}

impl Judge<'_> {
    /// Whether `new` differs from `old` in harmless keys only.
    pub fn allows(&self, old: &[u8], new: &[u8]) -> Result<bool> {
        let ((old_settings, is_old_complete), (new_settings, is_new_complete)) = (parse(old), parse(new));
        Ok(is_old_complete
            && is_new_complete
            && self.remove_harmless(old_settings)? == self.remove_harmless(new_settings)?)
    }

    fn remove_harmless(&self, settings: Vec<Setting>) -> Result<Vec<Setting>> {
        let mut remaining = Vec::new();
        for setting in settings {
            if !self.is_harmless(&setting)? {
                remaining.push(setting);
            }
        }
        Ok(remaining)
    }

    /// `old`, followed by the harmless settings that `new` adds.
    pub fn keep_harmless(&self, old: &[u8], new: &[u8]) -> Result<Vec<u8>> {
        let known: std::collections::HashSet<Setting> = parse(old).0.into_iter().collect();
        let mut text = old.to_vec();
        // Two line ends, as the first may only complete a trailing backslash.
        let mut separator = if old.is_empty() { "" } else { "\n\n" };
        for setting in parse(new).0 {
            if !known.contains(&setting) && self.is_harmless(&setting)? {
                text.extend(std::mem::take(&mut separator).bytes());
                setting.write(&mut text);
            }
        }
        Ok(if text.len() < 1 << 20 && self.allows(old, &text)? { text } else { old.to_vec() })
    }

    fn is_harmless(&self, setting: &Setting) -> Result<bool> {
        let value = setting.value.as_deref().unwrap_or_default();
        Ok(match (setting.section.as_str(), setting.subsection.is_some(), setting.key.as_str()) {
            ("core", false, "worktree") => self.is_checkout_of_submodule(Path::new(OsStr::from_bytes(value)))?,
            ("branch", true, "remote" | "pushremote")
            | ("remote", true, "url" | "pushurl")
            | ("remote", false, "pushdefault")
            | ("submodule", true, "url") => is_plain_url(value),
            ("core", false, "repositoryformatversion" | "filemode" | "bare" | "logallrefupdates")
            | ("core", false, "ignorecase" | "precomposeunicode" | "symlinks")
            | ("extensions", false, "objectformat" | "refstorage")
            | ("remote", true, "fetch" | "push" | "tagopt" | "prune" | "mirror")
            | ("submodule", _, "active")
            | ("user" | "branch", _, _) => true,
            _ => false,
        })
    }

    /// Whether `worktree` is a folder in the workspace whose `.git` file names this file's folder.
    fn is_checkout_of_submodule(&self, worktree: &Path) -> Result<bool> {
        let git_dir = self.file.parent().unwrap_or(self.file);
        let checkout = normalize(&git_dir.join(worktree));
        let is_ordinary = |inside: &Path| inside.iter().next().is_some() && inside.iter().all(|name| name != ".git");
        // A `..` after a name would be resolved through that name, which may be a symlink.
        Ok(worktree.iter().skip_while(|name| *name == "..").all(|name| name != "..")
            && checkout.strip_prefix(self.workspace).is_ok_and(is_ordinary)
            && super::read_pointer(&checkout.join(".git"))?.is_some_and(|text| {
                super::git_file_target(&text).is_some_and(|target| normalize(&checkout.join(target)) == git_dir)
            }))
    }
}

/// Whether git reaches this address by itself, without a helper program that the address names.
fn is_plain_url(url: &[u8]) -> bool {
    let is_scheme = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let (scheme, rest) = url.split_at(url.iter().take_while(is_scheme).count());
    let built_in = matches!(scheme, b"https" | b"http" | b"ssh" | b"git" | b"file" | b"git+ssh");
    !url.starts_with(b"-")
        && !url.iter().any(u8::is_ascii_control)
        && !rest.starts_with(b"::")
        && rest.strip_prefix(b"://").is_none_or(|host| built_in && !host.starts_with(b"-"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn judge() -> Judge<'static> {
        Judge { file: Path::new("/nowhere/.git/config"), workspace: Path::new("/nowhere") }
    }

    #[test]
    fn every_spelling_of_a_setting_is_read() {
        for text in [
            "[core]\n\tpager = a b\n",
            "\u{feff}[CORE] Pager=a b ; comment\r\n",
            "[user]\nname = x # [no] \\\n[core]pager = \"a\" \\\r\nb",
        ] {
            let (settings, whole) = parse(text.as_bytes());
            assert!(whole, "{text}");
            assert_eq!(settings.last().unwrap().path("core", "pager"), Some(Path::new("a b")), "{text}");
        }
    }

    #[test]
    fn only_harmless_keys_may_change() {
        let old = "[alias]\n\tst = status\n";
        let allows = |added: &str| judge().allows(old.as_bytes(), format!("{old}{added}").as_bytes()).unwrap();
        assert!(allows("[user]\nname = A\n[branch \"x\"]\nremote = origin\n[remote.o]\nurl = git@example.com:a/b"));
        for added in [
            "x = !sh",
            "[core]\nfsmonitor = x",
            "[core]\nworktree = /",
            "[include]\npath = x",
            "[remote \"o\"]\nurl = ext::sh",
            "[remote \"o\"]\nurl = helper://x",
            "[remote \"o\"]\nurl = ssh://-oProxyCommand=x",
            "[remote \"o\"]\nuploadpack = x",
            "[branch \"x\"]\nremote = ext::sh",
            "[user]\nname = \"open",
            "[user \"a\0\"]\nname = x",
        ] {
            assert!(!allows(added), "{added}");
        }
        assert!(!judge().allows(old.as_bytes(), b"").unwrap());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_written_setting_reads_back(subsection in "[^\n\0]{0,8}", value in "[a \t\r\n\"\\\\#;\\[\\]=é]{0,12}") {
            let (subsection, value) = (Some(subsection.into_bytes()), Some(value.into_bytes()));
            let setting = Setting { section: "branch".into(), subsection, key: "description".into(), value };
            let mut text = Vec::new();
            setting.write(&mut text);
            prop_assert_eq!(parse(&text), (vec![setting], true));
        }

        #[test]
        fn what_is_kept_is_harmless(new in r#"(\[user\]|\[core\]|name|pager|=|"|\\|\n|\r| |#|x){0,30}"#) {
            let old = b"[alias]\n\tst = status";
            let kept = judge().keep_harmless(old, new.as_bytes()).unwrap();
            prop_assert!(kept.starts_with(old));
            prop_assert!(parse(&kept).0.iter().skip(1).all(|setting| setting.section == "user"));
        }
    }
}
