//! A diff in words, and as text for a terminal.

use super::diff::{Body, Diff, FileDiff, LineKind, MAX_COMPARED_LINES, MAX_HUNK_LINES, OPENED_BYTES, Side};
use super::item::Kind;
use prx_core::result::ChangeKind;
use std::fmt::{self, Display, Formatter};

impl Diff {
    /// The counts, such as `2 added, 1 modified, 0 deleted`.
    pub fn summary(&self) -> String {
        format!("{} added, {} modified, {} deleted", self.added, self.modified, self.deleted)
    }
}

impl FileDiff {
    /// What happens besides the change in content, such as `modified: file, mode 644, 3 bytes -> symlink to a`.
    pub fn summary(&self) -> String {
        let mut sides: Vec<String> = self.before.iter().chain(&self.after).map(Side::to_string).collect();
        sides.dedup();
        let conflict = if self.conflict { " (CONFLICT: changed in the workspace since)" } else { "" };
        format!("{}: {}{conflict}", self.kind, sides.join(" -> "))
    }

    /// A commit adds many of these, and their names tell a reviewer nothing.
    fn is_new_git_object(&self) -> bool {
        let is_named_by_hash = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'/');
        self.kind == ChangeKind::Added
            && !self.conflict
            && self.after.as_ref().is_some_and(|side| matches!(side.kind, Kind::File | Kind::Folder))
            && self.path.strip_prefix(".git/objects/").is_some_and(is_named_by_hash)
    }

    fn write_line(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let remark = match self.body {
            Body::Binary { .. } => Some("binary".to_owned()),
            _ => self.body.remark(),
        };
        let remark = remark.map(|remark| format!(" ({remark})")).unwrap_or_default();
        writeln!(f, "  [{}] {}  {}{remark}", self.index, self.path, self.summary())
    }
}

impl Body {
    /// A sentence that stands for content which is not shown as lines.
    pub fn remark(&self) -> Option<String> {
        let (what, staged_at) = match self {
            Self::Empty | Self::Text { .. } => return None,
            Self::Folded => ("content left out here; open the file to see it".to_owned(), &None),
            Self::Binary { staged_at } => ("binary content".to_owned(), staged_at),
            Self::Unshown { staged_at } => {
                let max_mebibytes = OPENED_BYTES >> 20;
                let limits =
                    format!("{max_mebibytes} MiB, {MAX_COMPARED_LINES} lines, or {MAX_HUNK_LINES} lines of diff");
                (format!("content too large to compare (over {limits}), or unreadable"), staged_at)
            }
        };
        Some(staged_at.as_ref().map_or_else(|| what.clone(), |path| format!("{what}; the new version is {path}")))
    }
}

impl Display for Side {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::File => write!(f, "file, mode {}, {} bytes", self.mode, self.size),
            Kind::Folder => write!(f, "folder, mode {}", self.mode),
            Kind::Symlink => write!(f, "symlink to {}", self.target.as_deref().unwrap_or_default()),
            Kind::Fifo => write!(f, "named pipe, mode {}", self.mode),
            Kind::Special => f.write_str("socket or device"),
        }
    }
}

/// Writes one line, in an ANSI style if the alternate flag is set.
fn styled(f: &mut Formatter<'_>, style: &str, line: fmt::Arguments<'_>) -> fmt::Result {
    if f.alternate() && !style.is_empty() { writeln!(f, "\x1b[{style}m{line}\x1b[0m") } else { writeln!(f, "{line}") }
}

/// A heading and the hunks. `{:#}` adds colour.
impl Display for FileDiff {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        styled(f, "1", format_args!("[{}] {}  {}", self.index, self.path, self.summary()))?;
        let Body::Text { hunks } = &self.body else {
            return self.body.remark().map_or(Ok(()), |remark| writeln!(f, "({remark})"));
        };
        for hunk in hunks {
            styled(f, "36", format_args!("{}", hunk.header))?;
            for line in &hunk.lines {
                let (sign, style) = match line.kind {
                    LineKind::Context => (' ', ""),
                    LineKind::Added => ('+', "32"),
                    LineKind::Removed => ('-', "31"),
                };
                styled(f, style, format_args!("{sign}{}", line.text))?;
                if line.unterminated {
                    writeln!(f, "\\ No newline at end of file")?;
                }
            }
        }
        Ok(())
    }
}

/// The summary, the list of paths, and then each file that has content to show. `{:#}` adds colour.
impl Display for Diff {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.summary())?;
        for run in self.files.chunk_by(|one, next| one.is_new_git_object() && next.is_new_git_object()) {
            match run {
                [first, .., last] => {
                    writeln!(f, "  [{} to {}] .git/objects  added: {} paths", first.index, last.index, run.len())?;
                }
                _ => run.iter().try_for_each(|file| file.write_line(f))?,
            }
        }
        if let Some(next) = self.next {
            writeln!(f, "  and {} more paths, from [{next}] on", self.added + self.modified + self.deleted - next)?;
        }
        for file in self.files.iter().filter(|file| matches!(file.body, Body::Text { .. })) {
            writeln!(f)?;
            file.fmt(f)?;
        }
        Ok(())
    }
}
