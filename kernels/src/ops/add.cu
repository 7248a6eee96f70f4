KERNEL add(act* sum, const act* a, const act* b, int width) {
  const long long row = (long long)blockIdx.x * width;
  each_column(width, [=](int i) { return a[row + i] + b[row + i]; }, [=](int i, float value) { sum[row + i] = value; });
}
