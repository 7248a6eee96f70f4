// A thread for each element of y [T, F]. A row of gate_up is F gates, then F values.

KERNEL swiglu(act* y, const act* gate_up, int width, long long count) {
  const long long i = flat_index();
  if (i >= count) return;
  const long long at = i + i / width * width;
  const float gate = gate_up[at];
  y[i] = gate / (1.0f + expf(-gate)) * gate_up[at + width];
}

KERNEL swiglu_backward(act* d_gate_up, const act* gate_up, const act* dy, int width, long long count) {
  const long long i = flat_index();
  if (i >= count) return;
  const long long at = i + i / width * width;
  const float gate = gate_up[at], sigmoid = 1.0f / (1.0f + expf(-gate));
  d_gate_up[at] = dy[i] * gate_up[at + width] * sigmoid * (1.0f + gate * (1.0f - sigmoid));
  d_gate_up[at + width] = dy[i] * gate * sigmoid;
}
