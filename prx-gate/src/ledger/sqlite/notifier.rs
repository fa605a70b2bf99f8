//! Change notification between processes: a writer touches a file, and listeners watch it with inotify.

use super::liveness;
use crate::ledger::store::ChangeListener;
use crate::state::create_state_dir;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;
use tokio::sync::watch;

/// Nothing is written when a request expires or a process dies, so listeners are also woken this often.
const TICK_MILLISECONDS: u16 = 1000;

type SharedSender = Arc<Mutex<Option<watch::Sender<()>>>>;

#[derive(Debug)]
pub(super) struct ChangeNotifier {
    path: PathBuf,
    /// Set while a thread watches the file. All listeners share it, as a user has only 128 inotify instances.
    sender: SharedSender,
}

impl ChangeNotifier {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, sender: SharedSender::default() }
    }

    /// If this fails, listeners see the change at the next tick.
    pub(super) fn notify(&self) {
        let _ = liveness::open_lock_file(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
    }

    pub(super) fn subscribe(&self) -> ChangeListener {
        let mut sender = self.sender.lock().unwrap_or_else(PoisonError::into_inner);
        if sender.is_none() {
            *sender = self.start_watching();
        }
        ChangeListener::new(sender.as_ref().map(watch::Sender::subscribe))
    }

    /// `None` if the user has no inotify instance or thread left.
    fn start_watching(&self) -> Option<watch::Sender<()>> {
        create_state_dir(self.path.parent()?).and_then(|()| liveness::open_lock_file(&self.path)).ok()?;
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok()?;
        inotify.add_watch(&self.path, TOUCH_EVENTS).ok()?;
        let (path, sender) = (self.path.clone(), Arc::clone(&self.sender));
        let thread = std::thread::Builder::new().name("prx-ledger".to_owned());
        thread.spawn(move || forward_notifications(&inotify, &path, &sender)).ok()?;
        Some(watch::Sender::new(()))
    }
}

const TOUCH_EVENTS: AddWatchFlags = AddWatchFlags::IN_MODIFY.union(AddWatchFlags::IN_ATTRIB);

/// Wakes the listeners until there is none.
fn forward_notifications(inotify: &Inotify, path: &Path, sender: &SharedSender) {
    loop {
        let _ = poll(&mut [PollFd::new(inotify.as_fd(), PollFlags::POLLIN)], TICK_MILLISECONDS);
        if inotify.read_events().is_err() {
            // The file may have been removed and made again.
            let _ = inotify.add_watch(path, TOUCH_EVENTS);
        }
        let mut sender = sender.lock().unwrap_or_else(PoisonError::into_inner);
        if sender.as_ref().is_none_or(|listeners| listeners.send(()).is_err()) {
            *sender = None;
            return;
        }
    }
}
