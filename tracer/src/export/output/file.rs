//! An export that is one file, or a stream.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::scratch::{self, Scratch};
use super::{duplicate, existing, folder_of, identity, is_standard};
use crate::sys::folder::{follow_own_links, hand_over};

pub struct OutputFile {
    file: File,
    state: State,
}

enum State {
    /// A pipe, a device or a descriptor of the caller's, written as it is.
    Stream,
    /// The file has no name yet, so it vanishes however this process ends.
    Unnamed { path: PathBuf },
    /// For file systems without `O_TMPFILE`.
    Staged { path: PathBuf, scratch: Scratch },
}

const STAGED_NAME: &str = "export";

impl OutputFile {
    /// Changes nothing at `path` yet. `-` is standard output.
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let stream = |file| Ok(Self { file, state: State::Stream });
        if is_standard(path) {
            return stream(duplicate(io::stdout())?);
        }
        ensure!(!path.as_os_str().as_encoded_bytes().ends_with(b"/"), "it names a folder; name a file");
        let path = follow_own_links(path)?;
        match existing(&path)? {
            Some(found) if found.is_dir() => bail!("it is a folder; name a file"),
            Some(found) if !found.is_file() || names_descriptor(&path) => {
                // Opening /dev/stdout anew would lose the position in a file, and fails for a socket.
                let stdout = duplicate(io::stdout())?;
                let is_stdout = identity(&stdout.metadata()?) == identity(&found);
                return stream(if is_stdout { stdout } else { File::options().append(true).open(path)? });
            }
            _ => {}
        }
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let unnamed = rustix::fs::open(folder_of(&path), flags, Mode::RUSR | Mode::WUSR).map(File::from);
        match unnamed {
            Ok(file) if descriptor_path(&file).exists() => Ok(Self { file, state: State::Unnamed { path } }),
            _ => Self::staged(path),
        }
    }

    fn staged(path: PathBuf) -> anyhow::Result<Self> {
        let scratch = Scratch::new_in(&folder_of(&path))?;
        let staged = scratch.path().join(STAGED_NAME);
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(staged)?;
        Ok(Self { file, state: State::Staged { path, scratch } })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    pub fn stream(&mut self) -> &mut File {
        &mut self.file
    }

    /// Gives `write` an empty file in which it can seek, even when the output is a stream.
    pub fn seekable(&mut self, write: impl FnOnce(&mut File) -> anyhow::Result<()>) -> anyhow::Result<()> {
        if !matches!(self.state, State::Stream) {
            return write(&mut self.file);
        }
        let mut spool = tempfile::tempfile()?;
        write(&mut spool)?;
        spool.rewind()?;
        io::copy(&mut spool, &mut self.file)?;
        Ok(())
    }

    /// Puts the file in its place. Dropping it instead leaves no trace.
    pub fn commit(self) -> io::Result<()> {
        if !matches!(self.state, State::Stream) {
            hand_over(&self.file);
            self.file.sync_data()?;
        }
        match self.state {
            State::Stream => Ok(()),
            State::Staged { path, scratch } => {
                scratch.finish(|folder| fs::rename(folder.join(STAGED_NAME), path))
            }
            State::Unnamed { path } => {
                // A link cannot replace a file, but a rename can.
                let from = descriptor_path(&self.file);
                let link = |to: &Path| Ok(rustix::fs::linkat(CWD, &from, CWD, to, AtFlags::SYMLINK_FOLLOW)?);
                let named =
                    tempfile::Builder::new().prefix(scratch::PREFIX).make_in(folder_of(&path), link)?;
                Ok(named.persist(path)?)
            }
        }
    }
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Whether `path` is in /proc/PID/fd, where /dev/stdout and /dev/fd/3 lead.
fn names_descriptor(path: &Path) -> bool {
    rustix::fs::statfs(folder_of(path)).is_ok_and(|found| found.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_staged_file_replaces_the_old_one_only_on_commit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").unwrap();
        for (commit, expected) in [(false, "old"), (true, "new")] {
            let mut output = OutputFile::staged(path.clone()).unwrap();
            output.stream().write_all(b"new").unwrap();
            if commit {
                output.commit().unwrap()
            } else {
                drop(output)
            }
            assert_eq!(fs::read_to_string(&path).unwrap(), expected);
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        }
    }
}
