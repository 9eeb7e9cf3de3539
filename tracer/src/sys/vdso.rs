//! The image of the vdso, which the kernel maps into every 64-bit process alike.

use super::procfs::MapsLine;

/// Our own vdso. /proc/self/mem would do without `unsafe`, but is closed to a program with file capabilities.
pub fn image() -> Option<&'static [u8]> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    // SAFETY: getauxval only reads the process's auxiliary vector.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
    let line = MapsLine::all(&maps).find(|line| start != 0 && line.mapping.start.0 == start)?;
    let len = line.is_readable.then_some(line.mapping.len as usize)?;
    // SAFETY: the kernel lists this range as readable. Nothing writes to the vdso or unmaps it.
    Some(unsafe { std::slice::from_raw_parts(start as *const u8, len) })
}
