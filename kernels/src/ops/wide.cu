// The elementwise kernels again, with 16-byte loads and stores: a thread takes eight columns. blockIdx.x is the token.

struct Values {
  float of[8];

  static DEVICE Values at(const bf16* __restrict__ from) {
    const Eight packed = *(const Eight*)from;
    return unpacked(packed);
  }
  static DEVICE Values unpacked(const Eight& packed) {
    Values values;
#pragma unroll
    for (int i = 0; i < 8; i++) values.of[i] = i % 2 == 0 ? low_of(packed.pairs[i / 2]) : high_of(packed.pairs[i / 2]);
    return values;
  }
  static DEVICE Values at(const float* __restrict__ from) {
    struct alignas(16) Four { float of[4]; };
    const Four low = *(const Four*)from, high = *(const Four*)(from + 4);
    return {{low.of[0], low.of[1], low.of[2], low.of[3], high.of[0], high.of[1], high.of[2], high.of[3]}};
  }
  template <class Element> static DEVICE Values each(Element element) {
    Values values;
#pragma unroll
    for (int i = 0; i < 8; i++) values.of[i] = element(i);
    return values;
  }
  DEVICE Eight packed() const {
    return {{to_pair(of[0], of[1]), to_pair(of[2], of[3]), to_pair(of[4], of[5]), to_pair(of[6], of[7])}};
  }
  DEVICE void store(bf16* to) const { *(Eight*)to = packed(); }
  DEVICE float dot(const Values& other) const {
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < 8; i++) sum += of[i] * other.of[i];
    return sum;
  }
};

DEVICE int wide_column() { return 8 * (blockIdx.y * blockDim.x + threadIdx.x); }
DEVICE long long wide_index(int stride) { return (long long)blockIdx.x * stride + wide_column(); }

// In the norms a block holds its whole row in registers. Threads past its end hold zeros.
DEVICE void store_normed(bf16* y, const Values& x, const float* weight, int y_stride, int width, float epsilon) {
  const float scale = rsqrtf(block_reduce(x.dot(x), Sum()) / width + epsilon);
  if (wide_column() >= width) return;
  const Values w = Values::at(weight + wide_column());
  Values::each([&](int i) { return x.of[i] * scale * w.of[i]; }).store(y + wide_index(y_stride));
}

KERNEL __launch_bounds__(1024) rms_norm_wide(bf16* y, const bf16* x, const float* weight, int y_stride, int width, float epsilon) {
  store_normed(y, wide_column() < width ? Values::at(x + wide_index(width)) : Values{}, weight, y_stride, width, epsilon);
}

// It is the rounded sum that is normalised, as where the two are separate.
KERNEL __launch_bounds__(1024)
    add_rms_norm_wide(bf16* sum, const bf16* a, const bf16* b, bf16* y, const float* weight, int y_stride, int width, float epsilon) {
  Eight rounded = {};
  if (wide_column() < width) {
    const Values left = Values::at(a + wide_index(width)), right = Values::at(b + wide_index(width));
    rounded = Values::each([&](int i) { return left.of[i] + right.of[i]; }).packed();
    *(Eight*)(sum + wide_index(width)) = rounded;
  }
  store_normed(y, Values::unpacked(rounded), weight, y_stride, width, epsilon);
}

KERNEL __launch_bounds__(1024) rms_norm_backward_wide(bf16* dx, const bf16* input, const float* weight, const bf16* dy,
                                                      const bf16* residual, int width, float epsilon) {
  Values x = {}, weighted = {}, bypassed = {};
  if (wide_column() < width) {
    const Values w = Values::at(weight + wide_column()), d = Values::at(dy + wide_index(width));
    x = Values::at(input + wide_index(width));
    bypassed = Values::at(residual + wide_index(width));
    weighted = Values::each([&](int i) { return d.of[i] * w.of[i]; });
  }
  const float scale = rsqrtf(block_reduce(x.dot(x), Sum()) / width + epsilon);
  const float pull = block_reduce(weighted.dot(x), Sum()) * scale * scale / width;
  if (wide_column() >= width) return;
  Values::each([&](int i) { return bypassed.of[i] + scale * (weighted.of[i] - pull * x.of[i]); }).store(dx + wide_index(width));
}

