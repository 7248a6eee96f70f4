KERNEL adamw(float* weights, float* first, float* second, const float* gradient, long long count, float gradient_scale,
             float beta1, float beta2, float rest1, float rest2, float epsilon, float keep, float step_size,
             float second_scale) {
  const long long i = flat_index();
  if (i >= count) return;
  const float g = gradient[i] * gradient_scale;
  first[i] = beta1 * first[i] + rest1 * g;
  second[i] = beta2 * second[i] + rest2 * g * g;
  weights[i] = weights[i] * keep - step_size * first[i] / (sqrtf(second[i]) * second_scale + epsilon);
}

// A block for each run of elements. The host adds the runs, so that the order of additions is fixed.
KERNEL sum_squares(float* sums, const float* x, long long count, int run) {
  const long long start = (long long)blockIdx.x * run;
  float sum = 0.0f;
  for (long long i = start + threadIdx.x; i < start + run && i < count; i += blockDim.x) sum += x[i] * x[i];
  sum = block_reduce(sum, Sum());
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
