"""Builds the larger headers as plain Python functions, for their tests and for the sweep of shapes."""

import functools
import re
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

PRELUDE = """
#include <optional>
#include <vector>
using Tensor = torch::Tensor;
using Tensors = std::vector<torch::Tensor>;
using Maybe = std::optional<torch::Tensor>;
"""

ATTENTION = r"""
#include <warpsmith/attention.cuh>
using namespace warpsmith;

Tensor run(Tensor query, Tensor key, Tensor value, Maybe mask, bool causal, int64_t diagonal) {
  const attention::Options options{causal, mask.value_or(Tensor()), diagonal};
  if (query.size(-1) <= 32) return attend<32>(query, key, value, options);
  if (query.size(-1) <= 64) return attend<64>(query, key, value, options);
  if (query.size(-1) <= 96) return attend<96>(query, key, value, options);
  return attend<128>(query, key, value, options);
}

struct AddPlace {
  __device__ float operator()(float value, int64_t row, int column) const {
    return value + (row - column) / 256.f;
  }
};

Tensors run_to_operand(Tensor query, Tensor key, Tensor value, double scale) {
  return attend<96, Operand>(query, key, value, {false, Tensor(), 0, scale}, AddPlace{}).tensors();
}
"""

PRODUCT = r"""
#include <warpsmith/gradient_operands.cuh>
#include <warpsmith/product.cuh>
#include <warpsmith/transposed_operand.cuh>
using namespace warpsmith;

struct Gate {
  __device__ float operator()(float gate, float up, int64_t, int) const { return swish(gate) * up; }
};

Tensors prepare(Tensor x) { return operand(x).tensors(); }

Tensors prepare_normalised(Tensor x, Tensor gain, Maybe bias, double eps) {
  auto weight = [&](Tensor values) { return matching<float>(values, x, x.size(-1)); };
  const RowNorm::Kind kind = bias ? RowNorm::kLayer : RowNorm::kRootMeanSquare;
  return operand(x, {kind, weight(gain), bias ? weight(*bias) : nullptr, float(eps)}).tensors();
}

Tensor run(Tensors a, Tensors b, Maybe residual) {
  return residual ? add_product(*residual, a, b) : product(a, b);
}

Tensors run_to_operand(Tensors a, Tensors b) { return product<Operand>(a, b).tensors(); }

Tensor run_gated(Tensors a, Tensors gate, Tensors up) { return gated_product(a, gate, up, Gate{}); }

Tensors run_gated_to_operand(Tensors a, Tensors gate, Tensors up) {
  return gated_product<Operand>(a, gate, up, Gate{}).tensors();
}

struct Stored {
  const float* values;
  int64_t columns;
  __device__ float operator()(int64_t row, int at, int lane) const {
    return values[row * columns + at + lane];
  }
};

Tensors run_backward(Tensor upstream, Tensor x, Tensor weight, int64_t parts) {
  const Stored stored{data<float>(upstream), upstream.size(1)};
  const auto dy = gradient_operands(stored, upstream.size(0), upstream.size(1), parts, x.options());
  const Tensor of_x = product(dy.straight, transposed_operand(weight));
  return {of_x, product(dy.transposed, transposed_operand(x, parts)), dy.totals};
}
"""

HALF_PRODUCT = r"""
#include <warpsmith/half_product.cuh>
using namespace warpsmith;

template <class T>
struct Gelu {
  const T* bias;
  __device__ float operator()(float value, int64_t, int column) const {
    return gelu(value + widen(bias[column]));
  }
};

struct Gate {
  __device__ float operator()(float gate, float up, int64_t, int) const { return swish(gate) * up; }
};

Tensor run(Tensor x, Tensor weight, Tensor bias) {
  with_half_type(x, [&](auto type) {
    using T = decltype(type);
    x = half_product<T>(x, weight, Gelu<T>{matching<T>(bias, x, weight.size(0))});
  });
  return x;
}

Tensor run_gated(Tensor x, Tensor gate, Tensor up) {
  with_half_type(x, [&](auto type) { x = gated_half_product<decltype(type)>(x, gate, up, Gate{}); });
  return x;
}
"""

