#include "holdall/device/cpu/shared_marks.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <random>

#include "holdall/base/fail.h"
#include "holdall/base/rank.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kSlots = 1024;
constexpr auto kDefaultLimit = 10min;
constexpr auto kLivenessPeriod = 100ms;

// A slot's word is its mark's number times 4, plus one of these. Fresh memory is zero.
constexpr std::uint32_t kReached = 0;
constexpr std::uint32_t kPending = 1;
constexpr std::uint32_t kFailed = 2;

// Marks on different streams may be reached in any order, so each needs a slot of its own.
struct Slot {
  std::atomic<std::uint32_t> word;
  std::atomic<pid_t> process;
  std::atomic<int> rank;
  std::atomic<std::thread::id> thread;
};

constexpr std::uint32_t word_of(std::uint64_t number, std::uint32_t state) {
  return static_cast<std::uint32_t>(number) * 4 + state;
}

// A process that has ended but that its parent has not yet collected still has an entry.
bool is_running(pid_t process) {
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), status);
  const std::size_t name_end = status.rfind(") ");
  return name_end != std::string::npos && status[name_end + 2] != 'Z' && status[name_end + 2] != 'X';
}

std::string memory_name(std::uint64_t token) { return fmt::format("holdall-event-{:016x}", token); }

class SharedMark final : public Mark {
 public:
  SharedMark(std::shared_ptr<const SharedMarks> memory, Slot& slot, std::uint64_t number)
      : memory_(std::move(memory)), slot_(slot), number_(number) {}

  void reach(const std::shared_ptr<const Failure>& failure) override {
    slot_.word = word_of(number_, failure ? kFailed : kReached);
    wake_sleepers(slot_.word);
  }

  bool is_reached() const override { return slot_.word != word_of(number_, kPending); }

  std::atomic<std::thread::id>& reached_by() const override { return slot_.thread; }

  bool await(Timeout timeout) const override {
    const auto start = std::chrono::steady_clock::now();
    const pid_t process = slot_.process;
    const auto peer = [&] { return fmt::format("rank {} (process {})", slot_.rank.load(), process); };
    const Timeout limit = timeout || process == getpid() ? timeout : kDefaultLimit;
    while (!is_reached()) {
      if (process == getpid()) refuse_own_thread();
      if (!is_running(process) && !is_reached()) fail<Error>("{} ended before it reached the event", peer());
      const auto left = limit ? *limit - (std::chrono::steady_clock::now() - start) : kLivenessPeriod;
      if (left.count() <= 0) fail<TimeoutError>("{} did not reach the event in time", peer());
      sleep_while(slot_.word, word_of(number_, kPending),
                  std::min<std::chrono::nanoseconds>(left, kLivenessPeriod));
    }
    if (slot_.word == word_of(number_, kFailed)) fail<Error>("work before the event failed on {}", peer());
    return true;
  }

 private:
  std::shared_ptr<const SharedMarks> memory_;
  Slot& slot_;
  std::uint64_t number_;
};

}  // namespace

struct SharedMarks::Page {
  std::atomic<std::uint64_t> taken;
  std::atomic<std::uint64_t> latest;
  std::array<Slot, kSlots> slots;
};

SharedMarks::SharedMarks() : rank_(rank_from_environment().rank) {
  std::random_device entropy;
  token_ = std::uint64_t{entropy()} << 32 | entropy();
  descriptor_ = memfd_create(memory_name(token_).c_str(), MFD_CLOEXEC);
  map();
}

SharedMarks::SharedMarks(std::string_view handle) : rank_(rank_from_environment().rank) {
  int process = 0;
  int descriptor = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): wrong numbers fail the check below
  if (std::sscanf(std::string(handle).c_str(), "holdall-cpu-event 1 %9d %9d %16" SCNx64, &process,
                  &descriptor, &token_) != 3) {
    fail("this is not the handle of a CPU event of this version of Holdall");
  }
  // The number may have been reused for some other file, which must not be opened.
  const std::string path = fmt::format("/proc/{}/fd/{}", process, descriptor);
  std::array<char, 256> target{};
  if (readlink(path.c_str(), target.data(), target.size() - 1) < 0 ||
      std::string_view(target.data()).find("memfd:" + memory_name(token_)) == std::string_view::npos) {
    fail("the event of process {} no longer exists, or belongs to another user or machine", process);
  }
  descriptor_ = open(path.c_str(), O_RDWR | O_CLOEXEC);
  map();
}

void SharedMarks::map() {
  void* address = descriptor_ >= 0 && ftruncate(descriptor_, sizeof(Page)) == 0
                      ? mmap(nullptr, sizeof(Page), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0)
                      : MAP_FAILED;
  if (address == MAP_FAILED) {
    const int error_number = errno;
    if (descriptor_ >= 0) close(descriptor_);
    throw IoError("cannot share an event's memory", error_number);
  }
  page_ = static_cast<Page*>(address);
}

SharedMarks::~SharedMarks() {
  munmap(page_, sizeof(Page));
  close(descriptor_);
}

std::shared_ptr<Mark> SharedMarks::add() {
  const std::uint64_t number = ++page_->taken;
  Slot& slot = page_->slots[number % kSlots];
  if (slot.word % 4 == kPending && is_running(slot.process))
    fail<Error>("an interprocess event cannot be recorded {} times while one mark is unfinished", kSlots);
  slot.process = getpid();
  slot.rank = rank_;
  slot.thread = std::thread::id();
  slot.word = word_of(number, kPending);
  page_->latest = number;
  return std::make_shared<SharedMark>(shared_from_this(), slot, number);
}

std::shared_ptr<Mark> SharedMarks::latest() {
  const std::uint64_t number = page_->latest;
  if (number == 0) return nullptr;
  return std::make_shared<SharedMark>(shared_from_this(), page_->slots[number % kSlots], number);
}

std::string SharedMarks::handle() const {
  return fmt::format("holdall-cpu-event 1 {} {} {:016x}", getpid(), descriptor_, token_);
}

}  // namespace holdall::detail
