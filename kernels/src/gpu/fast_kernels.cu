// The fast kernels, for bf16 and compute capability 8.0 or more. Each has a plain twin in kernels.cu.
// They are a unit of their own, so that a driver which refuses them still takes the twins.

#ifndef EMULATED
#include "common.cu"
#include "instructions.cu"
#endif
#include "tiles.cu"

#include "flash_attention.cu"
#include "fp8.cu"
#include "mma_decode.cu"
#include "wide.cu"

#include "instruction_probe.cu"
