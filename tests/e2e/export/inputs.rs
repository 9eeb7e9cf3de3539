//! Recordings to export, and what every format should say of them.

use std::collections::BTreeMap;

use tracer_tests::*;

/// The name of the busy function and of the thread in [`record_awkward`], as JSON has them.
pub const FUNCTION: &str = "f;<\"g\n\u{fffd}&(h)> 12";
pub const COMM: &str = "# a;\"b\n\u{fffd}</g>";

/// Has a field called `event`, which is a keyword in CTF.
pub const EPOLL_CTL: &str = "syscalls:sys_enter_epoll_ctl";

/// Records the workload `awkward` to tracer.data.
pub fn record_awkward(dir: &Scratch, mode: Mode, flags: &[&str]) -> Vec<Sample> {
    let (old, new) = (b"name_to_replace", b"f;<\"g\n\xff&(h)> 12");
    let mut program = std::fs::read(workload("awkward")).unwrap();
    while let Some(at) = program.windows(old.len()).position(|window| window == old) {
        program[at..][..old.len()].copy_from_slice(new);
    }
    let program = dir.install(dir.write("patched", program), "awkward");
    dir.record(mode).args(["-e", "cpu-clock"]).args(flags).arg("--").arg(program).ok();
    let samples = dir.samples("tracer.data");
    assert!(samples.iter().any(|sample| sample.is_from(COMM) && sample.has(FUNCTION) && sample.has("main")));
    samples
}

pub fn export(dir: &Scratch, args: &str) -> Cmd {
    dir.tracer(["export"]).args(args.split(' '))
}

/// What an export calls a frame, or `?` if it made the name up, since `script` then gives none.
pub fn named(label: &str) -> String {
    let made_up = label.contains("+0x") || label.starts_with('[') && !label.starts_with("[cut: ");
    if made_up { "?" } else { label }.into()
}

/// Leaf first.
pub fn names(sample: &Sample) -> Vec<String> {
    sample.stack.iter().map(|frame| named(frame.symbol.as_deref().unwrap_or("?"))).collect()
}

/// The same, ending in the frame that marks a cut.
pub fn marked_names(sample: &Sample) -> Vec<String> {
    names(sample)
        .into_iter()
        .chain(sample.cut_reason.iter().map(|reason| format!("[cut: {reason}]")))
        .collect()
}

pub fn sums<K: Ord>(weights: impl IntoIterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::new();
    weights.into_iter().for_each(|(key, weight)| *sums.entry(key).or_default() += weight);
    sums
}

pub fn of_event<'a>(samples: &'a [Sample], event: &'a str) -> impl Iterator<Item = &'a Sample> {
    samples.iter().filter(move |sample| sample.event == event)
}

pub const MS: u64 = 1_000_000;

/// A perf.data in pipe layout, for what no workload brings about at will. It has `cpu-clock` samples of process 7,
/// each of one millisecond and three frames.
pub struct Synthetic(pub Vec<u8>);

impl Synthetic {
    /// The wall clock at monotonic time 0: 2027-01-01 00:00 UTC.
    pub const UNIX_NS: u64 = 1_798_761_600_000_000_000;

    pub fn new(host: &str) -> Self {
        const IP_TID_TIME_CALLCHAIN_CPU_PERIOD: u64 = 0x1a7;
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        let text = |text: &str| [text.as_bytes(), &[0; 60][text.len()..]].concat();
        let mut file = Self([&b"PERFILE2"[..], &16u64.to_le_bytes()].concat());
        let mut attr_and_id = [0; 17];
        attr_and_id[..6].copy_from_slice(&[
            1 | 128 << 32,
            0,
            MS,
            IP_TID_TIME_CALLCHAIN_CPU_PERIOD,
            0,
            SAMPLE_ID_ALL,
        ]);
        attr_and_id[16] = 1;
        file.record(64, &words(&attr_and_id));
        // The features HOSTNAME and CLOCK_DATA.
        file.record(80, &[words(&[3]), 60u32.to_le_bytes().to_vec(), text(host)].concat());
        file.record(80, &words(&[29, 1 | 1 << 32, Self::UNIX_NS, 0]));
        file.record(
            3,
            &[words(&[7 | 7 << 32]), b"seven\0\0\0".to_vec(), words(&[7 | 7 << 32, MS, 0])].concat(),
        );
        file
    }

    pub fn sample(&mut self, ms: u64, cpu: u64) -> &mut Self {
        const USER_FRAMES: u64 = -512i64 as u64;
        let ip = 0x1000 + ms % 64;
        self.record(9, &words(&[ip, 7 | 7 << 32, ms * MS, cpu, MS, 4, USER_FRAMES, ip, 0x2000, 0x3000]))
    }

    pub fn lost(&mut self, ms: u64, cpu: u64, amount: u64) -> &mut Self {
        self.record(2, &words(&[1, amount, 7 | 7 << 32, ms * MS, cpu]))
    }

    /// Lets a reader pass on all that came before, so that anything older is late.
    pub fn settle(&mut self) -> &mut Self {
        self.record(68, &[]).record(68, &[])
    }

    /// One sample a millisecond on two CPUs.
    pub fn steady(host: &str, samples: u64) -> Self {
        let mut file = Self::new(host);
        for ms in 1..=samples {
            file.sample(ms, ms % 2);
            if ms % 100 == 0 {
                file.settle();
            }
        }
        file
    }

    fn record(&mut self, kind: u64, body: &[u8]) -> &mut Self {
        const USER: u64 = 2;
        self.0.extend(words(&[kind | USER << 32 | (8 + body.len() as u64) << 48]));
        self.0.extend(body);
        self
    }
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Writes tracer.data with 30 samples of the host `east`, and 20 of `west`, which also lost 5.
pub fn two_hosts(dir: &Scratch) {
    dir.write("east", Synthetic::steady("east", 30).0);
    dir.write("west", &Synthetic::steady("west", 20).lost(21, 1, 5).0);
    dir.tracer(["merge", "-o", "tracer.data", "east", "west"]).ok();
}
