// Attention over packed tokens with no scores in memory. Token i sees key j exactly when floors[i] <= j <= i < ends[j].
// blockIdx.y is the key-value head. Its queries are T G rows: each token's G, one token after another.
// There are no atomics, so the same inputs give the same bits.

// As in flash_attention.rs. The least and greatest of a tile's `ends` say whether to skip it or to mask it.
struct KeyTile { int least_end, greatest_end, first_item, end_item; };
// One block's share of the keys' gradient: a tile of keys, and a run of the query rows that see it.
struct Item { int tile, first_row, end_row; };
// Query rows that the keys' gradient takes at a time.
template <int D> constexpr int STAGE = KEYS<D> / 2;
// The registers hold only a part of the widest heads' gradients. blockIdx.z says which columns a block takes.
template <int D> constexpr int QUERY_COLUMNS = D > 128 ? 128 : D;
template <int D> constexpr int KEY_COLUMNS = D > 128 ? 64 : D;
template <int D> DEVICE int first_column(int columns) { return columns < D ? blockIdx.z * columns : 0; }

// Without a window, a token's floor is the start of its span, and `ends` alone hides what it must not see.
template <bool WINDOWED> struct Tree {
  static constexpr bool HAS_WINDOW = WINDOWED;
  const int *ends, *floors;
  const KeyTile* tiles;
  int tokens, group;

  DEVICE int rows() const { return tokens * group; }
  DEVICE int first_row() const { return blockIdx.x * TILE; }
  template <class T> DEVICE T* of_head(T* all, int per_token) const { return all + (long long)blockIdx.y * tokens * per_token; }
  DEVICE int floor_of(int token) const { return WINDOWED ? floors[min(token, tokens - 1)] : 0; }

  // Calls `visit` with each tile of keys that any of the block's rows sees, and with each start of COUNT keys in it.
  template <int COUNT, class Visit> DEVICE void each_tile(Visit visit) const {
    const int first_token = first_row() / group, last_token = min(first_row() + TILE - 1, rows() - 1) / group;
    int lowest = floors[first_token];
    for (int token = first_token + 1; WINDOWED && token <= last_token; token++) lowest = min(lowest, floors[token]);
    for (int tile = lowest / TILE; tile <= last_token / TILE; tile++) {
      if (first_token >= tiles[tile].greatest_end) continue;
#pragma unroll 1
      for (int part = 0; part < TILE / COUNT; part++) visit(tile, tile * TILE + part * COUNT);
    }
  }

  template <int N> DEVICE void hide(float (&scores)[N][4], int tile, int first_key) const {
    const int own_tokens[2] = {(first_row() + own_row(0)) / group, (first_row() + own_row(1)) / group};
    const int own_floors[2] = {floor_of(own_tokens[0]), floor_of(own_tokens[1])};
    const bool all_are_earlier = first_key + 8 * N - 1 <= first_row() / group;
    const bool all_are_near = !WINDOWED || first_key >= max(own_floors[0], own_floors[1]);
    if (all_are_earlier && all_are_near && (first_row() + TILE - 1) / group < tiles[tile].least_end) return;
#pragma unroll
    for (int n = 0; n < N; n++) {
#pragma unroll
      for (int element = 0; element < 4; element++) {
        const int key = first_key + own_column(n, element), token = own_tokens[element / 2];
        const bool is_far = WINDOWED && key < own_floors[element / 2];
        if (is_far || key > token || token >= ends[min(key, tokens - 1)]) scores[n][element] = -INFINITY;
      }
    }
  }
};

// The block's query rows within a matrix [T, J G D], whose tokens are `stride` apart.
template <int D, class T> struct RowsByToken {
  T* matrix;
  int stride, first_row, rows, group;
  template <class Tree> DEVICE RowsByToken(T* matrix, int stride, const Tree& tree)
      : matrix(matrix), stride(stride), first_row(tree.first_row()), rows(tree.rows()), group(tree.group) {}
  DEVICE T* operator()(int own) const {
    const int row = min(first_row + own, rows - 1);
    return matrix + (long long)(row / group) * stride + (blockIdx.y * group + row % group) * D;
  }
};

