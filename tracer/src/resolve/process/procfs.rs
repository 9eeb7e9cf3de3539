//! What /proc says about a thread. Everything is asked by thread, since a main thread may exit first.

use std::fs::File;
use std::io::Read;

use rustix::time::ClockId;

use crate::model::{CommandLine, Name, Pid, Tid, Timestamp};
use crate::sys::clock::monotonic;
use crate::sys::procfs::{Stat, lines};

fn read(tid: Tid, file: &str) -> Option<Vec<u8>> {
    std::fs::read(format!("/proc/{tid}/{file}")).ok()
}

/// Whether /proc numbers processes as we do. It does not after `unshare --pid` without a new mount.
pub fn is_ours() -> bool {
    std::fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*std::process::id().to_string())
}

pub fn exists(pid: Pid, tid: Tid) -> bool {
    rustix::fs::access(format!("/proc/{pid}/task/{tid}"), rustix::fs::Access::EXISTS).is_ok()
}

pub fn comm(pid: Pid, tid: Tid) -> Option<Name> {
    // Only the first 15 bytes are the name that BPF and the kernel's records see; /proc adds to some.
    let comm = read(Tid(pid.0), &format!("task/{tid}/comm"))?;
    let comm = comm.strip_suffix(b"\n")?;
    Some(comm[..comm.len().min(15)].into())
}

/// Empty for a kernel thread, one that has exited, and one whose exec has not got so far.
pub fn command_line(tid: Tid) -> CommandLine {
    let mut bytes = Vec::new();
    let file = File::open(format!("/proc/{tid}/cmdline"));
    let read = file.and_then(|file| file.take(CommandLine::MAX_BYTES as u64).read_to_end(&mut bytes));
    read.map(|_| CommandLine::new(&bytes)).unwrap_or_default()
}

pub struct Status {
    /// Real, effective, saved and file-system.
    pub uids: Vec<u32>,
    /// The process's number in its own pid namespace.
    pub inner_pid: Pid,
}

pub fn status(tid: Tid) -> Option<Status> {
    let status = read(tid, "status")?;
    let numbers = |key: &str| -> Option<Vec<u32>> {
        let line = lines(&status).find_map(|line| line.strip_prefix(key.as_bytes()))?;
        str::from_utf8(line).ok()?.split_whitespace().map(|number| number.parse().ok()).collect()
    };
    let inner_pid = Pid(*numbers("NStgid:").or_else(|| numbers("Tgid:"))?.last()?);
    Some(Status { uids: numbers("Uid:")?, inner_pid })
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    pub uid: Option<u32>,
    pub cgroup: Option<Name>,
}

pub fn credentials(tid: Tid) -> Option<Credentials> {
    let uid = status(tid)?.uids.first().copied();
    let cgroups = read(tid, "cgroup").unwrap_or_default();
    Some(Credentials {
        uid,
        cgroup: lines(&cgroups).find_map(|line| line.strip_prefix(b"0::")).map(Name::from),
    })
}

/// When the process was forked.
pub fn started(pid: Pid) -> Option<Timestamp> {
    let ticks = Stat::of_process(pid)?.start_ticks as i64;
    let per_second = rustix::param::clock_ticks_per_second() as i64;
    Some(monotonic(ClockId::Boottime, ticks / per_second, ticks % per_second * 1_000_000_000 / per_second))
}

/// The text of `maps`; `None` for a kernel thread or one that has exited.
pub fn maps(tid: Tid) -> Option<Vec<u8>> {
    read(tid, "maps").filter(|maps| !maps.is_empty())
}
