//! The process's one inotify instance, and the routing of its events to subscribers.
//!
//! A user may have only 128 instances, so all caches share one. No thread reads it: the kernel queues an event before
//! the system call that caused it returns, so draining the queue when a plan is requested finds every completed change.
//! inotify does not report mounts, so the same `poll` covers `/proc/self/mountinfo`.

use crate::sync::lock;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Uid, geteuid, getpid};
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

/// Bounds one drain while another process keeps filling the queue. It exceeds the queue's default capacity.
const MAX_EVENT_COUNT: usize = 1 << 15;

type WatchDescriptor = i32;
type SubscriberId = u64;

/// The events of one watch that concern a subscriber.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum EventFilter {
    /// Those of the watched file or directory itself. Every other filter implies this one.
    Inode,
    /// The creation, removal or renaming of any entry.
    Listing,
    /// Those of the entry with this name.
    Name(OsString),
}

type Route = (WatchDescriptor, EventFilter);

struct Watcher {
    inotify: OwnedFd,
    mount_table: File,
    process_id: Pid,
    /// What a plan hides depends on what this user can read.
    user_id: Uid,
    stale_flags: HashMap<SubscriberId, Arc<AtomicBool>>,
    routes: HashMap<Route, HashSet<SubscriberId>>,
}

/// Marks every subscriber as stale that a completed change concerns.
pub(super) fn process_events() {
    if let Some(watcher) = lock_watcher().as_mut()
        && watcher.drain_events().is_err()
    {
        watcher.mark_all_stale();
    }
}

/// Locks the instance, which is `None` until its first use in this process.
fn lock_watcher() -> MutexGuard<'static, Option<Watcher>> {
    static WATCHER: Mutex<Option<Watcher>> = Mutex::new(None);
    let mut guard = lock(&WATCHER);
    if guard.as_ref().is_some_and(|watcher| watcher.process_id != getpid())
        && let Some(inherited) = guard.take()
    {
        // The parent of this forked process shares the queue, and must keep its events and watches. The descriptors are
        // leaked, since this process may have closed them and reused their numbers.
        inherited.mark_all_stale();
        std::mem::forget(inherited);
    }
    guard
}

impl Watcher {
    fn open() -> io::Result<Self> {
        Ok(Self {
            mount_table: File::open("/proc/self/mountinfo")?,
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            process_id: getpid(),
            user_id: geteuid(),
            stale_flags: HashMap::new(),
            routes: HashMap::new(),
        })
    }

    fn drain_events(&mut self) -> io::Result<()> {
        let mut descriptors =
            [PollFd::new(&self.inotify, PollFlags::IN), PollFd::new(&self.mount_table, PollFlags::PRI)];
        poll(&mut descriptors, Some(&Timespec::default()))?;
        let [has_events, has_mount_change] = descriptors.map(|descriptor| !descriptor.revents().is_empty());
        let previous_user_id = std::mem::replace(&mut self.user_id, geteuid());
        if has_mount_change || previous_user_id != self.user_id {
            self.mark_all_stale();
        }
        if !has_events {
            return Ok(());
        }
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        for _ in 0..MAX_EVENT_COUNT {
            match reader.next() {
                Ok(event) => self.route_event(&event),
                Err(Errno::AGAIN) => return Ok(()),
                Err(errno) => return Err(errno.into()),
            }
        }
        self.mark_all_stale();
        Ok(())
    }

    fn route_event(&self, event: &inotify::Event<'_>) {
        if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
            return self.mark_all_stale();
        }
        let Some(name) = event.file_name() else { return self.mark_stale(&(event.wd(), EventFilter::Inode)) };
        self.mark_stale(&(event.wd(), EventFilter::Name(OsStr::from_bytes(name.to_bytes()).to_owned())));
        if !event.events().contains(ReadFlags::ATTRIB) {
            self.mark_stale(&(event.wd(), EventFilter::Listing));
        }
    }

    fn mark_stale(&self, route: &Route) {
        for flag in self.routes.get(route).into_iter().flatten().filter_map(|id| self.stale_flags.get(id)) {
            flag.store(true, Relaxed);
        }
    }

    fn mark_all_stale(&self) {
        for flag in self.stale_flags.values() {
            flag.store(true, Relaxed);
        }
    }
}

/// A set of watches with one staleness flag. Dropping it removes the watches that no other subscriber has.
pub(super) struct Subscriber {
    id: SubscriberId,
    /// The watcher's lock orders its stores before the loads that follow [`process_events`].
    is_stale: Arc<AtomicBool>,
    routes: Vec<Route>,
}

impl Subscriber {
    pub fn new() -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut guard = lock_watcher();
        let watcher = match &mut *guard {
            Some(watcher) => watcher,
            None => guard.insert(Watcher::open()?),
        };
        let (id, is_stale) = (NEXT_ID.fetch_add(1, Relaxed), Arc::default());
        watcher.stale_flags.insert(id, Arc::clone(&is_stale));
        Ok(Self { id, is_stale, routes: Vec::new() })
    }

    /// Watches `path` for `events`, without following a final symlink.
    pub fn add_watch(&mut self, path: &Path, events: WatchFlags, filter: EventFilter) -> io::Result<()> {
        // The route must exist before another thread can drain the watch's first event.
        let mut guard = lock_watcher();
        let watcher = guard.as_mut().ok_or_else(|| io::Error::other("the process has forked"))?;
        let flags = events | WatchFlags::MASK_ADD | WatchFlags::DONT_FOLLOW;
        let descriptor = inotify::add_watch(&watcher.inotify, path, flags)?;
        for route in [(descriptor, EventFilter::Inode), (descriptor, filter)] {
            if watcher.routes.entry(route.clone()).or_default().insert(self.id) {
                self.routes.push(route);
            }
        }
        Ok(())
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale.load(Relaxed)
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        let mut guard = lock_watcher();
        let Some(watcher) = guard.as_mut() else { return };
        watcher.stale_flags.remove(&self.id);
        for route in &self.routes {
            let Some(subscribers) = watcher.routes.get_mut(route) else { continue };
            if subscribers.remove(&self.id) && subscribers.is_empty() {
                watcher.routes.remove(route);
                if route.1 == EventFilter::Inode {
                    // This fails if the kernel has removed the watch along with its inode.
                    let _ = inotify::remove_watch(&watcher.inotify, route.0);
                }
            }
        }
    }
}
