//! What a recording lacks, in sentences, for formats that have room for a note but not for each loss.

use crate::model::{Ledger, Source};
use crate::view::missing;

/// `ledger` is that of all of `source`, which has been read to its end.
pub fn notes(source: &dyn Source, ledger: &Ledger) -> Vec<String> {
    let (description, status) = (source.description(), source.status());
    let mut notes = missing::damage(&status, Some(description.start.monotonic));
    notes.extend(missing::of_samples(&ledger.total()));
    notes.extend(missing::of_recording(description, ledger, status.end));
    notes.extend(status.notes);
    notes
}
