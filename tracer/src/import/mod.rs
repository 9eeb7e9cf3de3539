//! perf.data files as a source of records.

use crate::model::Source;

/// Whether a file that starts with these eight bytes is a perf.data.
pub fn recognises(magic: &[u8]) -> bool {
    matches!(magic, b"PERFILE2" | b"2ELIFREP")
}

/// Opens a seekable perf.data, in file or pipe layout. The file's position does not matter.
pub fn open_file(_file: std::fs::File) -> anyhow::Result<Box<dyn Source>> {
    anyhow::bail!("reading perf.data is not built yet")
}

/// Opens a perf.data that cannot seek. `stream` starts with the magic.
pub fn open_stream(_stream: Box<dyn std::io::Read + Send>) -> anyhow::Result<Box<dyn Source>> {
    anyhow::bail!("reading perf.data is not built yet")
}
