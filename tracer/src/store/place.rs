//! What a destination turns out to be, and creating a file there without harm to what was there before.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{bail, ensure};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::Destination;
use crate::format;
use crate::sys::folder::{Folder, hand_over, is_trusted, kind};

pub enum Target {
    /// A pipe, a device or a descriptor. It is written as it is: never renamed, never handed over.
    Stream(File),
    Place(Place),
}

impl Target {
    pub fn find(destination: &Destination) -> anyhow::Result<Self> {
        let stream = match destination {
            Destination::Stdout => io::stdout().as_fd().try_clone_to_owned()?.into(),
            Destination::Path(path) => {
                let (folder, name) = Folder::holding(path)?;
                let place = Place::new(folder, name);
                match place.kind()? {
                    None | Some(FileType::RegularFile | FileType::Directory) => {
                        return Ok(Self::Place(place));
                    }
                    Some(kind) => place.open_stream(kind)?,
                }
            }
        };
        ensure!(!stream.is_terminal(), "it is a terminal; redirect it, or name a file with -o");
        Ok(Self::Stream(stream))
    }
}

/// A name in an open folder.
#[derive(Clone)]
pub struct Place {
    pub(super) folder: Folder,
    pub(super) name: OsString,
}

impl Place {
    pub fn new(folder: Folder, name: OsString) -> Self {
        Self { folder, name }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path.join(&self.name)
    }

    pub fn cannot_write(&self) -> String {
        super::cannot_write(&self.path())
    }

    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self::new(self.folder.clone(), [&*self.name, suffix.as_ref()].join(".".as_ref()))
    }

    fn kind(&self) -> io::Result<Option<FileType>> {
        Ok(self.folder.stat(&self.name)?.as_ref().map(kind))
    }

    fn open_stream(&self, expected: FileType) -> anyhow::Result<File> {
        let mut flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NOCTTY | OFlags::CLOEXEC;
        let is_descriptor = fs::fstatfs(&self.folder)?.f_type == fs::PROC_SUPER_MAGIC;
        let stat = fs::statat(&self.folder, &self.name, AtFlags::empty()).map_err(io::Error::from)?;
        if !is_descriptor {
            let is_stream = matches!(expected, FileType::Fifo | FileType::CharacterDevice);
            ensure!(is_stream, "it is neither a file, a pipe nor a character device");
            let may_use = expected != FileType::Fifo || is_trusted(&stat);
            ensure!(may_use, "it is a pipe that user {} made; choose another name", stat.st_uid);
            flags |= OFlags::NOFOLLOW;
        }
        let stream = fs::openat(&self.folder, &self.name, flags, Mode::empty()).map_err(io::Error::from)?;
        let opened = fs::fstat(&stream)?;
        let is_same =
            (opened.st_dev, opened.st_ino, opened.st_uid) == (stat.st_dev, stat.st_ino, stat.st_uid);
        ensure!(
            is_descriptor || is_same && kind(&opened) == expected,
            "it changed while it was being opened"
        );
        Ok(stream.into())
    }

    /// Fails if a recording, or a folder of them, could not be put here. It leaves all as it was.
    pub fn check(&self, wants_folder: bool) -> anyhow::Result<()> {
        match self.kind()? {
            Some(FileType::Directory) if !wants_folder => bail!("it is a folder; name a file in it"),
            Some(FileType::Directory) if self.parts()?.1.is_empty() => {
                return Self::new(self.parts()?.0, "probe".into()).probe();
            }
            Some(_) => self.check_retirable()?,
            None => {}
        }
        self.probe()
    }

    /// Only an attempt tells whether a folder takes new files.
    fn probe(&self) -> anyhow::Result<()> {
        let probe = Self::new(self.folder.clone(), format!(".tracer-{}", std::process::id()).into());
        probe.remove().ok();
        probe.create_new()?;
        Ok(probe.remove()?)
    }

    fn check_retirable(&self) -> anyhow::Result<()> {
        let (old, folder, user) = (self.with_suffix("old"), fs::fstat(&self.folder)?, geteuid().as_raw());
        let is_sticky = Mode::from_raw_mode(folder.st_mode).contains(Mode::SVTX);
        for place in [self, &old] {
            let Some(stat) = place.folder.stat(&place.name)? else { continue };
            let may_move = !is_sticky || [0, folder.st_uid, stat.st_uid].contains(&user);
            ensure!(
                may_move,
                "{} belongs to user {}; choose another name",
                place.path().display(),
                stat.st_uid
            );
            if kind(&stat) == FileType::Directory {
                place.parts()?;
            }
        }
        Ok(())
    }

    /// The folder that is here and its files, provided that they are all from `--split-cpus`.
    fn parts(&self) -> anyhow::Result<(Folder, Vec<OsString>)> {
        let folder = self.folder.open(&self.name, OFlags::RDONLY | OFlags::NOFOLLOW)?;
        let names = folder.names()?;
        let is_ours = names.iter().all(|name| format::part_cpu(name).is_some());
        ensure!(is_ours, "the folder {} holds other files; choose another name", self.path().display());
        Ok((folder, names))
    }

    /// Moves what is here, if anything, to `.old`.
    pub fn retire(&self) -> anyhow::Result<()> {
        let Some(kind) = self.kind()? else { return Ok(()) };
        self.check_retirable()?;
        let old = self.with_suffix("old");
        // A rename replaces only a file by a file.
        if old.kind()? == Some(FileType::Directory) {
            let (folder, names) = old.parts()?;
            names.into_iter().try_for_each(|name| Self::new(folder.clone(), name).remove())?;
            fs::unlinkat(&old.folder, &old.name, AtFlags::REMOVEDIR).map_err(io::Error::from)?;
        } else if kind == FileType::Directory {
            old.remove()?;
        }
        Ok(fs::renameat(&self.folder, &self.name, &old.folder, &old.name).map_err(io::Error::from)?)
    }

    fn create_new(&self) -> io::Result<File> {
        // With EXCL the kernel follows no link and opens nothing that exists.
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(&self.folder, &self.name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// A new, private file in place of whatever is here.
    pub fn create(&self) -> anyhow::Result<File> {
        self.retire()?;
        let file = self.create_new()?;
        hand_over(&file);
        Ok(file)
    }

    /// The folder here if it is empty, else a new, private one in its place.
    pub fn create_folder(&self) -> anyhow::Result<Folder> {
        if self.kind()? == Some(FileType::Directory)
            && let (folder, names) = self.parts()?
            && names.is_empty()
        {
            return Ok(folder);
        }
        self.retire()?;
        fs::mkdirat(&self.folder, &self.name, Mode::RWXU).map_err(io::Error::from)?;
        let (folder, names) = self.parts()?;
        // Nothing opens a folder as it makes it, so another could have been moved here in between.
        ensure!(names.is_empty(), "it changed while it was being opened");
        hand_over(&folder);
        Ok(folder)
    }

    pub fn rename_to(&self, other: &Self) -> anyhow::Result<()> {
        other.retire()?;
        Ok(fs::renameat(&self.folder, &self.name, &other.folder, &other.name).map_err(io::Error::from)?)
    }

    /// A file that someone else has already taken away is no failure.
    pub fn remove(&self) -> io::Result<()> {
        match fs::unlinkat(&self.folder, &self.name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}
