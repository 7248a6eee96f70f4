// A warp for each row of scores [J, T G, width]. A token sees the first visible[0] columns (the prefix), and
// visible[1] columns from `own_start` on (its branch). Of those, a window hides the first visible[2].
// Other columns are never read, and are written as 0.

struct ScoreRow {
  long long row, start;
  int prefix, own_start, own_end, first;

  __device__ ScoreRow(const unsigned* visible, int tokens, int group, int width, int own_start) : own_start(own_start) {
    row = flat_index() / WARP;
    start = row * width;
    const int token = row / group % tokens;
    prefix = visible[3 * token];
    own_end = own_start + visible[3 * token + 1];
    const int hidden = visible[3 * token + 2];
    first = hidden < prefix ? hidden : own_start + hidden - prefix;
  }
  __device__ bool sees(int column) const {
    return column >= first && (column < prefix || (column >= own_start && column < own_end));
  }
};

KERNEL causal_softmax(act* weights, const float* scores, const unsigned* visible, long long rows, int tokens, int group,
                      int width, int own_start) {
  const ScoreRow r(visible, tokens, group, width, own_start);
  if (r.row >= rows) return;
  RunningSoftmax mine;
  for (int i = threadIdx.x % WARP; i < width; i += WARP)
    if (r.sees(i)) mine.add(scores[r.start + i]);
  const float top = warp_reduce(mine.top, Max());
  const float inverse = 1.0f / warp_reduce(mine.sum * expf(mine.top - top), Sum());
  for (int i = threadIdx.x % WARP; i < width; i += WARP)
    weights[r.start + i] = r.sees(i) ? expf(scores[r.start + i] - top) * inverse : 0.0f;
}

KERNEL causal_softmax_backward(act* d_scores, const act* weights, const float* d_weights, const unsigned* visible,
                               long long rows, int tokens, int group, int width, int own_start) {
  const ScoreRow r(visible, tokens, group, width, own_start);
  if (r.row >= rows) return;
  float mean = 0.0f;
  for (int i = threadIdx.x % WARP; i < width; i += WARP)
    if (r.sees(i)) mean += weights[r.start + i] * d_weights[r.start + i];
  mean = warp_reduce(mean, Sum());
  for (int i = threadIdx.x % WARP; i < width; i += WARP)
    d_scores[r.start + i] = r.sees(i) ? weights[r.start + i] * (d_weights[r.start + i] - mean) : 0.0f;
}
