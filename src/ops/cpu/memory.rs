//! Allocates memory for weights, and finds how much memory the host has.

use memmap2::MmapMut;

/// Allocates zeroed memory on 2 MiB pages if the system has them, which avoids a TLB miss for every
/// 4 KiB of weights. The mapping is rounded up to whole huge pages so that the system aligns it.
/// The last part stays on small pages, so that no memory is wasted.
pub fn huge_pages(bytes: usize) -> std::io::Result<MmapMut> {
    const PAGE: usize = 2 << 20;
    let memory = MmapMut::map_anon(bytes.next_multiple_of(PAGE))?;
    // A kernel without huge pages refuses this advice. That only costs speed, so the error is
    // ignored.
    #[cfg(target_os = "linux")]
    let _ = memory.advise_range(memmap2::Advice::HugePage, 0, bytes / PAGE * PAGE);
    Ok(memory)
}

/// Returns the size of main memory, or the cgroup's limit if that is lower, as in a container or a
/// cluster job.
#[cfg(target_os = "linux")]
pub fn total_memory() -> u64 {
    let info = rustix::system::sysinfo();
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = std::path::Path::new(
        groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default(),
    );
    let limit = |group: &std::path::Path| {
        std::fs::read_to_string(
            std::path::Path::new("/sys/fs/cgroup").join(group).join("memory.max"),
        )
        .ok()?
        .trim()
        .parse()
        .ok()
    };
    own.ancestors().filter_map(limit).fold(info.totalram * u64::from(info.mem_unit), u64::min)
}

/// Returns a guess, because the size is not read on this platform. `--kv-memory` overrides it.
#[cfg(not(target_os = "linux"))]
pub fn total_memory() -> u64 {
    16 << 30
}
