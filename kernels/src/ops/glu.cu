// y is [T, F]. A row of gate_up is F gates, then F values.

struct Gated { float gate, up, dy; };

KERNEL glu(act* y, const act* gate_up, int y_stride, int width, float linear, float cubic) {
  const Activation activation{linear, cubic};
  gate_up += (long long)blockIdx.x * 2 * width;
  y += (long long)blockIdx.x * y_stride;
  each_column(
      width, [=](int i) { return Gated{gate_up[i], gate_up[width + i], 0.0f}; },
      [=](int i, Gated x) { y[i] = x.gate / (1.0f + expf(-activation.logit(x.gate))) * x.up; });
}

KERNEL glu_backward(act* d_gate_up, const act* gate_up, const act* dy, int width, float linear, float cubic) {
  const Activation activation{linear, cubic};
  const long long row = (long long)blockIdx.x * width;
  each_column(
      width, [=](int i) { return Gated{gate_up[2 * row + i], gate_up[2 * row + width + i], dy[row + i]}; },
      [=](int i, Gated x) {
        const float open = activation.opening(x.gate);
        d_gate_up[2 * row + i] = x.dy * x.up * open * (1.0f + activation.steepness(x.gate) * (1.0f - open));
        d_gate_up[2 * row + width + i] = x.dy * x.gate * open;
      });
}
