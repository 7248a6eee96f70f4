// A block for each (row, key-value head, up to HEADS query heads), so that a key is read once for the queries that
// share it. Its warps take turns at tiles of 32 keys, each with a softmax of its own, and are merged at the end.

constexpr int DECODE_WARPS = 8, PART = 8;
struct alignas(16) HeadPart { act values[PART]; };

template <int HEADS, int WIDEST_HEAD>
__device__ __forceinline__ void decode_attention(act* out, const act* q, const act* k, const act* v, const Row& row,
                                                 const unsigned* pages, int out_stride, int slot_count, int group,
                                                 int width, int window, float scale) {
  constexpr int PARTS = WIDEST_HEAD / PART;
  struct alignas(16) ByHead { float of[HEADS]; };
  __shared__ ByHead queries[WIDEST_HEAD], weights[DECODE_WARPS][WARP], tops[DECODE_WARPS], sums[DECODE_WARPS];
  __shared__ float mixes[DECODE_WARPS][HEADS][WIDEST_HEAD];
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, first_head = blockIdx.z * HEADS;
  const int heads = min(HEADS, group - first_head), prompt = row.prompt_length, length = prompt + row.own_length;
  const long long kv_head = blockIdx.y;
  const int prompt_pages = row.prompt_pages, own_pages = row.own_pages;
  const auto start_of = [=](int key) {
    const bool is_own = key >= prompt;
    return (kv_head * slot_count + slot_in(pages + (is_own ? own_pages : prompt_pages), is_own ? key - prompt : key)) * width;
  };
  q += ((kv_head * gridDim.x + blockIdx.x) * group + first_head) * width;
  out += (long long)blockIdx.x * out_stride + (kv_head * group + first_head) * width;

  for (int i = threadIdx.x; i < HEADS * width; i += blockDim.x)
    queries[i % width].of[i / width] = i < heads * width ? q[i] * scale : 0.0f;
  __syncthreads();

  float top[HEADS], sum[HEADS] = {}, mixed[HEADS][PART] = {};
#pragma unroll
  for (int h = 0; h < HEADS; h++) top[h] = -3.0e38f;
  const int column = lane % PARTS * PART;
  for (int tile = max(0, length - window) + warp * WARP; tile < length; tile += DECODE_WARPS * WARP) {
    // A lane scores one key. Past the end it reads the last one again, and gives it no weight.
    const act* key = k + start_of(min(tile + lane, length - 1));
    float scores[HEADS] = {};
#pragma unroll 2  // 4 would spill registers
    for (int i = 0; i < width; i += PART) {
      const HeadPart part = *(const HeadPart*)(key + i);
#pragma unroll
      for (int e = 0; e < PART; e++) {
        const ByHead query = queries[i + e];
#pragma unroll
        for (int h = 0; h < HEADS; h++) scores[h] += query.of[h] * part.values[e];
      }
    }
    ByHead weight;
#pragma unroll
    for (int h = 0; h < HEADS; h++) {
      const float new_top = fmaxf(top[h], warp_reduce(scores[h], Max())), shrink = expf(top[h] - new_top);
      weight.of[h] = tile + lane < length ? expf(scores[h] - new_top) : 0.0f;
      sum[h] = sum[h] * shrink + weight.of[h];
      top[h] = new_top;
#pragma unroll
      for (int e = 0; e < PART; e++) mixed[h][e] *= shrink;
    }
    weights[warp][lane] = weight;
    __syncwarp();
    // A lane takes one part of a value. Up to a width of 128, each half of the warp mixes every second value.
    if (column < width) {
#pragma unroll 4
      for (int i = lane / PARTS; i < WARP; i += WARP / PARTS) {
        const HeadPart part = *(const HeadPart*)(v + start_of(min(tile + i, length - 1)) + column);
        weight = weights[warp][i];
#pragma unroll
        for (int h = 0; h < HEADS; h++)
#pragma unroll
          for (int e = 0; e < PART; e++) mixed[h][e] += weight.of[h] * part.values[e];
      }
    }
    __syncwarp();
  }

#pragma unroll
  for (int h = 0; h < HEADS; h++) {
    const float total = warp_reduce(sum[h], Sum());
    if (lane == 0) tops[warp].of[h] = top[h], sums[warp].of[h] = total;
#pragma unroll
    for (int e = 0; e < PART; e++) {
      const float both = PARTS < WARP ? mixed[h][e] + __shfl_xor_sync(0xffffffffu, mixed[h][e], PARTS) : mixed[h][e];
      if (lane < PARTS) mixes[warp][h][column + e] = both;
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < heads * width; i += blockDim.x) {
    const int h = i / width;
    float highest = tops[0].of[h], total = 0.0f, value = 0.0f;
    for (int w = 1; w < DECODE_WARPS; w++) highest = fmaxf(highest, tops[w].of[h]);
    for (int w = 0; w < DECODE_WARPS; w++) {
      const float share = expf(tops[w].of[h] - highest);
      total += share * sums[w].of[h];
      value += share * mixes[w][h][i % width];
    }
    out[i] = value / total;
  }
}

#define DECODE_ATTENTION(HEADS, WIDEST_HEAD)                                                                           \
  KERNEL __launch_bounds__(DECODE_WARPS * WARP, 2) decode_attention_##HEADS##_##WIDEST_HEAD(                           \
      act* out, const act* q, const act* k, const act* v, const unsigned* rows, const unsigned* pages, int out_stride, \
      int slot_count, int group, int width, int window, float scale) {                                                 \
    const Row& row = ((const Row*)rows)[blockIdx.x];                                                                   \
    decode_attention<HEADS, WIDEST_HEAD>(out, q, k, v, row, pages, out_stride, slot_count, group, width, window,       \
                                         scale);                                                                       \
  }
// The groups of Llama-3.1-8B, Qwen2.5-7B and Qwen3.5.
DECODE_ATTENTION(4, 128)
DECODE_ATTENTION(7, 128)
DECODE_ATTENTION(4, 256)
