//! Where and how urgently the calling thread runs.

use std::io;

use rustix::thread::CpuSet;

use crate::model::Cpu;

pub fn pin(cpus: &[Cpu]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().map(|cpu| cpu.0 as usize).filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| set.set(cpu));
    Ok(rustix::thread::sched_setaffinity(None, &set)?)
}

pub fn set_realtime(priority: u8) -> io::Result<()> {
    let parameters = libc::sched_param { sched_priority: priority.into() };
    // SAFETY: the kernel only reads the parameters.
    super::check(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &parameters) }).map(drop)
}
