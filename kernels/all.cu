// All kernels, compiled as one module. The code in src/ops/cuda launches them, and each is checked
// against a CPU version in src/ops/cpu.

#include "attention.cuh"
#include "experts.cuh"
#include "logprobs.cuh"
#include "matmul.cuh"
#include "recurrent.cuh"
#include "rows.cuh"
#include "sample.cuh"
