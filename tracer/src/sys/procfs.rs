//! What /proc says about which tasks exist and what they are doing. A task that is gone gives nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::model::{Pid, Tid};

/// The kernel's `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

fn numbered(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn processes() -> impl Iterator<Item = Pid> {
    numbered("/proc").map(Pid)
}

pub fn threads(pid: Pid) -> impl Iterator<Item = Tid> {
    numbered(&format!("/proc/{pid}/task")).map(Tid)
}

/// True of a zombie too.
pub fn exists(pid: Pid) -> bool {
    fs::exists(format!("/proc/{pid}")).unwrap_or(true)
}

/// A thread's name may be any bytes.
fn text(path: String) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

fn status_number(id: u32, key: &str) -> Option<u32> {
    let status = text(format!("/proc/{id}/status"))?;
    status.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

pub fn process_of(tid: Tid) -> Option<Pid> {
    status_number(tid.0, "Tgid:").map(Pid)
}

/// The real user id.
pub fn user_of(pid: Pid) -> Option<u32> {
    status_number(pid.0, "Uid:")
}

pub struct Stat {
    /// `R`, `S`, `D`, `Z` and so on.
    pub state: char,
    pub cpu_ns: u64,
    /// Of the children that the process has waited for.
    pub children_cpu_ns: u64,
}

impl Stat {
    pub fn of_process(pid: Pid) -> Option<Self> {
        Self::read(format!("/proc/{pid}/stat"))
    }

    pub fn of_thread(tid: Tid) -> Option<Self> {
        Self::read(format!("/proc/{tid}/task/{tid}/stat"))
    }

    fn read(path: String) -> Option<Self> {
        let text = text(path)?;
        let fields: Vec<_> = text.rsplit_once(')')?.1.split_whitespace().take(15).collect();
        let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        let nanos = |index: usize| Some(fields.get(index)?.parse::<u64>().ok()? * tick_ns);
        let state = fields.first()?.chars().next()?;
        Some(Self { state, cpu_ns: nanos(11)? + nanos(12)?, children_cpu_ns: nanos(13)? + nanos(14)? })
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PidNamespace {
    /// As the kernel encodes it internally, which is what BPF compares with.
    pub device: u64,
    pub inode: u64,
}

impl PidNamespace {
    /// That of process `pid`, or ours. `None` for the initial one.
    pub fn of(pid: Option<Pid>) -> Option<Self> {
        let process = pid.map_or("self".into(), |pid| pid.to_string());
        let link = fs::metadata(format!("/proc/{process}/ns/pid")).ok()?;
        let device =
            u64::from(rustix::fs::major(link.dev())) << 20 | u64::from(rustix::fs::minor(link.dev()));
        (link.ino() != INITIAL_PID_NAMESPACE).then_some(Self { device, inode: link.ino() })
    }
}

/// The value of `kernel.NAME`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    text(format!("/proc/sys/kernel/{name}"))?.trim().parse().ok()
}
