// A block for each run, as head_norm.rs calls what one norm spans: blockIdx.x is the token, and blockIdx.y the run.

#define RUN_PARAMETERS int queries, int query_width, int query_pitch, int keys, int key_width
#define RUN_ARGUMENTS queries, query_width, query_pitch, keys, key_width

struct NormRun {
  long long in_projection, in_normed;
  int width, in_weight;
  bool is_of_values;

  DEVICE NormRun(RUN_PARAMETERS) {
    const int earlier_queries = min((int)blockIdx.y, queries), earlier_others = blockIdx.y - earlier_queries;
    const auto start = [=](int pitch) {
      return (long long)blockIdx.x * (queries * pitch + 2 * keys * key_width) + earlier_queries * pitch + earlier_others * key_width;
    };
    in_projection = start(query_pitch);
    in_normed = start(query_width);
    width = earlier_queries < queries ? query_width : key_width;
    in_weight = earlier_queries < queries ? 0 : query_width;
    is_of_values = earlier_others >= keys;
  }
};

KERNEL head_norm(act* y, const act* __restrict__ x, const float* weight, RUN_PARAMETERS, float epsilon) {
  const NormRun run(RUN_ARGUMENTS);
  y += run.in_normed;
  x += run.in_projection;
  weight += run.in_weight;
  if (run.is_of_values) {
    for (int i = threadIdx.x; i < run.width; i += blockDim.x) y[i] = x[i];
    return;
  }
  float squares = 0.0f;
  for (int i = threadIdx.x; i < run.width; i += blockDim.x) squares += x[i] * x[i];
  const float scale = rsqrtf(block_reduce(squares, Sum()) / run.width + epsilon);
  for (int i = threadIdx.x; i < run.width; i += blockDim.x) y[i] = x[i] * scale * weight[i];
}

KERNEL head_norm_backward(act* dx, const act* __restrict__ x, const act* __restrict__ dy, const float* weight,
                          RUN_PARAMETERS, float epsilon) {
  const NormRun run(RUN_ARGUMENTS);
  dx += run.in_projection;
  x += run.in_projection;
  dy += run.in_normed;
  weight += run.in_weight;
  if (run.is_of_values) {
    for (int i = threadIdx.x; i < run.width; i += blockDim.x) dx[i] = dy[i];
    return;
  }
  float squares = 0.0f, along = 0.0f;
  for (int i = threadIdx.x; i < run.width; i += blockDim.x) {
    squares += x[i] * x[i];
    along += dy[i] * weight[i] * x[i];
  }
  const float scale = rsqrtf(block_reduce(squares, Sum()) / run.width + epsilon);
  const float pull = block_reduce(along, Sum()) * scale * scale / run.width;
  for (int i = threadIdx.x; i < run.width; i += blockDim.x) dx[i] = scale * (dy[i] * weight[i] - pull * x[i]);
}
