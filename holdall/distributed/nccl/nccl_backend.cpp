#include "holdall/distributed/nccl/nccl_backend.h"

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/plugin.h"
#include "holdall/device/gpu/gpus.h"
#include "holdall/distributed/collectives/reduce.h"

namespace holdall::detail {

const NcclDriver& nccl_driver() {
  static const NcclDriver driver = [] {
    NcclDriver loaded;
    reinterpret_cast<decltype(&holdall_nccl_driver_1)>(
        plugin_entry("nccl", "holdall_nccl_driver_1", "the CUDA toolkit and NCCL"))(loaded);
    try {
      require_device("cuda:0");
    } catch (const ValueError& error) {
      fail("the nccl back end needs a GPU, and {}", error.what());
    }
    return loaded;
  }();
  return driver;
}

GpuCourier::GpuCourier(std::shared_ptr<Engine> engine, const Device& device)
    : driver_(nccl_driver()),
      engine_(std::move(engine)),
      stream_(to_string(device)),
      thread_(&GpuCourier::run, this) {}

Event GpuCourier::await_array(const distributed::ArrayView& array, std::string_view role) const {
  const Stream& stream = array.stream ? *array.stream : stream_;
  if (stream.device() != stream_.device())
    fail("{} is on {}, and this rank's GPU is {}", role, to_string(stream.device()),
         to_string(stream_.device()));
  if (array.count() != 0 && !gpu_at(stream_.device()).holds(array.data))
    fail("{} does not lie on {}", role, to_string(stream_.device()));
  Event ready({}, stream);
  ready.record(stream);
  return ready;
}

CommunicatorId GpuCourier::id_for(std::uint64_t context) {
  const std::scoped_lock lock(mutex_);
  if (!ids_.contains(context)) ids_.emplace(context, driver_.make_id());
  return ids_.at(context);
}

void GpuCourier::add(GpuErrand errand) {
  std::unique_lock lock(mutex_);
  if (is_stopping_) {
    lock.unlock();
    for (const GpuOperation& its : errand.operations)
      engine_->take_back(*its.operation, std::make_exception_ptr(Error("the process group was destroyed")));
    return;
  }
  errands_.push_back(std::move(errand));
  changed_.notify_one();
}

void GpuCourier::stop() {
  std::call_once(stopped_, [&] {
    std::unique_lock lock(mutex_);
    is_stopping_ = true;
    changed_.notify_one();
    lock.unlock();
    thread_.join();
  });
}

void GpuCourier::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_stopping_ || !errands_.empty(); });
    if (errands_.empty()) break;
    GpuErrand errand = std::move(errands_.front());
    errands_.pop_front();
    lock.unlock();
    deliver(errand);
    errand = {};
    lock.lock();
  }
  lock.unlock();
  communicators_.clear();
}

void GpuCourier::poll(const std::function<bool()>& is_done) const {
  using namespace std::chrono_literals;
  const auto start = Engine::Clock::now();
  while (!is_done()) {
    if (is_stopping_ || engine_->has_failed())
      fail<Error>("the process group ended during a transfer between GPUs");
    const auto waited = Engine::Clock::now() - start;
    waited < 200us ? std::this_thread::yield()
                   : std::this_thread::sleep_for(std::min<Engine::Clock::duration>(waited / 16, 1ms));
  }
}

void GpuCourier::deliver(GpuErrand& errand) {
  std::vector<GpuTransfer> transfers;
  std::exception_ptr failure;
  try {
    bool is_agreed = false;
    for (const GpuOperation& its : errand.operations) {
      poll([&] { return its.operation->is_agreed || engine_->test(*its.operation); });
      if (!its.operation->is_agreed) continue;
      try {
        if (its.check) its.check();
      } catch (const ValueError&) {
        engine_->take_back(*its.operation, std::current_exception());
        continue;
      }
      is_agreed = true;
      std::ranges::copy_if(its.transfers, std::back_inserter(transfers),
                           [](const GpuTransfer& one) { return one.count != 0; });
    }
    if (is_agreed) move(errand, transfers);
  } catch (const std::exception& error) {
    failure = std::current_exception();
    // The arrays go back to the caller only once NCCL has let go of them.
    communicators_.clear();
    engine_->fail_soon(error.what());
  }
  for (const GpuOperation& its : errand.operations) engine_->take_back(*its.operation, failure);
}

void GpuCourier::move(const GpuErrand& errand, std::span<const GpuTransfer> transfers) {
  std::unique_ptr<Communicator>& communicator = communicators_[errand.context];
  if (!communicator && (!errand.id || engine_->has_failed())) fail<Error>("the GPUs are no longer connected");
  if (!communicator)
    communicator = driver_.connect(stream_.device().index, *errand.id, errand.rank, errand.size);
  poll([&] { return communicator->is_ready(); });
  if (transfers.empty()) return;
  for (const Event& input : errand.inputs) input.wait(stream_);
  communicator->start(transfers, stream_.handle());
  poll([&] { return communicator->is_ready() && stream_.query(); });
}

GpuTransfer reduction_of(std::size_t bytes, distributed::DataType dtype, distributed::ReduceOp op) {
  using distributed::DataType;
  using distributed::ReduceOp;
  check_reduction(op, dtype);
  GpuTransfer its{.dtype = dtype, .op = op};
  if (dtype == DataType::boolean && op != ReduceOp::bxor) {
    its.dtype = DataType::uint8;
    its.op =
        op == ReduceOp::sum || op == ReduceOp::max || op == ReduceOp::bor ? ReduceOp::max : ReduceOp::min;
  }
  if (dtype >= DataType::complex64)
    its.dtype = dtype == DataType::complex64 ? DataType::float32 : DataType::float64;
  if (its.op >= ReduceOp::band || dtype == DataType::int16 || dtype == DataType::uint16)
    fail("NCCL has no ReduceOp.{} for {}; reduce a copy on the CPU", name_of(op), name_of(dtype));
  its.count = bytes / bytes_per_value(its.dtype);
  return its;
}

}  // namespace holdall::detail
