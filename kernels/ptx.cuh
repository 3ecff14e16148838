// All the inline PTX assembly. It needs compute capability 8.0 and nothing newer. To run the
// kernels on a CPU, the emulator in tests/it/cuda replaces only this file.
//
// A `u32` here holds two bf16 values, the first in its low half. A quad is four adjacent lanes of a
// warp. Throughout the kernels, `g` is a lane's quad and `t` is its index in that quad, so its lane
// number is `4 g + t`.

#ifndef RESTITCH_PTX
#define RESTITCH_PTX

using u32 = unsigned;

// `c[16, 8] += a[16, 16] · b[16, 8]`, by a whole warp. A lane holds
//   a[0], a[1]  rows g and g + 8, columns 2t and 2t + 1;  a[2], a[3]  the same, 8 columns on
//   b0          column g, rows 2t and 2t + 1;             b1          the same, 8 rows on
//   c[0], c[1]  row g, columns 2t and 2t + 1;             c[2], c[3]  the same, 8 rows on
__device__ inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ inline u32 shared_address(const void* pointer) {
    return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

// Reads four 8 × 8 matrices from shared memory. Lane `8 i + r` points at row r of matrix i, and
// `m[i]` gets that matrix's row g, columns 2t and 2t + 1.
__device__ inline void load_matrices(u32 (&m)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// The same, but `m[i]` gets column g, rows 2t and 2t + 1.
__device__ inline void load_matrices_transposed(u32 (&m)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// Starts to copy 16 bytes from global to shared memory, or to write zeros unless `real`.
__device__ inline void copy_async(void* to, const void* from, bool real = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(real ? 16 : 0)
                 : "memory");
}

// Closes a group of this thread's copies. It may be empty.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the latest `PENDING`.
template <int PENDING> __device__ inline void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Rounds to nearest even.
__device__ inline u32 pack(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// `a * b + c` in each half, rounded once.
__device__ inline u32 fma_pair(u32 a, u32 b, u32 c) {
    u32 pair;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
}

// `bits & mask | set`, in one instruction. The compiler spends two when both are constants.
__device__ inline u32 mask_and_set(u32 bits, u32 mask, u32 set) {
    u32 result;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(set));
    return result;
}

__device__ inline float from_f16(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline float fast_exp2(float power) {
    float value;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(power));
    return value;
}

// The shared memory that the launch asked for.
__device__ inline uint4* launch_shared() {
    extern __shared__ uint4 memory[];
    return memory;
}

#endif
