// Keeps API keys, tokens and passwords out of what is shown and stored. No list of their shapes is
// complete, so only what is known to be harmless is shown.
#pragma once

#include <string>
#include <vector>

namespace memprof::top {

/// A command line, joined by spaces: its program, script and flags, the values of those flags that
/// name a model or size it, and *** for the rest.
std::string without_secrets(const std::vector<std::string>& arguments);

/// For a program's name, a model's or a URL: without a password, a query or an assignment's value.
std::string name_without_secrets(std::string name);

}  // namespace memprof::top
