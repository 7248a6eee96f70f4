// As `Row` in row.rs.
constexpr int ROW_DRAWS = 16, PAGE = 64;
struct Row {
  unsigned prompt_pages, prompt_length, own_pages, own_length, last_id, first_place, prompt_state, own_state;
  unsigned sharers, drawn, limit, stopped, key[2], draws[ROW_DRAWS][2];
};

// The cache slot of the `index`th token on these pages.
DEVICE long long slot_in(const unsigned* pages, int index) { return (long long)pages[index / PAGE] * PAGE + index % PAGE; }
