//! One row of a report.

use std::ops::AddAssign;

use crate::model::{CommandLine, Cpu, HostId, Name, Pid, Tid};
use crate::view::calls::Function;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub weight: u64,
    pub samples: u64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.samples += other.samples;
    }
}

/// Whose samples a row counts. What is not a sort key is `None`, but for the name that goes with a pid or tid.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group {
    pub host: Option<HostId>,
    pub comm: Option<Name>,
    pub pid: Option<Pid>,
    pub tid: Option<Tid>,
    pub cpu: Option<Cpu>,
    /// It tells apart the programs that one pid or tid has run.
    pub command_line: Option<CommandLine>,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub group: Group,
    pub function: Option<Function>,
    pub own: Amount,
    /// With all that it called. A sample counts once, however often the function is in its stack.
    pub total: Amount,
    /// Where most of `own` is: a source line, or for waits the function that was being called.
    pub detail: Option<String>,
    /// In a tree, the number of rows above this one on its path.
    pub depth: usize,
}

impl Row {
    /// What ranks it, and then what breaks a tie.
    pub fn ranks(&self, by_total: bool) -> [Amount; 2] {
        if by_total { [self.total, self.own] } else { [self.own, self.total] }
    }
}
