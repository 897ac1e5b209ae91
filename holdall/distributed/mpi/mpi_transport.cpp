// The plug-in for MPI: starting and ending it, and moving bytes between two ranks.
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <future>
#include <stdexcept>
#include <thread>

#include "holdall/distributed/mpi/mpi_calls.h"
#include "holdall/distributed/plugin.h"

namespace holdall::detail {
namespace {

using distributed::BackendRequest;
using distributed::Lane;
using distributed::Transfer;
using Clock = std::chrono::steady_clock;

// MPI_Finalize waits for all ranks, so it is left out once a job has failed. The launcher then ends the rest.
std::atomic<bool> has_failed = false;
std::atomic<int> open_transports = 0;

// Open MPI 4.1's mpirun can hang if one rank fails while another is in MPI_Finalize, so ranks wait here.
void finalize() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int is_done = 0; MPI_Test(&request, &is_done, MPI_STATUS_IGNORE) == MPI_SUCCESS && is_done == 0;)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  MPI_Finalize();
}

// MPI_Init has no time limit, so it gets a thread, which must then also be the one that finalizes.
struct Owner {
  std::promise<void> started;
  std::promise<bool> should_finalize;
  std::thread thread{[this] {
    int level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
    started.set_value();
    if (should_finalize.get_future().get()) finalize();
  }};
};

void start_mpi(std::chrono::milliseconds limit) {
  static Owner* owner = nullptr;
  if (is_mpi_finalized() || has_failed || is_mpi_halted)
    throw std::runtime_error("MPI has ended or failed in this process, and cannot start again");
  int is_started = 0;
  MPI_Initialized(&is_started);
  if (is_started == 0) {
    owner = new Owner;
    has_failed = owner->started.get_future().wait_for(limit) != std::future_status::ready;
    if (has_failed) throw std::runtime_error("timed out waiting for all ranks to start MPI");
    static const pid_t process = getpid();
    std::atexit([] {
      if (getpid() != process) return;
      owner->should_finalize.set_value(!has_failed && !is_mpi_halted && open_transports == 0 &&
                                       !is_mpi_finalized());
      owner->thread.join();
    });
  }
  int level = 0;
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_MULTIPLE)
    throw std::invalid_argument(
        "MPI runs without MPI_THREAD_MULTIPLE, which Holdall's background thread needs");
}

class MpiTransfer final : public Transfer {
 public:
  MpiTransfer(bool is_receive, Lane lane) : is_receive_(is_receive), lane_(lane) {}

  ~MpiTransfer() override {
    if (request == MPI_REQUEST_NULL) return;
    const std::scoped_lock lock(mpi_mutex);
    if (lane_ == Lane::bulk) is_mpi_halted = true;
    if (is_mpi_halted || is_mpi_finalized()) return;
    if (is_receive_) MPI_Cancel(&request);
    MPI_Request_free(&request);
  }

  bool test() override { return test_request(request); }

  void wait(std::chrono::milliseconds limit) override {
    if (test()) return;
    for (const auto deadline = Clock::now() + limit; !test(); std::this_thread::yield()) {
      if (Clock::now() > deadline) throw std::runtime_error("timed out waiting for the other ranks");
    }
  }

  MPI_Request request = MPI_REQUEST_NULL;

 private:
  bool is_receive_;
  Lane lane_;
};

class MpiTransport final : public NativeTransport {
 public:
  explicit MpiTransport(const BackendRequest& request) {
    start_mpi(request.timeout);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    if ((request.size >= 0 && request.size != size_) || (request.rank >= 0 && request.rank != rank_)) {
      throw std::invalid_argument("this should be rank " + std::to_string(request.rank) + " of " +
                                  std::to_string(request.size) + ", but to MPI it is rank " +
                                  std::to_string(rank_) + " of " + std::to_string(size_) +
                                  "; start the mpi back end with mpirun, or use gloo");
    }
    // Its own communicator keeps Holdall's messages and error handling apart from the program's.
    MpiTransfer duplication(false, Lane::frames);
    check_mpi(MPI_Comm_idup(MPI_COMM_WORLD, &communicator_, &duplication.request));
    try {
      duplication.wait(request.timeout);
    } catch (...) {
      duplication.request = MPI_REQUEST_NULL;
      has_failed = true;
      throw;
    }
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
    if (size_ > 1) ++open_transports;
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool is_polled() const override { return true; }

  std::unique_ptr<Transfer> send(int peer, Lane lane, std::span<const std::byte> bytes) override {
    auto transfer = std::make_unique<MpiTransfer>(false, lane);
    call_mpi([&] {
      return MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, peer, static_cast<int>(lane),
                       communicator_, &transfer->request);
    });
    return transfer;
  }

  std::unique_ptr<Transfer> receive(int peer, Lane lane, std::span<std::byte> bytes) override {
    auto transfer = std::make_unique<MpiTransfer>(true, lane);
    call_mpi([&] {
      return MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE,
                       peer == kAnyPeer ? MPI_ANY_SOURCE : peer, static_cast<int>(lane), communicator_,
                       &transfer->request);
    });
    return transfer;
  }

  std::unique_ptr<Communicator> make_communicator(const std::vector<int>& members,
                                                  std::uint64_t context) override {
    return make_mpi_communicator(communicator_, members, context, is_closed_);
  }

  void abandon() override { has_failed = true; }
  void close() override {
    --open_transports;
    *is_closed_ = true;
  }

 private:
  std::shared_ptr<std::atomic<bool>> is_closed_ = std::make_shared<std::atomic<bool>>(false);
  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace
}  // namespace holdall::detail

holdall::distributed::Transport* holdall_connect_2(const holdall::distributed::BackendRequest& request) {
  return new holdall::detail::MpiTransport(request);
}

const char* holdall_mpi_launcher() {
#ifdef OPEN_MPI
  return "openmpi";
#else
  return "mpich";
#endif
}