template <int D, class Tree>
DEVICE void flash_forward(bf16* y, float* log_sums, const bf16* q, const bf16* k, const bf16* v, Tree tree, int y_stride, float scale) {
  __shared__ KeysAndValues<D> shared;
  bf16 *keys = shared.keys(), *values = shared.values();
  const int first = tree.first_row();
  k = tree.of_head(k, D);
  v = tree.of_head(v, D);
  Attention<D> attention;
  load_left<D>(attention.queries, keys, DenseRows<D>{tree.of_head(q, tree.group * D), first, tree.rows()});
  tree.template each_tile<KEYS<D>>([&](int tile, int first_key) {
    const auto hide = [&](float (&scores)[KEYS<D> / 8][4]) { tree.hide(scores, tile, first_key); };
    attention.add_tile(keys, values, {k, first_key, tree.tokens}, {v, first_key, tree.tokens}, scale, hide);
  });
  attention.store(RowsByToken<D, bf16>{y, y_stride, tree}, tree.of_head(log_sums, tree.group) + first, tree.rows() - first);
}

// Also writes what the keys' gradient reads: dy in the order of the queries, and each row's y . dy.
template <int D, class Tree>
DEVICE void flash_queries(bf16* dq, bf16* dy_by_head, float* means, const bf16* dy, const bf16* y, const float* log_sums,
                          const bf16* q, const bf16* k, const bf16* v, Tree tree, int y_stride, float scale) {
  __shared__ KeysAndValues<D> shared;
  bf16 *keys = shared.keys(), *values = shared.values();
  const int first = tree.first_row(), query_width = gridDim.y * tree.group * D;
  const int column = first_column<D>(QUERY_COLUMNS<D>);
  k = tree.of_head(k, D);
  v = tree.of_head(v, D);
  unsigned queries[D / 16][4], gradients[D / 16][4];
  load_left<D>(gradients, keys, RowsByToken<D, const bf16>{dy, query_width, tree});
  // The outputs are needed only for the means, so they borrow the queries' registers.
  load_left<D>(queries, keys, RowsByToken<D, const bf16>{y, y_stride, tree});

  float mean[2] = {}, log_sum[2];
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int row = first + own_row(half);
#pragma unroll
    for (int n = 0; n < D / 8; n++) {
      const unsigned output = queries[n / 2][n % 2 * 2 + half], gradient = gradients[n / 2][n % 2 * 2 + half];
      mean[half] += low_of(output) * low_of(gradient) + high_of(output) * high_of(gradient);
      if (column == 0 && row < tree.rows())
        *(unsigned*)(tree.of_head(dy_by_head, tree.group * D) + (long long)row * D + own_column(n, 0)) = gradient;
    }
    mean[half] = row_reduce(mean[half], Sum());
    log_sum[half] = tree.of_head(log_sums, tree.group)[min(row, tree.rows() - 1)];
  }

  load_left<D>(queries, keys, DenseRows<D>{tree.of_head(q, tree.group * D), first, tree.rows()});
  float sums[QUERY_COLUMNS<D> / 8][4] = {};
  tree.template each_tile<KEYS<D>>([&](int tile, int first_key) {
    __syncthreads();
    fetch<D, KEYS<D>>(keys, DenseRows<D>{k, first_key, tree.tokens});
    fetch<D, KEYS<D>>(values, DenseRows<D>{v, first_key, tree.tokens});
    wait_for_copies<1>();
    __syncthreads();
    float scores[KEYS<D> / 8][4] = {}, slopes[KEYS<D> / 8][4] = {};
    compare<D>(scores, queries, keys);
    tree.hide(scores, tile, first_key);
    wait_for_copies<0>();
    __syncthreads();
    compare<D>(slopes, gradients, values);
#pragma unroll
    for (int n = 0; n < KEYS<D> / 8; n++) {
#pragma unroll
      for (int element = 0; element < 4; element++) {
        const float weight = exp2f(scores[n][element] * scale - log_sum[element / 2]);
        slopes[n][element] = weight * (slopes[n][element] - mean[element / 2]);
      }
    }
    blend<D>(sums, slopes, keys + column);
  });

