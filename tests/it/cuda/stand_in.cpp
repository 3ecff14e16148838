// A mock of libcuda.so and libcublas.so that computes on the emulator, so that the real host code
// can run without a GPU. It acts as one GPU of compute capability 8.6, and refuses the calls that a
// real driver would refuse. It also refuses calls whose outcome the manuals leave undefined, such
// as freeing memory during a graph capture.
//
//   STAND_IN_MIB       the GPU's memory
//   STAND_IN_NODES     the most nodes that all graphs may have; beyond that, instantiating one fails
//   STAND_IN_DRY_MIB   while more than this is allocated, commands are checked but not run, which
//                      lets a model have its true shape

#include <sys/mman.h>

#include <mutex>
#include <set>

#include "emulator.cpp"

namespace {

enum Result {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
};
enum Status { BLAS_SUCCESS = 0, NOT_INITIALISED = 1, ALLOCATION_FAILED = 3, BLAS_INVALID = 7, NOT_SUPPORTED = 15 };

constexpr size_t GUARD = 1 << 16, USUAL_SHARED = 48 << 10, MOST_SHARED = 99 << 10;
constexpr int MULTIPROCESSORS = 12;

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Stream {
    Graph* capture = nullptr;
    bool is_invalidated = false;
};
struct Function {
    std::string name;
    size_t shared_bytes = USUAL_SHARED;
};
struct Blas {
    Stream* stream = nullptr;
    bool has_workspace = false, reduces_in_f32 = false;
};

size_t setting(const char* name, size_t usual) {
    return getenv(name) ? strtoull(getenv(name), nullptr, 10) : usual;
}

const size_t capacity = setting("STAND_IN_MIB", 4096) << 20, max_nodes = setting("STAND_IN_NODES", -1);
const size_t dry_above = setting("STAND_IN_DRY_MIB", capacity >> 20) << 20;

// The emulator's state is global, so one call runs at a time.
std::mutex turn;
#define ENTER                                                                                      \
    const std::lock_guard guard(turn);                                                             \
    if (!current) return INVALID_CONTEXT

int context;
thread_local void* current;
std::set<Stream*> streams;
std::map<u64, size_t> allocations;
std::map<std::string, Function> functions;
size_t allocated, nodes;

bool is_dry() { return allocated > dry_above; }

// Invalidates every capture in progress, as any call that may synchronise the whole context does.
// Returns whether there was one.
bool spoils_captures() {
    bool any = false;
    for (Stream* stream : streams) {
        if (stream->capture) any = stream->is_invalidated = true;
    }
    return any;
}

Result wait_for(Stream* stream) {
    if (!streams.count(stream)) return INVALID_HANDLE;
    if (!stream->capture) return SUCCESS;
    stream->is_invalidated = true;
    return CAPTURE_UNSUPPORTED;
}

Result enqueue(Stream* stream, Work work) {
    if (!streams.count(stream)) return INVALID_HANDLE;
    if (stream->is_invalidated) return CAPTURE_INVALIDATED;
    if (is_dry()) work = [] {};
    stream->capture ? stream->capture->push_back(work) : work();
    return SUCCESS;
}

bool is_allocated(u64 address, size_t bytes) {
    auto after = allocations.upper_bound(address);
    return after != allocations.begin() && (--after, address + bytes <= after->first + after->second);
}

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

extern "C" {

// ---- Devices and contexts ----

Result cuInit(u32 flags) { return flags ? INVALID_VALUE : SUCCESS; }
Result cuDriverGetVersion(int* version) { return *version = 13000, SUCCESS; }
Result cuDeviceGet(int* device, int number) { return number ? INVALID_DEVICE : (*device = 0, SUCCESS); }
Result cuDeviceGetName(char* name, int length, int) { return snprintf(name, length, "Stand-in"), SUCCESS; }
Result cuDeviceGetUuid(char* uuid, int) { return memset(uuid, 7, 16), SUCCESS; }
Result cuDeviceGetUuid_v2(char* uuid, int device) { return cuDeviceGetUuid(uuid, device); }

Result cuDeviceGetAttribute(int* value, int attribute, int) {
    // Multiprocessors, the capability's two parts, and memory pools.
    static const std::map<int, int> known = {{16, MULTIPROCESSORS}, {75, 8}, {76, 6}, {115, 1}};
    return known.count(attribute) ? (*value = known.at(attribute), SUCCESS) : INVALID_VALUE;
}

Result cuGetErrorName(int, const char** name) { return *name = "STAND_IN", SUCCESS; }
Result cuGetErrorString(int, const char** text) { return *text = "refused by the stand-in", SUCCESS; }

Result cuDevicePrimaryCtxRetain(void** handle, int) { return *handle = &context, SUCCESS; }
Result cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
Result cuCtxGetCurrent(void** handle) { return *handle = current, SUCCESS; }
Result cuCtxSetCurrent(void* handle) { return current = handle, SUCCESS; }

Result cuCtxSynchronize() {
    ENTER;
    return spoils_captures() ? CAPTURE_UNSUPPORTED : SUCCESS;
}

// ---- Memory. It starts full of NaNs, and ends at a page that cannot be touched. ----

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
    ENTER;
    return *free = capacity - allocated, *total = capacity, SUCCESS;
}

Result cuMemAlloc_v2(u64* address, size_t bytes) {
    ENTER;
    if (spoils_captures()) return CAPTURE_UNSUPPORTED;
    if (bytes == 0) return INVALID_VALUE;
    bytes = round_up(bytes, 16);
    if (bytes > capacity - allocated) return OUT_OF_MEMORY;
    const size_t open = round_up(bytes, GUARD);
    void* start = mmap(nullptr, open + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED || mprotect(start, open, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
    *address = u64(start) + open - bytes;
    allocations[*address] = bytes, allocated += bytes;
    if (!is_dry()) memset(start, 0xff, open);
    return SUCCESS;
}

Result cuMemFree_v2(u64 address) {
    ENTER;
    if (spoils_captures()) return CAPTURE_UNSUPPORTED;
    if (!allocations.count(address)) return INVALID_VALUE;
    const size_t bytes = allocations.extract(address).mapped(), open = round_up(bytes, GUARD);
    // The pages stay reserved, so that a stale address faults.
    mmap((void*)(address + bytes - open), open, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    allocated -= bytes;
    return SUCCESS;
}

// A copy to or from pageable memory waits for the stream.
Result cuMemcpyHtoDAsync_v2(u64 to, const void* from, size_t bytes, Stream* stream) {
    ENTER;
    if (const Result refusal = wait_for(stream)) return refusal;
    if (!is_allocated(to, bytes)) return INVALID_VALUE;
    return enqueue(stream, [=] { memcpy((void*)to, from, bytes); });
}

Result cuMemcpyDtoHAsync_v2(void* to, u64 from, size_t bytes, Stream* stream) {
    ENTER;
    if (const Result refusal = wait_for(stream)) return refusal;
    return is_allocated(from, bytes) ? (memcpy(to, (void*)from, bytes), SUCCESS) : INVALID_VALUE;
}

Result cuMemcpyDtoDAsync_v2(u64 to, u64 from, size_t bytes, Stream* stream) {
    ENTER;
    if (!is_allocated(to, bytes) || !is_allocated(from, bytes)) return INVALID_VALUE;
    return enqueue(stream, [=] { memcpy((void*)to, (void*)from, bytes); });
}

// ---- Streams and graphs ----

Result cuStreamCreate(Stream** stream, u32) {
    ENTER;
    return streams.insert(*stream = new Stream), SUCCESS;
}

Result cuStreamDestroy_v2(Stream* stream) {
    ENTER;
    return streams.erase(stream) ? SUCCESS : INVALID_HANDLE;
}

Result cuStreamSynchronize(Stream* stream) {
    ENTER;
    return wait_for(stream);
}

Result cuStreamBeginCapture_v2(Stream* stream, int) {
    ENTER;
    if (!streams.count(stream)) return INVALID_HANDLE;
    return stream->capture ? ILLEGAL_STATE : (stream->capture = new Graph, SUCCESS);
}

Result cuStreamEndCapture(Stream* stream, Graph** graph) {
    ENTER;
    if (!streams.count(stream) || !stream->capture) return ILLEGAL_STATE;
    const Stream ended = std::exchange(*stream, {});
    *graph = ended.is_invalidated ? nullptr : ended.capture;
    return *graph ? SUCCESS : CAPTURE_INVALIDATED;
}

Result cuGraphInstantiateWithFlags(Graph** instance, const Graph* graph, u64 flags) {
    ENTER;
    if (flags) return INVALID_VALUE;
    if (graph->size() > max_nodes - nodes) return OUT_OF_MEMORY;
    return nodes += graph->size(), *instance = new Graph(*graph), SUCCESS;
}

Result cuGraphLaunch(const Graph* instance, Stream* stream) {
    ENTER;
    if (const Result refusal = wait_for(stream)) return refusal;
    for (const Work& work : *instance) work();
    return SUCCESS;
}

Result cuGraphDestroy(Graph* graph) { return delete graph, SUCCESS; }

Result cuGraphExecDestroy(Graph* instance) {
    const std::lock_guard guard(turn);
    return nodes -= instance->size(), cuGraphDestroy(instance);
}

// ---- Kernels ----

Result cuModuleLoadData(void** module, const u32* image) {
    ENTER;
    constexpr u32 FAT_BINARY = 0xba55ed50;
    if (spoils_captures()) return CAPTURE_UNSUPPORTED;
    return size_t(image) % 8 || *image != FAT_BINARY ? INVALID_IMAGE : (*module = &functions, SUCCESS);
}

// A function is loaded when it is first asked for, which may wait for the context.
Result cuModuleGetFunction(Function** function, void* module, const char* name) {
    ENTER;
    if (module != &functions) return INVALID_HANDLE;
    if (!kernels.count(name)) return NOT_FOUND;
    if (!functions.count(name) && spoils_captures()) return CAPTURE_UNSUPPORTED;
    return *function = &functions.try_emplace(name, Function{name}).first->second, SUCCESS;
}

Result cuFuncSetAttribute(Function* function, int attribute, int value) {
    ENTER;
    constexpr int MOST_DYNAMIC_SHARED = 8;
    if (attribute != MOST_DYNAMIC_SHARED || size_t(value) > MOST_SHARED) return INVALID_VALUE;
    return function->shared_bytes = value, SUCCESS;
}

Result cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const Function* function, int threads,
                                                   size_t shared_bytes) {
    ENTER;
    const size_t fitting = min<size_t>(1536 / threads, (MOST_SHARED + 1024) / (shared_bytes + 1024));
    return *blocks = shared_bytes > function->shared_bytes ? 0 : min<size_t>(fitting, 2), SUCCESS;
}

Result cuLaunchKernel(const Function* function, u32 x, u32 y, u32 z, u32 threads, u32 block_y, u32 block_z,
                      u32 shared_bytes, Stream* stream, void** arguments, void** extra) {
    ENTER;
    if (!is_launchable(x, y, threads) || z * block_y * block_z != 1 || extra) return INVALID_VALUE;
    if (shared_bytes > function->shared_bytes) return INVALID_VALUE;
    std::vector<u64> words;
    for (const size_t size : kernels.at(function->name).parameter_sizes) {
        memcpy(&words.emplace_back(), *arguments++, size);
    }
    return enqueue(stream, [=] {
        emulate_launch(function->name.c_str(), x, y, threads, shared_bytes, words.data(), words.size());
    });
}

// ---- cuBLAS ----

Status cublasCreate_v2(Blas** handle) {
    const std::lock_guard guard(turn);
    return !current || spoils_captures() ? NOT_INITIALISED : (*handle = new Blas, BLAS_SUCCESS);
}

Status cublasDestroy_v2(Blas* handle) {
    const std::lock_guard guard(turn);
    return spoils_captures(), delete handle, BLAS_SUCCESS;
}

Status cublasSetStream_v2(Blas* handle, Stream* stream) {
    return handle->stream = stream, handle->has_workspace = false, BLAS_SUCCESS;
}

Status cublasSetWorkspace_v2(Blas* handle, u64 workspace, size_t bytes) {
    const std::lock_guard guard(turn);
    if (workspace % 256 || !is_allocated(workspace, bytes)) return BLAS_INVALID;
    return handle->has_workspace = true, BLAS_SUCCESS;
}

Status cublasSetMathMode(Blas* handle, int mode) {
    constexpr int DISALLOW_REDUCED_PRECISION_REDUCTION = 16;
    return handle->reduces_in_f32 = mode & DISALLOW_REDUCED_PRECISION_REDUCTION, BLAS_SUCCESS;
}

// Only `aᵀ · b` from bf16, summed in f32 throughout, since that is all that the emulator computes.
Status cublasGemmEx(const Blas* handle, int turn_a, int turn_b, int m, int n, int k, const float* alpha,
                    u64 a, int a_type, int a_stride, u64 b, int b_type, int b_stride, const float* beta,
                    u64 c, int c_type, int c_stride, int compute_type, int) {
    const std::lock_guard guard(turn);
    constexpr int F32 = 0, BF16 = 14, COMPUTE_F32 = 68;
    if (!current || !streams.count(handle->stream)) return NOT_INITIALISED;
    if (handle->stream->capture && !handle->has_workspace) return ALLOCATION_FAILED;
    if (turn_a != 1 || turn_b != 0 || a_type != BF16 || b_type != BF16 || *alpha != 1 || *beta != 0 ||
        (c_type != F32 && c_type != BF16) || compute_type != COMPUTE_F32 || !handle->reduces_in_f32) {
        return NOT_SUPPORTED;
    }
    const size_t c_bytes = (size_t(n - 1) * c_stride + m) * (c_type == F32 ? 4 : 2);
    if (std::min({m, n, k}) <= 0 || a_stride != k || b_stride != k || c_stride < m ||
        !is_allocated(a, 2 * size_t(m) * k) || !is_allocated(b, 2 * size_t(n) * k) || !is_allocated(c, c_bytes)) {
        return BLAS_INVALID;
    }
    const Work work = [=] { emulate_gemm((bf16*)a, (bf16*)b, (void*)c, n, m, k, c_stride, c_type == F32); };
    return enqueue(handle->stream, work) ? BLAS_INVALID : BLAS_SUCCESS;
}

}  // extern "C"
