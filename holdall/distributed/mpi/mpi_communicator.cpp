// MPI's collectives.
#include <unistd.h>

#include <chrono>
#include <thread>

#include "holdall/distributed/mpi/mpi_calls.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;
using distributed::DataType;
using distributed::ReduceOp;

// Open MPI tunes only its blocking collectives, whose large reductions are twice as fast. But they spin, and
// cannot be given up. So they are kept for this size and more, where all ranks are known to be in the call.
constexpr std::size_t kLeastBlockingBytes = std::size_t{1} << 20;

// By DataType. Reductions need no others.
const std::array<MPI_Datatype, 13>& mpi_types() {
  static const std::array<MPI_Datatype, 13> types = {
      MPI_DATATYPE_NULL, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T,
      MPI_INT8_T,        MPI_INT16_T, MPI_INT32_T,  MPI_INT64_T,  MPI_DATATYPE_NULL,
      MPI_DATATYPE_NULL, MPI_FLOAT,   MPI_DOUBLE};
  return types;
}

std::atomic<decltype(Reduction::combine)> combine_function = nullptr;

template <ReduceOp kOp>
MPI_Op own_mpi_op() {
  static const auto op = [] {
    MPI_User_function* const function = [](void* next, void* total, int* count, MPI_Datatype* type) {
      const auto dtype = static_cast<DataType>(std::ranges::find(mpi_types(), *type) - mpi_types().begin());
      combine_function.load()(kOp, dtype, total, total, next, *count * bytes_per_value(dtype));
    };
    MPI_Op made = MPI_OP_NULL;
    check_mpi(MPI_Op_create(function, 1, &made));
    return made;
  }();
  return op;
}

struct MpiReduction {
  // MPI's own minimum and maximum drop NaN, and its sums of narrow integers may saturate.
  explicit MpiReduction(const Reduction& reduction)
      : type(mpi_types().at(static_cast<std::size_t>(reduction.dtype))),
        width(bytes_per_value(reduction.dtype)) {
    combine_function = reduction.combine;
    switch (reduction.op) {
      case ReduceOp::product: op = own_mpi_op<ReduceOp::product>(); break;
      case ReduceOp::min: op = own_mpi_op<ReduceOp::min>(); break;
      case ReduceOp::max: op = own_mpi_op<ReduceOp::max>(); break;
      case ReduceOp::band: op = MPI_BAND; break;
      case ReduceOp::bor: op = MPI_BOR; break;
      case ReduceOp::bxor: op = MPI_BXOR; break;
      default: op = width >= 4 ? MPI_SUM : own_mpi_op<ReduceOp::sum>();
    }
  }

  int count(ByteSpan values) const { return static_cast<int>(values.size() / width); }

  MPI_Datatype type;
  std::size_t width;
  MPI_Op op = MPI_OP_NULL;
};

struct Counts {
  explicit Counts(PartSizes sizes, std::size_t width = 1) {
    int start = 0;
    for (const std::size_t size : sizes) {
      starts.push_back(start);
      start += counts.emplace_back(size / width);
    }
  }
  bool are_equal() const { return std::ranges::count(counts, counts.front()) == std::ssize(counts); }

  std::vector<int> counts;
  std::vector<int> starts;
};