DEVICE Values opening(const Values& gate, Activation activation) {
  return Values::each([&](int i) { return activation.opening(gate.of[i]); });
}

KERNEL glu_wide(bf16* y, const bf16* gate_up, int y_stride, int width, float linear, float cubic) {
  if (wide_column() >= width) return;
  const Values gate = Values::at(gate_up + wide_index(2 * width)), up = Values::at(gate_up + wide_index(2 * width) + width);
  const Values open = opening(gate, {linear, cubic});
  Values::each([&](int i) { return gate.of[i] * open.of[i] * up.of[i]; }).store(y + wide_index(y_stride));
}

KERNEL glu_backward_wide(bf16* d_gate_up, const bf16* gate_up, const bf16* dy, int width, float linear, float cubic) {
  if (wide_column() >= width) return;
  const long long at = wide_index(2 * width);
  const Values gate = Values::at(gate_up + at), up = Values::at(gate_up + at + width), d = Values::at(dy + wide_index(width));
  const Activation activation{linear, cubic};
  const Values open = opening(gate, activation);
  const auto d_gate = [&](int i) {
    return d.of[i] * up.of[i] * open.of[i] * (1.0f + activation.steepness(gate.of[i]) * (1.0f - open.of[i]));
  };
  Values::each(d_gate).store(d_gate_up + at);
  Values::each([&](int i) { return d.of[i] * gate.of[i] * open.of[i]; }).store(d_gate_up + at + width);
}

// Eight of rope.cu's pairs: eight neighbouring columns, and those across from them.
struct WidePairs {
  RopePlace place;
  Values cos, sin;

  DEVICE WidePairs(long long slot, int slot_count, int kv_heads, int group, int width, Turn turn)
      : place(wide_column(), slot, slot_count, kv_heads, group, width, turn) {
    cos = place.cosine ? Values::at(place.cosine) : Values::each([](int) { return 1.0f; });
    sin = place.cosine ? Values::at(place.cosine + place.apart) : Values{};
  }

  DEVICE void turn(bf16* out, const Values& a, const Values& b, float direction) const {
    Values::each([&](int i) { return a.of[i] * cos.of[i] - direction * b.of[i] * sin.of[i]; }).store(out);
    Values::each([&](int i) { return b.of[i] * cos.of[i] + direction * a.of[i] * sin.of[i]; }).store(out + place.apart);
  }
};

KERNEL rope_wide(bf16* q, bf16* k, bf16* v, const bf16* qkv, const float* bias, const unsigned* slots, int slot_count,
                 int kv_heads, int group, int width, TURN_PARAMETERS) {
  if (wide_column() >= kv_heads * (group + 2) * (width / 2)) return;
  const WidePairs pairs(slots[blockIdx.x], slot_count, kv_heads, group, width, TURN);
  const RopePlace& place = pairs.place;
  const auto biased = [&](int offset) {
    const Values x = Values::at(qkv + place.packed + offset), added = Values::at(bias + place.column + offset);
    return Values::each([&](int i) { return x.of[i] + added.of[i]; });
  };
  pairs.turn((place.part == 0 ? q : place.part == 1 ? k : v) + place.split, biased(0), biased(place.apart), 1.0f);
}

KERNEL rope_backward_wide(bf16* dqkv, const bf16* dq, const bf16* dk, const bf16* dv, int kv_heads, int group, int width,
                          TURN_PARAMETERS) {
  if (wide_column() >= kv_heads * (group + 2) * (width / 2)) return;
  const WidePairs pairs(blockIdx.x, gridDim.x, kv_heads, group, width, TURN);
  const bf16* in = (pairs.place.part == 0 ? dq : pairs.place.part == 1 ? dk : dv) + pairs.place.split;
  pairs.turn(dqkv + pairs.place.packed, Values::at(in), Values::at(in + pairs.place.apart), -1.0f);
}
