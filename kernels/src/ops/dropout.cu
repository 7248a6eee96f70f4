// The same hash as `mix` in dropout.rs.
KERNEL dropout(act* y, const act* x, unsigned long long key, unsigned long long threshold, float scale, long long count) {
  const long long i = flat_index();
  if (i >= count) return;
  unsigned long long z = (key ^ i) + 0x9e3779b97f4a7c15ull;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
  y[i] = (z ^ (z >> 31)) < threshold ? 0.0f : x[i] * scale;
}
