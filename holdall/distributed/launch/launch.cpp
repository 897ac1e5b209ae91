#include "holdall/distributed/launch/launch.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/threads.h"
#include "holdall/distributed/launch/core_shares.h"
#include "holdall/distributed/rendezvous/handshake.h"
#include "holdall/distributed/rendezvous/socket.h"
#include "holdall/io/stop_signals.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;

// The other ranks get this long to say what they were waiting for, and then to obey SIGTERM.
constexpr auto kTimeToReport = 1500ms;
constexpr auto kTimeToStop = 3s;
// When the user stops the job, ranks may write a checkpoint first. A second signal kills them at once.
constexpr auto kTimeToSave = 300s;
constexpr std::size_t kLongestLine = 65536;

volatile std::sig_atomic_t received_signal = 0;

// Returns the error number, or 0.
int write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written < 0 && errno != EINTR && errno != EAGAIN) return errno;
    if (pollfd room{descriptor, POLLOUT, 0}; written < 0) poll(&room, 1, 100);
    text.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return 0;
}

std::array<int, 2> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw IoError("cannot start a rank", errno);
  return ends;
}

// Passes on one stream of one rank in whole lines, so that the ranks' lines do not mix.
struct Relay {
  /// False if there was nothing.
  bool pump() {
    std::array<char, 65536> buffer;
    const ssize_t got = source < 0 ? -1 : read(source, buffer.data(), buffer.size());
    if (got == 0) close(std::exchange(source, -1));
    pending.append(buffer.data(), std::max<ssize_t>(got, 0));
    pass_on(source < 0 || pending.size() > kLongestLine);
    return got > 0;
  }

  void pass_on(bool with_open_line) {
    std::string text;
    std::string_view rest = pending;
    for (std::size_t end = 0;
         !rest.empty() && ((end = rest.find('\n')) != std::string_view::npos || with_open_line);) {
      const std::string_view line = rest.substr(0, std::min(end, rest.size() - 1) + 1);
      text.append(line.starts_with(prefix) ? "" : prefix).append(line);
      if (!prefix.empty() && !line.ends_with('\n')) text += '\n';
      rest.remove_prefix(line.size());
    }
    pending.erase(0, pending.size() - rest.size());
    if (error == 0) error = write_all(target, text);
  }

  int source = -1;
  int target = 0;
  std::string prefix;
  std::string pending;
  /// Of the first write that failed.
  int error = 0;
};

class Job {
 public:
  explicit Job(bool keeps_going) : keeps_going_(keeps_going) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { signal_all(SIGKILL); }

