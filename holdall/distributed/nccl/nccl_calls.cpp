#include "holdall/distributed/nccl/nccl_calls.h"

#include <algorithm>

#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

using distributed::DataType;
using distributed::ReduceOp;

// A call with only its dtype and its operation.
NcclCall nccl_reduction(const Collective& call) {
  const auto [dtype, op] = std::pair(call.dtype, call.op);
  NcclCall its{.dtype = dtype, .op = op};
  if (dtype == DataType::boolean && op != ReduceOp::bxor) {
    its.dtype = DataType::uint8;
    its.op =
        op == ReduceOp::sum || op == ReduceOp::max || op == ReduceOp::bor ? ReduceOp::max : ReduceOp::min;
  }
  if (dtype >= DataType::complex64)
    its.dtype = dtype == DataType::complex64 ? DataType::float32 : DataType::float64;
  if (its.op >= ReduceOp::band || dtype == DataType::int16 || dtype == DataType::uint16)
    fail("NCCL has no ReduceOp.{} for {}; reduce a copy on the CPU", name_of(op), name_of(dtype));
  return its;
}

}  // namespace

void check_nccl_supports(const Collective& call) {
  if (call.is_reduction()) nccl_reduction(call);
}

bool has_even_parts(const Collective& call) {
  if (call.kind != CollectiveKind::reduce_scatter &&
      (call.kind != CollectiveKind::all_gather || call.inputs.size() != 1))
    return false;
  const Parts& parts = call.kind == CollectiveKind::all_gather ? call.outputs : call.inputs;
  return are_adjacent(parts) &&
         std::ranges::count(parts, parts.front().size(), &ByteSpan::size) == std::ssize(parts);
}

std::vector<NcclCall> nccl_calls_for(const Collective& call, int rank, int ranks, bool are_all_even) {
  using Kind = NcclCall::Kind;
  const NcclCall typed = call.is_reduction() ? nccl_reduction(call) : NcclCall();
  std::vector<NcclCall> calls;
  const auto add = [&](Kind kind, ByteSpan from, ByteSpan to, int peer) {
    const std::size_t count = from.size() / bytes_per_value(typed.dtype);
    if (count != 0) calls.push_back({kind, from.data(), to.data(), count, peer, typed.dtype, typed.op});
  };
  const auto with_each_rank = [&](Kind kind, const Parts& parts) {
    for (int peer = 0; peer < std::ssize(parts); ++peer) add(kind, parts[peer], parts[peer], peer);
  };
  const Parts& inputs = call.inputs;
  const Parts& outputs = call.outputs;
  switch (call.kind) {
    case CollectiveKind::broadcast: add(Kind::broadcast, outputs[0], outputs[0], call.root); break;
    case CollectiveKind::reduce: add(Kind::reduce, outputs[0], outputs[0], call.root); break;
    case CollectiveKind::all_reduce:
      for (const ByteSpan part : outputs) add(Kind::all_reduce, part, part, 0);
      break;
    case CollectiveKind::all_gather:
      if (are_all_even) add(Kind::all_gather, inputs[0], outputs[0], 0);
      for (std::size_t index = 0; !are_all_even && index < outputs.size(); ++index) {
        const auto root = static_cast<int>(index / inputs.size());
        add(Kind::broadcast, root == rank ? inputs[index % inputs.size()] : outputs[index], outputs[index],
            root);
      }
      break;
    case CollectiveKind::reduce_scatter:
      if (are_all_even) add(Kind::reduce_scatter, inputs[0], outputs[0], 0);
      for (int root = 0; !are_all_even && root < ranks; ++root)
        add(Kind::reduce, inputs[root], root == rank ? outputs[0] : inputs[root], root);
      break;
    case CollectiveKind::gather:
      add(Kind::send, inputs[0], inputs[0], call.root);
      with_each_rank(Kind::receive, outputs);
      break;
    case CollectiveKind::scatter:
      with_each_rank(Kind::send, inputs);
      add(Kind::receive, outputs[0], outputs[0], call.root);
      break;
    case CollectiveKind::all_to_all:
      with_each_rank(Kind::send, inputs);
      with_each_rank(Kind::receive, outputs);
  }
  return calls;
}

}  // namespace holdall::detail
