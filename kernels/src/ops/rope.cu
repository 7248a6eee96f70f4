// A thread takes one pair of one head.

DEVICE int pair_index() { return blockIdx.y * blockDim.x + threadIdx.x; }

struct RopePair : RopePlace {
  float cos, sin;

  DEVICE RopePair(long long slot, int slot_count, int kv_heads, int group, int width, Turn turn)
      : RopePlace(pair_index(), slot, slot_count, kv_heads, group, width, turn) {
    cos = cosine ? cosine[0] : 1.0f;
    sin = cosine ? cosine[apart] : 0.0f;
  }
};

KERNEL rope(act* q, act* k, act* v, const act* qkv, const float* bias, const unsigned* slots, int slot_count,
            int kv_heads, int group, int width, TURN_PARAMETERS) {
  if (pair_index() >= kv_heads * (group + 2) * (width / 2)) return;
  const RopePair pair(slots[blockIdx.x], slot_count, kv_heads, group, width, TURN);
  const float a = qkv[pair.packed] + bias[pair.column], b = qkv[pair.packed + pair.apart] + bias[pair.column + pair.apart];
  act* out = (pair.part == 0 ? q : pair.part == 1 ? k : v) + pair.split;
  out[0] = a * pair.cos - b * pair.sin;
  out[pair.apart] = b * pair.cos + a * pair.sin;
}

KERNEL rope_backward(act* dqkv, const act* dq, const act* dk, const act* dv, int kv_heads, int group, int width,
                     TURN_PARAMETERS) {
  if (pair_index() >= kv_heads * (group + 2) * (width / 2)) return;
  const RopePair pair(blockIdx.x, gridDim.x, kv_heads, group, width, TURN);
  const act* in = (pair.part == 0 ? dq : pair.part == 1 ? dk : dv) + pair.split;
  const float a = in[0], b = in[pair.apart];
  dqkv[pair.packed] = a * pair.cos + b * pair.sin;
  dqkv[pair.packed + pair.apart] = b * pair.cos - a * pair.sin;
}
