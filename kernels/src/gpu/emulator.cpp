// Runs CUDA kernels on the CPU: one block at a time, a fiber for each thread. A fiber runs until it waits at a
// barrier or a shuffle, and fibers take turns in a shuffled order, so a missing barrier changes the result.
// Launches arrive on standard input (emulator.rs); each buffer gets its own allocation for the sanitizer to guard.

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

[[noreturn]] static void fail(const std::string& why) {
  fprintf(stderr, "emulator: %s\n", why.c_str());
  exit(1);
}

struct Dim { unsigned x, y, z; };
static Dim threadIdx, blockIdx, blockDim, gridDim;

struct Copy { void* to; const void* from; unsigned group; };

// The compiler's own longjmp switches stacks without the system call and the sanitizer's work that swapcontext costs.
struct Fiber {
  void* resume[5];
  bool started, finished;
  unsigned shuffles, groups_of_copies;
  std::deque<Copy> copies;  // started, and not yet waited for
  alignas(16) char stack[32 * 1024];
};
struct Barrier { unsigned waiting, round; };

static Fiber fibers[1024];
static void* scheduler[5];
static std::function<void()> kernel_call;
static Barrier block_barrier, warp_barriers[32];
static float shuffled[2][1024];
static unsigned long progress;

#define UNCHECKED __attribute__((noinline, no_sanitize("address", "undefined")))
UNCHECKED static void jump(void** to) { __builtin_longjmp(to, 1); }

UNCHECKED static void yield() {
  if (!__builtin_setjmp(fibers[threadIdx.x].resume)) jump(scheduler);
}

UNCHECKED static void run_thread() {
  for (;;) {
    kernel_call();
    fibers[threadIdx.x].finished = true;
    progress++;
    yield();
  }
}

UNCHECKED static void take_turn(Fiber& fiber) {
  static ucontext_t context;
  if (__builtin_setjmp(scheduler)) return;
  if (fiber.started) jump(fiber.resume);
  fiber.started = true;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack;
  context.uc_stack.ss_size = sizeof fiber.stack;
  makecontext(&context, run_thread, 0);
  setcontext(&context);
}

static void wait_at(Barrier& barrier, unsigned threads) {
  const unsigned round = barrier.round;
  progress++;
  if (++barrier.waiting == threads) barrier = {0, round + 1};
  while (barrier.round == round) yield();
}

static void __syncthreads() { wait_at(block_barrier, blockDim.x); }

static void __syncwarp() { wait_at(warp_barriers[threadIdx.x / 32], 32); }

static float __shfl_xor_sync(unsigned, float value, int lane_mask) {
  // Two sets of slots, used in turn: a lane may start the next shuffle before another has read this one.
  float* slots = shuffled[fibers[threadIdx.x].shuffles++ % 2];
  slots[threadIdx.x] = value;
  __syncwarp();
  return slots[threadIdx.x ^ lane_mask];
}

static void run_block() {
  static std::mt19937 random(1);
  std::vector<unsigned> live(blockDim.x);
  std::iota(live.begin(), live.end(), 0);
  std::shuffle(live.begin(), live.end(), random);
  for (unsigned thread : live) {
    fibers[thread].finished = false;
    fibers[thread].shuffles = 0;
    fibers[thread].copies.clear();
  }
  while (!live.empty()) {
    const unsigned long before = progress;
    for (unsigned thread : live) take_turn(fibers[threadIdx.x = thread]);
    if (progress == before) fail("threads wait at a barrier that others never reach");
    live.erase(std::remove_if(live.begin(), live.end(), [](unsigned t) { return fibers[t].finished; }), live.end());
  }
}

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
using std::max;
using std::min;
static float rsqrtf(float x) { return 1.0f / sqrtf(x); }
template <class To, class From> static To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
#define __uint_as_float same_bits<float, unsigned>
#define __float_as_uint same_bits<unsigned, float>

// Which of planted.rs's faults is on, in a build that has them.
[[maybe_unused]] static const int planted = getenv("STRETCH_PLANTED_FAULT") ? atoi(getenv("STRETCH_PLANTED_FAULT")) : -1;

#include "kernels.cu"

#ifdef FAST
// Each of the selector's four digits picks one of the eight bytes.
static unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; i++) picked |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return picked;
}

#define EMULATED
#include "emulated_instructions.cpp"
#include "fast_kernels.cu"
#endif

struct Argument {
  std::string type;
  unsigned long long value;  // a scalar's bits, or a buffer's bytes
  void* buffer;
};

