// From torch's tensors to what a drafted kernel indexes, and back. A drafted kernel is a struct over a matrix:
//   rows(), columns()           its extent
//   value(row, column, lane)    the element `lane` places on from (row, column)
//   kRun                        a lane never passes a multiple of this, so each address is linear in the lane.
//                               On a CPU it may be 0, and then run() says it.
//   kLanesRunDown               lanes count rows, not columns (reductions only)
//   kStretch                    as kRun, for the columns of the largest operand alone (reductions only)
//   Tally, finish(...)          what a reduction or a normalisation keeps of a row, and what it then writes
#pragma once

#include <algorithm>
#include <vector>
#include <warpsmith/draft_tallies.h>

namespace warpsmith::draft {

using Index = int64_t;
using Axes = std::vector<int64_t>;
using Tensors = std::vector<torch::Tensor>;

// A whole number as an Index, and anything else as a float.
template <class T>
WARPSMITH_INLINE auto in_register(T value) {
  if constexpr (std::is_same_v<T, int64_t> || std::is_same_v<T, int32_t>) return Index(value);
  else return widen(value);
}

// Given the alignment, and the lane apart from the rest, nvcc joins the loads of neighbouring lanes into one.
template <class T>
struct In {
  const T* values;
  WARPSMITH_INLINE auto operator()(Index start, Index lane = 0) const {
    return in_register((static_cast<const T*>(__builtin_assume_aligned(values, 16)) + start)[lane]);
  }
  // For a pooling window, which may overhang the tensor. `padded` then discards the value.
  WARPSMITH_INLINE auto nearest(Index offset, Index size) const {
    const bool is_inside = uint64_t(offset) < uint64_t(size);
    if constexpr (kOnGpu) return is_inside ? in_register(values[offset]) : 0;  // a predicate costs less than an address
    else return in_register(values[is_inside ? offset : 0]);
  }
  // The same, where each vector is inside if its first lane is. At one address their loads can be joined.
  WARPSMITH_INLINE auto nearest(Index start, Index size, Index lane) const {
    if constexpr (kOnGpu) return (*this)(uint64_t(start) < uint64_t(size) ? start : 0, lane);
    else return nearest(start + lane, size);  // a CPU takes more lanes at once
  }
};

WARPSMITH_INLINE float padded(float value, Index position, Index extent, float padding) {
  return (position >= 0) & (position < extent) ? value : padding;
}

template <class T>
torch::ScalarType scalar_type_of() {
  if (std::is_same_v<T, bfloat16>) return torch::kBFloat16;
  if (std::is_same_v<T, float16>) return torch::kFloat16;
  if (std::is_same_v<T, int64_t>) return torch::kInt64;
  if (std::is_same_v<T, int32_t>) return torch::kInt32;
  return std::is_same_v<T, bool> ? torch::kBool : torch::kFloat32;
}

template <class T>
T* address(const torch::Tensor& x) {
  return static_cast<T*>(x.data_ptr());
}

// A kernel's tensors. It keeps any copies alive, and their device current.
class Operands {
 public:
  explicit Operands(const Tensors& tensors) : tensors_(tensors), guard_(checked_device(tensors.at(0))) {}

  // A tensor with whatever strides it has.
  template <class T>
  const torch::Tensor& checked(int index, const Axes& sizes) const {
    const torch::Tensor& x = tensors_.at(index);
    const torch::IntArrayRef wanted(sizes);
    TORCH_CHECK(x.sizes() == wanted, "This draft needs a tensor of ", wanted, ", not ", x.sizes(), ".");
    TORCH_CHECK(x.scalar_type() == scalar_type_of<T>(), "This draft was made for another dtype.");
    TORCH_CHECK(x.device() == tensors_[0].device(), "Inputs and weights must share a device.");
    return x;
  }

  // A tensor with its axes in `order`, which is how the kernel expects them in memory. Other strides cost a copy.
  template <class T>
  const torch::Tensor& dense(int index, const Axes& sizes, const Axes& order = {}) {
    checked<T>(index, sizes);
    torch::Tensor& x = tensors_[index];
    x = (order.empty() ? x : x.permute(order)).contiguous();
    if (reinterpret_cast<uintptr_t>(x.data_ptr()) % 16) x = x.clone();
    return x;
  }

  template <class T>
  In<T> take(int index, const Axes& sizes, const Axes& order = {}) {
    return {address<T>(dense<T>(index, sizes, order))};
  }

  const torch::Tensor& operator[](int index) const { return tensors_.at(index); }

  // Room for `count` of T. A struct is stored as floats.
  template <class T>
  torch::Tensor allocate(int64_t count) const {
    const int64_t elements = count * std::max<int64_t>(sizeof(T) / sizeof(float), 1);
    return torch::empty({elements}, tensors_[0].options().dtype(scalar_type_of<T>()));
  }

 private:
  static torch::Device checked_device(const torch::Tensor& x) {
    TORCH_CHECK(kOnGpu ? x.is_cuda() : x.is_cpu(), "This draft needs its inputs on a ", kOnGpu ? "GPU." : "CPU.");
    return x.device();
  }

  Tensors tensors_;
  DeviceGuard guard_;
};

// A kernel's flat output as a tensor of `sizes`, whose axes lie in memory in `order`.
inline torch::Tensor shaped(const torch::Tensor& flat, const Axes& sizes, const Axes& order = {}) {
  if (order.empty()) return flat.view(sizes);
  Axes stored(sizes.size()), back(sizes.size());
  for (size_t i = 0; i < order.size(); ++i) stored[i] = sizes[order[i]], back[order[i]] = i;
  return flat.view(stored).permute(back);
}

}  // namespace warpsmith::draft
