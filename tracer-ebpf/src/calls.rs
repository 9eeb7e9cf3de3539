//! Timing calls with plain probes on a function's entry and exits. A call within the limit sends nothing.

use tracer_common::filter::context::USER;
use tracer_common::maps::CallKey;

use crate::facts::Payload;
use crate::kernel::{self, Context};
use crate::maps::CALLS;
use crate::output::{Hit, count, weighted};

#[inline(always)]
fn admit(context: Context) -> Option<(Hit, CallKey)> {
    let hit = Hit::admit(context, || context.event())?;
    let key = CallKey {
        thread: kernel::global_ids(),
        stack_pointer: context.stack_pointer(),
        event: hit.event.into(),
    };
    Some((hit, key))
}

#[inline(always)]
fn start_of(key: &CallKey) -> Option<u64> {
    // SAFETY: the map is preallocated, so its values stay valid, and the value is copied at once.
    unsafe { CALLS.get(key).copied() }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "kprobe")]
fn on_call_entry(context: Context) -> i32 {
    if let Some((hit, key)) = admit(context) {
        if start_of(&key).is_some() {
            count(&mut hit.tally.abandoned_calls, 1);
        }
        if CALLS.insert(key, kernel::now(), 0).is_err() {
            count(&mut hit.tally.lost, 1);
        }
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "kprobe")]
fn on_call_exit(context: Context) -> i32 {
    exit(context);
    0
}

#[inline(always)]
fn exit(context: Context) -> Option<()> {
    let (mut hit, key) = admit(context)?;
    let start = start_of(&key)?;
    let _ = CALLS.remove(key);
    let period = kernel::now().saturating_sub(start);
    // A call that spans a pause may have returned unseen, and another begun.
    if period < hit.config.period || start < hit.state.recording_since {
        return None;
    }
    let tag = hit.filter(USER, period, Payload::None)?;
    hit.send(&weighted(tag, period));
    Some(())
}
