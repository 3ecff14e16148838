//! The interface between the backend and a GPU: it allocates memory, and runs or records lists of
//! commands. Both the real GPU and the tests' emulator implement it, so the rest of the backend can
//! be tested without a GPU.

use std::sync::Arc;

use bytemuck::Pod;
use bytesize::ByteSize;

use crate::error::{Error, Result};

/// An address in device memory. Zero is null.
pub type Address = u64;

/// A function in kernels/, with the thread block size that it was written for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub name: String,
    pub threads: usize,
    /// The dynamic shared memory that it needs, in addition to what it declares statically.
    pub shared_bytes: usize,
}

impl Kernel {
    pub fn new(name: impl Into<String>, threads: usize) -> Self {
        Self { name: name.into(), threads, shared_bytes: 0 }
    }

    pub fn on(self, grid: [usize; 2], arguments: &[&dyn Argument]) -> GpuCommand {
        let arguments = arguments.iter().map(|argument| argument.word()).collect();
        GpuCommand::Launch { kernel: self, grid, arguments }
    }
}

/// A kernel argument, which is passed in the low bytes of a 64-bit word.
pub trait Argument {
    fn word(&self) -> u64;
}

impl Argument for Address {
    fn word(&self) -> u64 {
        *self
    }
}

impl Argument for usize {
    fn word(&self) -> u64 {
        *self as u64
    }
}

impl Argument for f32 {
    fn word(&self) -> u64 {
        self.to_bits().into()
    }
}

impl Argument for Buffer {
    fn word(&self) -> u64 {
        self.address
    }
}

/// `out[rows, outputs] = input[rows, columns] · weights[outputs, columns]ᵀ`, from bf16.
#[derive(Debug, Clone, Copy)]
pub struct Gemm {
    pub weights: Address,
    pub input: Address,
    pub out: Address,
    pub rows: usize,
    pub outputs: usize,
    pub columns: usize,
    /// The elements from one row of `out` to the next.
    pub stride: usize,
    /// Whether `out` is f32 rather than bf16.
    pub precise: bool,
}

#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only a driver reads them"))]
pub enum GpuCommand {
    Launch { kernel: Kernel, grid: [usize; 2], arguments: Vec<u64> },
    Gemm(Gemm),
    Copy { to: Address, from: Address, bytes: usize },
}

/// One GPU with one queue. Work runs in the order in which it is submitted.
pub trait Driver: Send + Sync {
    fn free_memory(&self) -> Result<u64>;
    /// How many of a kernel's blocks the whole GPU runs at once.
    fn resident_blocks(&self, kernel: &Kernel) -> Result<usize>;

    /// `None` if memory has run out.
    fn allocate(&self, bytes: usize) -> Result<Option<Address>>;
    /// Waits for the queue, then frees.
    ///
    /// # Safety
    /// `address` is from [`allocate`](Self::allocate), and is not used again.
    unsafe fn free(&self, address: Address);
    /// Queues a copy. `from` has been read by the time this returns.
    ///
    /// # Safety
    /// The bytes fit within an allocation.
    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()>;
    /// Waits for the queue, then copies.
    ///
    /// # Safety
    /// The bytes lie within an allocation.
    unsafe fn download(&self, to: &mut [u8], from: Address) -> Result<()>;
    /// Queues commands.
    ///
    /// # Safety
    /// Each has the arguments that its kernel declares, and stays within live allocations.
    unsafe fn run(&self, commands: &[GpuCommand]) -> Result<()>;
    /// Makes a graph of commands that have been run before, and runs nothing.
    ///
    /// # Safety
    /// As for [`run`](Self::run), whenever the graph is replayed.
    unsafe fn record(&self, commands: &[GpuCommand]) -> Result<Box<dyn Graph>>;
    /// Waits for the queue.
    fn finish(&self) -> Result<()>;
}

/// A CUDA graph: recorded commands that are launched with one call.
pub trait Graph: Send {
    fn replay(&self) -> Result<()>;
}

/// Device memory, freed when dropped.
pub struct Buffer {
    driver: Arc<dyn Driver>,
    address: Address,
    bytes: usize,
}

impl Buffer {
    /// Allocates a buffer whose contents are undefined.
    pub fn new(driver: &Arc<dyn Driver>, bytes: usize) -> Result<Self> {
        let Some(address) = driver.allocate(bytes.max(1))? else {
            let wanted = ByteSize(bytes as u64);
            let free = ByteSize(driver.free_memory()?);
            return Err(Error::Environment(format!(
                "the GPU is out of memory: {wanted} more is needed and {free} is free; choose a \
                 smaller --quant, --kv-memory or --model, or stop other programs that use the card"
            )));
        };
        Ok(Self { driver: driver.clone(), address, bytes })
    }

    pub fn holding<T: Pod>(driver: &Arc<dyn Driver>, values: &[T]) -> Result<Self> {
        let buffer = Self::new(driver, size_of_val(values))?;
        buffer.write(0, values).map(|()| buffer)
    }

    /// Grows the buffer to at least `bytes`. Returns true if it was reallocated, in which case its
    /// address has changed and its contents are lost.
    pub fn reserve(&mut self, bytes: usize) -> Result<bool> {
        let moves = bytes > self.bytes;
        if moves {
            *self = Self::new(&self.driver, bytes)?;
        }
        Ok(moves)
    }

    /// The address `offset` bytes in.
    pub fn at(&self, offset: usize) -> Address {
        assert!(offset <= self.bytes);
        self.address + offset as u64
    }

    pub fn write<T: Pod>(&self, offset: usize, values: &[T]) -> Result<()> {
        assert!(offset + size_of_val(values) <= self.bytes);
        // SAFETY: the bytes fit, as was just asserted.
        unsafe { self.driver.upload(self.at(offset), bytemuck::cast_slice(values)) }
    }

    /// Waits for the queued work, and returns the first `count` values.
    pub fn read<T: Pod>(&self, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        assert!(size_of_val(&values[..]) <= self.bytes);
        // SAFETY: the bytes lie within the buffer, as was just asserted.
        unsafe { self.driver.download(bytemuck::cast_slice_mut(&mut values), self.address)? };
        Ok(values)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the address is from `allocate`, and this is its only owner.
        unsafe { self.driver.free(self.address) }
    }
}
