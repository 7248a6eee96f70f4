// What all kernels share. Arithmetic is f32 throughout. Blocks are one-dimensional, and whole warps.

struct bf16 {
  unsigned short bits;
  bf16() = default;
  __device__ bf16(float x) {
    const unsigned word = __float_as_uint(x);
    bits = x != x ? 0x7fc0 : (word + 0x7fff + ((word >> 16) & 1)) >> 16;
  }
  __device__ operator float() const { return __uint_as_float((unsigned)bits << 16); }
};
typedef ACT act;

#define KERNEL extern "C" __global__ void
#define DEVICE __device__ __forceinline__
constexpr int WARP = 32;

DEVICE long long flat_index() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }

// For `Launch::rows`: blockIdx.x is the row. A thread takes several columns, so that several loads are in flight.
constexpr int ROW_ELEMENTS = 4;
template <class Read, class Write> DEVICE void each_column(int width, Read read, Write write) {
  const int first = blockIdx.y * blockDim.x * ROW_ELEMENTS + threadIdx.x;
  decltype(read(0)) held[ROW_ELEMENTS];
#pragma unroll
  for (int e = 0; e < ROW_ELEMENTS; e++) held[e] = read(min(first + e * (int)blockDim.x, width - 1));
#pragma unroll
  for (int e = 0; e < ROW_ELEMENTS; e++)
    if (first + e * (int)blockDim.x < width) write(first + e * blockDim.x, held[e]);
}

// The same hash as `mix` in dropout.rs.
DEVICE unsigned long long mix(unsigned long long z) {
  z += 0x9e3779b97f4a7c15ull;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
  return z ^ (z >> 31);
}

DEVICE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

// As in glu.rs: x times the sigmoid of a cubic in x.
struct Activation {
  float linear, cubic;
  DEVICE float logit(float x) const { return x * (linear + cubic * x * x); }
  DEVICE float opening(float x) const { return sigmoid(logit(x)); }
  DEVICE float steepness(float x) const { return x * (linear + 3.0f * cubic * x * x); }
};

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};
struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Every lane gets the result.
template <class Join> DEVICE float warp_reduce(float x, Join join) {
  for (int mask = WARP / 2; mask > 0; mask /= 2) x = join(x, __shfl_xor_sync(0xffffffffu, x, mask));
  return x;
}

// Every thread gets the result.
template <class Join> DEVICE float block_reduce(float x, Join join) {
  __shared__ float by_warp[WARP];
  x = warp_reduce(x, join);
  __syncthreads();  // an earlier call may still be reading
  if (threadIdx.x % WARP == 0) by_warp[threadIdx.x / WARP] = x;
  __syncthreads();
  x = by_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / WARP; warp++) x = join(x, by_warp[warp]);
  return x;
}

// The maximum of the values seen, and the sum of exp(value - maximum), in one pass.
struct RunningSoftmax {
  float top = -3.0e38f, sum = 0.0f;
  __device__ void add(float x) {
    if (x > top) {
      sum = sum * expf(top - x) + 1.0f;
      top = x;
    } else {
      sum += expf(x - top);
    }
  }

  // Every `step`th value from `first` until `end`. Ten loads are in flight at once, which hides the memory's delay.
  __device__ void add_every(const float* values, int first, int end, int step, float scale) {
    constexpr int HELD = 10;
    for (; first < end; first += HELD * step) {
      float held[HELD], highest = top;
#pragma unroll
      for (int i = 0; i < HELD; i++) held[i] = first + i * step < end ? values[first + i * step] * scale : -INFINITY;
#pragma unroll
      for (int i = 0; i < HELD; i++) highest = fmaxf(highest, held[i]);
      sum *= expf(top - highest);
      top = highest;
#pragma unroll
      for (int i = 0; i < HELD; i++) sum += expf(held[i] - top);
    }
  }
};

#include "rope_place.cu"
#include "row.cu"