int count_of(ByteSpan bytes) { return static_cast<int>(bytes.size()); }

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(MPI_Comm communicator, std::shared_ptr<const std::atomic<bool>> is_closed)
      : communicator_(communicator), is_closed_(std::move(is_closed)) {
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &size_);
  }
  ~MpiCommunicator() override {
    if (getpid() != process_) return;
    const std::scoped_lock lock(mpi_mutex);
    if (!is_mpi_halted && !is_mpi_finalized()) MPI_Comm_free(&communicator_);
  }

  void broadcast(ByteSpan values, int root) override {
    run(values.size(), MPI_Bcast, MPI_Ibcast, values.data(), count_of(values), MPI_BYTE, root);
  }

  void all_reduce(ByteSpan values, const Reduction& reduction) override {
    const MpiReduction its(reduction);
    run(values.size(), MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, values.data(), its.count(values),
        its.type, its.op);
  }

  void reduce(ByteSpan values, int root, const Reduction& reduction) override {
    const MpiReduction its(reduction);
    // MPICH 4.0 crashes on MPI_IN_PLACE at any root but 0.
    const std::vector<std::byte> copy(values.begin(), rank_ == root ? values.end() : values.begin());
    run(values.size(), MPI_Reduce, MPI_Ireduce, rank_ == root ? copy.data() : values.data(),
        rank_ == root ? values.data() : nullptr, its.count(values), its.type, its.op, root);
  }

  void all_gather(ByteSpan parts, PartSizes sizes) override {
    const Counts its(sizes);
    if (its.are_equal())
      return run(parts.size(), MPI_Allgather, MPI_Iallgather, MPI_IN_PLACE, 0, MPI_BYTE, parts.data(),
                 its.counts.front(), MPI_BYTE);
    run(parts.size(), MPI_Allgatherv, MPI_Iallgatherv, MPI_IN_PLACE, 0, MPI_BYTE, parts.data(),
        its.counts.data(), its.starts.data(), MPI_BYTE);
  }

  void gather(ByteSpan parts, ByteSpan own, int root) override {
    run(own.size() * size_, MPI_Gather, MPI_Igather, own.data(), count_of(own), MPI_BYTE, parts.data(),
        count_of(own), MPI_BYTE, root);
  }

  void scatter(ByteSpan own, ByteSpan parts, int root) override {
    run(own.size() * size_, MPI_Scatter, MPI_Iscatter, parts.data(), count_of(own), MPI_BYTE, own.data(),
        count_of(own), MPI_BYTE, root);
  }

  void reduce_scatter(ByteSpan own, ByteSpan parts, PartSizes sizes, const Reduction& reduction) override {
    const MpiReduction its(reduction);
    run(parts.size(), MPI_Reduce_scatter, MPI_Ireduce_scatter, parts.data(), own.data(),
        Counts(sizes, its.width).counts.data(), its.type, its.op);
  }

  // No rank knows the others' sizes, so they could not choose alike. Both forms post all messages at once.
  void all_to_all(ByteSpan output, PartSizes output_sizes, ByteSpan input, PartSizes input_sizes) override {
    const Counts outputs(output_sizes);
    const Counts inputs(input_sizes);
    // Two null pointers would count as one buffer, which MPI refuses.
    std::array<std::byte, 2> nothing{};
    run(0, MPI_Alltoallv, MPI_Ialltoallv, input.empty() ? &nothing.front() : input.data(),
        inputs.counts.data(), inputs.starts.data(), MPI_BYTE,
        output.empty() ? &nothing.back() : output.data(), outputs.counts.data(), outputs.starts.data(),
        MPI_BYTE);
  }

 private:
  // All ranks give the same `bytes`, as the two forms do not match each other.
  template <class Blocking, class Nonblocking, class... Arguments>
  void run(std::size_t bytes, Blocking blocking, Nonblocking nonblocking, Arguments... arguments) {
    if (bytes >= kLeastBlockingBytes) {
      check_mpi_is_usable();
      return check_mpi(blocking(arguments..., communicator_));
    }
    MPI_Request request = MPI_REQUEST_NULL;
    call_mpi([&] { return nonblocking(arguments..., communicator_, &request); });
    // Large messages move only while they are tested, so the pauses stay short.
    for (const auto start = std::chrono::steady_clock::now(); !test_request(request);) {
      if (*is_closed_) {
        const std::scoped_lock lock(mpi_mutex);
        is_mpi_halted = true;
      }
      const auto waited = std::chrono::steady_clock::now() - start;
      waited < 50ms ? std::this_thread::yield()
                    : std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 1024, 1ms));
    }
  }

  MPI_Comm communicator_;
  std::shared_ptr<const std::atomic<bool>> is_closed_;
  int rank_ = 0;
  int size_ = 1;
  pid_t process_ = getpid();
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator(MPI_Comm job, const std::vector<int>& members,
                                                    std::uint64_t context,
                                                    std::shared_ptr<const std::atomic<bool>> is_closed) {
  check_mpi_is_usable();
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group some = MPI_GROUP_NULL;
  check_mpi(MPI_Comm_group(job, &all));
  check_mpi(MPI_Group_incl(all, static_cast<int>(members.size()), members.data(), &some));
  // Open MPI sends with this tag on `job`, where the first two are the lanes'. Every MPI allows 32,767.
  const auto tag = static_cast<int>(2 + context % 32'000);
  MPI_Comm communicator = MPI_COMM_NULL;
  const int status = MPI_Comm_create_group(job, some, tag, &communicator);
  for (MPI_Group* group : {&all, &some}) MPI_Group_free(group);
  check_mpi(status);
  return std::make_unique<MpiCommunicator>(communicator, std::move(is_closed));
}

}  // namespace holdall::detail
