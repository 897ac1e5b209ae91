#include <vector>

#include "holdall/io/atomic.h"
#include "holdall/io/safetensors.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

namespace fs = std::filesystem;

std::ptrdiff_t entries_in(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

TEST(Atomic, AFileChangesOnlyWhenCommitted) {
  const TempDir dir;
  const fs::path target = dir.write("a", "old");
  detail::AtomicFile(target).file().write("abandoned");
  EXPECT_EQ(contents(target), "old");
  detail::write_atomically(target, "new");
  EXPECT_EQ(contents(target), "new");
  EXPECT_EQ(entries_in(dir.path()), 1);
}

TEST(Atomic, ALinkKeepsPointingAtTheOutput) {
  const TempDir dir;
  fs::create_symlink(dir.write("real", "old"), dir / "link");
  detail::write_atomically(dir / "link", "new");
  EXPECT_EQ(contents(dir / "real"), "new");
}

TEST(File, ErrorsNameTheFile) {
  const TempDir dir;
  EXPECT_THAT(error_of<IoError>([&] { detail::File::open(dir / "absent"); }),
              HasSubstr("absent: No such file"));
  EXPECT_THAT(error_of([&] { detail::read_text(dir.write("long", "12345"), 4); }),
              HasSubstr("long is larger"));
}

TEST(Safetensors, NoDamageYieldsWrongValues) {
  const TempDir dir;
  std::vector<float> values = {1, 2, 3};
  const std::vector<detail::Tensor> tensors = {
      {{"t", "F32", {3}}, std::as_writable_bytes(std::span(values))}};
  detail::write_safetensors(dir / "good", tensors);
  const auto read = [](const fs::path& path) {
    return detail::SafetensorsReader(path).read_vector<float>("t", "F32");
  };
  EXPECT_EQ(read(dir / "good"), values);

  const std::string good = contents(dir / "good");
  for (std::size_t position = 0; position < good.size(); ++position) {
    EXPECT_THROW(read(dir.write("short", good.substr(0, position))), ValueError) << position;
    std::string flipped = good;
    flipped[position] ^= 1;
    try {
      EXPECT_EQ(read(dir.write("flipped", flipped)), values) << position;
    } catch (const ValueError& error) {
      EXPECT_THAT(error.what(), HasSubstr("flipped"));
    }
  }
}

}  // namespace
}  // namespace holdall::test
