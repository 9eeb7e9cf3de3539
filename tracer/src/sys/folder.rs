//! An open folder, and following a path to one without following another user's links.
//!
//! Files are made relative to the folder's descriptor, so a path that changes later cannot redirect them.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{bail, ensure};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::process::geteuid;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

#[derive(Clone)]
pub struct Folder {
    descriptor: Arc<OwnedFd>,
    /// For messages.
    pub path: PathBuf,
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// `SUDO_UID` or `SUDO_GID`, if this process is root's.
fn sudo_id(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok().filter(|_| geteuid().is_root())
}

/// Whether root, this process's user or the one who ran sudo owns it.
pub fn is_trusted(stat: &Stat) -> bool {
    [Some(0), Some(geteuid().as_raw()), sudo_id("SUDO_UID")].contains(&Some(stat.st_uid))
}

/// Under sudo, gives what we have just created to the user who ran it.
pub fn hand_over(created: impl AsFd) {
    if let Some(uid) = sudo_id("SUDO_UID")
        && let Err(error) = std::os::unix::fs::fchown(created, Some(uid), sudo_id("SUDO_GID"))
    {
        log::warn!("cannot give the recording to user {uid}: {error}; it stays root's");
    }
}

/// Where `path` leads, provided that no other user's link is on the way.
pub fn follow_own_links(path: &Path) -> anyhow::Result<PathBuf> {
    let (folder, name) = Folder::holding(path)?;
    Ok(folder.path.join(name))
}

impl Folder {
    /// The folder that holds what `path` leads to, and the name there, which need not exist. It is a link only
    /// if it is one of /proc's, which stand for descriptors.
    pub fn holding(path: &Path) -> anyhow::Result<(Self, OsString)> {
        let descriptor = fs::open(".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        // An absolute path does not need the working directory, which may be closed to us.
        let descriptor = descriptor.or_else(|error| match path.is_absolute() {
            true => fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()),
            false => Err(error),
        });
        let mut folder =
            Self { descriptor: Arc::new(descriptor.map_err(io::Error::from)?), path: PathBuf::new() };
        let steps = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<_>>();
        let (mut ahead, mut links) = (steps(path), 0);
        while let Some(name) = ahead.pop() {
            let is_in_proc = fs::fstatfs(&folder).is_ok_and(|system| system.f_type == fs::PROC_SUPER_MAGIC);
            if !is_in_proc && let Some(target) = folder.link_target(&name)? {
                links += 1;
                ensure!(links <= MOST_LINKS, io::Error::from(Errno::LOOP));
                ahead.extend(steps(&target));
            } else if ahead.is_empty() {
                return Ok((folder, name));
            } else {
                folder = folder
                    .open(&name, if is_in_proc { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW })?;
            }
        }
        bail!("the name is empty")
    }

    fn link_target(&self, name: &OsStr) -> anyhow::Result<Option<PathBuf>> {
        // Owner and target are read from one descriptor, so the link cannot be swapped between the two.
        let link =
            match fs::openat(self, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
                Err(Errno::NOENT) => return Ok(None),
                opened => opened.map_err(io::Error::from)?,
            };
        let stat = fs::fstat(&link)?;
        if kind(&stat) != FileType::Symlink {
            return Ok(None);
        }
        let (shown, owner) = (self.path.join(name), stat.st_uid);
        ensure!(
            is_trusted(&stat),
            "{} is a link that user {owner} made; choose another name",
            shown.display()
        );
        Ok(Some(OsString::from_vec(fs::readlinkat(&link, "", Vec::new())?.into_bytes()).into()))
    }

    pub fn open(&self, name: &OsStr, flags: OFlags) -> io::Result<Self> {
        let descriptor = fs::openat(self, name, flags | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { descriptor: Arc::new(descriptor), path: self.path.join(name) })
    }

    /// What has this name, if anything, without following a link.
    pub fn stat(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        match fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            stat => Ok(Some(stat?)),
        }
    }

    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let entries = fs::Dir::read_from(self.open(".".as_ref(), OFlags::RDONLY)?)?;
        let names = entries.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
        names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")).collect()
    }
}