#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int row = first + own_row(half);
    if (row >= tree.rows()) continue;
    store_row(tree.of_head(dq, tree.group * D) + (long long)row * D + column, sums, half, scale * LN_2);
    if (column == 0 && lane() % 4 == 0) tree.of_head(means, tree.group)[row] = mean[half];
  }
}

// A block for each item. Its rows are the keys, and its columns the queries. `shares` is [J, items, 2, TILE, D].
template <int D, class Tree>
DEVICE void flash_keys(float* shares, const Item* items, const bf16* dy, const float* means, const float* log_sums,
                       const bf16* q, const bf16* k, const bf16* v, Tree tree, float scale) {
  // Two stages, each of queries and then of their outputs' gradients. One is read while the other arrives.
  constexpr int ROWS = STAGE<D>;
  alignas(16) __shared__ bf16 stages[2 * 2 * ROWS * PITCH<D>];
  __shared__ float staged_log_sums[2][ROWS], staged_means[2][ROWS];
  __shared__ int staged_floors[2][ROWS];
  const auto stage = [&](int side) { return stages + side * 2 * ROWS * PITCH<D>; };
  const int own_columns = first_column<D>(KEY_COLUMNS<D>);
  const Item item = items[blockIdx.x];
  q = tree.of_head(q, tree.group * D);
  dy = tree.of_head(dy, tree.group * D);
  unsigned keys[D / 16][4], values[D / 16][4];
  load_left<D>(keys, stages, DenseRows<D>{tree.of_head(k, D), item.tile * TILE, tree.tokens});
  load_left<D>(values, stages, DenseRows<D>{tree.of_head(v, D), item.tile * TILE, tree.tokens});
  __syncthreads();

  int seen_from[2], seen_until[2];
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int key = item.tile * TILE + own_row(half);
    seen_from[half] = key * tree.group;
    seen_until[half] = min(item.end_row, tree.ends[min(key, tree.tokens - 1)] * tree.group);
  }
  const auto start_stage = [&](int side, int first) {
    fetch<D, ROWS>(stage(side), DenseRows<D>{q, first, tree.rows()});
    fetch<D, ROWS>(stage(side) + ROWS * PITCH<D>, DenseRows<D>{dy, first, tree.rows()});
    if (threadIdx.x >= ROWS) return;
    const int row = min(first + (int)threadIdx.x, tree.rows() - 1);
    staged_log_sums[side][threadIdx.x] = tree.of_head(log_sums, tree.group)[row];
    staged_means[side][threadIdx.x] = tree.of_head(means, tree.group)[row];
    if (Tree::HAS_WINDOW) staged_floors[side][threadIdx.x] = tree.floors[row / tree.group];
  };

  float d_keys[KEY_COLUMNS<D> / 8][4] = {}, d_values[KEY_COLUMNS<D> / 8][4] = {};
  start_stage(0, item.first_row);
  for (int first = item.first_row, side = 0; first < item.end_row; first += ROWS, side ^= 1) {
    wait_for_copies<0>();  // this stage
    __syncthreads();
    if (first + ROWS < item.end_row) start_stage(side ^ 1, first + ROWS);
    const bf16 *queries = stage(side), *gradients = queries + ROWS * PITCH<D>;
    float weights[ROWS / 8][4] = {}, slopes[ROWS / 8][4] = {};
    compare<D>(weights, keys, queries);
    compare<D>(slopes, values, gradients);
#pragma unroll
    for (int n = 0; n < ROWS / 8; n++) {
#pragma unroll
      for (int element = 0; element < 4; element++) {
        const int column = own_column(n, element), row = first + column;
        const bool is_near = !Tree::HAS_WINDOW || item.tile * TILE + own_row(element / 2) >= staged_floors[side][column];
        const bool sees = is_near && seen_from[element / 2] <= row && row < seen_until[element / 2];
        weights[n][element] = sees ? exp2f(weights[n][element] * scale - staged_log_sums[side][column]) : 0.0f;
        slopes[n][element] = weights[n][element] * (slopes[n][element] - staged_means[side][column]);
      }
    }
    blend<D>(d_values, weights, gradients + own_columns);
    blend<D>(d_keys, slopes, queries + own_columns);
  }

  shares += ((long long)blockIdx.y * gridDim.x + blockIdx.x) * 2 * TILE * D + own_columns;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    store_row(shares + own_row(half) * D, d_keys, half, scale * LN_2);
    store_row(shares + (TILE + own_row(half)) * D, d_values, half, 1.0f);
  }
}

