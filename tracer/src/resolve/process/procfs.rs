//! What /proc says about a thread. Everything is asked by thread, since a main thread may exit first.

use std::ops::Range;

use rustix::time::ClockId;

use crate::model::{Address, FileIdentity, FileOffset, Name, Pid, RawMapping, Tid, Timestamp};
use crate::sys::clock::monotonic;

fn read(tid: Tid, file: &str) -> Option<Vec<u8>> {
    std::fs::read(format!("/proc/{tid}/{file}")).ok()
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}

/// Whether /proc numbers processes as we do. It does not after `unshare --pid` without a new mount.
pub fn is_ours() -> bool {
    std::fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*std::process::id().to_string())
}

pub fn exists(pid: Pid, tid: Tid) -> bool {
    rustix::fs::access(format!("/proc/{pid}/task/{tid}"), rustix::fs::Access::EXISTS).is_ok()
}

pub fn threads(pid: Pid) -> Vec<Tid> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Tid)).collect()
}

pub fn comm(pid: Pid, tid: Tid) -> Option<Name> {
    // Only the first 15 bytes are the name that BPF and the kernel's records see; /proc adds to some.
    let comm = read(Tid(pid.0), &format!("task/{tid}/comm"))?;
    let comm = comm.strip_suffix(b"\n")?;
    Some(comm[..comm.len().min(15)].into())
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
    let stat = read(Tid(pid.0), "stat")?;
    // The name, in brackets, may hold anything.
    let fields = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    let ticks: i64 = fields.split_whitespace().nth(19)?.parse().ok()?;
    let per_second = rustix::param::clock_ticks_per_second() as i64;
    Some(monotonic(ClockId::Boottime, ticks / per_second, ticks % per_second * 1_000_000_000 / per_second))
}

/// The text of `maps`; `None` for a kernel thread or one that has exited.
pub fn maps(tid: Tid) -> Option<Vec<u8>> {
    read(tid, "maps").filter(|maps| !maps.is_empty())
}

pub struct MapsLine<'a> {
    pub mapping: RawMapping<'a>,
    pub is_executable: bool,
}

impl<'a> MapsLine<'a> {
    /// `55d0c3a00000-55d0c3a21000 r-xp 00002000 fe:00 247030     /usr/bin/cat`
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        let (start, end) = (hex(start)?, hex(end)?);
        let is_executable = field()?.contains('x');
        let offset = FileOffset(hex(field()?)?);
        let (major, minor) = field()?.split_once(':')?;
        let (major, minor, inode) = (hex(major)? as u32, hex(minor)? as u32, field()?.parse().ok()?);
        let identity = FileIdentity::Inode { major, minor, inode, generation: 0 };
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        let mapping =
            RawMapping { start: Address(start), len: end.checked_sub(start)?, offset, path, identity };
        Some(Self { mapping, is_executable })
    }
}

pub fn addresses(mapping: &RawMapping<'_>) -> Range<u64> {
    mapping.start.0..mapping.start.0.saturating_add(mapping.len)
}
