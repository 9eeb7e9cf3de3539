//! Opening a recording, whatever holds it, as one stream of records.

pub mod select;

use crate::model::Source;

/// Opens a file of ours, a perf.data, a `--split-cpus` folder, or standard input for `-`.
pub fn open(_path: &std::path::Path) -> anyhow::Result<Box<dyn Source>> {
    anyhow::bail!("reading is not built yet")
}
