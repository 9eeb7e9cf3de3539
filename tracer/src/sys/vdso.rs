//! The image of the vdso, which the kernel maps into every 64-bit process alike.

/// Our own vdso. /proc/self/mem would do without `unsafe`, but is closed to a program with file capabilities.
pub fn image() -> Option<&'static [u8]> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    // SAFETY: getauxval only reads the process's auxiliary vector.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
    let prefix = format!("{start:x}-");
    let (end, _) = maps.lines().find_map(|line| line.strip_prefix(&prefix)?.split_once(" r-xp "))?;
    let len = usize::from_str_radix(end, 16).ok()?.checked_sub(start)?;
    // SAFETY: the kernel lists this range as readable. Nothing writes to the vdso or unmaps it.
    Some(unsafe { std::slice::from_raw_parts(start as *const u8, len) })
}
