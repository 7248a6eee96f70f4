// The plain kernels as one unit, compiled once for each activation type: -DACT=float and -DACT=bf16.

#include "common.cu"

#include "adamw.cu"
#include "add.cu"
#include "attention.cu"
#include "cut.cu"
#include "decode_attention.cu"
#include "dropout.cu"
#include "head_norm.cu"
#include "logprob.cu"
#include "rms_norm.cu"
#include "rope.cu"
#include "rows.cu"
#include "sample.cu"
#include "swiglu.cu"
#include "transpose.cu"
