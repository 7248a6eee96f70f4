// blockIdx.x is the token, and a thread takes one pair (i, i + D/2) of one head in qkv [T, JG + J + J, D].
// Queries are [J, T, G, D], keys and values [J, S, D]; a row of `angles` is D/2 cosines, then D/2 sines.

__device__ __forceinline__ int pair_index() { return blockIdx.y * blockDim.x + threadIdx.x; }

struct RopePair {
  int column;               // where the pair starts in a row of qkv
  long long packed, split;  // where it starts in qkv, and in its own tensor
  int part;                 // 0 query, 1 key, 2 value
  float cos, sin;

  __device__ RopePair(const float* angles, long long slot, int slot_count, int kv_heads, int group, int width,
                      bool rotates) {
    const int half = width / 2, queries = kv_heads * group, i = pair_index() % half, head = pair_index() / half;
    const long long token = blockIdx.x;
    column = head * width + i;
    packed = token * (queries + 2 * kv_heads) * width + column;
    part = head < queries ? 0 : 1 + (head - queries) / kv_heads;
    split = i + width * (part == 0 ? ((long long)(head / group) * gridDim.x + token) * group + head % group
                                   : (long long)((head - queries) % kv_heads) * slot_count + slot);
    const bool turns = rotates && part != 2;
    cos = turns ? angles[token * width + i] : 1.0f;
    sin = turns ? angles[token * width + half + i] : 0.0f;
  }
};

KERNEL rope(act* q, act* k, act* v, const act* qkv, const float* bias, const float* angles, const unsigned* slots,
            int slot_count, int kv_heads, int group, int width, int rotates) {
  const int half = width / 2;
  if (pair_index() >= kv_heads * (group + 2) * half) return;
  const RopePair pair(angles, slots[blockIdx.x], slot_count, kv_heads, group, width, rotates);
  const float a = qkv[pair.packed] + bias[pair.column], b = qkv[pair.packed + half] + bias[pair.column + half];
  act* out = (pair.part == 0 ? q : pair.part == 1 ? k : v) + pair.split;
  out[0] = a * pair.cos - b * pair.sin;
  out[half] = b * pair.cos + a * pair.sin;
}

KERNEL rope_backward(act* dqkv, const act* dq, const act* dk, const act* dv, const float* angles, int kv_heads,
                     int group, int width, int rotates) {
  const int half = width / 2;
  if (pair_index() >= kv_heads * (group + 2) * half) return;
  const RopePair pair(angles, blockIdx.x, gridDim.x, kv_heads, group, width, rotates);
  const act* in = (pair.part == 0 ? dq : pair.part == 1 ? dk : dv) + pair.split;
  const float a = in[0], b = in[half];
  dqkv[pair.packed] = a * pair.cos + b * pair.sin;
  dqkv[pair.packed + half] = b * pair.cos - a * pair.sin;
}
