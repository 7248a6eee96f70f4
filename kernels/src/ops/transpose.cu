// x is [outer, gridDim.x, inner].
KERNEL transpose(act* y, const act* x, int y_stride, int outer, int inner) {
  const long long row = blockIdx.x;
  each_column(
      outer * inner, [=](int i) { return x[(i / inner * (long long)gridDim.x + row) * inner + i % inner]; },
      [=](int i, act value) { y[row * y_stride + i] = value; });
}
