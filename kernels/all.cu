// Every kernel, as one module. Each has a twin in src/ops/cpu, and src/ops/cuda launches them.

#include "attention.cuh"
#include "experts.cuh"
#include "matmul.cuh"
#include "odds.cuh"
#include "recurrent.cuh"
#include "rows.cuh"
#include "sample.cuh"