// A thread adds up, in order, the items' shares of four numbers. blockIdx.z is 0 for the keys and 1 for the values.
KERNEL flash_add_shares(bf16* dk, bf16* dv, const float* shares, const unsigned* tiles, int items, int tokens, int width) {
  struct alignas(16) Floats { float values[4]; };
  struct alignas(8) Pairs { unsigned pairs[2]; };
  const long long at = 4 * flat_index();
  if (at >= (long long)tokens * width) return;
  const KeyTile tile = ((const KeyTile*)tiles)[at / (TILE * width)];
  float sums[4] = {};
  for (long long item = tile.first_item; item < tile.end_item; item++) {
    const Floats share = *(const Floats*)(shares + ((blockIdx.y * items + item) * 2 + blockIdx.z) * TILE * width + at % (TILE * width));
#pragma unroll
    for (int i = 0; i < 4; i++) sums[i] += share.values[i];
  }
  bf16* out = (blockIdx.z == 0 ? dk : dv) + (long long)blockIdx.y * tokens * width + at;
  *(Pairs*)out = {{to_pair(sums[0], sums[1]), to_pair(sums[2], sums[3])}};
}

#define TREE_PARAMETERS const unsigned *ends, const unsigned *floors, const unsigned *tiles, int tokens, int group
#define TREE(WINDOWED) Tree<WINDOWED>{(const int*)ends, (const int*)floors, (const KeyTile*)tiles, tokens, group}
#define FLASH_ATTENTION(FORM, D, WINDOWED)                                                                            \
  KERNEL __launch_bounds__(TILE_THREADS, D > 128 ? 2 : 3)                                                             \
      flash_forward_##FORM(bf16* y, float* log_sums, int y_stride, const bf16* q, const bf16* k, const bf16* v,       \
                           TREE_PARAMETERS, float scale) {                                                            \
    flash_forward<D>(y, log_sums, q, k, v, TREE(WINDOWED), y_stride, scale);                                          \
  }                                                                                                                   \
  KERNEL __launch_bounds__(TILE_THREADS, 2)                                                                           \
      flash_queries_##FORM(bf16* dq, bf16* dy_by_head, float* means, const bf16* dy, const bf16* y, int y_stride,     \
                           const float* log_sums, const bf16* q, const bf16* k, const bf16* v, TREE_PARAMETERS,       \
                           float scale) {                                                                             \
    flash_queries<D>(dq, dy_by_head, means, dy, y, log_sums, q, k, v, TREE(WINDOWED), y_stride, scale);               \
  }                                                                                                                   \
  KERNEL __launch_bounds__(TILE_THREADS, 2)                                                                           \
      flash_keys_##FORM(float* shares, const unsigned* items, const bf16* dy, const float* means,                     \
                        const float* log_sums, const bf16* q, const bf16* k, const bf16* v, TREE_PARAMETERS,          \
                        float scale) {                                                                                \
    flash_keys<D>(shares, (const Item*)items, dy, means, log_sums, q, k, v, TREE(WINDOWED), scale);                   \
  }
EACH_ATTENTION_FORM(FLASH_ATTENTION)
