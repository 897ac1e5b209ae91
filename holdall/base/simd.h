#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace holdall {

/// The instruction sets that this build has kernels for and this machine runs, fastest first.
std::vector<std::string> instruction_sets();

/// The one in use.
std::string instruction_set();

/// Makes every kernel use one of `instruction_sets()`; "auto" restores the fastest. Results differ in
/// their last bits between instruction sets, so pinning one makes unlike machines agree more closely.
/// Do not call it while another thread runs an operator.
void set_instruction_set(std::string_view name);

}  // namespace holdall
