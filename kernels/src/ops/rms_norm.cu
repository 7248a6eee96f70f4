// A block for each row of x [T, H].

KERNEL rms_norm(act* y, const act* __restrict__ x, const float* weight, int y_stride, int width, float epsilon) {
  const long long row = (long long)blockIdx.x * width;
  float squares = 0.0f;
#pragma unroll 4
  for (int i = threadIdx.x; i < width; i += blockDim.x) squares += x[row + i] * x[row + i];
  const float scale = rsqrtf(block_reduce(squares, Sum()) / width + epsilon);
#pragma unroll 4
  for (int i = threadIdx.x; i < width; i += blockDim.x)
    y[(long long)blockIdx.x * y_stride + i] = x[row + i] * scale * weight[i];
}

KERNEL rms_norm_backward(act* dx, const act* __restrict__ x, const float* weight, const act* dy, const act* residual,
                         int width, float epsilon) {
  const long long row = (long long)blockIdx.x * width;
  float squares = 0.0f, along = 0.0f;
#pragma unroll 4
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    squares += x[row + i] * x[row + i];
    along += dy[row + i] * weight[i] * x[row + i];
  }
  const float scale = rsqrtf(block_reduce(squares, Sum()) / width + epsilon);
  const float pull = block_reduce(along, Sum()) * scale * scale / width;
#pragma unroll 4
  for (int i = threadIdx.x; i < width; i += blockDim.x)
    dx[row + i] = residual[row + i] + scale * (dy[row + i] * weight[i] - pull * x[row + i]);
}
