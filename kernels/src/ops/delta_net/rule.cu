// The delta rule of rule.rs. A block takes one head through some tokens, and a thread holds one column of the state in
// its registers. So no thread needs another's sums. A state in memory is [key_width, DELTA_WIDTH].

// Tokens that a block fetches at a time.
constexpr int DELTA_STAGE = 8;

// Padded with zeros.
struct alignas(16) DeltaVector { float of[DELTA_WIDTH]; };

struct DeltaToken {
  DeltaVector query, key, value, d_read, d_value;
  float strength, decay;
};

// A column or a row of a matrix: `count` numbers that are STEP apart. A thread past the last line has none.
template <int STEP> struct Line {
  float of[DELTA_WIDTH] = {};
  int first, count;

  DEVICE Line(int lines, int length) : first(threadIdx.x * (DELTA_WIDTH / STEP)), count((int)threadIdx.x < lines ? length : 0) {}
  DEVICE bool exists() const { return count > 0; }

  DEVICE void add(const float* matrix) {
    matrix += first;
#pragma unroll
    for (int i = 0; i < DELTA_WIDTH; i++)
      if (i < count) of[i] += matrix[i * STEP];
  }
  DEVICE void store(float* matrix) const {
    matrix += first;
#pragma unroll
    for (int i = 0; i < DELTA_WIDTH; i++)
      if (i < count) matrix[i * STEP] = of[i];
  }
  // Four sums, so that no product waits for the one before.
  DEVICE float read(const DeltaVector& x) const {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < DELTA_WIDTH; i++) sums[i % 4] += of[i] * x.of[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
  DEVICE void update(float decay, const DeltaVector& x, float y) {
#pragma unroll
    for (int i = 0; i < DELTA_WIDTH; i++) of[i] = decay * of[i] + x.of[i] * y;
  }
  // Moves a column of the state past the token, and returns its surprise.
  DEVICE float correct(const DeltaToken& token) {
    const float surprise = token.value.of[threadIdx.x] - token.decay * read(token.key);
    update(token.decay, token.key, token.strength * surprise);
    return surprise;
  }
};
using StateColumn = Line<DELTA_WIDTH>;
using StateRow = Line<1>;

struct DeltaHead {
  DeltaHeads heads;
  int index;
  const float* signals;
  // The compiler would otherwise divide anew in each fetch.
  int query_start = index / (heads.values / heads.keys) * heads.key_width;

  DEVICE const float* query(int token) const { return signals + token * heads.signal_width() + query_start; }
  DEVICE const float* value(int token) const {
    return signals + token * heads.signal_width() + 2 * heads.key_columns() + index * heads.value_width;
  }
  // Element `i` of each of its vectors.
  DEVICE void fetch(DeltaToken& to, int token, int i) const {
    to.query.of[i] = i < heads.key_width ? query(token)[i] : 0.0f;
    to.key.of[i] = i < heads.key_width ? query(token)[heads.key_columns() + i] : 0.0f;
    to.value.of[i] = i < heads.value_width ? value(token)[i] : 0.0f;
    if (i > 0) return;
    const float* scalars = signals + token * heads.signal_width() + heads.channels() + index;
    to.strength = scalars[0];
    to.decay = scalars[heads.values];
  }
};

// Visits `count` tokens from `first` on, each `step` after the one before, once `fetch` has put them in `staged`.
template <class Fetch, class Visit>
DEVICE void each_token(DeltaToken* staged, int first, int step, int count, Fetch fetch, Visit visit) {
  for (; count > 0; count -= DELTA_STAGE, first += DELTA_STAGE * step) {
    const int now = min(count, DELTA_STAGE);
    __syncthreads();
    for (int i = threadIdx.x; i < DELTA_WIDTH; i += blockDim.x) {
#pragma unroll 4
      for (int place = 0; place < now; place++) fetch(staged[place], first + place * step, i);
    }
    __syncthreads();
#pragma unroll 1
    for (int place = 0; place < now; place++) visit(staged[place], first + place * step);
  }
}

// blockIdx.x is the segment, and blockIdx.y the head.
KERNEL __launch_bounds__(DELTA_WIDTH, 2) delta_rule(act* read, float* states, const float* signals, const unsigned* table,
                                                    int first_segment, int slots, DELTA_PARAMETERS) {
  __shared__ DeltaToken staged[DELTA_STAGE];
  const DeltaHead head{DELTA_HEADS, (int)blockIdx.y, signals};
  const Segment segment = ((const Segment*)table)[first_segment + blockIdx.x];
  if (segment.count == 0) return;
  const long long state_size = key_width * DELTA_WIDTH;
  states += (long long)head.index * slots * state_size;
  read += head.index * value_width + threadIdx.x;

  StateColumn state(value_width, key_width);
  if (segment.from != NONE) state.add(states + segment.from * state_size);
  const auto fetch = [&](DeltaToken& to, int token, int i) { head.fetch(to, token, i); };
  each_token(staged, segment.first, 1, segment.count, fetch, [&](const DeltaToken& token, long long index) {
    state.correct(token);
    if (state.exists()) read[index * head.heads.value_columns()] = state.read(token.query);
  });
  if (segment.to != NONE) state.store(states + segment.to * state_size);
}
