//! Reading the `CNTS` and `MARK` sections.

use super::Scope;
use crate::format::Malformed;
use crate::format::wire::{Cursor, index, offset};
use crate::model::{Count, Counter, Cpu, EventId, HostId, Mark, MarkKind, Record, Timestamp};

/// What the rows of both sections begin with.
struct Row {
    time: Timestamp,
    host: HostId,
    cpu: Option<Cpu>,
}

fn rows(
    mut input: Cursor<'_>,
    scope: &mut Scope<'_>,
    mut rest: impl FnMut(Row, &mut Cursor<'_>, &mut Scope<'_>) -> Result<Option<Record>, Malformed>,
) -> Result<(), Malformed> {
    let (mut position, mut time) = (0usize, scope.block.from);
    while !input.is_empty() {
        scope.admit(1)?;
        position = position.saturating_add(input.narrow()?);
        time = Timestamp(offset(time.0, input.varint()?));
        let host = HostId(index(input.varint()?, scope.hosts)? as u16);
        let record = rest(Row { time, host, cpu: input.optional()?.map(Cpu) }, &mut input, scope)?;
        scope.placed.push((position, record));
        position = position.saturating_add(1);
    }
    Ok(())
}

pub fn counts(section: Cursor<'_>, scope: &mut Scope<'_>) -> Result<(), Malformed> {
    let mut span = 0;
    rows(section, scope, |Row { time, host, cpu }, input, scope| {
        let counter = scope.unknowns.get(&Counter::ALL, input.varint()?, "a counter");
        let event = input.optional()?.map(|event| index(event, scope.layouts.len())).transpose()?;
        let event = event.map(|event| EventId(event as u16));
        span = offset(span, input.varint()?);
        let (since, amount) = (Timestamp(time.0.wrapping_sub(span)), input.varint()?);
        Ok(counter.map(|counter| Record::Count(Count { time, since, counter, amount, host, cpu, event })))
    })
}

pub fn marks(section: Cursor<'_>, scope: &mut Scope<'_>) -> Result<(), Malformed> {
    rows(section, scope, |Row { time, host, cpu }, input, scope| {
        let kind = scope.unknowns.or(&MarkKind::ALL, input.varint()?, "a kind of mark", MarkKind::Warning);
        Ok(Some(Record::Mark(Mark { time, kind, host, cpu, text: input.bytes()?.into() })))
    })
}
