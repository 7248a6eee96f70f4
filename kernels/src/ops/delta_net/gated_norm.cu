// blockIdx.x is the token and blockIdx.y the head, with a thread for each of its columns.

struct GatedColumn {
  bool exists;
  int column;
  long long in_read, in_projection;
  float x, gate, weight, scale;

  DEVICE GatedColumn(const act* read, const act* projected, const float* weights, float epsilon, DeltaHeads heads) {
    exists = (int)threadIdx.x < heads.value_width;
    column = blockIdx.y * heads.value_width + threadIdx.x;
    in_read = (long long)blockIdx.x * heads.value_columns() + column;
    in_projection = blockIdx.x * heads.projected_width() + heads.channels() + column;
    x = exists ? (float)read[in_read] : 0.0f;
    gate = exists ? (float)projected[in_projection] : 0.0f;
    weight = exists ? weights[threadIdx.x] : 0.0f;
    scale = rsqrtf(block_reduce(x * x, Sum()) / heads.value_width + epsilon);
  }
};

KERNEL gated_norm(act* y, const act* read, const act* projected, const float* weights, int y_stride, float epsilon,
                  DELTA_PARAMETERS) {
  const GatedColumn in(read, projected, weights, epsilon, DELTA_HEADS);
  if (in.exists) y[(long long)blockIdx.x * y_stride + in.column] = in.x * in.scale * in.weight * in.gate * sigmoid(in.gate);
}

KERNEL gated_norm_backward(act* d_read, act* d_projected, const act* read, const act* projected, const act* dy,
                           const float* weights, float epsilon, DELTA_PARAMETERS) {
  const GatedColumn in(read, projected, weights, epsilon, DELTA_HEADS);
  const float weighted = in.exists ? dy[in.in_read] * in.weight : 0.0f, open = sigmoid(in.gate);
  const float d_normed = weighted * in.gate * open;
  const float pull = block_reduce(d_normed * in.x, Sum()) * in.scale * in.scale / value_width;
  if (!in.exists) return;
  d_read[in.in_read] = in.scale * (d_normed - pull * in.x);
  d_projected[in.in_projection] = weighted * in.x * in.scale * open * (1.0f + in.gate * (1.0f - open));
}
