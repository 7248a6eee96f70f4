// Where one pair (i, i + D/2) of one head is, for the token blockIdx.x. Pairs are counted through qkv [T, JG + J + J, D].
// Queries are [J, T, G, D], keys and values [J, S, D]; a row of the angles is D/2 cosines, then D/2 sines.
struct RopePlace {
  int column;                      // in a row of qkv
  long long packed, split, angle;  // in qkv, in its own tensor, and in the angles
  int part;                        // 0 query, 1 key, 2 value

  DEVICE RopePlace(int pair, long long slot, int slot_count, int kv_heads, int group, int width) {
    const int half = width / 2, queries = kv_heads * group, i = pair % half, head = pair / half;
    const long long token = blockIdx.x;
    column = head * width + i;
    packed = token * (queries + 2 * kv_heads) * width + column;
    angle = token * width + i;
    part = head < queries ? 0 : 1 + (head - queries) / kv_heads;
    split = i + width * (part == 0 ? ((long long)(head / group) * gridDim.x + token) * group + head % group
                                   : (long long)((head - queries) % kv_heads) * slot_count + slot);
  }
};
