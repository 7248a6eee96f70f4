// Decode attention on tensor cores, in two kernels. The first reads a prompt once for all the rows that share it, with
// their queries stacked. The second reads each row's own keys, and merges the two by their log-sums.
// Few rows would leave most of the card idle, so then the first kernel also shares out a long answer's full pages.
// Queries are [J, R G, D], and the cache [J, S, D]. blockIdx.x is the row, and blockIdx.y the key-value head.

// The second kernel reads so many own keys quickly enough by itself.
constexpr int SHORT_ANSWER = 8 * PAGE;

// The own keys that the first kernel reads.
DEVICE int shared_out(const Row& row, int own_splits) {
  const int length = row.own_length;
  return own_splits > 0 && length > SHORT_ANSWER ? (length - 1) / PAGE * PAGE : 0;
}

// The first of the row's own keys that it sees. Below 0, it also sees so many of the prompt's last ones.
DEVICE int first_own_seen(const Row& row, int window) { return (int)row.own_length - window; }

// The first `splits` of blockIdx.z take turns at the prompt's pages, and only for the first of the rows that share it.
// The others take turns at the row's own. `parts` is [gridDim.z, J, R G, D].
template <int D, bool WINDOWED>
DEVICE void decode_prompt(float* parts, float* log_sums, const bf16* q, const bf16* k, const bf16* v, const Row& row,
                          const unsigned* pages, int slot_count, int group, int splits, int own_splits, int window,
                          float scale) {
  __shared__ KeysAndValues<D> shared;
  bf16 *keys = shared.keys(), *values = shared.values();
  const bool is_own = (int)blockIdx.z >= splits;
  const int count = is_own ? group : row.sharers * group;
  const int length = is_own ? shared_out(row, own_splits) : row.prompt_length;
  const int split = is_own ? blockIdx.z - splits : blockIdx.z;
  if (count == 0 || split * PAGE >= length) return;
  pages += is_own ? row.own_pages : row.prompt_pages;
  const long long first = ((long long)blockIdx.y * gridDim.x + blockIdx.x) * group;
  Attention<D> attention;
  load_left<D>(attention.queries, keys, DenseRows<D>{q + first * D, 0, count});

  // The first key that one of the stacked queries sees.
  const auto first_seen = [&](int query) {
    if (!WINDOWED) return 0;
    return first_own_seen((&row)[min(query, count - 1) / group], window) + (is_own ? 0 : length);
  };
  const int own_first[2] = {first_seen(own_row(0)), first_seen(own_row(1))};
  int lowest = first_seen(0);
  for (int query = group; WINDOWED && query < count; query += group) lowest = min(lowest, first_seen(query));

  const auto add_keys = [&](int start) {
    const long long at = ((long long)blockIdx.y * slot_count + slot_in(pages, start)) * D;
    const int filled = length - start;
    attention.add_tile(keys, values, {k + at, 0, filled}, {v + at, 0, filled}, scale, [&](float (&scores)[KEYS<D> / 8][4]) {
      if (filled >= TILE && !WINDOWED) return;
#pragma unroll
      for (int i = 0; i < KEYS<D> / 2; i++) {
        const int key = own_column(i / 4, i % 4);
        if (key >= filled || (WINDOWED && start + key < own_first[i % 4 / 2])) scores[i / 4][i % 4] = -INFINITY;
      }
    });
  };
  for (int page = split * PAGE; page < length; page += (is_own ? own_splits : splits) * PAGE) {
#pragma unroll 1
    for (int part = 0; part < PAGE / KEYS<D>; part++) {
      const int start = page + part * KEYS<D>;
      if (!WINDOWED || (start < length && start + KEYS<D> > lowest)) add_keys(start);
    }
  }
  // A query that saw none of these keys must not divide by 0. Its part weighs nothing in the merge.
  for (int half = 0; WINDOWED && half < 2; half++) attention.mass[half] = fmaxf(attention.mass[half], 1e-30f);
  const long long out = (long long)blockIdx.z * gridDim.y * gridDim.x * group + first;
  attention.store([=](int own) { return parts + (out + own) * D; }, log_sums + out, count);
}

// Up to eight query heads are the upper half of mma's left operand: a lane's quad is its head.
// A dot product's terms may come in any order, so operands come straight from 16-byte loads.
constexpr int OWN_HEADS = 8, OWN_KEYS = 16;

