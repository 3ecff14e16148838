//! Implements [`Driver`] for a real GPU, with the CUDA driver and cuBLAS. This is the only code in
//! the backend that needs the `cuda` feature.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{CString, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::cublas::{self, CudaBlas};
use cudarc::driver::{CudaContext, CudaGraph, CudaStream, DriverError, result, sys};
use sha2::{Digest, Sha256};

use super::driver::{Address, Driver, Gemm, GpuCommand, Graph, Kernel};
use crate::error::{Blame, Error, Result};

/// kernels/all.cu, as build.rs compiled it.
const KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));
/// cuBLAS gets a workspace from us, because it would otherwise allocate one while a graph is being
/// captured. This size is enough for any GPU.
const WORKSPACE_BYTES: usize = 32 << 20;

pub struct CudaDevice {
    name: String,
    multiprocessors: usize,
    queue: Arc<Mutex<Queue>>,
}

struct Queue {
    stream: Arc<CudaStream>,
    blas: CudaBlas,
    module: sys::CUmodule,
    functions: HashMap<Kernel, sys::CUfunction>,
}

// SAFETY: the handles belong to the context and not to a thread, and `enter` binds that context.
unsafe impl Send for Queue {}

/// Turns a failure of a GPU that is already open into an error for the user.
fn gpu_error<T, E: std::fmt::Display>(result: Result<T, E>, doing: &str) -> Result<T> {
    result.map_err(|error| {
        Error::Environment(format!(
            "the GPU failed while {doing}: {error}; check it with `nvidia-smi` and \
             `restitch doctor --device cuda`"
        ))
    })
}

/// Locks the queue and binds its context to this thread. The lock is needed because nothing else
/// may use the stream while a graph is being captured.
fn enter(queue: &Mutex<Queue>) -> Result<MutexGuard<'_, Queue>> {
    let queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
    gpu_error(queue.stream.context().bind_to_thread(), "binding its context")?;
    Ok(queue)
}

