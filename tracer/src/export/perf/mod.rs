//! A perf.data file.

use crate::model::Source;

/// `out` is a new, empty, seekable file.
pub fn write(_source: &mut dyn Source, _out: &mut std::fs::File) -> anyhow::Result<()> {
    anyhow::bail!("the perf.data export is not built yet")
}
