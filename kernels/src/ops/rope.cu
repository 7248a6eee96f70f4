// A thread for each pair (i, i + D/2) of each head in qkv [T, JG + J + J, D].
// Queries are [J, T, G, D], keys and values [J, S, D]; a row of `angles` is D/2 cosines, then D/2 sines.

struct RopePair {
  long long packed, split;  // where the pair starts in qkv, and in its own tensor
  int part;                 // 0 query, 1 key, 2 value
  float cos, sin;

  __device__ RopePair(long long index, const float* angles, const unsigned* slots, int tokens, int slot_count,
                      int kv_heads, int group, int width) {
    const int half = width / 2, queries = kv_heads * group, heads = queries + 2 * kv_heads;
    const int i = index % half, head = index / half % heads;
    const long long token = index / half / heads;
    packed = (token * heads + head) * width + i;
    part = head < queries ? 0 : 1 + (head - queries) / kv_heads;
    const long long slot = slots ? slots[token] : token;
    split = i + width * (part == 0 ? ((long long)(head / group) * tokens + token) * group + head % group
                                   : (long long)((head - queries) % kv_heads) * slot_count + slot);
    cos = part == 2 ? 1.0f : angles[token * width + i];
    sin = part == 2 ? 0.0f : angles[token * width + half + i];
  }
};

KERNEL rope(act* q, act* k, act* v, const act* qkv, const float* bias, const float* angles, const unsigned* slots,
            int tokens, int slot_count, int kv_heads, int group, int width) {
  const int half = width / 2, row = kv_heads * (group + 2) * width;
  if (flat_index() >= (long long)tokens * row / 2) return;
  const RopePair pair(flat_index(), angles, slots, tokens, slot_count, kv_heads, group, width);
  const float a = qkv[pair.packed] + bias[pair.packed % row], b = qkv[pair.packed + half] + bias[pair.packed % row + half];
  act* out = (pair.part == 0 ? q : pair.part == 1 ? k : v) + pair.split;
  out[0] = a * pair.cos - b * pair.sin;
  out[half] = b * pair.cos + a * pair.sin;
}

KERNEL rope_backward(act* dqkv, const act* dq, const act* dk, const act* dv, const float* angles, int tokens,
                     int kv_heads, int group, int width) {
  const int half = width / 2;
  if (flat_index() >= (long long)tokens * kv_heads * (group + 2) * half) return;
  const RopePair pair(flat_index(), angles, nullptr, tokens, tokens, kv_heads, group, width);
  const act* in = (pair.part == 0 ? dq : pair.part == 1 ? dk : dv) + pair.split;
  const float a = in[0], b = in[half];
  dqkv[pair.packed] = a * pair.cos + b * pair.sin;
  dqkv[pair.packed + half] = b * pair.cos - a * pair.sin;
}
