// As in shape.rs.
constexpr int DELTA_WIDTH = 128, DELTA_CHUNK = 64;

struct DeltaHeads {
  int keys, values, key_width, value_width, taps;

  DEVICE int key_columns() const { return keys * key_width; }
  DEVICE int value_columns() const { return values * value_width; }
  DEVICE int channels() const { return 2 * key_columns() + value_columns(); }
  DEVICE int logits_start() const { return channels() + value_columns(); }
  DEVICE long long projected_width() const { return logits_start() + 2 * values; }
  DEVICE long long signal_width() const { return channels() + 2 * values; }
  DEVICE long long gradient_width() const { return 2 * key_width + value_width + 2; }
};
#define DELTA_PARAMETERS int keys, int values, int key_width, int value_width, int taps
#define DELTA_HEADS DeltaHeads{keys, values, key_width, value_width, taps}
