// A block for each row of logits. One pass gives each thread the mass of its run of tokens; the first thread then
// finds the run that holds the drawn point, and reads only that run again. `greedy` takes the first maximum.

constexpr int SAMPLE_THREADS = 512;

KERNEL __launch_bounds__(SAMPLE_THREADS)
    sample(unsigned* draws, const float* logits, const double* uniforms, int stride, int vocabulary, float scale,
           int greedy) {
  __shared__ float masses[SAMPLE_THREADS];
  logits += (long long)blockIdx.x * stride;
  const int run = (vocabulary + SAMPLE_THREADS - 1) / SAMPLE_THREADS, thread = threadIdx.x;
  RunningSoftmax mine;
  for (int i = thread * run; i < min(vocabulary, (thread + 1) * run); i++) mine.add(logits[i] * scale);
  const float top = block_reduce(mine.top, Max()), mass = mine.sum * expf(mine.top - top);
  const float log_sum = logf(block_reduce(mass, Sum()));
  masses[thread] = greedy ? mine.top == top : mass;
  __syncthreads();
  if (thread > 0) return;

  double point = 0.0;
  for (int t = 0; !greedy && t < SAMPLE_THREADS; t++) point += masses[t] * uniforms[blockIdx.x];
  // Rounding may leave the point past the end; the last entry with any mass then takes it.
  int chosen = 0;
  double within = point;
  for (int t = 0; t < SAMPLE_THREADS && point >= 0.0; t++) {
    if (masses[t] > 0.0f) chosen = t, within = point;
    point -= masses[t];
  }
  int id = chosen * run;
  for (int i = chosen * run; i < min(vocabulary, (chosen + 1) * run) && within >= 0.0; i++) {
    const float weight = greedy ? logits[i] * scale == top : expf(logits[i] * scale - top);
    if (weight > 0.0f) id = i;
    within -= weight;
  }
  draws[2 * blockIdx.x] = id;
  draws[2 * blockIdx.x + 1] = __float_as_uint(logits[id] * scale - top - log_sum);
}
