// Each special instruction, wrapped once. emulated_instructions.cpp has the emulator's own.
// In a warp, a lane's `quad` is lane / 4 and its `pair` is 2 (lane % 4).

// c [16, 8] += a [16, 16] b [16, 8]. A register holds two bf16, from column (or, in b, row) `pair` on.
// a: rows quad, quad + 8, quad, quad + 8, the last two 8 columns further. b: column quad, b1 8 rows further.
// c: columns pair and pair + 1 of row quad, then of row quad + 8.
DEVICE void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

DEVICE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Four 8 x 8 matrices from shared memory. Lane 8i + j gives row j of the ith, and parts[i] gets row quad at `pair`.
DEVICE void load_matrices(unsigned (&parts)[4], const bf16* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(shared_address(row))
               : "memory");
}

DEVICE void load_matrices_transposed(unsigned (&parts)[4], const bf16* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(shared_address(row))
               : "memory");
}

// 16 bytes, which have arrived only once their group has been waited for.
DEVICE void start_copy(bf16* shared, const bf16* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global) : "memory");
}

DEVICE void end_group_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// For all of this thread's groups but the NEWEST.
template <int NEWEST> DEVICE void wait_for_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(NEWEST) : "memory"); }

DEVICE unsigned to_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
