//! A [`Driver`] that runs the kernels' source code on the CPU, through emulator.cpp. To expose
//! memory errors, each allocation starts full of NaNs and ends at a guard page, and freed memory
//! becomes inaccessible.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::{Arc, LazyLock, Mutex};

use restitch::Result;
use restitch::internals::ops::cuda::driver::{Address, Driver, Gemm, GpuCommand, Graph, Kernel};

type Launch = unsafe extern "C" fn(*const c_char, u32, u32, u32, usize, *const u64, usize);
type Multiply = unsafe extern "C" fn(Address, Address, Address, usize, usize, usize, usize, bool);

/// The library's state is global, so one test at a time runs commands.
static LIBRARY: LazyLock<Mutex<(Launch, Multiply)>> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let library = folder.path().join("emulator.so");
    let compiled = std::process::Command::new("c++")
        .args(["-std=c++17", "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-fno-strict-aliasing"])
        // Fortified `longjmp` refuses to change stacks. A misaligned access is a fault on a GPU.
        .args(["-U_FORTIFY_SOURCE", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"])
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/cuda/emulator.cpp"), "-o"])
        .arg(&library)
        .status();
    assert!(compiled.expect("the emulator needs a C++ compiler, `c++`").success());
    let path = CString::new(library.to_str().unwrap()).unwrap();
    // SAFETY: the library was just built from emulator.cpp, where the functions have these types.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        let [launch, multiply] =
            [c"emulate_launch", c"emulate_gemm"].map(|name| libc::dlsym(handle, name.as_ptr()));
        Mutex::new((
            std::mem::transmute::<*mut c_void, Launch>(launch),
            std::mem::transmute::<*mut c_void, Multiply>(multiply),
        ))
    }
});

/// A multiple of any page size.
const GUARD: usize = 1 << 16;

pub struct Emulator {
    memory: usize,
    /// The size of each live allocation.
    sizes: Mutex<HashMap<Address, usize>>,
}

impl Emulator {
    pub fn with_memory(memory: usize) -> Arc<dyn Driver> {
        Arc::new(Self { memory, sizes: Mutex::default() })
    }
}

impl Driver for Emulator {
    fn free_memory(&self) -> Result<u64> {
        Ok((self.memory - self.sizes.lock().unwrap().values().sum::<usize>()) as u64)
    }

    fn resident_blocks(&self, _: &Kernel) -> Result<usize> {
        Ok(24)
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Address>> {
        let bytes = bytes.next_multiple_of(16);
        if bytes as u64 > self.free_memory()? {
            return Ok(None);
        }
        let open = bytes.next_multiple_of(GUARD);
        // SAFETY: only the new mapping is touched.
        let address = unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let start =
                libc::mmap(std::ptr::null_mut(), open + GUARD, libc::PROT_NONE, flags, -1, 0);
            assert_eq!(libc::mprotect(start, open, libc::PROT_READ | libc::PROT_WRITE), 0);
            start.write_bytes(0xff, open);
            start.add(open - bytes) as Address
        };
        self.sizes.lock().unwrap().insert(address, bytes);
        Ok(Some(address))
    }

    unsafe fn free(&self, address: Address) {
        let bytes = self.sizes.lock().unwrap().remove(&address).unwrap();
        let open = bytes.next_multiple_of(GUARD);
        let start = (address as usize + bytes - open) as *mut c_void;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the pages are this allocation's. They stay reserved, so that a stale address faults.
        assert_eq!(unsafe { libc::mmap(start, open, libc::PROT_NONE, flags, -1, 0) }, start);
    }

    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller guarantees the validity of the range.
        unsafe { (to as *mut u8).copy_from(from.as_ptr(), from.len()) };
        Ok(())
    }

    unsafe fn download(&self, to: &mut [u8], from: Address) -> Result<()> {
        // SAFETY: the caller guarantees the validity of the range.
        unsafe { (from as *const u8).copy_to(to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    unsafe fn run(&self, commands: &[GpuCommand]) -> Result<()> {
        EmulatedGraph(commands.to_vec()).replay()
    }

    unsafe fn record(&self, commands: &[GpuCommand]) -> Result<Box<dyn Graph>> {
        Ok(Box::new(EmulatedGraph(commands.to_vec())))
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

struct EmulatedGraph(Vec<GpuCommand>);

impl Graph for EmulatedGraph {
    fn replay(&self) -> Result<()> {
        let library = LIBRARY.lock().unwrap();
        let (launch, multiply) = *library;
        // SAFETY: the caller of `run` or `record` guaranteed that the commands are valid.
        self.0.iter().for_each(|command| unsafe {
            match *command {
                GpuCommand::Launch { ref kernel, grid, ref arguments } => {
                    let name = CString::new(kernel.name.as_str()).unwrap();
                    let [x, y, threads] = [grid[0], grid[1], kernel.threads].map(|n| n as u32);
                    let words = arguments.as_ptr();
                    let count = arguments.len();
                    launch(name.as_ptr(), x, y, threads, kernel.shared_bytes, words, count);
                }
                GpuCommand::Gemm(Gemm {
                    weights,
                    input,
                    out,
                    rows,
                    outputs,
                    columns,
                    stride,
                    precise,
                }) => {
                    multiply(weights, input, out, rows, outputs, columns, stride, precise);
                }
                GpuCommand::Copy { to, from, bytes } => (to as *mut u8).copy_from(from as _, bytes),
            }
        });
        Ok(())
    }
}
