KERNEL dropout(act* y, const act* x, unsigned long long key, unsigned long long threshold, float scale, long long count) {
  const long long i = flat_index();
  if (i < count) y[i] = mix(key ^ i) < threshold ? 0.0f : x[i] * scale;
}
