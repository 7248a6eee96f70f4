// What the attention kernels on tensor cores share. A block of four warps takes 64 rows, and each warp 16 of them.
// Scores are in base 2. An accumulator [N][4] is N of mma's results side by side: 16 rows and 8N columns.

constexpr int TILE = 64, TILE_THREADS = 4 * WARP;
constexpr float LN_2 = 0.69314718f, FAR_BELOW = -1e30f;
static_assert(TILE == PAGE, "a page of the cache is one tile");

// In shared memory, 16 more bytes a row put the eight rows of a matrix in different banks.
template <int D> constexpr int PITCH = D + 8;

// The keys that a block takes at a time. A whole tile of the widest heads would not fit its shared memory.
template <int D> constexpr int KEYS = D > 128 ? TILE / 2 : TILE;

// One 16-byte load or store.
struct alignas(16) Eight { unsigned pairs[4]; };

DEVICE float low_of(unsigned pair) { return __uint_as_float(pair << 16); }
DEVICE float high_of(unsigned pair) { return __uint_as_float(pair & 0xffff0000); }
DEVICE int lane() { return threadIdx.x % WARP; }

// Of the accumulators' elements that this thread holds: 2 half + 0 and 1 are in row `own_row(half)` of the block.
DEVICE int own_row(int half) { return threadIdx.x / WARP * 16 + lane() / 4 + 8 * half; }
DEVICE int own_column(int n, int element) { return 8 * n + lane() % 4 * 2 + element % 2; }

// Over the four lanes that hold a row.
template <class Join> DEVICE float row_reduce(float x, Join join) {
  x = join(x, __shfl_xor_sync(0xffffffffu, x, 1));
  return join(x, __shfl_xor_sync(0xffffffffu, x, 2));
}

// Consecutive rows of a matrix. Past its end the last is read again: what lies there may be NaN, which no mask undoes.
template <int D> struct DenseRows {
  const bf16* matrix;
  int first, count;
  DEVICE const bf16* operator()(int row) const { return matrix + (long long)min(first + row, count - 1) * D; }
};

// Starts copying ROWS rows to shared memory, as one group.
template <int D, int ROWS, class RowAt> DEVICE void fetch(bf16* shared, RowAt row_at) {
  constexpr int PER_ROW = D / 8;
#pragma unroll
  for (int round = 0; round < ROWS * PER_ROW / TILE_THREADS; round++) {
    const int piece = round * TILE_THREADS + threadIdx.x;
    const int row = piece / PER_ROW, column = piece % PER_ROW * 8;
    start_copy(shared + row * PITCH<D> + column, row_at(row) + column);
  }
  end_group_of_copies();
}

// The warp's 16 rows as mma's left operand. `shared` is scratch.
template <int D, class RowAt> DEVICE void load_left(unsigned (&left)[D / 16][4], bf16* shared, RowAt row_at) {
  __syncthreads();
  fetch<D, TILE>(shared, row_at);
  wait_for_copies<0>();
  __syncthreads();
  const bf16* row = shared + (threadIdx.x / WARP * 16 + lane() % 16) * PITCH<D> + lane() / 16 * 8;
#pragma unroll
  for (int k = 0; k < D / 16; k++) load_matrices(left[k], row + 16 * k);
}

// scores [16, 8N] += left [16, D] times the transpose of right [8N, D]
template <int D, int N> DEVICE void compare(float (&scores)[N][4], const unsigned (&left)[D / 16][4], const bf16* right) {
  const bf16* row = right + (lane() / 16 * 8 + lane() % 8) * PITCH<D> + lane() / 8 % 2 * 8;
#pragma unroll
  for (int k = 0; k < D / 16; k++) {
#pragma unroll
    for (int n = 0; n < N; n += 2) {
      unsigned parts[4];
      load_matrices(parts, row + 8 * n * PITCH<D> + 16 * k);
      mma(scores[n], left[k], parts[0], parts[1]);
      mma(scores[n + 1], left[k], parts[2], parts[3]);
    }
  }
}

