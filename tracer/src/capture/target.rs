//! Whom a recording watches when the request does not say, and on which CPUs.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};

use super::cgroup;
use super::request::{Request, Target};
use super::rights::{self, Rights};
use crate::model::Cpu;
use crate::sys::procfs;

pub fn choose_target(request: &Request, rights: Rights, notes: &mut Vec<String>) -> anyhow::Result<Target> {
    match &request.target {
        Some(target @ (Target::Machine | Target::Cgroup(_))) if !rights.machine => {
            bail!("this user may not record {target}; {}", rights::cure(0))
        }
        Some(target) => Ok(target.clone()),
        None if rights.machine => Ok(Target::Machine),
        None => {
            let (user, us) = (rustix::process::getuid().as_raw(), std::process::id());
            let own: Vec<_> = procfs::processes()
                .filter(|&pid| pid.0 != us && procfs::user_of(pid) == Some(user))
                .collect();
            ensure!(
                !own.is_empty(),
                "this user has no other process to record; for the whole machine, {}",
                rights::cure(0)
            );
            notes.push(format!(
                "recording only this user's own processes; for the whole machine, {}",
                rights::cure(0)
            ));
            Ok(Target::OwnProcesses(own))
        }
    }
}

/// `-C`, and in BPF mode, whose timers interrupt bystanders too, only those that the target's cpuset allows.
pub fn sampled_cpus(
    request: &Request,
    target: &Target,
    uses_bpf: bool,
    present: &[Cpu],
    online: &[Cpu],
) -> anyhow::Result<Vec<Cpu>> {
    let allowed: Option<BTreeSet<Cpu>> = match target {
        _ if !uses_bpf => None,
        Target::Cgroup(cgroup) => cgroup.allowed_cpus().map(BTreeSet::from_iter),
        _ => target.roots().and_then(|roots| {
            let lists: Option<Vec<_>> = roots.into_iter().map(cgroup::allowed_cpus).collect();
            Some(lists?.into_iter().flatten().collect())
        }),
    };
    // A cpuset leaves out offline CPUs, and may take them in when they come back.
    let is_allowed =
        |cpu: &Cpu| !online.contains(cpu) || allowed.as_ref().is_none_or(|allowed| allowed.contains(cpu));
    let sampled: Vec<_> =
        request.cpus.as_deref().unwrap_or(present).iter().copied().filter(is_allowed).collect();
    ensure!(
        sampled.iter().any(|cpu| online.contains(cpu)),
        "none of the CPUs given to -C is online and open to the target"
    );
    Ok(sampled)
}
