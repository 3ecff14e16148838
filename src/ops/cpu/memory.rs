//! Memory for data that is streamed.

use memmap2::MmapMut;

/// Zeroed memory on 2 MiB pages where the system has them, which spares a page walk every 4 KiB of
/// weights. The mapping is rounded up so that it is aligned; its tail stays on small pages.
pub fn huge_pages(bytes: usize) -> std::io::Result<MmapMut> {
    const PAGE: usize = 2 << 20;
    let memory = MmapMut::map_anon(bytes.next_multiple_of(PAGE))?;
    // Advice only: a kernel without huge pages refuses it, and nothing is lost but speed.
    #[cfg(target_os = "linux")]
    let _ = memory.advise_range(memmap2::Advice::HugePage, 0, bytes / PAGE * PAGE);
    Ok(memory)
}

/// Main memory, or what a container or a cluster's job allows of it.
#[cfg(target_os = "linux")]
pub fn total_memory() -> u64 {
    let (info, groups) = (
        rustix::system::sysinfo(),
        std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default(),
    );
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

/// A guess, which `--kv-memory` overrides.
#[cfg(not(target_os = "linux"))]
pub fn total_memory() -> u64 {
    16 << 30
}
