// The three steps of rule_backward.rs. blockIdx.y counts the heads whose turn it is at the checkpoints' memory.

struct DeltaBackward {
  DeltaHead head;
  // Each is this head's part.
  float *gradients, *states, *d_states, *surprises;
  const act* d_read;

  DEVICE DeltaBackward(float* gradients, float* states, float* d_states, float* surprises, const float* signals,
                       const act* d_read, int first_head, long long tokens, long long checkpoints, DeltaHeads heads)
      : head{heads, first_head + (int)blockIdx.y, signals},
        gradients(gradients + head.index * tokens * heads.gradient_width()),
        states(states + blockIdx.y * checkpoints * size()),
        d_states(d_states + blockIdx.y * checkpoints * size()),
        surprises(surprises + blockIdx.y * tokens * heads.value_width),
        d_read(d_read + head.index * heads.value_width) {}

  DEVICE long long size() const { return head.heads.key_width * DELTA_WIDTH; }
  DEVICE float* state(int checkpoint) const { return states + checkpoint * size(); }
  DEVICE float* d_state(int checkpoint) const { return d_states + checkpoint * size(); }
  DEVICE float* surprise(long long token) const { return surprises + token * head.heads.value_width; }
  DEVICE float* d_query(int token) const { return gradients + token * head.heads.gradient_width(); }
  DEVICE float* d_key(int token) const { return d_query(token) + head.heads.key_width; }
  DEVICE float* d_value(int token) const { return d_key(token) + head.heads.key_width; }
  DEVICE float* d_scalars(int token) const { return d_value(token) + head.heads.value_width; }

  DEVICE void fetch(DeltaToken& to, int token, int i) const {
    head.fetch(to, token, i);
    to.d_read.of[i] = i < head.heads.value_width ? (float)d_read[(long long)token * head.heads.value_columns() + i] : 0.0f;
  }
};

#define DELTA_BACKWARD_KERNEL(NAME)                                                                                \
  KERNEL __launch_bounds__(DELTA_WIDTH, 2)                                                                         \
      NAME(float* gradients, float* states, float* d_states, float* surprises, const float* signals,               \
           const act* d_read, const unsigned* table, int first_block, int first_head, int tokens, int checkpoints, \
           DELTA_PARAMETERS)
#define DELTA_BACKWARD DeltaBackward(gradients, states, d_states, surprises, signals, d_read, first_head, tokens, checkpoints, DELTA_HEADS)

// blockIdx.x is the segment.
DELTA_BACKWARD_KERNEL(delta_forwards) {
  __shared__ DeltaToken staged[DELTA_STAGE];
  const DeltaBackward all = DELTA_BACKWARD;
  const Segment segment = ((const Segment*)table)[first_block + blockIdx.x];
  StateColumn state(value_width, key_width);
  if (segment.fork != NONE) state.add(all.state(segment.fork));
  const auto fetch = [&](DeltaToken& to, int token, int i) { all.head.fetch(to, token, i); };
  for (int chunk = 0; chunk <= segment.chunks(); chunk++) {
    state.store(all.state(segment.checkpoint + chunk));
    const int count = min((int)segment.count - chunk * DELTA_CHUNK, DELTA_CHUNK);
    each_token(staged, segment.first + chunk * DELTA_CHUNK, 1, count, fetch, [&](const DeltaToken& token, int index) {
      const float surprise = state.correct(token);
      if (state.exists()) all.surprise(index)[threadIdx.x] = surprise;
    });
  }
}

// blockIdx.x is the segment.
DELTA_BACKWARD_KERNEL(delta_backwards) {
  __shared__ DeltaToken staged[DELTA_STAGE];
  const DeltaBackward all = DELTA_BACKWARD;
  const Segment* segments = (const Segment*)table;
  const Segment segment = segments[first_block + blockIdx.x];
  StateColumn d_state(value_width, key_width);
  for (unsigned branch = segment.first_branch; branch < segment.end_branch; branch++)
    d_state.add(all.d_state(segments[branch].checkpoint));
  const auto fetch = [&](DeltaToken& to, int token, int i) { all.fetch(to, token, i); };
  for (int chunk = segment.chunks(); chunk >= 0; chunk--) {
    const int start = segment.first + chunk * DELTA_CHUNK;
    const int count = min((int)segment.count - chunk * DELTA_CHUNK, DELTA_CHUNK);
    each_token(staged, start + count - 1, -1, count, fetch, [&](const DeltaToken& token, int index) {
      d_state.update(1.0f, token.query, token.d_read.of[threadIdx.x]);
      const float d_value = token.strength * d_state.read(token.key);
      d_state.update(token.decay, token.key, -token.decay * d_value);
      if (d_state.exists()) all.d_value(index)[threadIdx.x] = d_value;
    });
    d_state.store(all.d_state(segment.checkpoint + chunk));
  }
}

// blockIdx.x is the checkpoint before a chunk, and a thread holds a row.
DELTA_BACKWARD_KERNEL(delta_by_rows) {
  __shared__ DeltaToken staged[DELTA_STAGE];
  const DeltaBackward all = DELTA_BACKWARD;
  const int checkpoint = first_block + blockIdx.x, own = threadIdx.x;
  const int first = table[2 * checkpoint], count = table[2 * checkpoint + 1];
  if (count == 0) return;
  // The surprise takes the value's place.
  const auto fetch = [&](DeltaToken& to, int token, int i) {
    all.fetch(to, token, i);
    to.value.of[i] = i < value_width ? all.surprise(token)[i] : 0.0f;
    to.d_value.of[i] = i < value_width ? all.d_value(token)[i] : 0.0f;
  };

  StateRow state(key_width, value_width);
  state.add(all.state(checkpoint));
  each_token(staged, first, 1, count, fetch, [&](const DeltaToken& token, int index) {
    if (!state.exists()) return;
    all.d_key(index)[own] = -token.decay * state.read(token.d_value);
    state.update(token.decay, token.value, token.strength * token.key.of[own]);
    all.d_query(index)[own] = state.read(token.d_read);
  });

  float overlap = 0.0f;
  for (int i = own; own < value_width && i < all.size(); i += DELTA_WIDTH)
    overlap += all.state(checkpoint + 1)[i] * all.d_state(checkpoint + 1)[i];
  float d_log_decay = block_reduce(overlap, Sum());
  StateRow d_state(key_width, value_width);
  d_state.add(all.d_state(checkpoint + 1));
  each_token(staged, first + count - 1, -1, count, fetch, [&](const DeltaToken& token, int index) {
    const float of_query = d_state.exists() ? token.query.of[own] * all.d_query(index)[own] : 0.0f;
    const float of_value = own < value_width ? token.d_value.of[own] * all.head.value(index)[own] : 0.0f;
    d_state.update(1.0f, token.d_read, token.query.of[own]);
    if (d_state.exists()) all.d_key(index)[own] += token.strength * d_state.read(token.value);
    d_state.update(token.decay, token.d_value, -token.decay * token.key.of[own]);

    d_log_decay += block_reduce(of_query - of_value, Sum());
    const float d_logit = (1.0f - token.strength) * block_reduce(token.d_value.of[own] * token.value.of[own], Sum());
    if (own > 0) return;
    all.d_scalars(index)[0] = d_logit;
    all.d_scalars(index)[1] = d_log_decay;
  });
}
