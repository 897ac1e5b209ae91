#include <fmt/compile.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "holdall/base/zipf.h"
#include "holdall/data/synthetic.h"
#include "holdall/data/synthetic_file.h"

namespace holdall {
namespace {

constexpr std::int64_t kPlaysOfUser = 25;
constexpr std::int64_t kRowsOfTrack = 100;
constexpr std::int64_t kAlbumTracks = 10;
constexpr std::int64_t kGenreAlbums = 20;
constexpr double kNextTrackChance = 0.4;
constexpr std::int64_t kFirstPlayTime = 1'700'000'000;

// Each user likes two genres, and often goes on to an album's next track.
class Listeners {
 public:
  Listeners(std::int64_t rows, std::uint64_t seed)
      : users_((rows + kPlaysOfUser - 1) / kPlaysOfUser),
        seed_(seed),
        genres_(std::max<std::int64_t>(rows / kRowsOfTrack / (kAlbumTracks * kGenreAlbums), 4), 0.5) {}

  void append(std::int64_t row, std::string& text) const {
    if (row == 0) text += "user_id,item_id,time\n";
    const std::int64_t user = row % users_;
    fmt::format_to(std::back_inserter(text), FMT_COMPILE("u{},t{},{}\n"), user, track_of(user, row / users_),
                   kFirstPlayTime + row);
  }

 private:
  std::int64_t track_of(std::int64_t user, std::int64_t play) const {
    detail::RandomStream random(detail::random_bits(seed_, user, play));
    if (play != 0 && random.uniform() < kNextTrackChance) {
      const std::int64_t last = track_of(user, play - 1);
      return last - last % kAlbumTracks + (last + 1) % kAlbumTracks;
    }
    detail::RandomStream taste(detail::random_bits(user, random.below(2)));
    return (genres_.id(taste) * kGenreAlbums + albums_.id(random)) * kAlbumTracks +
           static_cast<std::int64_t>(random.below(kAlbumTracks));
  }

  std::int64_t users_;
  std::uint64_t seed_;
  detail::ZipfIds genres_;
  detail::ZipfIds albums_{kGenreAlbums, 0.8};
};

}  // namespace

void generate_play_log(const std::filesystem::path& path, std::int64_t rows, std::uint64_t seed,
                       const ProgressHandler& progress) {
  const Listeners listeners(std::clamp<std::int64_t>(rows, 1, std::int64_t{1} << 40), seed);
  detail::write_generated(
      path, rows, [&](std::int64_t row, std::string& text) { listeners.append(row, text); }, progress);
}

}  // namespace holdall
