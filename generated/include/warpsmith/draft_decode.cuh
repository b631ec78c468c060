// A drafted kernel as the epilogue of a linear layer over a few tokens, in bfloat16 or float16:
//   projection<T>(x, weight, norm, kernel)             kernel(x·weightᵀ, token, column)
//   gated_projection<T>(x, gate, up, norm, kernel)     kernel(x·gateᵀ, x·upᵀ, token, column)
//   sibling_projections<T>(x, norm, kernel, weights…)  kernel(Sibling<i>{}, x·weightsᵢᵀ, token, column), a result each
#pragma once

#include <warpsmith/decode_attention.cuh>
#include <warpsmith/decode_linear.cuh>
#include <warpsmith/draft.cuh>

namespace warpsmith::draft {

template <int>
struct Sibling {};

namespace detail {

template <class T, class Kernel>
struct StoredToken {
  Kernel kernel;
  T* out;
  Index columns;

  template <class... Sums>
  WARPSMITH_INLINE void operator()(int token, int column, Sums... sums) const {
    out[token * columns + column] = narrowed<T>(kernel(sums..., token, column));
  }
};

template <class T, class Kernel, int kCount>
struct StoredSiblings {
  Kernel kernel;
  T* outs[kCount];
  int columns[kCount];

  template <int k = 0>
  WARPSMITH_INLINE void operator()(int token, int column, float sum) const {
    if constexpr (k + 1 < kCount) {
      if (column >= columns[k]) return operator()<k + 1>(token, column - columns[k], sum);
    }
    outs[k][Index(token) * columns[k] + column] = narrowed<T>(kernel(Sibling<k>{}, sum, token, column));
  }
};

}  // namespace detail

template <class T, class Norm, class Kernel>
torch::Tensor projection(const torch::Tensor& x, const torch::Tensor& weight, Norm norm, const Kernel& kernel) {
  const torch::Tensor out = torch::empty({x.size(0), weight.size(0)}, x.options());
  decode::project<T>(x, {weight}, norm, detail::StoredToken<T, Kernel>{kernel, address<T>(out), out.size(1)});
  return out;
}

template <class T, class Norm, class Kernel>
torch::Tensor gated_projection(const torch::Tensor& x, const torch::Tensor& gate, const torch::Tensor& up, Norm norm,
                               const Kernel& kernel) {
  const torch::Tensor out = torch::empty({x.size(0), gate.size(0)}, x.options());
  decode::project_pairs<T>(x, {gate, up}, out.size(1), norm,
                           detail::StoredToken<T, Kernel>{kernel, address<T>(out), out.size(1)});
  return out;
}

template <class T, class Norm, class Kernel, class... Weights>
Tensors sibling_projections(const torch::Tensor& x, Norm norm, const Kernel& kernel, const Weights&... weights) {
  const Tensors outs{torch::empty({x.size(0), weights.size(0)}, x.options())...};
  detail::StoredSiblings<T, Kernel, sizeof...(weights)> stored{kernel, {}, {int(weights.size(0))...}};
  for (size_t i = 0; i < outs.size(); ++i) stored.outs[i] = address<T>(outs[i]);
  decode::project<T>(x, {weights...}, norm, stored);
  return outs;
}

}  // namespace warpsmith::draft
