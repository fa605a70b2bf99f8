//! The changes as a reviewer sees them. Every string here is already escaped for showing to a person.

use super::changes::Changes;
use super::conflict::ConflictChecker;
use super::item::{Entry, Item, Kind};
use crate::files::Place;
use prx_core::result::ChangeKind;
use prx_core::text::{escape_control_characters, escape_multiline_text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use similar::{Algorithm, ChangeTag, DiffTag};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// The paths on one page of a diff.
const PAGE: usize = 500;
/// How much content is compared for one page, for one file on it, and for a file that is opened by itself.
const PAGE_BYTES: u64 = 2 << 20;
const PAGE_LINES: usize = 3000;
const INLINE_BYTES: u64 = 256 << 10;
pub(super) const OPENED_BYTES: u64 = 32 << 20;
const OPENED_BINARY_BYTES: usize = 1 << 20;
/// Each line costs memory whatever its length. These bound the lines of one version of a file, and of its hunks.
pub(super) const MAX_COMPARED_LINES: usize = 5_000_000;
pub(super) const MAX_HUNK_LINES: usize = 2_000_000;
/// After this long the search for the shortest diff settles for a longer one.
const PATIENCE: Duration = Duration::from_secs(2);
const CONTEXT_LINES: usize = 3;

/// A summary of staged changes, and one page of their paths.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// How many paths are new, on all pages.
    pub added: usize,
    /// How many paths change in content, mode or type.
    pub modified: usize,
    /// How many paths go.
    pub deleted: usize,
    /// The paths on this page. Those in `.git` come last.
    pub files: Vec<FileDiff>,
    /// The index at which the next page starts, if there is one.
    pub next: Option<usize>,
}

/// The change to one path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileDiff {
    /// Its position among all the changes, from 0, by which it is opened.
    pub index: usize,
    /// The path, relative to the workspace.
    pub path: String,
    /// What happens to it.
    pub kind: ChangeKind,
    /// What is there now.
    pub before: Option<Side>,
    /// What will be there.
    pub after: Option<Side>,
    /// Whether the workspace has changed here since the command saw it. If so, approving applies nothing.
    pub conflict: bool,
    /// The change in content.
    pub body: Body,
}

/// What is at a path, before or after.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Side {
    /// Its type.
    pub kind: Kind,
    /// Its permissions in octal, such as `644`.
    pub mode: String,
    /// A file's size in bytes; else 0.
    pub size: u64,
    /// A symlink's target.
    pub target: Option<String>,
}

/// The change in a file's content.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    /// There is none: a folder, a symlink, an empty file or a change of mode.
    Empty,
    /// Lines of text.
    Text {
        /// The changed lines, with some around them.
        hunks: Vec<Hunk>,
    },
    /// Left out of the page for its size. Open the file by its index.
    Folded,
    /// Content that is not text. Opened by its index, up to 1 MiB of it is shown as escaped lines.
    Binary {
        /// Where the new content can be inspected with other tools.
        staged_at: Option<String>,
    },
    /// Content that is too large to compare, or cannot be read.
    Unshown {
        /// Where the new content can be inspected with other tools.
        staged_at: Option<String>,
    },
}

/// A run of lines that holds changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hunk {
    /// Its place as a unified diff gives it, such as `@@ -1,3 +1,4 @@`.
    pub header: String,
    /// Its lines.
    pub lines: Vec<Line>,
}

/// One line of a hunk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    /// What happens to it.
    pub kind: LineKind,
    /// The line, without its line feed.
    pub text: String,
    /// Whether it ends the file without a line feed.
    pub unterminated: bool,
}

/// What happens to a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LineKind {
    /// It stays.
    Context,
    /// It is new.
    Added,
    /// It goes.
    Removed,
}

impl Changes {
    /// The summary, and the page of paths that starts at the index `from`.
    pub fn diff(&self, from: usize) -> Diff {
        let entries = &self.manifest.entries;
        let count = |kind| entries.iter().filter(|entry| entry.kind() == kind).count();
        let (checker, deadline) = (ConflictChecker::new(self), Instant::now() + PATIENCE);
        let (mut bytes_left, mut lines_left) = (PAGE_BYTES, PAGE_LINES);
        let describe = |(index, entry): (usize, &Entry)| {
            let size = [&entry.before, &entry.after].into_iter().filter_map(file_size).sum::<u64>();
            let mut body = if size == 0 { Body::Empty } else { Body::Folded };
            if size > 0 && size <= INLINE_BYTES.min(bytes_left) {
                bytes_left -= size;
                body = self.body(entry, 0, deadline);
            }
            if let Body::Text { hunks } = &body {
                match lines_left.checked_sub(hunks.iter().map(|hunk| hunk.lines.len()).sum()) {
                    Some(left) => lines_left = left,
                    None => body = Body::Folded,
                }
            }
            file_diff(index, entry, checker.has_known_conflict(entry), body)
        };
        Diff {
            added: count(ChangeKind::Added),
            modified: count(ChangeKind::Modified),
            deleted: count(ChangeKind::Deleted),
            files: entries.iter().enumerate().skip(from).take(PAGE).map(describe).collect(),
            next: from.checked_add(PAGE).filter(|next| *next < entries.len()),
        }
    }

