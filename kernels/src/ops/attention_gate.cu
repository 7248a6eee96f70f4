// x is [T, width]. In a row of the projection, each head's D queries are followed by their D gates.

struct GateInputs { float gate, x, dy; };

DEVICE long long gate_index(int column, int fused, int head_width) {
  return (long long)blockIdx.x * fused + column + (column / head_width + 1) * head_width;
}

KERNEL attention_gate(act* y, const act* x, const act* projected, int y_stride, int fused, int width, int head_width) {
  x += (long long)blockIdx.x * width;
  y += (long long)blockIdx.x * y_stride;
  each_column(
      width, [=](int i) { return GateInputs{projected[gate_index(i, fused, head_width)], x[i], 0.0f}; },
      [=](int i, GateInputs in) { y[i] = in.x * sigmoid(in.gate); });
}

KERNEL attention_gate_backward(act* d_projected, const act* x, const act* projected, const act* dy, int fused, int width,
                               int head_width) {
  const long long row = (long long)blockIdx.x * width;
  each_column(
      width, [=](int i) { return GateInputs{projected[gate_index(i, fused, head_width)], x[row + i], dy[row + i]}; },
      [=](int i, GateInputs in) {
        const float open = sigmoid(in.gate);
        d_projected[gate_index(i, fused, head_width)] = in.dy * in.x * open * (1.0f - open);
      });
}
