// A layer's part of the angles. Each token has `stride` of them, and from `first` on `width` / 2 cosines and as many sines.
struct Turn {
  const float* angles;
  int stride, first, width;
};
#define TURN_PARAMETERS const float *angles, int angle_stride, int first_angle, int turned
#define TURN Turn{angles, angle_stride, first_angle, turned}

// Where one pair of one head is, for the token blockIdx.x. Pairs are counted through qkv [T, JG + J + J, D].
// The columns that turn come first, and their halves are paired. So are the halves of the rest.
// Queries are [J, T, G, D], and keys and values [J, S, D].
struct RopePlace {
  int column;               // in a row of qkv
  int apart;                // from the pair's first number to its second, and from its cosine to its sine
  long long packed, split;  // in qkv, and in its own tensor
  int part;                 // 0 query, 1 key, 2 value
  const float* cosine;      // null unless it turns

  DEVICE RopePlace(int pair, long long slot, int slot_count, int kv_heads, int group, int width, Turn turn) {
    const int half = width / 2, queries = kv_heads * group, i = pair % half, head = pair / half;
    const bool is_early = i < turn.width / 2;
    const int in_head = is_early ? i : turn.width / 2 + i;
    const long long token = blockIdx.x;
    column = head * width + in_head;
    apart = is_early ? turn.width / 2 : half - turn.width / 2;
    packed = token * (queries + 2 * kv_heads) * width + column;
    part = head < queries ? 0 : 1 + (head - queries) / kv_heads;
    cosine = is_early && part != 2 ? turn.angles + token * turn.stride + turn.first + i : nullptr;
    split = in_head + width * (part == 0 ? ((long long)(head / group) * gridDim.x + token) * group + head % group
                                         : (long long)((head - queries) % kv_heads) * slot_count + slot);
  }
};
