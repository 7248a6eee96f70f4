// A block for each (row, key-value head, up to DECODE_HEADS query heads), so that a key is read once for the
// queries that share it. The block walks the prompt's slots and then the row's own, a tile at a time.

constexpr int DECODE_THREADS = 128;  // keys in a tile, and the widest head
constexpr int DECODE_HEADS = 8;
constexpr int DECODE_LOAD = 16 / sizeof(act);
struct alignas(16) KeyPart { act values[DECODE_LOAD]; };

KERNEL __launch_bounds__(DECODE_THREADS)
    decode_attention(act* out, const act* q, const act* k, const act* v, const unsigned* rows, int slot_count, int group,
                     int width, float scale) {
  __shared__ float queries[DECODE_HEADS][DECODE_THREADS], weights[DECODE_HEADS][DECODE_THREADS];
  __shared__ float top[DECODE_HEADS], sum[DECODE_HEADS], shrink[DECODE_HEADS];
  const int thread = threadIdx.x, lane = thread % WARP, first_head = blockIdx.z * DECODE_HEADS;
  const int heads = min(DECODE_HEADS, group - first_head);
  const long long row = blockIdx.x, kv_head = blockIdx.y;
  q += ((kv_head * gridDim.x + row) * group + first_head) * width;
  out += ((row * gridDim.y + kv_head) * group + first_head) * width;
  k += kv_head * slot_count * width;
  v += kv_head * slot_count * width;

  float mixed[DECODE_HEADS];
#pragma unroll
  for (int h = 0; h < DECODE_HEADS; h++) {
    queries[h][thread] = h < heads && thread < width ? q[h * width + thread] * scale : 0.0f;
    mixed[h] = 0.0f;
  }
  if (thread < DECODE_HEADS) top[thread] = -3.0e38f, sum[thread] = 0.0f;

  for (int part = 0; part < 2; part++) {
    const long long start = rows[4 * row + 2 * part];
    const int length = rows[4 * row + 2 * part + 1];
    for (int tile = 0; tile < length; tile += DECODE_THREADS) {
      const int count = min(DECODE_THREADS, length - tile);
      __syncthreads();
      // A thread scores one key.
      float scores[DECODE_HEADS] = {};
      for (int i = 0; thread < count && i < width; i += DECODE_LOAD) {
        const KeyPart key = *(const KeyPart*)(k + (start + tile + thread) * width + i);
#pragma unroll
        for (int e = 0; e < DECODE_LOAD; e++)
#pragma unroll
          for (int h = 0; h < DECODE_HEADS; h++) scores[h] += queries[h][i + e] * key.values[e];
      }
#pragma unroll
      for (int h = 0; h < DECODE_HEADS; h++) weights[h][thread] = scores[h];
      __syncthreads();
      // A warp brings one head's softmax up to date.
      for (int h = thread / WARP; h < DECODE_HEADS; h += DECODE_THREADS / WARP) {
        const float old_top = top[h];
        float new_top = old_top, added = 0.0f;
        for (int i = lane; i < count; i += WARP) new_top = fmaxf(new_top, weights[h][i]);
        new_top = warp_reduce(new_top, Max());
        for (int i = lane; i < count; i += WARP) added += weights[h][i] = expf(weights[h][i] - new_top);
        added = warp_reduce(added, Sum());
        if (lane == 0) {
          shrink[h] = expf(old_top - new_top);
          sum[h] = sum[h] * shrink[h] + added;
          top[h] = new_top;
        }
      }
      __syncthreads();
      // A thread mixes one element of the values.
#pragma unroll
      for (int h = 0; h < DECODE_HEADS; h++) mixed[h] *= shrink[h];
      for (int i = 0; thread < width && i < count; i++) {
        const float value = v[(start + tile + i) * width + thread];
#pragma unroll
        for (int h = 0; h < DECODE_HEADS; h++) mixed[h] += weights[h][i] * value;
      }
    }
  }
#pragma unroll
  for (int h = 0; h < DECODE_HEADS; h++)
    if (h < heads && thread < width) out[h * width + thread] = mixed[h] / sum[h];
}
