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