impl CudaDevice {
    /// Opens a GPU, or returns it if this process has already opened it. All handles to a GPU share
    /// one CUDA context, so waiting or freeing through one handle would invalidate another's graph
    /// capture. With a single handle, all callers go through the same lock.
    pub fn open(number: usize) -> Result<Arc<Self>> {
        static OPEN: Mutex<BTreeMap<usize, Arc<CudaDevice>>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Arc::clone(match open.entry(number) {
            Entry::Occupied(device) => device.into_mut(),
            Entry::Vacant(place) => place.insert(Arc::new(Self::start(number)?)),
        }))
    }

    fn start(number: usize) -> Result<Self> {
        use cublas::sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION as IN_F32;
        use sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT as COUNT;
        // SAFETY: both calls only load NVIDIA's own libraries, whose initialisers have no
        // preconditions.
        let missing = unsafe {
            [
                ("the NVIDIA driver", sys::is_culib_present()),
                ("cuBLAS", cublas::sys::is_culib_present()),
            ]
        };
        if let Some((library, _)) = missing.iter().find(|(_, present)| !present) {
            return Err(Error::Environment(format!(
                "cannot load {library}; install it or add its folder to LD_LIBRARY_PATH, or pass --device cpu"
            )));
        }
        let context = CudaContext::new(number).or_environment(|| {
            format!("cannot open cuda:{number}; see `nvidia-smi`, or pass --device cpu")
        })?;
        let name = gpu_error(context.name(), "giving its name")?;
        let (major, minor) = gpu_error(context.compute_capability(), "giving its capability")?;
        if major < 8 {
            return Err(Error::Environment(format!(
                "{name} has compute capability {major}.{minor}, and the kernels need 8.0 or above; \
                 pass --device cpu"
            )));
        }
        let multiprocessors = gpu_error(context.attribute(COUNT), "giving its size")? as usize;
        let stream = gpu_error(context.new_stream(), "making a stream")?;
        let blas = gpu_error(CudaBlas::new(stream.clone()), "starting cuBLAS")?;

        let aligned: Vec<u64> = bytemuck::pod_collect_to_vec(KERNELS);
        // SAFETY: it is a whole fat binary, which the driver copies.
        let module = unsafe { result::module::load_data(aligned.as_ptr().cast()) };
        let module = module.or_environment(|| {
            format!(
                "cannot load the kernels on {name}; update the driver, or build on this machine"
            )
        })?;
        // SAFETY: the context is bound, and the workspace is never freed.
        unsafe {
            let workspace = gpu_error(result::malloc_sync(WORKSPACE_BYTES), "starting cuBLAS")?;
            let handle = *blas.handle();
            let pointer = workspace as *mut c_void;
            let status = cublas::sys::cublasSetWorkspace_v2(handle, pointer, WORKSPACE_BYTES);
            // When cuBLAS splits a sum among thread blocks, it would otherwise add the parts in
            // bf16.
            let status =
                status.result().and(cublas::sys::cublasSetMathMode(handle, IN_F32).result());
            gpu_error(status, "starting cuBLAS")?;
        }
        let queue = Queue { stream, blas, module, functions: HashMap::new() };
        Ok(Self { name, multiprocessors, queue: Arc::new(Mutex::new(queue)) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns a digest that changes whenever the GPU, its driver, the kernels or Restitch's
    /// version changes.
    pub fn fingerprint(&self) -> Result<String> {
        let uuid = gpu_error(enter(&self.queue)?.stream.context().uuid(), "giving its name")?.bytes;
        let mut version = 0;
        // SAFETY: it writes one integer.
        let status = unsafe { sys::cuDriverGetVersion(&mut version) };
        gpu_error(status.result(), "giving its driver's version")?;
        // That version is the same for every driver release in a series, so read the exact release
        // too.
        let release = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
        let facts = format!("{uuid:?} {version} {release} {}", env!("CARGO_PKG_VERSION"));
        Ok(crate::digest::hex(Sha256::new().chain_update(facts).chain_update(KERNELS))[..16].into())
    }
}

impl Queue {
    fn function(&mut self, kernel: &Kernel) -> Result<sys::CUfunction> {
        use sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as SHARED;
        if let Some(&function) = self.functions.get(kernel) {
            return Ok(function);
        }
        let doing = format!("loading {}", kernel.name);
        let name = gpu_error(CString::new(kernel.name.as_str()), &doing)?;
        // SAFETY: the module is never unloaded.
        let function = unsafe {
            result::module::get_function(self.module, name).and_then(|function| {
                let bytes = kernel.shared_bytes as i32;
                result::function::set_function_attribute(function, SHARED, bytes).map(|()| function)
            })
        };
        let function = gpu_error(function, &doing)?;
        self.functions.insert(kernel.clone(), function);
        Ok(function)
    }

    /// # Safety
    /// As for [`Driver::run`].
    unsafe fn issue(&mut self, command: &GpuCommand) -> Result<()> {
        let stream = self.stream.cu_stream();
        match *command {
            GpuCommand::Launch { ref kernel, grid: [x, y], ref arguments } => {
                let function = self.function(kernel)?;
                let grid = (x as u32, y as u32, 1);
                let block = (kernel.threads as u32, 1, 1);
                let shared = kernel.shared_bytes as u32;
                let pointer = |word: &u64| std::ptr::from_ref(word).cast_mut().cast();
                let mut pointers: Vec<*mut c_void> = arguments.iter().map(pointer).collect();
                // SAFETY: the caller guarantees that the arguments are valid. The driver reads only
                // the first bytes of each, which are the low ones on every host that CUDA supports.
                let launched = unsafe {
                    result::launch_kernel(function, grid, block, shared, stream, &mut pointers)
                };
                launched
                    .or_else(|error| gpu_error(Err(error), &format!("starting {}", kernel.name)))
            }
            // SAFETY: the caller guarantees the validity of the operands.
            GpuCommand::Gemm(gemm) => gpu_error(unsafe { self.gemm(gemm) }, "multiplying"),
            GpuCommand::Copy { to, from, bytes } => {
                // SAFETY: the caller guarantees the validity of both ranges.
                gpu_error(unsafe { result::memcpy_dtod_async(to, from, bytes, stream) }, "copying")
            }
        }
    }

    /// cuBLAS reads a row-major matrix as its transpose, so it is asked for `outᵀ = weights · inputᵀ`.
    ///
    /// # Safety
    /// The operands lie within live allocations.
    unsafe fn gemm(&self, gemm: Gemm) -> Result<(), cublas::result::CublasError> {
        use cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        use cublas::sys::cudaDataType::{CUDA_R_16BF, CUDA_R_32F};
        let [rows, outputs, columns, stride] =
            [gemm.rows, gemm.outputs, gemm.columns, gemm.stride].map(|size| size as i32);
        let one = 1f32;
        let zero = 0f32;
        // SAFETY: the caller guarantees that the operands are valid, and cuBLAS reads `one` and
        // `zero` before it returns.
        unsafe {
            cublas::result::gemm_ex(
                *self.blas.handle(),
                CUBLAS_OP_T,
                CUBLAS_OP_N,
                outputs,
                rows,
                columns,
                (&raw const one).cast(),
                gemm.weights as *const c_void,
                CUDA_R_16BF,
                columns,
                gemm.input as *const c_void,
                CUDA_R_16BF,
                columns,
                (&raw const zero).cast(),
                gemm.out as *mut c_void,
                if gemm.precise { CUDA_R_32F } else { CUDA_R_16BF },
                stride,
                cublas::sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublas::sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
    }
}

impl Driver for CudaDevice {
    fn free_memory(&self) -> Result<u64> {
        let memory = enter(&self.queue)?.stream.context().mem_get_info();
        gpu_error(memory, "counting its memory").map(|(free, _)| free as u64)
    }

    fn resident_blocks(&self, kernel: &Kernel) -> Result<usize> {
        let mut queue = enter(&self.queue)?;
        let function = queue.function(kernel)?;
        let threads = kernel.threads as i32;
        // SAFETY: the function is of the loaded module.
        let each = unsafe {
            let shared = kernel.shared_bytes;
            result::occupancy::max_active_block_per_multiprocessor(function, threads, shared)
        };
        Ok(gpu_error(each, "sizing a grid")?.max(1) as usize * self.multiprocessors)
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Address>> {
        let _queue = enter(&self.queue)?;
        // SAFETY: the context is bound. The host never reads this memory in place.
        match unsafe { result::malloc_sync(bytes) } {
            Err(DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            other => gpu_error(other, "allocating").map(Some),
        }
    }

    unsafe fn free(&self, address: Address) {
        // A GPU that has failed keeps its memory until the process ends.
        if enter(&self.queue).is_ok_and(|queue| queue.stream.synchronize().is_ok()) {
            // SAFETY: the caller gives the allocation up, and no queued work is left to use it.
            _ = unsafe { result::free_sync(address) };
        }
    }

    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        let queue = enter(&self.queue)?;
        // SAFETY: the caller guarantees that `to` is valid. The driver copies `from` to its own
        // buffer before it returns.
        gpu_error(
            unsafe { result::memcpy_htod_async(to, from, queue.stream.cu_stream()) },
            "uploading",
        )
    }

    unsafe fn download(&self, to: &mut [u8], from: Address) -> Result<()> {
        let queue = enter(&self.queue)?;
        if !to.is_empty() {
            // SAFETY: the caller guarantees that `from` is valid, and `to` stays borrowed until the
            // copy has finished.
            let copied = unsafe { result::memcpy_dtoh_async(to, from, queue.stream.cu_stream()) };
            gpu_error(copied, "running a step")?;
        }
        gpu_error(queue.stream.synchronize(), "running a step")
    }

    unsafe fn run(&self, commands: &[GpuCommand]) -> Result<()> {
        let mut queue = enter(&self.queue)?;
        // SAFETY: the caller guarantees the validity of the commands.
        commands.iter().try_for_each(|command| unsafe { queue.issue(command) })
    }

    unsafe fn record(&self, commands: &[GpuCommand]) -> Result<Box<dyn Graph>> {
        const DOING: &str = "recording a graph";
        let mut queue = enter(&self.queue)?;
        let relaxed = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        gpu_error(queue.stream.begin_capture(relaxed), DOING)?;
        // SAFETY: the caller guarantees the validity of the commands.
        let issued = commands.iter().try_for_each(|command| unsafe { queue.issue(command) });
        // End the capture even after an error, because the stream would otherwise stay unusable.
        let graph = queue.stream.end_capture(sys::CUgraphInstantiate_flags(0));
        let graph = issued.and(gpu_error(graph, DOING))?;
        let graph = gpu_error(graph.ok_or("nothing was captured"), DOING)?;
        Ok(Box::new(CapturedGraph { graph, queue: self.queue.clone() }))
    }

    fn finish(&self) -> Result<()> {
        gpu_error(enter(&self.queue)?.stream.synchronize(), "running")
    }
}

struct CapturedGraph {
    graph: CudaGraph,
    queue: Arc<Mutex<Queue>>,
}

// SAFETY: a graph may be used from any thread, by one at a time, and this is not `Sync`.
unsafe impl Send for CapturedGraph {}

impl Graph for CapturedGraph {
    fn replay(&self) -> Result<()> {
        let _queue = enter(&self.queue)?;
        gpu_error(self.graph.launch(), "replaying a graph")
    }
}
