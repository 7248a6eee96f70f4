// As `to_e4m3` in fp8.rs. The card's own conversion needs compute capability 8.9, and this file must compile for 8.0.
DEVICE unsigned to_e4m3(float x) {
  const unsigned sign = __float_as_uint(x) >> 24 & 0x80, bits = __float_as_uint(fabsf(x));
  if (x != x) return 0x7f;
  if (fabsf(x) < 1.0f / 64) return sign | (unsigned)rintf(fabsf(x) * 512.0f);
  return sign | (((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3));
}

// A block for each row, whose largest magnitude becomes 448. `scales` undoes that.
KERNEL quantise_rows(unsigned char* bytes, float* scales, const bf16* x, int x_stride, int width) {
  struct alignas(8) Bytes { unsigned words[2]; };
  x += (long long)blockIdx.x * x_stride;
  bytes += (long long)blockIdx.x * width;
  float largest = 1e-12f;
  for (int column = 8 * threadIdx.x; column < width; column += 8 * blockDim.x) {
    const Eight packed = *(const Eight*)(x + column);
#pragma unroll
    for (int i = 0; i < 4; i++) largest = fmaxf(largest, fmaxf(fabsf(low_of(packed.pairs[i])), fabsf(high_of(packed.pairs[i]))));
  }
  largest = block_reduce(largest, Max());
  if (threadIdx.x == 0) scales[blockIdx.x] = largest / 448.0f;
  const float factor = 448.0f / largest;
  for (int column = 8 * threadIdx.x; column < width; column += 8 * blockDim.x) {
    const Eight packed = *(const Eight*)(x + column);
    Bytes out = {};
#pragma unroll
    for (int i = 0; i < 4; i++)
      out.words[i / 2] |= (to_e4m3(low_of(packed.pairs[i]) * factor) | to_e4m3(high_of(packed.pairs[i]) * factor) << 8) << i % 2 * 16;
    *(Bytes*)(bytes + column) = out;
  }
}
