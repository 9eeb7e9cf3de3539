//! One offline page with a flame graph, timelines and the ledger.

use crate::model::Source;

pub fn write(_source: &mut dyn Source, _out: &mut dyn std::io::Write) -> anyhow::Result<()> {
    anyhow::bail!("the page is not built yet")
}
