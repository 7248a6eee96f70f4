// blockIdx.x is the token. blockIdx.y is a head of queries, keys or values, with a thread for each of its channels.
// The last blockIdx.y takes the strengths and decays.

constexpr float LENGTH_EPSILON = 1e-6f;

DEVICE float input_at(unsigned source, int channel, const act* projected, const float* recent, DeltaHeads heads) {
  if (source == NONE) return 0.0f;
  if (source >= RECENT) return recent[(long long)(source - RECENT) * heads.channels() + channel];
  return projected[source * heads.projected_width() + channel];
}

struct Channel {
  int index;
  bool exists, has_length;
  float convolved = 0.0f, length;

  DEVICE Channel(const act* projected, const float* recent, const unsigned* sources, const float* weights, DeltaHeads heads) {
    const int head = blockIdx.y;
    has_length = head < 2 * heads.keys;
    length = head < heads.keys ? rsqrtf(heads.key_width) : 1.0f;
    exists = (int)threadIdx.x < (has_length ? heads.key_width : heads.value_width);
    index = threadIdx.x + (has_length ? head * heads.key_width : 2 * heads.key_columns() + (head - 2 * heads.keys) * heads.value_width);
    sources += (long long)blockIdx.x * heads.taps;
    for (int tap = 0; exists && tap < heads.taps; tap++)
      convolved += weights[tap * heads.channels() + index] * input_at(sources[tap], index, projected, recent, heads);
  }
};

KERNEL delta_signals(float* signals, const act* projected, const float* recent, const unsigned* sources,
                     const float* weights, const float* decay, DELTA_PARAMETERS) {
  const DeltaHeads heads = DELTA_HEADS;
  signals += blockIdx.x * heads.signal_width();
  if (blockIdx.y == gridDim.y - 1) {
    const act* inputs = projected + blockIdx.x * heads.projected_width() + heads.logits_start();
    for (int head = threadIdx.x; head < values; head += blockDim.x) {
      const float input = inputs[values + head] + decay[values + head];
      const float softplus = input > 20.0f ? input : log1pf(expf(input));
      signals[heads.channels() + head] = sigmoid(inputs[head]);
      signals[heads.channels() + values + head] = expf(-decay[head] * softplus);
    }
    return;
  }
  const Channel channel(projected, recent, sources, weights, heads);
  float x = channel.convolved * sigmoid(channel.convolved);
  if (channel.has_length) x *= channel.length * rsqrtf(block_reduce(x * x, Sum()) + LENGTH_EPSILON);
  if (channel.exists) signals[channel.index] = x;
}

// blockIdx.x is the segment, and a thread takes one channel. Oldest first, so that no input is overwritten before it has moved.
KERNEL save_recent_inputs(float* recent, const act* projected, const unsigned* table, const unsigned* sources, DELTA_PARAMETERS) {
  const DeltaHeads heads = DELTA_HEADS;
  const Segment segment = ((const Segment*)table)[blockIdx.x];
  const int channel = blockIdx.y * blockDim.x + threadIdx.x;
  if (segment.count == 0 || segment.to == NONE || channel >= heads.channels()) return;
  sources += (long long)(segment.first + segment.count - 1) * taps;
  for (int tap = 1; tap < taps; tap++) {
    const long long row = (long long)segment.to * (taps - 1) + tap - 1;
    recent[row * heads.channels() + channel] = input_at(sources[tap], channel, projected, recent, heads);
  }
}

// Writes the gradient of the convolution's output, and that of the inputs of the strengths and decays.
KERNEL delta_signals_backward(float* d_convolved, act* d_projected, const act* projected, const float* d_signals,
                              const unsigned* sources, const float* weights, const float* decay, DELTA_PARAMETERS) {
  const DeltaHeads heads = DELTA_HEADS;
  const auto of_head = [=](long long head) { return d_signals + (head * gridDim.x + blockIdx.x) * heads.gradient_width(); };
  if (blockIdx.y == gridDim.y - 1) {
    const long long start = blockIdx.x * heads.projected_width() + heads.logits_start();
    for (int head = threadIdx.x; head < values; head += blockDim.x) {
      const float* gradient = of_head(head) + heads.gradient_width() - 2;
      d_projected[start + head] = gradient[0];
      d_projected[start + values + head] = -gradient[1] * decay[head] * sigmoid(projected[start + values + head] + decay[values + head]);
    }
    return;
  }
  const Channel channel(projected, nullptr, sources, weights, heads);
  const float open = sigmoid(channel.convolved), x = channel.convolved * open;
  float gradient = 0.0f;
  if (channel.has_length) {
    const int sharers = values / keys, first = blockIdx.y % keys * sharers, column = blockIdx.y / keys * key_width + threadIdx.x;
    for (int head = first; channel.exists && head < first + sharers; head++) gradient += of_head(head)[column];
    const float inverse = rsqrtf(block_reduce(x * x, Sum()) + LENGTH_EPSILON);
    const float pull = block_reduce(gradient * x, Sum()) * inverse * inverse;
    gradient = channel.length * inverse * (gradient - pull * x);
  } else if (channel.exists) {
    gradient = of_head(blockIdx.y - 2 * keys)[2 * key_width + threadIdx.x];
  }
  const float slope = open * (1.0f + channel.convolved * (1.0f - open));
  if (channel.exists) d_convolved[(long long)blockIdx.x * heads.channels() + channel.index] = gradient * slope;
}

// Each token gathers from the later ones that read it, which may be in several branches.
KERNEL convolution_backward(act* d_projected, const float* d_convolved, const unsigned* readers, const unsigned* starts,
                            const float* weights, DELTA_PARAMETERS) {
  const DeltaHeads heads = DELTA_HEADS;
  const long long channels = heads.channels();
  const auto gathered = [=](int channel) {
    float sum = 0.0f;
    for (unsigned i = starts[blockIdx.x]; i < starts[blockIdx.x + 1]; i++)
      sum += weights[readers[i] % taps * channels + channel] * d_convolved[readers[i] / taps * channels + channel];
    return sum;
  };
  each_column(channels, gathered, [=](int channel, float sum) { d_projected[blockIdx.x * heads.projected_width() + channel] = sum; });
}
