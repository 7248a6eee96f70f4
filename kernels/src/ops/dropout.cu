// For each token, `tokens` has the two halves of its sequence's key, and its place in that sequence.
KERNEL dropout(act* y, const act* x, const unsigned* tokens, int site, unsigned long long threshold, float scale, int width) {
  const unsigned* token = tokens + 3 * blockIdx.x;
  const unsigned long long key = mix(((unsigned long long)token[1] << 32 | token[0]) ^ site);
  const long long row = (long long)blockIdx.x * width, first = (long long)token[2] * width;
  each_column(
      width, [=](int i) { return x[row + i] * scale; },
      [=](int i, float kept) { y[row + i] = mix(key ^ (first + i)) < threshold ? 0.0f : kept; });
}