// sums [16, 8C] += weights [16, 8N] times the first 8C columns of right [8N, D]
template <int D, int C, int N> DEVICE void blend(float (&sums)[C][4], const float (&weights)[N][4], const bf16* right) {
  const bf16* row = right + lane() % 16 * PITCH<D> + lane() / 16 * 8;
#pragma unroll
  for (int k = 0; k < N; k += 2) {
    const float(&near)[4] = weights[k], (&far)[4] = weights[k + 1];
    const unsigned left[4] = {to_pair(near[0], near[1]), to_pair(near[2], near[3]), to_pair(far[0], far[1]), to_pair(far[2], far[3])};
#pragma unroll
    for (int n = 0; n < C; n += 2) {
      unsigned parts[4];
      load_matrices_transposed(parts, row + 8 * k * PITCH<D> + 8 * n);
      mma(sums[n], left, parts[0], parts[1]);
      mma(sums[n + 1], left, parts[2], parts[3]);
    }
  }
}

template <int C> DEVICE void store_row(bf16* row, const float (&sums)[C][4], int half, float factor) {
#pragma unroll
  for (int n = 0; n < C; n++)
    *(unsigned*)(row + own_column(n, 0)) = to_pair(sums[n][2 * half] * factor, sums[n][2 * half + 1] * factor);
}

template <int C> DEVICE void store_row(float* row, const float (&sums)[C][4], int half, float factor) {
  struct alignas(8) Two { float values[2]; };
#pragma unroll
  for (int n = 0; n < C; n++)
    *(Two*)(row + own_column(n, 0)) = {{sums[n][2 * half] * factor, sums[n][2 * half + 1] * factor}};
}

// Attention of a block's queries, KEYS<D> keys at a time.
template <int D> struct Attention {
  unsigned queries[D / 16][4];
  float blended[D / 8][4] = {}, top[2] = {FAR_BELOW, FAR_BELOW}, mass[2] = {};

  // `hide` sets the scores of unseen keys to minus infinity.
  template <class Hide>
  DEVICE void add_tile(bf16* keys, bf16* values, DenseRows<D> key_at, DenseRows<D> value_at, float scale, Hide hide) {
    __syncthreads();
    fetch<D, KEYS<D>>(keys, key_at);
    fetch<D, KEYS<D>>(values, value_at);
    wait_for_copies<1>();  // the keys
    __syncthreads();
    float scores[KEYS<D> / 8][4] = {};
    compare<D>(scores, queries, keys);
    hide(scores);
    to_weights(scores, 0, scale);
    to_weights(scores, 1, scale);
    wait_for_copies<0>();  // the values
    __syncthreads();
    blend<D>(blended, scores, values);
  }

  // Relative to the row's new top, to which what was summed before shrinks.
  DEVICE void to_weights(float (&scores)[KEYS<D> / 8][4], int half, float scale) {
    float highest = -INFINITY;
#pragma unroll
    for (int n = 0; n < KEYS<D> / 8; n++) highest = fmaxf(highest, fmaxf(scores[n][2 * half], scores[n][2 * half + 1]));
    const float new_top = fmaxf(top[half], row_reduce(highest, Max()) * scale);
    const float shrink = exp2f(top[half] - new_top);
    top[half] = new_top;
    mass[half] *= shrink;
#pragma unroll
    for (int element = 2 * half; element < 2 * half + 2; element++) {
#pragma unroll
      for (int n = 0; n < KEYS<D> / 8; n++) {
        scores[n][element] = exp2f(scores[n][element] * scale - new_top);
        mass[half] += scores[n][element];
      }
#pragma unroll
      for (int n = 0; n < D / 8; n++) blended[n][element] *= shrink;
    }
  }

  // Writes the first `count` rows, each with the log-sum of its scores.
  template <class RowAt> DEVICE void store(RowAt row_at, float* log_sums, int count) const {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const float total = row_reduce(mass[half], Sum());
      if (own_row(half) >= count) continue;
      store_row(row_at(own_row(half)), blended, half, 1.0f / total);
      if (lane() % 4 == 0) log_sums[own_row(half)] = top[half] + log2f(total);
    }
  }
};

// Shared memory for KEYS<D> keys and as many values. Both together are `load_left`'s scratch.
template <int D> struct alignas(16) KeysAndValues {
  bf16 both[2 * KEYS<D> * PITCH<D>];
  DEVICE bf16* keys() { return both; }
  DEVICE bf16* values() { return both + KEYS<D> * PITCH<D>; }
};

// Each attention kernel has these forms, as `form_of` in flash_attention.rs names them: a suffix, D, and whether it
// takes a window. Those without one are kept apart, so that they spend nothing on it.
#define EACH_ATTENTION_FORM(DEFINE) \
  DEFINE(64, 64, false)             \
  DEFINE(128, 128, false)           \
  DEFINE(64_window, 64, true)       \
  DEFINE(128_window, 128, true)     \
  DEFINE(256_window, 256, true)
