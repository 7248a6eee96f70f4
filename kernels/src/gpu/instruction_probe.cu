// Runs `mma` and both kinds of `ldmatrix` once, lane by lane, as they were recorded on an H100.
KERNEL instruction_probe(float* c, unsigned* plain, unsigned* transposed, const unsigned* a, const unsigned* b, const unsigned* rows) {
  alignas(16) __shared__ bf16 words[64 * 8];
  const int own = threadIdx.x;
  for (int i = own; i < 64 * 8; i += WARP) words[i].bits = i;
  __syncthreads();
  float sums[4];
  unsigned left[4], straight[4], turned[4];
  for (int i = 0; i < 4; i++) {
    sums[i] = c[4 * own + i];
    left[i] = a[4 * own + i];
  }
  mma(sums, left, b[2 * own], b[2 * own + 1]);
  load_matrices(straight, words + 8 * rows[own]);
  load_matrices_transposed(turned, words + 8 * rows[own]);
  for (int i = 0; i < 4; i++) {
    c[4 * own + i] = sums[i];
    plain[4 * own + i] = straight[i];
    transposed[4 * own + i] = turned[i];
  }
}
