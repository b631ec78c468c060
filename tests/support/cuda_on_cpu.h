// Enough of CUDA to run a kernel on one CPU thread, if its threads meet at only one barrier and in no shuffle.
// A block runs twice: every thread up to the barrier, and then every thread to the end.
#define __host__
#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __align__(bytes)
#define __launch_bounds__(...)
#define __syncthreads() \
  if (!has_met) return

namespace warpsmith {

using std::min;
inline struct { uint32_t x; } threadIdx, blockIdx, gridDim;
inline bool has_met;
namespace direct::detail {
float direct_weights[1 << 15];
}

constexpr int64_t divide_up(int64_t count, int64_t step) { return (count + step - 1) / step; }
inline torch::Tensor dense_floats(const torch::Tensor& x) { return x.contiguous(); }
template <class T>
T* data(const torch::Tensor& x) {
  return draft::address<T>(x);
}
template <class T>
const T* matching(const torch::Tensor& other, const torch::Tensor&, int64_t count) {
  TORCH_CHECK(other.numel() == count && other.is_contiguous(), "not the weights");
  return data<T>(other);
}

template <class Kernel, class... Arguments>
void launch(Kernel kernel, int64_t blocks, int threads, int /*shared_bytes*/, Arguments... arguments) {
  for (gridDim.x = blocks, blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (int turn = 0; turn < 2 * threads; ++turn) {
      has_met = turn >= threads, threadIdx.x = turn % threads;
      kernel(arguments...);
    }
  }
}

}  // namespace warpsmith
