// The plain kernels as one unit, compiled once for each activation type: -DACT=float and -DACT=bf16.

#include "common.cu"

#include "adamw.cu"
#include "add.cu"
#include "attention.cu"
#include "attention_gate.cu"
#include "cut.cu"
#include "decode_attention.cu"
#include "dropout.cu"
#include "glu.cu"
#include "head_norm.cu"
#include "logprob.cu"
#include "rms_norm.cu"
#include "rope.cu"
#include "rows.cu"
#include "sample.cu"
#include "transpose.cu"

// Each of these needs those before it.
#include "delta_net/shape.cu"
#include "delta_net/segments.cu"
#include "delta_net/signals.cu"
#include "delta_net/rule.cu"
#include "delta_net/rule_backward.cu"
#include "delta_net/gated_norm.cu"
