// The NCCL plug-in. Its communicators do not block, so that a lost rank cannot hang the others.
#include <nccl.h>

#include <bit>

#include "holdall/device/cuda/cuda_calls.h"
#include "holdall/distributed/nccl/nccl_driver.h"

namespace holdall::detail {
namespace {

using distributed::DataType;
using distributed::ReduceOp;

void check_nccl(ncclResult_t status, const char* action) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  throw Error(std::string("NCCL could not ") + action + ": " + ncclGetErrorString(status) + ". " +
              ncclGetLastError(nullptr));
}

ncclDataType_t nccl_type(DataType dtype) {
  switch (dtype) {
    case DataType::uint8: return ncclUint8;
    case DataType::uint32: return ncclUint32;
    case DataType::uint64: return ncclUint64;
    case DataType::int8: return ncclInt8;
    case DataType::int32: return ncclInt32;
    case DataType::int64: return ncclInt64;
    case DataType::float16: return ncclFloat16;
    case DataType::bfloat16: return ncclBfloat16;
    case DataType::float32: return ncclFloat32;
    case DataType::float64: return ncclFloat64;
    default: throw ValueError("NCCL has no such dtype");
  }
}

ncclRedOp_t nccl_op(ReduceOp op) {
  return std::array{ncclSum, ncclAvg, ncclProd, ncclMin, ncclMax}.at(static_cast<std::size_t>(op));
}

class NonblockingCommunicator final : public NcclCommunicator {
 public:
  NonblockingCommunicator(int device, const CommunicatorId& id, int rank, int size) : device_(device) {
    const OnCudaDevice scope(device_);
    check_cuda(scope.status(), "use the device");
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    check_nccl(ncclCommInitRankConfig(&comm_, size, std::bit_cast<ncclUniqueId>(id), rank, &config),
               "connect the GPUs");
  }
  ~NonblockingCommunicator() override {
    const OnCudaDevice scope(device_);
    ncclResult_t state = ncclInProgress;
    if (is_finalized_) ncclCommGetAsyncError(comm_, &state);
    state == ncclSuccess ? ncclCommDestroy(comm_) : ncclCommAbort(comm_);
  }
  NonblockingCommunicator(const NonblockingCommunicator&) = delete;
  NonblockingCommunicator& operator=(const NonblockingCommunicator&) = delete;

  bool is_ready() override {
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(comm_, &state), "tell its state");
    check_nccl(state, "reach the other GPUs");
    return state == ncclSuccess;
  }

  void start(std::span<const NcclCall> calls, std::uintptr_t stream) override {
    const OnCudaDevice scope(device_);
    check_nccl(ncclGroupStart(), "start a transfer");
    ncclResult_t status = ncclSuccess;
    for (const NcclCall& its : calls) {
      if (status == ncclSuccess || status == ncclInProgress)
        status = call(its, std::bit_cast<cudaStream_t>(stream));
    }
    const ncclResult_t ended = ncclGroupEnd();
    check_nccl(status, "start a transfer");
    check_nccl(ended, "start a transfer");
  }

  void finalize() override {
    const OnCudaDevice scope(device_);
    check_nccl(ncclCommFinalize(comm_), "finalize");
    is_finalized_ = true;
  }

 private:
  ncclResult_t call(const NcclCall& its, cudaStream_t stream) const {
    using enum NcclCall::Kind;
    const ncclDataType_t type = nccl_type(its.dtype);
    switch (its.kind) {
      case send: return ncclSend(its.from, its.count, type, its.peer, comm_, stream);
      case receive: return ncclRecv(its.to, its.count, type, its.peer, comm_, stream);
      case broadcast: return ncclBroadcast(its.from, its.to, its.count, type, its.peer, comm_, stream);
      case reduce:
        return ncclReduce(its.from, its.to, its.count, type, nccl_op(its.op), its.peer, comm_, stream);
      case all_reduce:
        return ncclAllReduce(its.from, its.to, its.count, type, nccl_op(its.op), comm_, stream);
      case all_gather: return ncclAllGather(its.from, its.to, its.count, type, comm_, stream);
      case reduce_scatter:
        return ncclReduceScatter(its.from, its.to, its.count, type, nccl_op(its.op), comm_, stream);
    }
    return ncclInvalidArgument;
  }

  int device_;
  ncclComm_t comm_ = nullptr;
  bool is_finalized_ = false;
};

CommunicatorId make_nccl_id() {
  ncclUniqueId id{};
  check_nccl(ncclGetUniqueId(&id), "make an id");
  return std::bit_cast<CommunicatorId>(id);
}

std::unique_ptr<NcclCommunicator> connect_nccl(int device, const CommunicatorId& id, int rank, int size) {
  return std::make_unique<NonblockingCommunicator>(device, id, rank, size);
}

}  // namespace
}  // namespace holdall::detail

void holdall_nccl_driver_2(holdall::detail::NcclDriver& driver) {
  driver = {holdall::detail::make_nccl_id, holdall::detail::connect_nccl};
}
