#include "holdall/distributed/rendezvous/rendezvous_file.h"

#include <fstream>
#include <iomanip>
#include <random>

#include "holdall/base/fail.h"
#include "holdall/io/atomic.h"

namespace holdall::detail {
namespace {

constexpr std::string_view kMeetingFormat = "holdall-meeting-1";

}  // namespace

std::filesystem::path rendezvous_path(const std::string& init_method) {
  constexpr std::string_view kScheme = "file://";
  return init_method.starts_with(kScheme) ? init_method.substr(kScheme.size()) : "";
}

RendezvousFile::RendezvousFile(std::filesystem::path path, const RendezvousAddress& place)
    : path_(std::move(path)), job_(std::to_string(std::random_device()())) {
  // It throws for a file that must not be replaced.
  read(path_);
  write_atomically(path_, fmt::format("{} {} {} {}\n", kMeetingFormat, place.host, place.port, job_));
}

RendezvousFile::~RendezvousFile() {
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
}

std::optional<std::pair<RendezvousAddress, std::string>> RendezvousFile::read(
    const std::filesystem::path& path) {
  std::error_code ignored;
  const auto status = std::filesystem::status(path, ignored);
  if (!exists(status)) return {};
  if (!is_regular_file(status)) fail("the ranks cannot meet at {}, which is not a file", display(path));
  std::ifstream file(path);
  if (file.peek() == std::ifstream::traits_type::eof()) return {};
  std::string format;
  RendezvousAddress place;
  std::string job;
  if (!(file >> std::setw(32) >> format) || format != kMeetingFormat ||
      !(file >> place.host >> place.port >> job))
    fail("the ranks cannot meet at {}, which holds something else; name a new file", display(path));
  return std::pair(place, job);
}

}  // namespace holdall::detail