template <int D> struct OwnAttention {
  Eight query[D / 32];
  // Element e of [n] is column `column(n, e)`.
  float blended[D / 8][2] = {}, top = FAR_BELOW, mass = 0.0f;

  static DEVICE int column(int n, int element) { return n / 8 * 64 + own_column(0, element) * 8 + n % 8; }

  // `filled` of the 16 keys exist, and a window hides the first `hidden`.
  DEVICE void add_keys(const bf16* __restrict__ k, const bf16* __restrict__ v, int filled, int hidden, float scale) {
    Eight keys[2][D / 32], values[4][D / 64];
#pragma unroll
    for (int i = 0; i < 2 * D / 32; i++) {
      const int n = i / (D / 32), piece = i % (D / 32);
      keys[n][piece] = *(const Eight*)(k + min(8 * n + lane() / 4, filled - 1) * D + 32 * piece + lane() % 4 * 8);
    }
#pragma unroll
    for (int i = 0; i < 4 * D / 64; i++) {
      const int key = i / (D / 64), piece = i % (D / 64);
      values[key][piece] = *(const Eight*)(v + min(own_column(key / 2, key), filled - 1) * D + 64 * piece + lane() / 4 * 8);
    }

    float weights[4], highest = top;
#pragma unroll
    for (int n = 0; n < 2; n++) {
      float scores[4] = {};
#pragma unroll
      for (int k16 = 0; k16 < D / 16; k16++) {
        const unsigned *left = query[k16 / 2].pairs + k16 % 2 * 2, *right = keys[n][k16 / 2].pairs + k16 % 2 * 2;
        mma(scores, {left[0], 0, left[1], 0}, right[0], right[1]);
      }
#pragma unroll
      for (int element = 0; element < 2; element++) {
        const bool sees = own_column(n, element) < filled && own_column(n, element) >= hidden;
        weights[2 * n + element] = sees ? scores[element] * scale : -INFINITY;
        highest = fmaxf(highest, weights[2 * n + element]);
      }
    }
    highest = row_reduce(highest, Max());
    const float shrink = exp2f(top - highest);
    top = highest;
    mass *= shrink;
#pragma unroll
    for (int key = 0; key < 4; key++) {
      weights[key] = exp2f(weights[key] - top);
      mass += weights[key];
    }

    const unsigned left[4] = {to_pair(weights[0], weights[1]), 0, to_pair(weights[2], weights[3]), 0};
#pragma unroll
    for (int n = 0; n < D / 8; n++) {
      // One column of two keys' values.
      const auto both = [&](int key) {
        const unsigned first = values[key][n / 8].pairs[n % 8 / 2], second = values[key + 1][n / 8].pairs[n % 8 / 2];
        return __byte_perm(first, second, n % 2 == 0 ? 0x5410 : 0x7632);
      };
      float sums[4] = {blended[n][0] * shrink, blended[n][1] * shrink, 0.0f, 0.0f};
      mma(sums, left, both(0), both(2));
      blended[n][0] = sums[0];
      blended[n][1] = sums[1];
    }
  }
};

struct alignas(16) FourFloats { float of[4]; };

// Four columns of one head's result, from parts that each have their own scale. With one pass, no load waits for another.
struct Merged {
  float values[4] = {}, top = FAR_BELOW, mass = 0.0f;

  DEVICE void add(float part_top, float part_mass, const float* part) {
    const float highest = fmaxf(top, part_top);
    const float shrink = exp2f(top - highest), share = exp2f(part_top - highest);
    top = highest;
    mass = mass * shrink + part_mass * share;
#pragma unroll
    for (int element = 0; element < 4; element++) values[element] = values[element] * shrink + part[element] * share;
  }
};

