//! Keeping protected paths out of staged changes.

use super::changes::Changes;
use super::item::{Entry, Item, Kind, is_folder};
use crate::error::{During, Result};
use crate::files::Place;
use crate::io_errors::none_if_unreadable;
use crate::protected::Survey;
use crate::protected::preview::{Preview, Proposed};
use prx_core::Dirs;
use prx_core::text::escape_control_characters;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const MAX_NOTES: usize = 32;

impl Changes {
    pub(super) fn survey(&self, dirs: &Dirs) -> Result<Survey> {
        let protected = self.manifest.protected.as_ref().map(|paths| Vec::from_iter(paths.iter().map(PathBuf::from)));
        Survey::take(self.workspace(), protected.as_deref(), &[], dirs)
    }

    pub(super) fn is_forbidden(&self, entry: &Entry, preview: &Preview) -> Result<bool> {
        let read = || {
            let path = self.staged_path(entry);
            none_if_unreadable(Place::of(&path).and_then(|file| file.read(1 << 20))).during("read", &path)
        };
        let proposed = match entry.after.as_ref().map(|item| item.kind()) {
            None => Proposed::Nothing,
            Some(Kind::Folder) => Proposed::Folder,
            Some(Kind::File) => Proposed::File(&read),
            Some(_) => Proposed::Other,
        };
        preview.forbids(entry.path(), proposed)
    }

    /// Leaves out the changes to protected paths, and says which.
    pub(super) fn drop_protected(&mut self, dirs: &Dirs) -> Result<Vec<String>> {
        let preview = self.survey(dirs)?.preview();
        let (mut notes, mut not_made, mut dropped) = (Vec::new(), HashSet::new(), Vec::new());
        for entry in std::mem::take(&mut self.manifest.entries) {
            let is_orphan = entry.path().parent().is_some_and(|parent| not_made.contains(parent));
            if !is_orphan && !self.is_forbidden(&entry, &preview)? {
                self.manifest.entries.push(entry);
                continue;
            }
            if !is_orphan && notes.len() < MAX_NOTES {
                notes.push(format!(
                    "the change to the protected path {} is left out; a write grant for the path allows it",
                    escape_control_characters(&entry.label())
                ));
            }
            if !is_folder(&entry.before) {
                not_made.insert(entry.path().to_owned());
            }
            dropped.push(entry);
        }
        let kept = self.keep_sources_of(&dropped);
        let note = |path: &PathBuf| {
            format!(
                "{} stays, as its move to a protected path is left out",
                escape_control_characters(&path.to_string_lossy())
            )
        };
        notes.extend(kept.iter().take(MAX_NOTES).map(note));
        Ok(notes)
    }

    /// A move is a deletion and an addition, and the deletion alone would lose the file. Returns the files that stay.
    fn keep_sources_of(&mut self, dropped: &[Entry]) -> Vec<PathBuf> {
        let has_content = |item: &&Item| item.stamp.is_file() && item.stamp.size > 0;
        let targets = dropped.iter().filter_map(|entry| entry.after.as_ref()).filter(has_content);
        // A large file that goes has not been read, so its size must do.
        let contents: HashSet<_> =
            targets.flat_map(|item| [item.digest.as_deref(), None].map(|digest| (item.stamp.size, digest))).collect();
        let is_source = |entry: &&Entry| {
            let gone = entry.before.as_ref().filter(|item| entry.after.is_none() && has_content(item));
            gone.is_some_and(|item| contents.contains(&(item.stamp.size, item.digest.as_deref())))
        };
        let sources = Vec::from_iter(self.manifest.entries.iter().filter(is_source).map(|it| it.path().to_owned()));
        let staying: HashSet<&Path> = sources.iter().flat_map(|path| path.ancestors()).collect();
        self.manifest.entries.retain(|entry| entry.keeps_folder() || !staying.contains(entry.path()));
        sources
    }
}
