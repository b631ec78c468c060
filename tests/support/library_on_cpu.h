// Plain loops with the calls and the demands of the library's GPU headers, so that a CUDA draft runs on a CPU.
#include <warpsmith/draft_cpu.h>

namespace warpsmith::draft {

inline torch::Tensor floats(const torch::Tensor& x) { return x.to(torch::kFloat32).contiguous(); }
inline float* at_index(const torch::Tensor& x, const Axes& index) {
  Index offset = 0;
  for (Index i = 1; i <= x.dim(); ++i) offset += x.size(-i) == 1 ? 0 : index[index.size() - i] * x.stride(-i);
  return address<float>(x) + offset;
}
inline float dot(const float* a, const float* b, Index count) {
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += double(a[i]) * b[i];
  return sum;
}

struct Operand {
  torch::Tensor values;  // [batch, rows, depth]
  bool is_produced;
  Operand(torch::Tensor values, bool is_produced) : values(values), is_produced(is_produced) {}
  Operand(const Tensors& tensors) : Operand(tensors.at(0), tensors.size() > 1) {}
  Tensors tensors() const { return Tensors(1 + is_produced, values); }
};

struct RowNorm {
  enum Kind { kRootMeanSquare, kLayer } kind;
  const float *gain, *bias;
  float eps;
};

inline void normalise_row(float* row, Index count, RowNorm norm) {
  double mean = 0, squares = 0;
  for (Index i = 0; norm.kind == RowNorm::kLayer && i < count; ++i) mean += row[i] / double(count);
  for (Index i = 0; i < count; ++i) squares += (row[i] - mean) * (row[i] - mean) / count;
  for (Index i = 0; i < count; ++i) {
    row[i] = (row[i] - mean) / std::sqrt(squares + norm.eps) * (norm.gain ? norm.gain[i] : 1) + (norm.bias ? norm.bias[i] : 0);
  }
}

inline Operand operand(const torch::Tensor& x) {
  TORCH_CHECK(x.dim() == 3 && x.scalar_type() == torch::kFloat32, "not an operand");
  return {x.contiguous().clone(), false};
}
inline Operand operand(const torch::Tensor& x, RowNorm norm) {
  const Operand result = operand(x);
  for (Index at = 0; at < x.numel(); at += x.size(2)) normalise_row(address<float>(result.values) + at, x.size(2), norm);
  return result;
}
inline Operand transposed_operand(const torch::Tensor& x, Index parts) {
  TORCH_CHECK(x.dim() == 2 && x.scalar_type() == torch::kFloat32, "not a matrix");
  const Index rows = x.size(1), depth = (x.size(0) + parts - 1) / parts;
  const torch::Tensor out = torch::zeros({parts, rows, depth}, x.options());
  for (Index i = 0; i < x.numel(); ++i) {
    *at_index(out, {i / rows / depth, i % rows, i / rows % depth}) = *at_index(x, {i / rows, i % rows});
  }
  return {out, false};
}

struct GradientOperands {
  Operand straight, transposed;
  torch::Tensor totals;
  static GradientOperands of(const Tensors& all) { return {{all.at(0), true}, {all.at(1), true}, all.at(2)}; }
  Tensors tensors() const { return {straight.values, transposed.values, totals}; }
};
template <class Values>
GradientOperands gradient_operands(Values values, Index rows, Index columns, Index parts, torch::TensorOptions options) {
  const torch::Tensor x = torch::empty({rows, columns}, options.dtype(torch::kFloat32)), totals = x.new_zeros({columns});
  for (Index column = 0; column < columns; ++column) {
    double total = 0;
    for (Index row = 0; row < rows; ++row) total += *at_index(x, {row, column}) = values(row, column / 4 * 4, column % 4);
    address<float>(totals)[column] = total;
  }
  return {operand(x.unsqueeze(0)), transposed_operand(x, parts), totals};
}

template <class Result = torch::Tensor, class Epilogue, class... Operands>
Result multiply(const Operand& left, Epilogue epilogue, const Operand& right, const Operands&... second) {
  const torch::Tensor &a = left.values, &b = right.values;
  TORCH_CHECK(!right.is_produced && a.size(2) == b.size(2) && (b.size(0) == 1 || b.size(0) == a.size(0)), "no product");
  const torch::Tensor out = torch::empty({a.size(0), a.size(1), b.size(1)}, a.options());
  for (Index i = 0; i < out.numel(); ++i) {
    const Index row = i / b.size(1), column = i % b.size(1);
    auto sum = [&](const Operand& x) {
      return dot(address<float>(a) + row * a.size(2), at_index(x.values, {row / a.size(1), column, 0}), a.size(2));
    };
    address<float>(out)[i] = epilogue(sum(right), sum(second)..., row, column);
  }
  if constexpr (std::is_same_v<Result, Operand>) return {out, true};
  else return out.flatten(0, 1);
}

template <class Result = torch::Tensor, class Epilogue>
Result product(const Operand& a, const Operand& b, Epilogue epilogue) {
  return multiply<Result>(a, epilogue, b);
}
template <class Result = torch::Tensor, class Epilogue>
Result gated_product(const Operand& a, const Operand& gate, const Operand& up, Epilogue epilogue) {
  return multiply<Result>(a, epilogue, gate, up);
}
template <class Epilogue>
torch::Tensor add_product(const torch::Tensor& residual, const Operand& a, const Operand& b, Epilogue epilogue) {
  const torch::Tensor out = product(a, b, epilogue).view_as(residual);
  for (Index i = 0; i < out.numel(); ++i) address<float>(out)[i] += address<float>(residual)[i];
  return out;
}

template <int kSize>
struct Groups {};
template <class>
Tensors split_weight(const torch::Tensor& weight) {
  return operand(weight.unsqueeze(0)).tensors();
}
template <class Kernel>
torch::Tensor run_linear(const Kernel& kernel, const Operands& operands, const Tensors& weight) {
  const Operand x = operand(operands[0].view({1, kernel.rows(), operands[0].size(-1)}));
  const torch::Tensor out = product(x, weight, [&](float sum, Index, Index column) { return kernel.value(sum, column); });
  float* values = address<float>(out);
  for (Index i = 0; i < out.numel(); ++i) {
    if (i % Kernel::kGroup == 0) normalise_row(values + i, Kernel::kGroup, {RowNorm::kLayer, nullptr, nullptr, Kernel::kEps});
    values[i] = kernel.finish(values[i], i % kernel.columns());
  }
  return out;
}

struct AttentionOptions {
  bool causal = false;
  torch::Tensor mask;
  int64_t diagonal = 0;
  double scale = NAN;
};

template <int kDepth, class Result = torch::Tensor>
Result attend(torch::Tensor query, torch::Tensor key, torch::Tensor value, const AttentionOptions& options) {
  const Index batch = query.size(0), heads = query.size(1), length = query.size(2), depth = query.size(3);
  TORCH_CHECK(query.dim() == 4 && key.sizes() == value.sizes() && key.size(0) == batch && depth <= kDepth, "no attention");
  query = floats(query), key = floats(key), value = floats(value);
  const torch::Tensor mask = options.mask.defined() ? floats(options.mask) : torch::zeros({1}, query.options());
  const bool is_boolean = options.mask.defined() && options.mask.scalar_type() == torch::kBool;
  const torch::Tensor out = torch::empty({1, batch * length, heads * depth}, query.options());
  for (Index i = 0; i < batch * length * heads; ++i) {
    const Index b = i / heads / length, q = i / heads % length, h = i % heads, own = h / (heads / key.size(1));
    std::vector<double> scores, sums(depth + 1);
    for (Index k = 0; k < (options.causal ? std::min(q + 1, key.size(2)) : key.size(2)); ++k) {
      const double score = dot(at_index(query, {b, h, q, 0}), at_index(key, {b, own, k, 0}), depth);
      const float masking = *at_index(mask, {b, h, q, k}), added = is_boolean ? (masking ? 0 : -INFINITY) : masking;
      scores.push_back(float(score * (std::isnan(options.scale) ? 1 / std::sqrt(depth) : options.scale) + added));
    }
    const double peak = *std::max_element(scores.begin(), scores.end());
    for (Index k = 0; k < Index(scores.size()) && peak != -INFINITY; ++k) {
      for (Index d = 0; d <= depth; ++d) sums[d] += std::exp(scores[k] - peak) * (d < depth ? *at_index(value, {b, own, k, d}) : 1);
    }
    for (Index d = 0; d < depth; ++d) address<float>(out)[i * depth + d] = sums[depth] == 0 ? 0 : sums[d] / sums[depth];
  }
  if constexpr (std::is_same_v<Result, Operand>) return {out, true};
  else return out.squeeze(0);
}

namespace conv2d {

enum Precision { kTf32, kFloat32 };
struct Place {
  int sample, channel, y, x;
};
struct Options {
  int64_t padding[2];
  bool channels_last;
  torch::Tensor residual;
};
struct Filters {
  torch::Tensor weight;
  Filters(const torch::Tensor& weight, Precision) : weight(weight.contiguous().clone()) {}
  Filters(const Tensors& tensors) : weight(tensors.at(0)) {}
  Tensors tensors() const { return {weight}; }
};
struct NoPool {};
struct MaxPool {};
struct MeanPool {};

template <int kSize, int kStride, class Pool, int kWidth, class Epilogue>
torch::Tensor convolve(const torch::Tensor& x, const Filters& filters, Options options, Epilogue epilogue) {
  constexpr int kPool = std::is_same_v<Pool, NoPool> ? 1 : 2;
  auto outputs = [&](int axis, int size) { return ((x.size(2 + axis) + 2 * options.padding[axis] - size) / kStride + 1) / kPool; };
  const int count = filters.weight.size(0), height = outputs(0, kSize), width = outputs(1, kWidth);
  auto pixel = [&](Place at) {
    double sum = 0;
    for (Index i = 0; i < x.size(1) * kSize * kWidth; ++i) {
      const Index y = at.y * kStride - options.padding[0] + i / kWidth % kSize, left = at.x * kStride - options.padding[1] + i % kWidth;
      if (y < 0 || y >= x.size(2) || left < 0 || left >= x.size(3)) continue;
      sum += double(*at_index(x, {at.sample, i / kWidth / kSize, y, left})) * at_index(filters.weight, {at.channel, 0, 0, 0})[i];
    }
    if constexpr (std::is_invocable_v<Epilogue, float, Place>) return epilogue(sum, at);
    else return epilogue(sum, at, *at_index(options.residual, {at.sample, at.channel, at.y, at.x}));
  };
  const torch::Tensor out = torch::empty({x.size(0), height, width, count}, x.options());
  for (int i = 0; i < out.numel(); ++i) {
    float total = 0, peak = -INFINITY;
    for (int j = 0; j < kPool * kPool; ++j) {
      const int y = i / count / width % height * kPool + j / 2, left = i / count % width * kPool + j % 2;
      const float value = pixel({i / count / width / height, i % count, y, left});
      total += value, peak = maximum(peak, value);
    }
    address<float>(out)[i] = std::is_same_v<Pool, MeanPool> ? total / 4 : peak;
  }
  return options.channels_last ? out.permute({0, 3, 1, 2}) : out.permute({0, 3, 1, 2}).contiguous();
}

}  // namespace conv2d

template <class T, int kChannels>
torch::Tensor channels_last(const torch::Tensor& x) {
  return (x.dim() == 4 ? x.permute({0, 2, 3, 1}) : x.permute({0, 2, 3, 4, 1})).contiguous();
}
template <int kChannels>
torch::Tensor tf32_parts(const torch::Tensor& x, bool) {
  return channels_last<float, kChannels>(x);
}

namespace decode {

struct NoNorm {};
template <class T>
struct RmsNorm {
  const T* gain;
  float eps;
};
struct Extent {
  int64_t most;
};

struct Scoring {
  torch::Tensor mask;
  double scale = NAN;
};

template <class T, int kDepth>
torch::Tensor attend_cache(const torch::Tensor& query, const torch::Tensor& keys, const torch::Tensor& values, Extent,
                           const Scoring& scoring) {
  TORCH_CHECK(query.dim() == 3 && keys.is_contiguous() && values.is_contiguous(), "no cache");
  return attend<kDepth>(query.unsqueeze(2), keys, values, {false, scoring.mask, 0, scoring.scale}).to(scalar_type_of<T>());
}

inline Operand widened(const torch::Tensor& x, NoNorm = {}) {
  TORCH_CHECK(x.dim() == 2 && x.size(1) % 8 == 0 && x.is_contiguous(), "not a matrix of halves");
  return operand(floats(x).unsqueeze(0));
}
template <class T>
Operand widened(const torch::Tensor& x, RmsNorm<T> norm) {
  const std::vector<float> gain(norm.gain, norm.gain + x.size(1));
  return operand(widened(x).values, {RowNorm::kRootMeanSquare, gain.data(), nullptr, norm.eps});
}

template <class T, class Norm, class Finish>
void project(const torch::Tensor& x, const Tensors& weights, Norm norm, Finish finish) {
  Index before = 0;
  for (const torch::Tensor& weight : weights) {
    const auto finished = [&](float sum, Index token, Index column) { return finish(token, before + column, sum), 0; };
    before += product(widened(x, norm), widened(weight), finished).size(1);
  }
}
template <class T, class Norm, class Finish>
void project_pairs(const torch::Tensor& x, const Tensors& weights, Index distance, Norm norm, Finish finish) {
  TORCH_CHECK(weights.size() == 2 && weights[0].size(0) == distance, "not a gate");
  const auto finished = [&](float gate, float up, Index token, Index column) { return finish(token, column, gate, up), 0; };
  gated_product(widened(x, norm), widened(weights[0]), widened(weights[1]), finished);
}

}  // namespace decode

template <class T, class Kernel>
torch::Tensor half_product(torch::Tensor x, torch::Tensor weight, Kernel kernel) {
  return product(decode::widened(x), decode::widened(weight), kernel).to(scalar_type_of<T>());
}
template <class T, class Kernel>
torch::Tensor gated_half_product(torch::Tensor x, torch::Tensor gate, torch::Tensor up, Kernel kernel) {
  return gated_product(decode::widened(x), decode::widened(gate), decode::widened(up), kernel).to(scalar_type_of<T>());
}

}  // namespace warpsmith::draft