template <class T> static std::string type_name() {
  if constexpr (std::is_pointer_v<T>) {
    using E = std::remove_pointer_t<T>;
    using Bare = std::remove_const_t<E>;
    return std::string(std::is_const_v<E> ? "in:" : "out:") +
           (std::is_same_v<Bare, bf16> ? "bf16" : std::is_same_v<Bare, float> ? "f32" : std::is_same_v<Bare, double> ? "f64"
            : sizeof(Bare) == 1 ? "u8" : "u32");
  } else {
    return std::is_same_v<T, float> ? "float" : sizeof(T) == 8 ? "long" : "int";
  }
}

template <class T> static T take(const Argument& argument) {
  if (argument.type != type_name<T>()) fail("the kernel takes " + type_name<T>() + ", the launch gave " + argument.type);
  if constexpr (std::is_pointer_v<T>) return static_cast<T>(argument.buffer);
  else return same_bits<T>(argument.value);
}

using Binder = std::function<void(const std::vector<Argument>&)>;

template <class... Parameters, size_t... I> static Binder binder(void (*kernel)(Parameters...), std::index_sequence<I...>) {
  return [kernel](const std::vector<Argument>& arguments) {
    if (arguments.size() != sizeof...(Parameters)) fail("wrong number of arguments");
    std::tuple<Parameters...> values{take<Parameters>(arguments[I])...};
    kernel_call = [kernel, values] { std::apply(kernel, values); };
  };
}

template <class... Parameters> static Binder binder(void (*kernel)(Parameters...)) {
  return binder(kernel, std::index_sequence_for<Parameters...>());
}

static Argument read_argument() {
  char type[16];
  Argument argument{};
  if (scanf("%15s %llu", type, &argument.value) != 2 || getchar() != '\n') fail("malformed argument");
  argument.type = type;
  if (strchr(type, ':')) {
    argument.buffer = malloc(argument.value);
    if (fread(argument.buffer, 1, argument.value, stdin) != argument.value) fail("short buffer");
  }
  return argument;
}

int main() {
#define ENTRY(kernel) {#kernel, binder(kernel)}
  const std::map<std::string, Binder> kernels = {
      ENTRY(adamw), ENTRY(sum_squares), ENTRY(add), ENTRY(causal_softmax), ENTRY(causal_softmax_backward),
      ENTRY(decode_attention_4_128), ENTRY(decode_attention_7_128), ENTRY(decode_attention_4_256), ENTRY(dropout),
      ENTRY(logprob), ENTRY(logprob_backward), ENTRY(head_norm), ENTRY(head_norm_backward), ENTRY(cut_logits),
      ENTRY(rms_norm), ENTRY(rms_norm_backward), ENTRY(rope), ENTRY(rope_backward), ENTRY(embed_rows),
      ENTRY(row_uniforms), ENTRY(record_draws), ENTRY(sample), ENTRY(glu), ENTRY(glu_backward), ENTRY(transpose),
      ENTRY(attention_gate), ENTRY(attention_gate_backward), ENTRY(segment_rows), ENTRY(delta_signals),
      ENTRY(save_recent_inputs), ENTRY(delta_signals_backward), ENTRY(convolution_backward), ENTRY(delta_rule),
      ENTRY(delta_forwards), ENTRY(delta_backwards), ENTRY(delta_by_rows), ENTRY(gated_norm), ENTRY(gated_norm_backward),
#ifdef FAST
#define ATTENTION_ENTRIES(FORM, D, WINDOWED)                                                                      \
  ENTRY(flash_forward_##FORM), ENTRY(flash_queries_##FORM), ENTRY(flash_keys_##FORM), ENTRY(decode_prompt_##FORM), \
      ENTRY(decode_own_4_##FORM),
      EACH_ATTENTION_FORM(ATTENTION_ENTRIES)
      ENTRY(flash_add_shares), ENTRY(decode_own_8_64), ENTRY(decode_own_8_128), ENTRY(decode_own_8_128_window),
      ENTRY(rms_norm_wide), ENTRY(add_rms_norm_wide), ENTRY(rms_norm_backward_wide), ENTRY(glu_wide),
      ENTRY(glu_backward_wide), ENTRY(rope_wide), ENTRY(rope_backward_wide), ENTRY(quantise_rows),
      ENTRY(instruction_probe),
#endif
  };
  char name[64];
  size_t count;
  while (scanf("%63s %u %u %u %u %zu", name, &gridDim.x, &gridDim.y, &gridDim.z, &blockDim.x, &count) == 6) {
    std::vector<Argument> arguments(count);
    for (Argument& argument : arguments) argument = read_argument();
    kernels.at(name)(arguments);
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
      for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block();
    for (Argument& argument : arguments) {
      if (argument.type.rfind("out:", 0) == 0) fwrite(argument.buffer, 1, argument.value, stdout);
      free(argument.buffer);
    }
    fflush(stdout);
  }
}