// The warps take turns at 16 keys. blockIdx.z takes eight of the group's heads.
template <int D, int WARPS, bool WINDOWED>
DEVICE void decode_own(bf16* y, const float* parts, const float* log_sums, const bf16* q, const bf16* k, const bf16* v,
                       const Row& row, const unsigned* pages, int slot_count, int group, int y_stride, int splits,
                       int own_splits, int window, float scale) {
  __shared__ float blends[WARPS][OWN_HEADS][D + 1], tops[WARPS][OWN_HEADS], masses[WARPS][OWN_HEADS];
  const int warp = threadIdx.x / WARP, quad = lane() / 4, length = row.own_length;
  const int first_head = blockIdx.z * OWN_HEADS, heads = min(OWN_HEADS, group - first_head);
  const long long first = ((long long)blockIdx.y * gridDim.x + blockIdx.x) * group + first_head;

  OwnAttention<D> own;
#pragma unroll
  for (int piece = 0; piece < D / 32; piece++)
    own.query[piece] = *(const Eight*)(q + (first + min(quad, heads - 1)) * D + 32 * piece + lane() % 4 * 8);
  const int read_before = shared_out(row, own_splits);
  const int first_seen = WINDOWED ? max(read_before, first_own_seen(row, window)) : read_before;
  const int first_read = WINDOWED ? first_seen / OWN_KEYS * OWN_KEYS : first_seen;
  for (int start = first_read + warp * OWN_KEYS; start < length; start += WARPS * OWN_KEYS) {
    const long long at = ((long long)blockIdx.y * slot_count + slot_in(pages + row.own_pages, start)) * D;
    own.add_keys(k + at, v + at, length - start, WINDOWED ? first_seen - start : 0, scale);
  }
  const float mass = row_reduce(own.mass, Sum());
  if (lane() % 4 == 0) {
    tops[warp][quad] = own.top;
    masses[warp][quad] = mass;
  }
#pragma unroll
  for (int i = 0; i < D / 4; i++) blends[warp][quad][own.column(i / 2, i % 2)] = own.blended[i / 2][i % 2];
  __syncthreads();

  const int prompt_parts = min(splits, ((int)row.prompt_length + PAGE - 1) / PAGE);
  const int all_parts = prompt_parts + min(own_splits, read_before / PAGE);
  const auto place = [=](int part) { return part < prompt_parts ? part : part - prompt_parts + splits; };
  const long long per_part = (long long)gridDim.y * gridDim.x * group;
  y += (long long)blockIdx.x * y_stride + (blockIdx.y * group + first_head) * D;
  for (int i = 4 * threadIdx.x; i < heads * D; i += 4 * WARPS * WARP) {
    const int head = i / D;
    Merged merged;
    for (int w = 0; w < WARPS; w++) merged.add(tops[w][head], masses[w][head], &blends[w][head][i % D]);
#pragma unroll 4
    for (int part = 0; part < all_parts; part++) {
      const long long at = place(part) * per_part + first;
      const FourFloats values = *(const FourFloats*)(parts + at * D + i);
      merged.add(log_sums[at + head], 1.0f, values.of);
    }
#pragma unroll
    for (int element = 0; element < 4; element++) y[i + element] = merged.values[element] / merged.mass;
  }
}

#define CACHE_PARAMETERS                                                                                               \
  const bf16 *q, const bf16 *k, const bf16 *v, const unsigned *rows, const unsigned *pages, int slot_count, int group, \
      int splits, int own_splits, int window, float scale
#define DECODE_OWN(NAME, D, WARPS, WINDOWED)                                                                           \
  KERNEL __launch_bounds__(WARPS * WARP, D > 128 ? 2 : 16 / WARPS)                                                     \
      NAME(bf16* y, int y_stride, const float* parts, const float* log_sums, CACHE_PARAMETERS) {                       \
    const Row& row = ((const Row*)rows)[blockIdx.x];                                                                   \
    decode_own<D, WARPS, WINDOWED>(y, parts, log_sums, q, k, v, row, pages, slot_count, group, y_stride, splits,       \
                                   own_splits, window, scale);                                                         \
  }
#define MMA_DECODE(FORM, D, WINDOWED)                                                                                  \
  KERNEL __launch_bounds__(TILE_THREADS, D > 128 ? 2 : 3)                                                              \
      decode_prompt_##FORM(float* parts, float* log_sums, CACHE_PARAMETERS) {                                          \
    const Row& row = ((const Row*)rows)[blockIdx.x];                                                                   \
    decode_prompt<D, WINDOWED>(parts, log_sums, q, k, v, row, pages, slot_count, group, splits, own_splits, window,    \
                               scale);                                                                                 \
  }                                                                                                                    \
  DECODE_OWN(decode_own_4_##FORM, D, 4, WINDOWED)
EACH_ATTENTION_FORM(MMA_DECODE)
// Shared memory would not hold the blends of eight warps for heads of 256.
DECODE_OWN(decode_own_8_64, 64, 8, false)
DECODE_OWN(decode_own_8_128, 128, 8, false)
DECODE_OWN(decode_own_8_128_window, 128, 8, true)
