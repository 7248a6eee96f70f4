KERNEL embed_rows(act* x, float* angles, unsigned* slots, const unsigned* rows, const unsigned* pages, const act* embedding,
                  const float* table, int hidden, int width, float scale) {
  const Row& row = ((const Row*)rows)[blockIdx.x];
  const long long last = row.own_length - 1, id = row.last_id, out = blockIdx.x;
  for (int i = threadIdx.x; i < hidden; i += blockDim.x) x[out * hidden + i] = embedding[id * hidden + i] * scale;
  for (int i = threadIdx.x; i < width; i += blockDim.x)
    angles[out * width + i] = table[(row.first_place + row.prompt_length + last) * width + i];
  if (threadIdx.x == 0) slots[out] = slot_in(pages + row.own_pages, last);
}

KERNEL row_uniforms(double* uniforms, const unsigned* rows, int count) {
  if (flat_index() >= count) return;
  const Row& row = ((const Row*)rows)[flat_index()];
  const unsigned long long key = (unsigned long long)row.key[1] << 32 | row.key[0];
  uniforms[flat_index()] = (mix(key ^ row.drawn) >> 11) / (double)(1ull << 53);
}

KERNEL record_draws(unsigned* rows, const unsigned* draws, const unsigned* stop_tokens, int stop_count, int count) {
  if (flat_index() >= count) return;
  Row& row = ((Row*)rows)[flat_index()];
  if (row.stopped || row.drawn == row.limit) return;
  for (int i = 0; i < 2; i++) row.draws[row.drawn % ROW_DRAWS][i] = draws[2 * flat_index() + i];
  for (int i = 0; i < stop_count; i++) row.stopped |= stop_tokens[i] == draws[2 * flat_index()];
  row.last_id = draws[2 * flat_index()];
  row.drawn++;
  row.own_length++;
}
