//! The order in memory of the blocks of a *set*, which is the panels that are multiplied together.

/// The number of panels that are multiplied together. With three, the partial sums fill twelve
/// registers, and each broadcast of inputs is used three times.
pub const PANELS_AT_ONCE: usize = 3;

/// Kernels take one block from each panel of a set in turn, so the order decides how many streams of
/// addresses a core reads. The results are the same with either.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockOrder {
    /// `[panel][block]`, which makes a stream for each panel. An Intel core needs several streams
    /// to keep its memory queue full.
    ByPanel,
    /// `[block][panel]`, which makes one stream. An AMD core reads one faster than three.
    Interleaved,
}

impl BlockOrder {
    pub fn for_this_processor() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            // Asking the processor is slow in a virtual machine, so it is asked once.
            static VENDOR: std::sync::LazyLock<Option<raw_cpuid::VendorInfo>> =
                std::sync::LazyLock::new(|| raw_cpuid::CpuId::new().get_vendor_info());
            if VENDOR.as_ref().is_some_and(|it| it.as_str() == "AuthenticAMD") {
                return Self::Interleaved;
            }
        }
        Self::ByPanel
    }

    /// The places of the blocks in a set of `panels` panels, each of `length` blocks.
    pub fn places(self, panels: usize, length: usize) -> BlockPlaces {
        BlockPlaces { order: self, panels, length }
    }
}

/// Says where each block of a set is, as an index from the start of the set.
#[derive(Clone, Copy)]
pub struct BlockPlaces {
    order: BlockOrder,
    panels: usize,
    length: usize,
}

impl BlockPlaces {
    /// The index of block `at` of `panel`.
    #[inline(always)]
    pub fn of(self, panel: usize, at: usize) -> usize {
        match self.order {
            BlockOrder::ByPanel => panel * self.length + at,
            BlockOrder::Interleaved => at * self.panels + panel,
        }
    }

    /// The index of the block to prefetch while that block is multiplied. Near the end of a panel,
    /// it is in the next set.
    #[inline(always)]
    pub fn to_prefetch<B>(self, panel: usize, at: usize) -> usize {
        /// The least distance to prefetch ahead in a panel, in bytes.
        const DISTANCE: usize = 2560;
        let later = at + DISTANCE.div_ceil(size_of::<B>()).max(2);
        match self.order {
            BlockOrder::ByPanel if later >= self.length => {
                self.of(panel + PANELS_AT_ONCE - 1, later)
            }
            _ => self.of(panel, later),
        }
    }

    pub fn is_one_stream(self) -> bool {
        self.order == BlockOrder::Interleaved
    }
}
