//! A map from absolute paths that answers containment queries without a scan.
//!
//! Containment is that of [`is_within`](prx_core::plan::is_within): a comparison of bytes at component boundaries.

use prx_core::plan::iter_path_prefixes;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) struct PathMap<T>(BTreeMap<OsString, T>);

pub(super) type PathSet = PathMap<()>;

impl<T> Default for PathMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> PathMap<T> {
    /// The value at `path`, which is `default` if there was none.
    pub fn get_or_insert(&mut self, path: &Path, default: T) -> &mut T {
        self.0.entry(path.into()).or_insert(default)
    }

    pub fn get(&self, path: &Path) -> Option<&T> {
        self.0.get(path.as_os_str())
    }

    /// The values at `path` and at its ancestors, innermost first.
    pub fn iter_containing<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a T> {
        iter_path_prefixes(path).filter_map(|prefix| self.0.get(prefix))
    }

    /// The items at `directory` and beneath it.
    pub fn iter_within<'a>(&'a self, directory: &Path) -> impl Iterator<Item = (&'a Path, &'a T)> {
        let is_root = directory.as_os_str() == "/";
        let mut prefix = directory.as_os_str().to_owned();
        prefix.push(if is_root { "" } else { "/" });
        let following = self.0.range::<OsStr, _>((Bound::Excluded(&*prefix), Bound::Unbounded));
        let descendants = following.take_while(move |(path, _)| path.as_bytes().starts_with(prefix.as_bytes()));
        let items = self.0.get_key_value(directory.as_os_str()).into_iter().chain(descendants);
        items.map(|(path, value)| (Path::new(path), value))
    }

    /// Whether `path` is a key or lies beneath one.
    pub fn covers(&self, path: &Path) -> bool {
        self.iter_containing(path).next().is_some()
    }

    /// Whether a key contains `path` or lies beneath it.
    pub fn overlaps(&self, path: &Path) -> bool {
        self.covers(path) || self.iter_within(path).next().is_some()
    }
}

impl PathSet {
    /// Returns whether `path` is new.
    pub fn insert(&mut self, path: &Path) -> bool {
        self.0.insert(path.into(), ()).is_none()
    }
}

impl<'a> FromIterator<&'a Path> for PathSet {
    fn from_iter<I: IntoIterator<Item = &'a Path>>(paths: I) -> Self {
        Self(paths.into_iter().map(|path| (path.into(), ())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use prx_core::plan::is_within;

    const PATH: &str = "/|(/[a.-]{1,2}){1,3}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn queries_agree_with_a_scan(keys in prop::collection::btree_set(PATH, 0..20), query in PATH) {
            let (keys, query) = (keys.iter().map(Path::new), Path::new(&query));
            let mut map = PathMap::default();
            for key in keys.clone() {
                map.get_or_insert(key, key);
            }
            let containing: Vec<_> = keys.clone().rev().filter(|key| is_within(query, key)).collect();
            prop_assert_eq!(map.iter_containing(query).copied().collect::<Vec<_>>(), containing);
            let within: Vec<_> = keys.filter(|key| is_within(key, query)).collect();
            prop_assert_eq!(map.iter_within(query).map(|(path, _)| path).collect::<Vec<_>>(), within);
        }
    }
}
