//! A private folder for unfinished work, which is removed when it is dropped or a signal ends the process.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

pub const PREFIX: &str = ".tracer-export-";

/// Whoever holds the lock decides the folder's fate. The signal thread never gives it back.
type Shared = Arc<Mutex<Option<TempDir>>>;

pub struct Scratch {
    path: PathBuf,
    folder: Shared,
}

impl Scratch {
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        let shared = Shared::default();
        let mut slot = lock(&shared);
        remove_on_signal(shared.clone())?;
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent);
        // The library's message would add a random name that the user never chose.
        let folder = folder.map_err(|error| io::Error::from(error.kind()))?;
        let path = slot.insert(folder).path().to_owned();
        Ok(Self { path, folder: shared.clone() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs `move_out` undisturbed by signals, then removes whatever is left.
    pub fn finish(self, move_out: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let _undisturbed = lock(&self.folder);
        move_out(&self.path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        lock(&self.folder).take();
    }
}

fn lock(shared: &Shared) -> MutexGuard<'_, Option<TempDir>> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove_on_signal(shared: Shared) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut signals = Vec::new();
    for number in
        [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().filter(|&number| !is_ignored(number))
    {
        let _context = runtime.enter();
        signals.push((number, signal(SignalKind::from_raw(number))?));
    }
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        let number = runtime.block_on(std::future::poll_fn(|context| {
            let mut signals = signals.iter_mut();
            let raised =
                signals.find_map(|(number, signal)| signal.poll_recv(context).is_ready().then_some(*number));
            raised.map_or(Poll::Pending, Poll::Ready)
        }));
        let slot = lock(&shared);
        if let Some(folder) = &*slot {
            // The export is still running, and may add a file while the others are being removed.
            while fs::remove_dir_all(folder)
                .is_err_and(|error| error.kind() == io::ErrorKind::DirectoryNotEmpty)
            {}
        }
        std::process::exit(128 + number)
    })?;
    Ok(())
}

/// Whether the caller, such as nohup, wants this process to outlive the signal.
fn is_ignored(number: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (number - 1) & 1 == 1)
}
