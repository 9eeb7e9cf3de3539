//! Changes to a whole guest that end with the test.

use std::fs;
use std::path::PathBuf;

use crate::in_guest;

/// A value written to a file in `/proc/sys` or `/sys`. Dropping it puts the old value back.
#[must_use = "the setting is undone when this is dropped"]
pub struct Setting {
    file: PathBuf,
    old: String,
}

impl Setting {
    #[track_caller]
    pub fn new(file: impl Into<PathBuf>, value: &str) -> Self {
        let file = file.into();
        assert!(in_guest(), "{} is changed only in a guest", file.display());
        let swap = fs::read_to_string(&file).and_then(|old| fs::write(&file, value).map(|()| old));
        let old = swap.unwrap_or_else(|error| panic!("cannot set {} to {value}: {error}", file.display()));
        Self { file, old }
    }

    /// A sysctl by name, such as `kernel.perf_event_paranoid`.
    #[track_caller]
    pub fn sysctl(name: &str, value: &str) -> Self {
        Self::new(format!("/proc/sys/{}", name.replace('.', "/")), value)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        if let Err(error) = fs::write(&self.file, &self.old) {
            eprintln!("cannot restore {}: {error}", self.file.display());
        }
    }
}
