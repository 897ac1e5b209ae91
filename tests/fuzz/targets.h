// What libFuzzer runs. Each takes any bytes, and must return: bad input may only throw Holdall's errors.
#pragma once

#include <string_view>

namespace holdall::test {

/// The first byte chooses options, and the rest is a data file.
void fuzz_reader(std::string_view input);

/// The body of a request to the newest model in tests/cli/saved.
void fuzz_request(std::string_view input);

/// The first line names a file of a model in tests/cli/saved, and the rest takes that file's place.
void fuzz_model(std::string_view input);

}  // namespace holdall::test