  void start(std::span<const std::string> command, int rank, const cpu_set_t* cores) {
    setenv("RANK", std::to_string(rank).c_str(), 1);
    setenv("LOCAL_RANK", std::to_string(rank).c_str(), 1);
    std::vector<char*> arguments;
    for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
    arguments.push_back(nullptr);
    const auto output = make_pipe();
    const auto log = make_pipe();
    const auto failure = make_pipe();
    const pid_t child = fork();
    if (child < 0) throw IoError("cannot start a rank", errno);
    if (child == 0) {
      // Its own process group lets the launcher stop what it starts in turn.
      setpgid(0, 0);
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      std::signal(SIGPIPE, SIG_DFL);
      if (cores != nullptr) sched_setaffinity(0, sizeof *cores, cores);
      if (rank != 0 || isatty(STDIN_FILENO) != 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
      dup2(output[1], STDOUT_FILENO);
      dup2(log[1], STDERR_FILENO);
      execvp(arguments.front(), arguments.data());
      const int error = errno;
      write_all(failure[1], {reinterpret_cast<const char*>(&error), sizeof error});
      _exit(127);
    }
    running_.push_back(child);
    for (const auto& ends : {output, log, failure}) close(ends[1]);
    int error = 0;
    const bool has_failed = read(failure[0], &error, sizeof error) > 0;
    close(failure[0]);
    if (has_failed) throw IoError("cannot run " + quote(command.front()), error);
    for (const auto& ends : {output, log}) fcntl(ends[0], F_SETFL, O_NONBLOCK);
    relays_.push_back({output[0], STDOUT_FILENO});
    relays_.push_back({log[0], STDERR_FILENO, rank_prefix(rank)});
  }

  int watch() {
    while (!running_ranks().empty()) {
      std::vector<pollfd> sources;
      sources.reserve(relays_.size());
      for (const Relay& relay : relays_) sources.push_back({relay.source, POLLIN, 0});
      poll(sources.data(), sources.size(), 20);
      for (Relay& relay : relays_) relay.pump();
      for (const int rank : running_ranks()) reap(rank);
      check_output();
      escalate();
    }
    return status_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::vector<int> running_ranks() const {
    std::vector<int> ranks;
    for (int rank = 0; rank < std::ssize(running_); ++rank) {
      if (running_[rank] != 0) ranks.push_back(rank);
    }
    return ranks;
  }

  void signal_all(int number) const {
    for (const int rank : running_ranks()) {
      kill(-running_[rank], number);
      kill(-running_[rank], SIGCONT);
    }
  }

  void reap(int rank) {
    siginfo_t end{};
    if (waitid(P_PID, running_[rank], &end, WEXITED | WNOHANG | WNOWAIT) != 0 || end.si_pid == 0) return;
    const int status = end.si_code == CLD_EXITED ? end.si_status : 128 + end.si_status;
    // While it is not reaped, its group's number cannot pass to a stranger.
    if (status != 0) kill(-running_[rank], SIGKILL);
    waitpid(std::exchange(running_[rank], 0), nullptr, 0);
    for (Relay& relay : std::span(relays_).subspan(2 * rank, 2)) {
      for (int reads = 0; reads < 64 && relay.pump();) ++reads;
      relay.pass_on(true);
    }
    if (status == 0 || kill_at_) return;
    status_ = std::max(status_, status);
    say(end.si_code == CLD_EXITED ? fmt::format("rank {} failed with status {}", rank, status)
                                  : fmt::format("rank {} was ended by signal {} ({})", rank, end.si_status,
                                                strsignal(end.si_status)));
    if (!stop_at_ && !keeps_going_) stop_at_ = Clock::now() + kTimeToReport;
  }

  // Results that are lost fail the job. Logs do not, and neither does a reader that has seen enough.
  void check_output() {
    for (const Relay& relay : relays_) {
      if (relay.target != STDOUT_FILENO || relay.error == 0 || relay.error == EPIPE || has_lost_output_)
        continue;
      has_lost_output_ = true;
      say(fmt::format("cannot write the output: {}", std::strerror(relay.error)));
      status_ = std::max(status_, 1);
      stop_at_ = Clock::now();
    }
  }

  void escalate() {
    const int number = received_signal;
    if (kill_at_ && (number != 0 || Clock::now() >= *kill_at_)) signal_all(SIGKILL);
    if (kill_at_ || running_ranks().empty() || (number == 0 && (!stop_at_ || Clock::now() < *stop_at_)))
      return;
    say("stopping " + format_ranks(running_ranks()));
    signal_all(number != 0 ? number : SIGTERM);
    kill_at_ = Clock::now() + (number != 0 ? kTimeToSave : kTimeToStop);
    received_signal = 0;
    if (status_ == 0) status_ = 128 + number;
  }

  static void say(const std::string& text) { write_all(STDERR_FILENO, "holdall launch: " + text + '\n'); }

  bool keeps_going_;
  bool has_lost_output_ = false;
  /// By rank; 0 once it has ended.
  std::vector<pid_t> running_;
  std::vector<Relay> relays_;
  int status_ = 0;
  std::optional<Clock::time_point> stop_at_;
  std::optional<Clock::time_point> kill_at_;
};

}  // namespace

int launch(std::span<const std::string> command, const LaunchOptions& options) {
  const auto [ranks, port, binds, keeps_going] = options;
  const std::string host = "127.0.0.1";
  setenv("MASTER_ADDR", host.c_str(), 1);
  setenv("MASTER_PORT", std::to_string(port != 0 ? port : Socket::listen(host, 0).own_port()).c_str(), 1);
  for (const char* name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE"}) setenv(name, std::to_string(ranks).c_str(), 1);
  setenv("_HOLDALL_JOB", new_challenge().c_str(), 1);
  unsetenv("TORCHELASTIC_USE_AGENT_STORE");
  // These two leave a user's own value alone.
  setenv("OMP_NUM_THREADS", std::to_string(std::max(1, get_num_threads() / ranks)).c_str(), 0);
  setenv("PYTHONUNBUFFERED", "1", 0);

  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  for (const int number : kStopSignals) {
    // As under nohup, a signal that was ignored stays so.
    if (std::signal(number, [](int received) { received_signal = received; }) == SIG_IGN)
      std::signal(number, SIG_IGN);
  }
  // Otherwise the thread that takes a rank's messages is often woken on the sender's core.
  const std::vector<cpu_set_t> shares = binds ? core_shares(ranks) : std::vector<cpu_set_t>();
  Job job(keeps_going);
  for (int rank = 0; rank < ranks; ++rank) job.start(command, rank, shares.empty() ? nullptr : &shares[rank]);
  return job.watch();
}

}  // namespace holdall::detail