CONVOLUTION = r"""
#include <warpsmith/conv2d.cuh>
using namespace warpsmith;
using namespace warpsmith::conv2d;

struct Activate {
  const float* bias;
  __device__ float operator()(float value, Place at) const { return rectified(value + bias[at.channel]); }
};

Tensors prepare(Tensor weight, bool tf32) { return Filters(weight, tf32 ? kTf32 : kFloat32).tensors(); }

Tensor run(Tensor x, Tensors prepared, Tensor bias, int64_t stride, int64_t padding, bool channels_last) {
  const Filters filters(prepared);
  const Options options{padding, channels_last};
  const Activate activate{matching<float>(bias, x, filters.count())};
  auto is = [&](int size, int step) { return filters.height() == size && stride == step; };
  if (is(1, 1)) return convolve<1, 1>(x, filters, options, activate);
  if (is(1, 2)) return convolve<1, 2>(x, filters, options, activate);
  if (is(3, 1)) return convolve<3, 1>(x, filters, options, activate);
  if (is(3, 2)) return convolve<3, 2>(x, filters, options, activate);
  TORCH_CHECK(is(7, 2), "No kernel was built for this size and stride.");
  return convolve<7, 2>(x, filters, options, activate);
}

Tensor run_pooled(Tensor x, Tensors prepared, Tensor bias, int64_t padding) {
  const Filters filters(prepared);
  return convolve<5, 1, MeanPool>(x, filters, {padding}, Activate{matching<float>(bias, x, filters.count())});
}

struct Add {
  __device__ float operator()(float value, Place, float residual) const { return value + residual; }
};

Tensor run_residual(Tensor x, Tensors prepared, Tensor residual, bool channels_last) {
  return convolve<3>(x, Filters(prepared), {1, channels_last, residual}, Add{});
}

Tensor after_cudnn(Tensor convolved, Tensor bias, Tensor residual) {
  const Activate activate{matching<float>(bias, convolved, convolved.size(1))};
  return apply_epilogue(apply_epilogue(convolved, activate), Add{}, residual);
}

Tensor patches(Tensor x, int64_t size) { return patch_rows(x, size); }
"""

DECODE = r"""
#include <warpsmith/decode_attention.cuh>
#include <warpsmith/decode_linear.cuh>
using namespace warpsmith;
using namespace warpsmith::decode;

Tensor run(Tensor x, Tensor weight, Maybe residual) {
  const Tensor out = torch::empty({x.size(0), weight.size(0)}, x.options());
  with_half_type(x, [&](auto type) {
    using T = decltype(type);
    const T* added = residual ? matching<T>(*residual, x, out.numel()) : nullptr;
    project<T>(x, {weight}, NoNorm{}, AddResidual<T>{data<T>(out), added, out.size(1)});
  });
  return out;
}

Tensor run_gated(Tensor x, Tensor gain, double eps, Tensor gate, Tensor up) {
  const Tensor out = torch::empty({x.size(0), gate.size(0)}, x.options());
  with_half_type(x, [&](auto type) {
    using T = decltype(type);
    const RmsNorm<T> norm{matching<T>(gain, x, x.size(1)), float(eps)};
    project_pairs<T>(x, {gate, up}, out.size(1), norm, SwiGlu<T>{data<T>(out), out.size(1)});
  });
  return out;
}

Tensor run_attention(Tensor query, Tensor keys, Tensor values, Maybe lengths, Maybe mask) {
  const Extent extent{keys.size(2), lengths ? lengths->data_ptr<int>() : nullptr};
  const Scoring scoring{mask.value_or(Tensor())};
  with_half_type(query, [&](auto type) {
    using T = decltype(type);
    if (query.size(-1) <= 64) query = attend_cache<T, 64>(query, keys, values, extent, scoring);
    else if (query.size(-1) <= 128) query = attend_cache<T, 128>(query, keys, values, extent, scoring);
    else query = attend_cache<T, 256>(query, keys, values, extent, scoring);
  });
  return query;
}
"""

SOURCES = {
    "attention": ATTENTION,
    "product": PRODUCT,
    "half_product": HALF_PRODUCT,
    "convolution": CONVOLUTION,
    "decode": DECODE,
}
DEFINITION = re.compile(r"^(Tensors? (\w+)\(.*?\)) \{", re.MULTILINE)


@functools.cache
def extension(name: str, *, as_ampere: bool = False) -> Any:
    """Builds one of SOURCES. `as_ampere` gives this GPU the code for compute capability 8.0."""
    major, minor = torch.cuda.get_device_capability()
    target = "90a" if (major, minor) == (9, 0) and not as_ampere else f"{major}{minor}"
    definitions = DEFINITION.findall(SOURCES[name])
    return cpp_extension.load_inline(
        name=f"warpsmith_{name}{'_as_ampere' * as_ampere}",
        cpp_sources=[PRELUDE, *(f"{signature};" for signature, _ in definitions)],
        cuda_sources=[PRELUDE, SOURCES[name]],
        functions=[function for _, function in definitions],
        extra_cuda_cflags=["-O3", f"-gencode=arch=compute_{80 if as_ampere else target},code=sm_{target}"],
        extra_include_paths=[str(Path(__file__).parent / "include")],
    )