    /// The whole change to the path at `index`. Its body is never [`Body::Folded`].
    pub fn file(&self, index: usize) -> Option<FileDiff> {
        let entry = self.manifest.entries.get(index)?;
        let body = self.body(entry, OPENED_BINARY_BYTES, Instant::now() + PATIENCE);
        Some(file_diff(index, entry, ConflictChecker::new(self).has_known_conflict(entry), body))
    }

    /// Binary content of up to `escaped` bytes is shown as lines too, since one NUL does not stop a script.
    fn body(&self, entry: &Entry, escaped: usize, deadline: Instant) -> Body {
        let staged = self.staged_path(entry);
        let staged_at = file_size(&entry.after).map(|_| shown(staged.as_os_str().as_bytes()));
        let read = |item, path: &Path| match file_size(item) {
            Some(_) => Place::of(path).and_then(|place| place.read(OPENED_BYTES)).ok(),
            None => Some(Vec::new()),
        };
        let (Some(old), Some(new)) =
            (read(&entry.before, &self.workspace().join(entry.path())), read(&entry.after, &staged))
        else {
            return Body::Unshown { staged_at };
        };
        if old == new {
            return Body::Empty;
        }
        // New text is shown even where it replaces a binary file.
        let is_binary = |content: &[u8]| content.len() > escaped && looks_binary(content);
        if is_binary(&new) || (new.is_empty() && is_binary(&old)) {
            return Body::Binary { staged_at };
        }
        let old = if is_binary(&old) { &[][..] } else { &old };
        match lines(old).zip(lines(&new)).and_then(|(old, new)| hunks(&old, &new, deadline)) {
            Some(hunks) => Body::Text { hunks },
            None => Body::Unshown { staged_at },
        }
    }
}

/// Text in an old encoding is not UTF-8 either, but has no odd control characters.
fn looks_binary(content: &[u8]) -> bool {
    content.contains(&0) || (content.iter().any(|&byte| byte < 8) && str::from_utf8(content).is_err())
}

fn file_size(item: &Option<Item>) -> Option<u64> {
    item.as_ref().filter(|item| item.stamp.is_file()).map(|item| item.stamp.size)
}

fn file_diff(index: usize, entry: &Entry, conflict: bool, body: Body) -> FileDiff {
    let side = |item: &Item, mode: u32| Side {
        kind: item.kind(),
        mode: format!("{mode:03o}"),
        size: if item.stamp.is_file() { item.stamp.size } else { 0 },
        target: item.target.as_ref().map(|target| shown(target.as_bytes())),
    };
    let path = if entry.path.is_empty() { entry.label() } else { shown(entry.path.as_bytes()) };
    let before = entry.before.as_ref().map(|item| side(item, item.stamp.permissions()));
    let after = entry.after.as_ref().map(|item| side(item, item.safe_permissions()));
    FileDiff { index, path, kind: entry.kind(), before, after, conflict, body }
}

fn lines(text: &[u8]) -> Option<Vec<&[u8]>> {
    let lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').take(MAX_COMPARED_LINES + 1).collect();
    (lines.len() <= MAX_COMPARED_LINES).then_some(lines)
}

/// `None` if they would hold more than [`MAX_HUNK_LINES`].
fn hunks(old: &[&[u8]], new: &[&[u8]], deadline: Instant) -> Option<Vec<Hunk>> {
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(deadline));
    let line = |change: similar::Change<&[u8]>| {
        let kind = match change.tag() {
            ChangeTag::Equal => LineKind::Context,
            ChangeTag::Insert => LineKind::Added,
            ChangeTag::Delete => LineKind::Removed,
        };
        let ended = change.value().strip_suffix(b"\n");
        let text = escape_multiline_text(&decode(ended.unwrap_or(change.value()))).into_owned();
        Line { kind, text, unterminated: ended.is_none() }
    };
    let hunk = |steps: Vec<similar::DiffOp>| Hunk {
        header: format_hunk_header(&steps),
        lines: steps.iter().flat_map(|step| step.iter_changes(old, new)).map(line).collect(),
    };
    let groups = similar::group_diff_ops(steps, CONTEXT_LINES);
    let count_lines = |operation: &similar::DiffOp| match operation.as_tag_tuple() {
        (DiffTag::Equal, old_range, _) => old_range.len(),
        (_, old_range, new_range) => old_range.len() + new_range.len(),
    };
    let line_count: usize = groups.iter().flatten().map(count_lines).sum();
    (line_count <= MAX_HUNK_LINES).then(|| groups.into_iter().map(hunk).collect())
}

/// `similar` has this only in its `text` feature, which takes a large share of the whole build's time.
fn format_hunk_header(steps: &[similar::DiffOp]) -> String {
    let format_range = |get_range: fn(&similar::DiffOp) -> std::ops::Range<usize>| {
        let start = steps.first().map_or(0, |step| get_range(step).start);
        match steps.iter().map(|step| get_range(step).len()).sum() {
            0 => format!("{start},0"),
            1 => format!("{}", start + 1),
            line_count @ 2_usize.. => format!("{},{line_count}", start + 1),
        }
    };
    format!("@@ -{} +{} @@", format_range(similar::DiffOp::old_range), format_range(similar::DiffOp::new_range))
}

fn shown(name: &[u8]) -> String {
    escape_control_characters(&decode(name)).into_owned()
}

/// Bytes that are not UTF-8 become `\xNN`, so that two different lines never look alike for it.
fn decode(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        let _ = write!(text, "{}{}", chunk.valid(), chunk.invalid().escape_ascii());
    }
    text
}
