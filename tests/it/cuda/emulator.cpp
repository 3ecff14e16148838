// Runs kernels/ on the CPU. It stands in for CUDA's built-ins and for kernels/ptx.cuh, with the
// fragment layouts of the PTX manual.
//
// Each thread of a block is a coroutine. To expose missing synchronisation, the emulator picks the
// least convenient order that CUDA allows. A warp runs alone until it reaches a barrier, and blocks
// and warps run in shuffled order. An asynchronous copy overwrites its target with garbage at once,
// and delivers the data only when it is awaited.

#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)
#define RESTITCH_PTX

using u32 = unsigned;
using std::min;
struct alignas(8) uint2 { u32 x, y; };
struct alignas(16) uint4 { u32 x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
static struct { u32 x, y; } threadIdx, blockIdx, blockDim, gridDim;

[[noreturn]] static void fail(const char* why) {
    fprintf(stderr, "emulated GPU, block (%u, %u), thread %u: %s\n", blockIdx.x, blockIdx.y,
            threadIdx.x, why);
    abort();
}

// ---- Threads ----

enum class State { Ready, AtWarp, AtBlock, Done };

struct Copy {
    void* to;
    const void* from;  // Null for zeros.
    u32 group;
};

struct Thread {
    jmp_buf resume;
    std::vector<char> stack;
    State state;
    std::vector<Copy> copies;
    u32 groups, exchanges;
};

static Thread threads[1024];
static jmp_buf scheduler;
static std::function<void()> kernel;
static std::minstd_rand rng;
static std::vector<uint4> shared_memory;

static Thread& me() { return threads[threadIdx.x]; }
static u32 lane() { return threadIdx.x % 32; }

// `swapcontext` would make a system call each time, so contexts serve only to start a stack.
__attribute__((noinline)) static void pause(State state) {
    me().state = state;
    if (!_setjmp(me().resume)) _longjmp(scheduler, 1);
}

__attribute__((noinline)) static void resume(u32 thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (!me().stack.empty()) _longjmp(me().resume, 1);
    me().stack.resize(64 << 10);
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = me().stack.data();
    start.uc_stack.ss_size = me().stack.size();
    makecontext(&start, [] { for (;; pause(State::Done)) kernel(); }, 0);
    setcontext(&start);
}

static std::vector<u32> shuffled(u32 count) {
    std::vector<u32> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), rng);
    return order;
}

static u32 count(u32 first, u32 end, State state) {
    return std::count_if(threads + first, threads + end, [=](auto& t) { return t.state == state; });
}

static void run_block() {
    for (u32 i = 0; i < blockDim.x; i++) {
        threads[i].state = State::Ready, threads[i].groups = threads[i].exchanges = 0;
        threads[i].copies.clear();
    }
    std::fill(shared_memory.begin(), shared_memory.end(), uint4{~0u, ~0u, ~0u, ~0u});
    for (u32 done = 0; done < blockDim.x;) {
        for (u32 warp : shuffled(blockDim.x / 32)) {
            for (u32 waiting = 32; waiting > 0;) {
                for (u32 i = 0; i < 32; i++) resume(32 * warp + i);
                waiting = count(32 * warp, 32 * warp + 32, State::AtWarp);
                if (waiting % 32) fail("only some lanes reached a warp-wide instruction");
            }
        }
        done = count(0, blockDim.x, State::Done);
        if (done % blockDim.x) fail("only some threads reached a barrier");
    }
}

// Publishes this lane's value, and returns the values of all 32 lanes. Two buffers alternate,
// because the first lane may publish its next value before the last lane has read this one.
template <class T> static const T* exchange(const T& value) {
    static T shown[2][32];
    T* all = shown[me().exchanges++ % 2];
    all[lane()] = value;
    pause(State::AtWarp);
    return all;
}

// ---- CUDA's built-ins ----

