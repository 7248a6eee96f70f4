// Top-k and top-p, with a block for each row of logits. Nothing is sorted: the least logit to keep is found bit by bit.

// Larger floats have larger ranks.
DEVICE unsigned rank_of(float x) {
  const unsigned bits = __float_as_uint(x + 0.0f);  // the sum makes -0 into 0
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

template <class Weight> DEVICE float weight_from(unsigned rank, const float* logits, int vocabulary, Weight weight) {
  float sum = 0.0f;
#pragma unroll 8
  for (int i = threadIdx.x; i < vocabulary; i += blockDim.x) {
    const float logit = logits[i];
    sum += rank_of(logit) >= rank ? weight(logit) : 0.0f;
  }
  return block_reduce(sum, Sum());
}

// The highest rank from which on the logits weigh `wanted`.
template <class Weight> DEVICE unsigned least_kept(float wanted, const float* logits, int vocabulary, Weight weight) {
  unsigned least = 0;
  for (unsigned bit = 0x80000000u; bit > 0; bit /= 2)
    if (weight_from(least | bit, logits, vocabulary, weight) >= wanted) least |= bit;
  return least;
}

KERNEL __launch_bounds__(1024) cut_logits(float* logits, int stride, int vocabulary, float scale, int top_k, float top_p) {
  logits += (long long)blockIdx.x * stride;
  unsigned least = top_k > 0 ? least_kept(top_k, logits, vocabulary, [](float) { return 1.0f; }) : 0;
  if (top_p < 1.0f) {
    float highest = -INFINITY;
    for (int i = threadIdx.x; i < vocabulary; i += blockDim.x) highest = fmaxf(highest, logits[i]);
    const float top = block_reduce(highest, Max());
    const auto mass = [=](float logit) { return expf((logit - top) * scale); };
    const float wanted = top_p * weight_from(least, logits, vocabulary, mass);
    // Even the smallest top_p keeps the likeliest token.
    least = least_kept(fmaxf(wanted, 1.0f), logits, vocabulary, mass);
  }
  for (int i = threadIdx.x; i < vocabulary; i += blockDim.x)
    if (rank_of(logits[i]) < least) logits[i] = -INFINITY;
}
