// As in segments.rs.
constexpr unsigned NONE = 0xffffffffu, RECENT = 1u << 31;

struct Segment {
  unsigned first, count, from, to, checkpoint, fork, first_branch, end_branch;
  DEVICE int chunks() const { return (count + DELTA_CHUNK - 1) / DELTA_CHUNK; }
};

DEVICE bool goes_on(const Row& row) { return !row.stopped && row.drawn < row.limit; }

DEVICE bool continues(const Row* rows, int index) {
  return index > 0 && goes_on(rows[index - 1]) && goes_on(rows[index]) && rows[index - 1].own_state == rows[index].own_state;
}

DEVICE unsigned slot_before(const Row& row) {
  if (!goes_on(row)) return NONE;
  return row.own_length > 1 ? row.own_state : row.prompt_length > 0 ? row.prompt_state : NONE;
}

// A thread for each row.
KERNEL segment_rows(unsigned* table, unsigned* sources, const unsigned* words, int count, int taps) {
  const Row* rows = (const Row*)words;
  const int index = flat_index();
  if (index >= count) return;
  int length = continues(rows, index) ? 0 : 1;
  while (length > 0 && index + length < count && continues(rows, index + length)) length++;
  const unsigned to = goes_on(rows[index]) ? rows[index].own_state : NONE;
  ((Segment*)table)[index] = {(unsigned)index, (unsigned)length, slot_before(rows[index]), to, 0, 0, 0, 0};

  for (int tap = 0; tap < taps; tap++) {
    const int back = taps - 1 - tap;
    int in_run = 0;
    while (in_run < back && continues(rows, index - in_run)) in_run++;
    const unsigned slot = slot_before(rows[index - in_run]);
    const unsigned earlier = slot == NONE ? NONE : RECENT + slot * (taps - 1) + tap + in_run;
    sources[index * taps + tap] = in_run == back ? index - back : earlier;
  }
}