static void __syncthreads() { pause(State::AtBlock); }
static void __syncwarp() { pause(State::AtWarp); }
static void __threadfence() {}
template <class T> static T __shfl_sync(u32, T value, u32 from) { return exchange(value)[from]; }
template <class T> static T __shfl_xor_sync(u32, T value, u32 flip) {
    return exchange(value)[lane() ^ flip];
}
template <class T> static T __shfl_up_sync(u32, T value, u32 by) {
    return exchange(value)[lane() >= by ? lane() - by : lane()];
}
template <class T> static T __ldcs(const T* from) { return *from; }
template <class T> static T __ldcg(const T* from) { return *from; }
template <class T, class Amount> static T atomicAdd(T* to, Amount amount) { return (*to += amount) - amount; }
static float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
static u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
static float __fdividef(float a, float b) { return a / b; }
static float rsqrtf(float value) { return 1 / sqrtf(value); }
static unsigned long long __umul64hi(unsigned __int128 a, unsigned __int128 b) { return a * b >> 64; }
static u32 __byte_perm(u32 low, u32 high, u32 selector) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    u32 result = 0;
    for (u32 i = 0; i < 4; i++) result |= u32(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

// ---- kernels/ptx.cuh ----

static float half_of(u32 pair, u32 which) { return __uint_as_float(pair >> 16 * which << 16); }

static u32 pack(float low, float high) {
    const auto round = [](float value) {
        const u32 bits = __float_as_uint(value);
        return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return round(low) | round(high) << 16;
}

static u32 fma_pair(u32 a, u32 b, u32 c) {
    const auto one = [=](u32 i) { return half_of(a, i) * half_of(b, i) + half_of(c, i); };
    return pack(one(0), one(1));
}

static void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    struct Fragments { u32 a[4], b[2]; };
    const Fragments* all = exchange(Fragments{{a[0], a[1], a[2], a[3]}, {b0, b1}});
    for (u32 i = 0; i < 4; i++) {
        const u32 row = lane() / 4 + i / 2 * 8, column = lane() % 4 * 2 + i % 2;
        for (u32 k = 0; k < 16; k += 2) {
            const u32 left = all[row % 8 * 4 + k % 8 / 2].a[row / 8 + k / 8 * 2];
            const u32 right = all[column * 4 + k % 8 / 2].b[k / 8];
            c[i] += half_of(left, 0) * half_of(right, 0) + half_of(left, 1) * half_of(right, 1);
        }
    }
}

static void read_matrices(u32 (&m)[4], const void* row, bool transposed) {
    struct Row { unsigned short at[8]; };
    if (size_t(row) % 16) fail("a matrix's row is not aligned");
    const Row* rows = exchange(*static_cast<const Row*>(row));
    for (u32 i = 0; i < 4; i++, rows += 8) {
        const u32 g = lane() / 4, pair = lane() % 4 * 2;
        m[i] = transposed ? rows[pair].at[g] | u32(rows[pair + 1].at[g]) << 16
                          : rows[g].at[pair] | u32(rows[g].at[pair + 1]) << 16;
    }
}
static void load_matrices(u32 (&m)[4], const void* row) { read_matrices(m, row, false); }
static void load_matrices_transposed(u32 (&m)[4], const void* row) { read_matrices(m, row, true); }

static void copy_async(void* to, const void* from, bool real = true) {
    if (size_t(to) % 16 || size_t(from) % 16) fail("an asynchronous copy is not aligned");
    const size_t offset = size_t(to) - size_t(shared_memory.data());
    if (!shared_memory.empty() && offset >= 16 * shared_memory.size()) fail("too little shared memory");
    memset(to, 0xff, 16);
    me().copies.push_back({to, real ? from : nullptr, me().groups});
}
static void commit_copies() { me().groups++; }
template <int PENDING> static void await_copies() {
    auto& copies = me().copies;
    auto copy = copies.begin();
    for (; copy != copies.end() && copy->group + PENDING < me().groups; ++copy) {
        copy->from ? memcpy(copy->to, copy->from, 16) : memset(copy->to, 0, 16);
    }
    copies.erase(copies.begin(), copy);
}

static u32 mask_and_set(u32 bits, u32 mask, u32 set) { return (bits & mask) | set; }
static float fast_exp2(float power) { return exp2f(power); }
static uint4* launch_shared() { return shared_memory.data(); }
static float from_f16(unsigned short bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
    return bits >> 15 ? -size : size;
}

#include "../../../kernels/all.cu"

// ---- Launching ----

struct Binder {
    std::vector<size_t> parameter_sizes;
    std::function<void(const u64* words)> bind;
};

template <class T> static T argument(u64 word) {
    if (sizeof(T) == 4 && word >> 32) fail("an argument is too wide for its parameter");
    T value;
    memcpy(&value, &word, sizeof value);
    return value;
}

template <class... Parameters> static Binder binder(void (*function)(Parameters...)) {
    return {{sizeof(Parameters)...}, [=](const u64* words) {
        const std::tuple<Parameters...> arguments{argument<Parameters>(*words++)...};
        kernel = [=] { std::apply(function, arguments); };
    }};
}

#define ENTRY(name) {#name, binder(name)},
#define ENTRIES(name, Format)                                                                      \
    ENTRY(embed_##name) ENTRY(repack_##name) ENTRY(expand_##name) ENTRY(multiply_##name##_8)       \
    ENTRY(multiply_##name##_16) ENTRY(multiply_##name##_32) ENTRY(multiply_##name##_48)            \
    ENTRY(multiply_##name##_64) ENTRY(multiply_##name##_96) ENTRY(multiply_##name##_128)           \
    ENTRY(multiply_experts_##name)

static const std::map<std::string, Binder> kernels = {
    ENTRY(embed_bf16) ENTRY(add_norm) ENTRY(adjust_heads) ENTRY(rotate_and_store)
    ENTRY(attend_64) ENTRY(attend_128) ENTRY(attend_256) ENTRY(attend_bytes_64)
    ENTRY(attend_bytes_128) ENTRY(attend_bytes_256) ENTRY(merge) ENTRY(gate) ENTRY(attenuate)
    ENTRY(add_rows) ENTRY(fan)
    ENTRY(start_traces) ENTRY(convolve) ENTRY(recur) ENTRY(gate_readouts) ENTRY(route)
    ENTRY(batch_assignments) ENTRY(repack_bf16) ENTRY(multiply_experts_bf16) ENTRY(mix_experts)
    ENTRY(keep_outputs) ENTRY(sample) ENTRY(logprobs) QUANTISED_FORMATS(ENTRIES)};

static bool is_launchable(u32 x, u32 y, u32 block) {
    return x > 0 && x < 1u << 31 && y > 0 && y <= 65535 && block > 0 && block <= 1024;
}

extern "C" void emulate_launch(const char* name, u32 x, u32 y, u32 block, size_t shared_bytes,
                               const u64* words, size_t count) {
    if (!kernels.count(name)) fail("there is no such kernel");
    if (!is_launchable(x, y, block)) fail("a GPU would refuse this grid");
    if (shared_bytes > 99 << 10) fail("some GPUs have less shared memory than this");
    if (count != kernels.at(name).parameter_sizes.size()) fail("a kernel got the wrong number of arguments");
    kernels.at(name).bind(words);
    gridDim = {x, y}, blockDim = {block, 1};
    shared_memory.resize(shared_bytes / 16);
    for (u32 index : shuffled(x * y)) {
        blockIdx = {index % x, index / x};
        run_block();
    }
}

// What cuBLAS does on a GPU.
extern "C" void emulate_gemm(const bf16* weights, const bf16* input, void* out, size_t rows,
                             size_t outputs, size_t columns, size_t stride, bool precise) {
    for (size_t row = 0; row < rows; row++) {
        for (size_t output = 0; output < outputs; output++) {
            float sum = 0;
            for (size_t i = 0; i < columns; i++) {
                sum += half_of(input[row * columns + i], 0) * half_of(weights[output * columns + i], 0);
            }
            if (precise) {
                static_cast<float*>(out)[row * stride + output] = sum;
            } else {
                static_cast<bf16*>(out)[row * stride + output] = pack(sum, 0);
            }
        }
    }
}
