// A thread takes one pair of one head.

DEVICE int pair_index() { return blockIdx.y * blockDim.x + threadIdx.x; }

struct RopePair : RopePlace {
  float cos, sin;

  DEVICE RopePair(const float* angles, long long slot, int slot_count, int kv_heads, int group, int width, bool rotates)
      : RopePlace(pair_index(), slot, slot_count, kv_heads, group, width) {
    const bool turns = rotates && part != 2;
    cos = turns ? angles[angle] : 1.0f;
    sin = turns ? angles[angle + width / 2] : 0.0f;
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
