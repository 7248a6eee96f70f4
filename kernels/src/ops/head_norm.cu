// One warp for each head of qkv [T, JG + J + J, D]: blockIdx.x is the token, and blockIdx.y the head.
// `weight` is [2, D]: the queries', then the keys'.

KERNEL head_norm(act* y, const act* __restrict__ qkv, const float* weight, int query_heads, int kv_heads, int width,
                 float epsilon) {
  const int head = blockIdx.y;
  const long long start = ((long long)blockIdx.x * gridDim.y + head) * width;
  if (head >= query_heads + kv_heads) {
    for (int i = threadIdx.x; i < width; i += WARP) y[start + i] = qkv[start + i];
    return;
  }
  if (head >= query_heads) weight += width;
  float squares = 0.0f;
  for (int i = threadIdx.x; i < width; i += WARP) squares += qkv[start + i] * qkv[start + i];
  const float scale = rsqrtf(warp_reduce(squares, Sum()) / width + epsilon);
  for (int i = threadIdx.x; i < width; i += WARP) y[start + i] = qkv[start + i] * scale * weight[i];
}

// In place. Its grid leaves out the value heads, whose gradient passes through.
KERNEL head_norm_backward(act* gradient, const act* __restrict__ qkv, const float* weight, int query_heads,
                          int kv_heads, int width, float epsilon) {
  const int head = blockIdx.y;
  const long long start = ((long long)blockIdx.x * (query_heads + 2 * kv_heads) + head) * width;
  if (head >= query_heads) weight += width;
  float squares = 0.0f, along = 0.0f;
  for (int i = threadIdx.x; i < width; i += WARP) {
    squares += qkv[start + i] * qkv[start + i];
    along += gradient[start + i] * weight[i] * qkv[start + i];
  }
  const float scale = rsqrtf(warp_reduce(squares, Sum()) / width + epsilon);
  const float pull = warp_reduce(along, Sum()) * scale * scale / width;
  for (int i = threadIdx.x; i < width; i += WARP)
    gradient[start + i] = scale * (gradient[start + i] * weight[i] - pull * qkv[start + i]);
}
