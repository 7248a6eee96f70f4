// The emulator's versions of instructions.cu. A test holds `mma` and `ldmatrix` to what an H100 gave for them.

// Every lane gives a value and may read all of its warp's. Two sets are used in turn, as for a shuffle.
template <class T> static const T* exchange(const T& own) {
  static T given[2][1024];
  T* set = given[fibers[threadIdx.x].shuffles++ % 2];
  set[threadIdx.x] = own;
  __syncwarp();
  return set + threadIdx.x / WARP * WARP;
}

// Unpacked once by its owner, since every lane reads a quarter of them.
struct Operands { float a[4][2], b[2][2]; };

UNCHECKED static void multiply(float (&c)[4], const Operands* lanes, int lane) {
  for (int element = 0; element < 4; element++) {
    const int row = lane / 4 + element / 2 * 8, column = lane % 4 * 2 + element % 2;
    for (int k = 0; k < 16; k++) {
      const float a = lanes[row % 8 * 4 + k % 8 / 2].a[row / 8 + k / 8 * 2][k % 2];
      c[element] += a * lanes[column * 4 + k % 8 / 2].b[k / 8][k % 2];
    }
  }
}

static void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const auto unpack = [](float (&to)[2], unsigned pair) {
    to[0] = __uint_as_float(pair << 16);
    to[1] = __uint_as_float(pair & 0xffff0000);
  };
  Operands own;
  for (int i = 0; i < 4; i++) unpack(own.a[i], a[i]);
  unpack(own.b[0], b0);
  unpack(own.b[1], b1);
  multiply(c, exchange(own), threadIdx.x % WARP);
}

static void check_aligned(const void* pointer) {
  if (reinterpret_cast<size_t>(pointer) % 16 != 0) fail("an address is not aligned to 16 bytes");
}

// A lane reads its own row before the others have arrived, so that a missing barrier shows.
struct MatrixRow { unsigned short words[8]; };

static const MatrixRow* exchange_rows(const bf16* row) {
  check_aligned(row);
  MatrixRow own;
  memcpy(&own, row, sizeof own);
  return exchange(own);
}

static void load_matrices(unsigned (&parts)[4], const bf16* row) {
  const MatrixRow* rows = exchange_rows(row);
  const int quad = threadIdx.x % WARP / 4, pair = threadIdx.x % 4 * 2;
  for (int i = 0; i < 4; i++) parts[i] = rows[8 * i + quad].words[pair] | unsigned{rows[8 * i + quad].words[pair + 1]} << 16;
}

static void load_matrices_transposed(unsigned (&parts)[4], const bf16* row) {
  const MatrixRow* rows = exchange_rows(row);
  const int quad = threadIdx.x % WARP / 4, pair = threadIdx.x % 4 * 2;
  for (int i = 0; i < 4; i++) parts[i] = rows[8 * i + pair].words[quad] | unsigned{rows[8 * i + pair + 1].words[quad]} << 16;
}

// A copy spoils its target at once, and arrives as late as it may. So a missing wait or barrier gives NaN.
static void start_copy(bf16* shared, const bf16* global) {
  check_aligned(shared);
  check_aligned(global);
  memset(static_cast<void*>(shared), 0xff, 16);
  Fiber& own = fibers[threadIdx.x];
  own.copies.push_back({shared, global, own.groups_of_copies});
}

static void end_group_of_copies() { fibers[threadIdx.x].groups_of_copies++; }

template <int NEWEST> static void wait_for_copies() {
  Fiber& own = fibers[threadIdx.x];
  for (; !own.copies.empty() && own.copies.front().group + NEWEST < own.groups_of_copies; own.copies.pop_front())
    memcpy(own.copies.front().to, own.copies.front().from, 16);
}

static unsigned to_pair(float low, float high) { return bf16(low).bits | unsigned{bf16(high).bits} << 16; }
